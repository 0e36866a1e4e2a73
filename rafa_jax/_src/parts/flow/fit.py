"""Training of the generative surrogates, on the masks that episodes produce."""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp

from rafa_jax._src.core.types import Array, Batch, Cells, Data, Evidence
from rafa_jax._src.parts.flow.model import Flow
from rafa_jax._src.parts.flow.reconstructor import unseen_log_density
from rafa_jax._src.parts.settings import NetworkSettings
from rafa_jax._src.support.errors import InputError
from rafa_jax._src.support.settings import Count, Weight
from rafa_jax._src.train.descent import Schedule, descend
from rafa_jax._src.train.driver import Driver, Metrics, cached_partial
from rafa_jax._src.train.sources import Source, draw_counts, other_rows_masks


@dataclasses.dataclass(frozen=True)
class FlowSettings(NetworkSettings):
    """The paper's surrogate: a normalising flow over any set of columns, given any other set and the class.

    Attributes:
      width: Of each coupling's hidden layers.
      couplings: An even number, so that every column is transformed equally often.
      prefixes: How many states of each episode it learns from.
      density_stride: The likelihood's loss is taken on one row in this many.
      cross_entropy: The weight of the label's loss beside that of a cell.
      squared_error: With no target, the weight of the error of the imputed means and variances.
      convolutional: Whether it is, as in the paper.
    """

    kind: ClassVar = "flow"
    schedule: Schedule = Schedule(steps=4000)
    width: Count = 128
    couplings: Count = 4
    prefixes: Count = 4
    density_stride: Count = 4
    cross_entropy: Weight = 10.0
    squared_error: Weight = 300.0
    convolutional: bool = False

    _for_images = ("convolutional",)

    def check(self) -> None:
        super().check()
        if self.couplings % 2:
            raise InputError("The flow's couplings must be even, so that every column is transformed equally often.")


def flow_loss(settings: FlowSettings, key: Array, flow: Flow, source: Source, batch: Batch) -> tuple[Array, Metrics]:
    play, lengths, sizes, splits, dithers = jax.random.split(key, 5)
    x, trails = source.trails(play, batch)

    def cross_entropy(trail: Cells, counts: Array, label: Array) -> Array:
        return -jax.vmap(lambda count: jax.nn.log_softmax(flow.log_joint(trail.first(count)))[label])(counts).mean()

    def nll(cells: Cells, counts: Array, split: Array, dither: Array, label: Array) -> Array:
        # Three targets: a set given nothing, the rest of it given its start, and one cell given those before it.
        index = jnp.arange(len(cells.present))
        (count,) = counts
        starts = jnp.stack([0, (split * count).astype(jnp.int32), count - 1])

        def given_first(start: Array) -> Array:
            targets = cells.only((index >= start) & (index < count))
            return -flow.log_density(targets, cells.first(start), label, dither) / jnp.maximum(targets.present.sum(), 1)

        return jax.vmap(given_first)(starts).mean()

    borrowed, y = jax.tree.map(lambda leaf: leaf[:: settings.density_stride], (other_rows_masks(x, trails), batch[1]))
    noise = jax.random.uniform(splits, y.shape), jax.random.uniform(dithers, borrowed.values.shape)
    density = jax.vmap(nll)(borrowed, draw_counts(sizes, borrowed, 1), *noise, y).mean()
    labels = jax.vmap(cross_entropy)(trails, draw_counts(lengths, trails, settings.prefixes), batch[1]).mean()
    return density + settings.cross_entropy * labels, {"nll": density, "cross_entropy": labels}


def imputation_loss(
    settings: FlowSettings, key: Array, flow: Flow, source: Source, batch: Batch
) -> tuple[Array, Metrics]:
    """A row keeps its own mask: that depends only on what it shows, so it biases no conditional."""
    play, lengths, sizes, dithers = jax.random.split(key, 4)
    x, trails = source.trails(play, batch)

    def errors(row: Array, trail: Cells, count: Array) -> tuple[Array, Array]:
        mean, spread = flow.impute((), Evidence.of(trail.first(count), len(row)))
        filled = jnp.isfinite(row)
        squares = jnp.where(filled, mean - jnp.nan_to_num(row), 0.0) ** 2
        return squares.mean(), (filled * (spread**2 - jax.lax.stop_gradient(squares)) ** 2).mean()

    counts = draw_counts(lengths, trails, settings.prefixes)
    means, variances = (part.mean() for part in jax.vmap(jax.vmap(errors, (None, None, 0)))(x, trails, counts))
    x, trails = jax.tree.map(lambda leaf: leaf[:: settings.density_stride], (x, trails))
    seen = jax.vmap(Cells.first)(trails, draw_counts(sizes, trails, 1)[:, 0] - 1)
    nll = -jax.vmap(unseen_log_density, (None, 0, 0, 0))(flow, x, seen, jax.random.uniform(dithers, x.shape)).mean()
    return nll + settings.squared_error * (means + variances), {"nll": nll, "mse": means}


def fit_flow(driver: Driver, name: str, settings: FlowSettings, flow: Flow, source: Source, data: Data) -> Flow:
    loss = flow_loss if flow.network.classes > 1 else imputation_loss
    return descend(driver, name, settings.schedule, cached_partial(loss, settings), flow, source, data)
