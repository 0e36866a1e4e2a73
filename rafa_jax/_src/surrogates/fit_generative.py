"""Training of the generative surrogates, on the masks that episodes produce."""

import dataclasses

import distrax
import jax
import jax.numpy as jnp

from rafa_jax._src.core.types import Array, Cells, Evidence, Tree
from rafa_jax._src.driver.descent import Schedule, descend
from rafa_jax._src.driver.driver import Driver, Metrics, cached_partial
from rafa_jax._src.driver.sources import Source, draw_counts, other_rows_masks
from rafa_jax._src.surrogates.flow import Flow
from rafa_jax._src.surrogates.partial_vae import PartialVae
from rafa_jax._src.surrogates.reconstructor import unseen_log_density


@dataclasses.dataclass(frozen=True)
class FlowConfig:
    """The loss is the NLL of a cell plus `cross_entropy` times that of the label, on `prefixes` states an episode.

    The NLL is taken on every `density_stride`-th row of a batch. With no label, `squared_error` weighs that of the
    imputed means and variances.
    """

    schedule: Schedule = Schedule(steps=4000)
    density_stride: int = 4
    width: int = 128
    couplings: int = 4
    cross_entropy: float = 10.0
    prefixes: int = 4
    squared_error: float = 300.0


@dataclasses.dataclass(frozen=True)
class VaeConfig:
    """The partial VAE. The label counts as `label_weight` columns, and `draws` estimate each expectation."""

    schedule: Schedule = Schedule(steps=3000, batch=128, learning_rate=5e-3)
    width: int = 64
    latent: int = 10
    label_weight: float = 10.0
    draws: int = 12


def flow_loss(config: FlowConfig, key: Array, flow: Flow, source: Source, batch: Tree) -> tuple[Array, Metrics]:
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

    borrowed, y = jax.tree.map(lambda leaf: leaf[:: config.density_stride], (other_rows_masks(x, trails), batch[1]))
    noise = jax.random.uniform(splits, y.shape), jax.random.uniform(dithers, borrowed.values.shape)
    density = jax.vmap(nll)(borrowed, draw_counts(sizes, borrowed, 1), *noise, y).mean()
    labels = jax.vmap(cross_entropy)(trails, draw_counts(lengths, trails, config.prefixes), batch[1]).mean()
    return density + config.cross_entropy * labels, {"nll": density, "cross_entropy": labels}


def imputation_loss(config: FlowConfig, key: Array, flow: Flow, source: Source, batch: Tree) -> tuple[Array, Metrics]:
    """A row keeps its own mask: that depends only on what it shows, so it biases no conditional."""
    play, lengths, sizes, dithers = jax.random.split(key, 4)
    x, trails = source.trails(play, batch)

    def errors(row: Array, trail: Cells, count: Array) -> tuple[Array, Array]:
        mean, spread = flow.impute((), Evidence.of(trail.first(count), len(row)))
        squares = (mean - row) ** 2
        return squares.mean(), ((spread**2 - jax.lax.stop_gradient(squares)) ** 2).mean()

    counts = draw_counts(lengths, trails, config.prefixes)
    means, variances = (part.mean() for part in jax.vmap(jax.vmap(errors, (None, None, 0)))(x, trails, counts))
    x, trails = jax.tree.map(lambda leaf: leaf[:: config.density_stride], (x, trails))
    seen = jax.vmap(Cells.first)(trails, draw_counts(sizes, trails, 1)[:, 0] - 1)
    nll = -jax.vmap(unseen_log_density, (None, 0, 0, 0))(flow, x, seen, jax.random.uniform(dithers, x.shape)).mean()
    return nll + config.squared_error * (means + variances), {"nll": nll, "mse": means}


def fit_flow(driver: Driver, name: str, config: FlowConfig, flow: Flow, source: Source, data: Tree) -> Flow:
    loss = flow_loss if flow.network.classes > 1 else imputation_loss
    return descend(driver, name, config.schedule, cached_partial(loss, config), flow, source, data)


def vae_loss(config: VaeConfig, key: Array, vae: PartialVae, source: Source, batch: Tree) -> tuple[Array, Metrics]:
    """The ELBO of the cells seen and the label. The decoder also learns the unseen cells, which gains draw on."""
    play, lengths, draws = jax.random.split(key, 3)
    x, trails = source.trails(play, batch)
    cells = jax.vmap(Cells.first)(trails, draw_counts(lengths, trails, 1)[:, 0])
    mean, spread = vae.call("posterior", vae.call("encode", cells).sum(1))
    latent = mean + spread * jax.random.normal(draws, mean.shape)
    seen = jax.vmap(lambda row: Evidence.of(row, x.shape[1]).seen)(cells)
    shown = distrax.Normal(*vae.call("columns", latent)).log_prob(x)
    hidden = distrax.Normal(*vae.call("columns", jax.lax.stop_gradient(latent))).log_prob(x)
    labels = -jnp.take_along_axis(vae.call("labels", latent), batch[1][:, None], 1).mean()
    divergence = distrax.Normal(mean, spread).kl_divergence(distrax.Normal(0.0, 1.0)).sum(1).mean()
    loss = divergence - jnp.where(seen, shown, hidden).sum(1).mean() + config.label_weight * labels
    return loss, {"divergence": divergence, "cross_entropy": labels}


def fit_vae(driver: Driver, name: str, config: VaeConfig, vae: PartialVae, source: Source, data: Tree) -> PartialVae:
    return descend(driver, name, config.schedule, cached_partial(vae_loss, config), vae, source, data)
