"""Tempered stepwise EM for the mixture surrogate."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core.precision import full_precision, own_config
from rafa_jax._src.core.sharding import to_host
from rafa_jax._src.core.types import Array, as_values
from rafa_jax._src.data.microaggregation import LEAST_SUMMARY_ROWS
from rafa_jax._src.parts.mixture.levels import Levels, table_levels
from rafa_jax._src.parts.mixture.model import Mixture, levels_of
from rafa_jax._src.support.errors import InputError
from rafa_jax._src.support.settings import Count, Positive, Settings, Share, Weight, Whole, added
from rafa_jax._src.train.driver import Driver, Metrics, Stage, cached_partial
from rafa_jax._src.train.sources import Warp

_LARGEST_PERSON = 20  # Larger groups are sites or batches, whose rows differ.
_State = tuple[Array, Array, Array]  # The counts of each level, the rows in each component, and the step.


@dataclasses.dataclass(frozen=True)
class MixtureSettings(Settings):
    """For each class, a mixture of components in which the columns are independent. It is fitted by stepwise EM.

    Attributes:
      components: For each class, in each restart.
      restarts: Independent fits that are averaged, which steadies gains on small tables.
      batch: Rows of each class in a step.
      temper: Multiplies the log likelihoods of the E step; below 1 it keeps components broad.
      prior: Pseudo-rows of the class's own marginal in every component.
      levels: For each numeric column.
      coarse_levels: The levels on which gains are computed.
      steady_share: Gains skip a column that leaves its usual level in a smaller share of rows.
      blur: In a table, the weight with which a count spreads to each neighbouring level.
      augmented: Whether it trains on warped images too.
      redundancy: Its greedy policy multiplies a gain by `exp(-redundancy r²)`, where `r` is the feature's largest
        correlation with a value already seen.
    """

    components: Count = 120
    restarts: Count = 1
    steps: Whole = 60
    batch: Count = 512
    temper: Weight = 0.15
    prior: Positive = 1.0
    levels: Count = 7
    coarse_levels: Count = 3
    steady_share: Share = 0.0
    blur: Share = 0.0
    augmented: bool = False
    redundancy: Weight = added(0.0)

    def check(self) -> None:
        if min(self.levels, self.coarse_levels) < 2:
            raise InputError("The mixture needs at least two levels and two coarse levels.")


def _one_hot(levels: Levels, x: Array) -> Array:
    hot = jax.nn.one_hot(levels_of(levels.cuts, x), levels.centres.shape[1])
    return hot * jnp.isfinite(x)[..., None]


def _emissions(settings: MixtureSettings, levels: Levels, counts: Array) -> Array:
    """The M step, from `counts` `(classes, components, columns, levels)`."""

    def shrunk(counts: Array, towards: Array, strength: float) -> Array:
        return (counts + strength * towards) / (counts.sum(-1, keepdims=True) + strength)

    if levels.blur is not None:
        counts = jnp.einsum("kmdl,dln->kmdn", counts, levels.blur)
    by_class = counts.sum(1, keepdims=True) / settings.restarts
    overall = shrunk(by_class.sum(0), levels.used / levels.used.sum(-1, keepdims=True), 1.0)
    return shrunk(counts, shrunk(by_class, overall, 1.0), settings.prior)


@functools.partial(jax.jit, static_argnums=0)
@full_precision
def mixture_of_counts(settings: MixtureSettings, levels: Levels, counts: Array, mass: Array, few: Array) -> Mixture:
    """`mass` is `(classes, components)`, the rows in each. One with too `few` to hide them takes after its class."""
    shares = (mass / (mass.sum(1, keepdims=True) + 1e-9))[..., None, None]
    counts = jnp.where(few[..., None, None], shares * counts.sum(1, keepdims=True), counts)
    weights = (mass + 1e-3) / (mass + 1e-3).sum()
    return Mixture.of(levels.cuts, levels.centres, weights, _emissions(settings, levels, counts), levels.merge)


def least_rows(y: np.ndarray, classes: int, groups: np.ndarray | None) -> np.ndarray:
    """For each class, `(classes, 1)`, how many rows it usually takes to make five groups."""
    distinct = np.bincount(y if groups is None else np.unique(np.stack([y, groups]), axis=1)[0], minlength=classes)
    sizes = np.bincount(y, minlength=classes) / np.maximum(distinct, 1)
    return LEAST_SUMMARY_ROWS * np.where(sizes < _LARGEST_PERSON, np.maximum(sizes, 1), 1)[:, None]


_seed_counts = jax.jit(lambda levels, rows, prior: prior * _one_hot(levels, as_values(rows)))


@full_precision
def _update(
    settings: MixtureSettings, augment: Warp, key: Array, state: _State, shared: tuple[Levels, Array], batch: Array
) -> tuple[_State, Metrics]:
    counts, mass, step = state
    levels, sizes = shared
    classes = len(sizes)
    batch = jax.vmap(jax.vmap(augment))(jax.random.split(key, batch.shape[:2]), batch)
    hot = _one_hot(levels, as_values(batch.swapaxes(0, 1))).reshape(classes, len(batch), -1)
    log_emissions = jnp.log(_emissions(settings, levels, counts) + 1e-12).reshape(*mass.shape, -1)
    logits = settings.temper * jnp.einsum("kbn,kmn->kbm", hot, log_emissions) + jnp.log(mass + 1e-3)[:, None]
    logits = logits.reshape(classes, len(batch), settings.restarts, -1)
    share = jax.nn.softmax(logits).reshape(classes, len(batch), -1) * (sizes / len(batch))[:, None, None]
    rate = jnp.maximum(jnp.minimum(1.0, len(batch) / jnp.maximum(sizes, 1)), 0.5 * (1 - step / settings.steps))
    counts += rate[:, None, None, None] * (jnp.einsum("kbm,kbn->kmn", share, hot).reshape(counts.shape) - counts)
    mass += rate[:, None] * (share.sum(1) - mass)
    return (counts, mass, step + 1), {"loss": -jax.nn.logsumexp(logits, -1).mean()}


@own_config
def fit_mixture(
    x: np.ndarray,
    y: np.ndarray,
    settings: MixtureSettings,
    driver: Driver | None = None,
    levels: Levels | None = None,
    classes: int | None = None,
    groups: np.ndarray | None = None,
    augment: Warp = Warp(),
) -> Mixture:
    """Stepwise EM, whose E step is tempered: `r(k) ∝ p(k | y) p(x | y, k)^temper`.

    Args:
      x: `(rows, columns)` numbers, with NaN for a blank.
      y: `(rows,)` class indices.
      settings: Its size and training.
      driver: By default one with the seed 0.
      levels: How each column is cut; by default at quantiles, and where the classes part.
      classes: How many there are, if `y` may lack the last.
      groups: `(rows,)`. No component describes fewer than five groups, or five rows.
      augment: Random warps of images.

    >>> mixture = rafa.fit_mixture(x, y, rafa.methods.MixtureSettings(components=2, steps=5))
    >>> mixture.log_weights.shape
    (3, 2)
    """
    driver = driver or Driver(0)
    levels = levels or table_levels(x, y, (), settings.levels, settings.coarse_levels, settings.blur)
    classes = classes or int(y.max()) + 1
    sizes = np.bincount(y, minlength=classes)
    by_class = np.argsort(y, kind="stable")
    firsts = np.minimum(np.cumsum(sizes) - sizes, len(y) - 1)

    def stratified(rng: np.random.Generator, size: int) -> np.ndarray:
        # Each row of a batch holds one example of every class, so an example meets only its own class's components.
        # A random offset on an even grid covers a small class exactly, where independent draws would add noise.
        position = (np.arange(size)[:, None] + rng.random((size, classes))) / size
        return by_class[firsts + (position * sizes).astype(int)]

    total = settings.components * settings.restarts
    rng = driver.rng("mixture seeds")
    seeds = x[rng.permuted(stratified(rng, total), axis=0).T]
    counts = _seed_counts(levels, seeds, np.float32(settings.prior))
    state = (counts, np.ones((classes, total), np.float32), np.float32(0))
    stage = Stage(
        "mixture", cached_partial(_update, settings, augment), settings.steps, settings.batch, indices=stratified
    )
    counts, mass, _ = driver.run(stage, state, (levels, sizes.astype(np.float32)), x)
    mixture = mixture_of_counts(settings, levels, counts, mass, to_host(mass) < least_rows(y, classes, groups))
    return mixture.without_steady_columns(settings.steady_share) if settings.steady_share else mixture
