"""Training of PO-MSMA, and the scales of the shipped score's parts."""

import jax
import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.masks import masked_mean
from rafa_jax._src.core.sharding import Devices
from rafa_jax._src.core.surrogate import at_prefixes
from rafa_jax._src.core.types import Array, Batch, Cells
from rafa_jax._src.detector.combined import Detector
from rafa_jax._src.detector.msma import Msma, ScoreModel, score_matching_loss, score_norms
from rafa_jax._src.train.descent import Schedule, descend
from rafa_jax._src.train.driver import Driver, Metrics
from rafa_jax._src.train.sources import Source, draw_counts

_PREFIXES = 6
_SMALL_MASK_BIAS = 1.3
_LARGE_MASK_BIAS = 0.6  # A score has more to learn from a larger mask.


def score_loss(key: Array, model: ScoreModel, shared: tuple[Source, Array], batch: Batch) -> tuple[Array, Metrics]:
    """`shared` also holds the step between grey levels, over which the values are spread."""
    source, quantum = shared
    play, lengths, dither, noise = jax.random.split(key, 4)
    _, trails = source.trails(play, batch)
    trails = trails.replace(values=trails.values + quantum * (jax.random.uniform(dither, trails.values.shape) - 0.5))
    cells = jax.vmap(Cells.first)(trails, draw_counts(lengths, trails, 1, _LARGE_MASK_BIAS)[:, 0])
    keys = jax.random.split(noise, len(cells.values))
    return jax.vmap(score_matching_loss, (0, None, 0))(keys, model, cells).mean(), {}


def _prefix_norms(model: ScoreModel, chunk: Batch) -> Array:
    return jax.vmap(lambda trail, counts: jax.vmap(lambda n: score_norms(model, trail.first(n)))(counts))(*chunk)


def _density_loss(key: Array, msma: Msma, shared: None, batch: tuple[Cells, Array, Array]) -> tuple[Array, Metrics]:
    def one(trail: Cells, counts: Array, norms: Array) -> Array:
        return jax.vmap(lambda count, row: msma.norm_log_density(row, trail.first(count)))(counts, norms).mean()

    return -masked_mean(jax.vmap(one)(*batch), batch[0].present.any(1)), {}


def fit_msma(
    driver: Driver,
    name: str,
    schedule: Schedule,
    scores: ScoreModel,
    trails: Cells,
    whole: bool = False,
    logarithmic: bool = False,
    squared: bool = False,
) -> Msma:
    """Fits eq. A.2 to the norms of random prefixes of `trails`, or of the `whole` ones."""
    if whole:
        counts = np.full((len(trails.present), 1), trails.present.shape[1], np.int32)
    else:
        counts = np.asarray(draw_counts(driver.key(name), trails, _PREFIXES, _SMALL_MASK_BIAS))
    norms = driver.devices.map_rows(_prefix_norms, scores, (trails, counts), chunk=8 if whole else 64)
    # A mask that shows nothing has no norm to speak of.
    usual = norms[trails.present.any(1)] if logarithmic else norms
    msma = Msma.create(driver.key(f"{name} init"), scores, usual.reshape(-1, norms.shape[-1]), logarithmic, squared)
    return descend(driver, name, schedule, _density_loss, msma, None, (trails, counts, norms))


def _prefix_parts(shared: tuple[Agent, Array], trails: Cells) -> Array:
    agent, counts = shared

    def parts(cells: Cells) -> Array:
        assert agent.detector is not None
        return agent.detector.parts(agent.surrogate, *agent.surrogate.absorb(cells, agent.prices.column_count))

    return at_prefixes(parts, trails, counts)


def scale_detector(devices: Devices, agent: Agent, detector: Detector, trails: Cells) -> Detector:
    """Measures each part's mean and spread on `trails` at a few counts of cells, and interpolates between them."""
    lengths = trails.present.sum(1)
    longest = max(1, int(np.quantile(lengths, 0.9)))
    counts = np.unique(np.geomspace(1, longest, 8).round().astype(np.int32))
    # All policies then share a compilation.
    any_policy = agent.replace(detector=detector, policy=None)
    parts = devices.map_rows(_prefix_parts, (any_policy, counts), trails, chunk=64)
    reached = [parts[lengths >= min(count, lengths.max()), i] for i, count in enumerate(counts)]

    def table(measured: list[np.ndarray]) -> Array:
        columns = [np.interp(np.arange(longest + 1), counts, column) for column in np.transpose(measured)]
        return jnp.asarray(np.stack(columns, 1), jnp.float32)

    centre = table([rows.mean(0) for rows in reached])
    scale = table([rows.std(0) + 0.02 for rows in reached])
    return detector.replace(centre=centre, scale=scale)


def unscaled_detector(weights: tuple[float, ...], msma: Msma | None = None) -> Detector:
    return Detector(jnp.asarray(weights, jnp.float32), jnp.zeros((1, len(weights))), jnp.ones((1, len(weights))), msma)
