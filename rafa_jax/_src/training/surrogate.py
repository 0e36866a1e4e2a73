"""Training of the flow and the masked classifier, on the masks that episodes produce."""

import dataclasses

import jax
import jax.numpy as jnp

from rafa_jax._src.surrogates.flow import Flow
from rafa_jax._src.surrogates.masked_mlp import MaskedMlp
from rafa_jax._src.training.descent import Schedule, descend
from rafa_jax._src.training.driver import Driver, Metrics, bound
from rafa_jax._src.training.sources import Source, draw_counts, other_rows_masks
from rafa_jax._src.types import Array, Cells, Tree


@dataclasses.dataclass(frozen=True)
class FlowConfig:
    """The loss is the NLL of a cell plus `cross_entropy` times that of the label, on `prefixes` states an episode.

    The NLL is taken on every `density_stride`-th row of a batch.
    """

    schedule: Schedule = Schedule(steps=4000)
    density_stride: int = 4
    width: int = 128
    couplings: int = 4
    cross_entropy: float = 10.0
    prefixes: int = 4


@dataclasses.dataclass(frozen=True)
class ClassifierConfig:
    """The masked MLP, trained on `prefixes` states an episode, with `noise` added to numeric values."""

    schedule: Schedule = Schedule(steps=4000, batch=128)
    widths: tuple[int, ...] = (512, 256)
    prefixes: int = 8
    noise: float = 0.0


def flow_loss(config: FlowConfig, key: Array, flow: Flow, source: Source, batch: Tree) -> tuple[Array, Metrics]:
    play, lengths, sizes, splits, dithers = jax.random.split(key, 5)
    x, trails = source.trails(play, batch)

    def cross_entropy(trail: Cells, counts: Array, label: Array) -> Array:
        return -jax.vmap(lambda count: jax.nn.log_softmax(flow.log_joint(trail.first(count)))[label])(counts).mean()

    def nll(cells: Cells, counts: Array, split: Array, dither: Array, label: Array) -> Array:
        # Three targets: a set given nothing, the rest of it given its start, and one cell given those before it.
        index, (count,) = jnp.arange(len(cells.present)), counts
        starts = jnp.stack([0, (split * count).astype(jnp.int32), count - 1])

        def given_first(start: Array) -> Array:
            targets = cells.only((index >= start) & (index < count))
            return -flow.log_density(targets, cells.first(start), label, dither) / jnp.maximum(targets.present.sum(), 1)

        return jax.vmap(given_first)(starts).mean()

    borrowed, y = jax.tree.map(lambda leaf: leaf[:: config.density_stride], (other_rows_masks(x, trails), batch[1]))
    noise = jax.random.uniform(splits, y.shape), jax.random.uniform(dithers, borrowed.values.shape)
    density = jax.vmap(nll)(borrowed, draw_counts(sizes, borrowed, 1), *noise, y).mean()
    labels = jax.vmap(cross_entropy)(trails, draw_counts(lengths, trails, config.prefixes), batch[1]).mean()
    return density + config.cross_entropy * labels, {"nll": density, "cross_entropy": labels}


def fit_flow(driver: Driver, name: str, config: FlowConfig, flow: Flow, source: Source, data: Tree) -> Flow:
    return descend(driver, name, config.schedule, bound(flow_loss, config), flow, source, data)


def classifier_loss(
    config: ClassifierConfig, key: Array, model: MaskedMlp, source: Source, batch: Tree
) -> tuple[Array, Metrics]:
    play, lengths, jitter = jax.random.split(key, 3)
    _, trails = source.trails(play, batch)
    if config.noise:
        layout = model.network.layout
        numeric = jnp.asarray(layout.categories or (0,) * layout.columns)[trails.columns] == 0
        noise = config.noise * jax.random.normal(jitter, trails.values.shape)
        trails = trails.replace(values=trails.values + noise * (numeric & trails.present))
    log_probs = jax.vmap(model.prefix_log_probs)(trails, draw_counts(lengths, trails, config.prefixes))
    labels = batch[1][:, None]
    loss = -(log_probs * jax.nn.one_hot(labels, log_probs.shape[-1])).sum(-1).mean()
    return loss, {"accuracy": (log_probs.argmax(-1) == labels).mean()}


def fit_classifier(
    driver: Driver, name: str, config: ClassifierConfig, model: MaskedMlp, source: Source, data: Tree
) -> MaskedMlp:
    return descend(driver, name, config.schedule, bound(classifier_loss, config), model, source, data)
