"""The detector's set-up, for every method."""

import dataclasses
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
import pandas as pd

from rafa_jax._src.core.episode import Agent
from rafa_jax._src.data.schema import ImageSchema
from rafa_jax._src.data.tables.columns import CategoryColumn
from rafa_jax._src.data.tables.schema import TableSchema
from rafa_jax._src.detector import fit
from rafa_jax._src.detector.background import Background, fit_background
from rafa_jax._src.detector.combined import Bounds, Detector
from rafa_jax._src.detector.msma import ScoreModel
from rafa_jax._src.detector.settings import DetectorSettings
from rafa_jax._src.detector.summaries import Summaries
from rafa_jax._src.detector.tails import Tails
from rafa_jax._src.train.descent import Schedule, descend
from rafa_jax._src.train.driver import Driver
from rafa_jax._src.train.problem import Problem
from rafa_jax._src.train.sources import Recorded

_SCALING_ROWS = 1024
_MOST_TAIL_ROWS = 20_000
_RANDOM_MASK_SHARE = 0.1


@dataclasses.dataclass(frozen=True)
class SharedParts:
    """The parts of a detector that do not depend on the policy; each is None if it is off."""

    scores: ScoreModel | None
    background: Background | None
    summaries: Summaries


def default_detector(problem: Problem) -> DetectorSettings:
    """Spoilt images are a good stand-in for strange ones. Spoilt rows of a table are not, so other parts say more."""
    if problem.layout.pixels:
        return DetectorSettings(None, weights=(0.0, 0.1, 0.0))
    doubt = 0.0 if problem.ordered else 0.8
    return DetectorSettings(None, weights=(0.0, 0.1, doubt), ratio_weight=0.3, distance_weight=1.0)


def default_msma(problem: Problem) -> DetectorSettings:
    plain = default_detector(problem)
    return dataclasses.replace(
        plain,
        scores=Schedule(round(problem.scaled(400, 5000)), 64, problem.scaled(5e-3, 4e-3)),
        density=Schedule(round(problem.scaled(150, 1200)), round(problem.scaled(32, 64)), 5e-3),
        width=round(problem.scaled(48, 128)),
        rollouts=6000,
        weights=(0.1, *plain.weights[1:]),
    )


def fit_score_model(
    problem: Problem, driver: Driver, settings: DetectorSettings, explorers: Sequence[Agent]
) -> ScoreModel | None:
    """Eq. 8 on the masks of `explorers`; None if PO-MSMA is off."""
    if not settings.scores:
        return None
    x = problem.train.x[: 8 * settings.rollouts]
    shares = zip(explorers, np.array_split(x, len(explorers)), strict=True)
    trails = [fit.sampled_trails(driver.devices, problem.episodes(explorer), rows) for explorer, rows in shares]
    columns = np.concatenate([np.where(share.present, share.columns, -1) for share in trails])
    model = ScoreModel.create(
        driver.key("scores"),
        problem.layout.columns,
        width=settings.width,
        pixels=problem.layout.pixels,
        image=problem.image_shape if settings.convolutional else None,
        dtype=settings.dtype,
    )
    # No row keeps its own mask: that would give away its values, and the scores would not be the marginal's.
    return descend(
        driver, "scores", settings.scores, fit.score_loss, model, Recorded(1.0, _RANDOM_MASK_SHARE), (x, columns)
    )


def with_detector(
    problem: Problem, driver: Driver, settings: DetectorSettings, name: str, agent: Agent, shared: SharedParts
) -> Agent:
    """Every policy gets a density of the score norms, and the scale of each part, from its own episodes."""
    if not any(settings.weights):
        return agent.replace(detector=None)
    x = problem.train.x
    msma = None
    if shared.scores is not None:
        trails = problem.trails(driver, agent, x[: settings.rollouts])
        msma = fit.fit_msma(driver, f"density_{name}", settings.density, shared.scores, trails)
    detector = fit.unscaled_detector(settings._all_weights, msma).replace(bounds=_bounds(problem))
    if shared.background is not None and settings.ratio_weight:
        detector = detector.replace(ratio=shared.background.ratio)
    if isinstance(problem.schema, TableSchema):
        detector = detector.replace(tails=Tails.of(problem.schema.columns, x[:_MOST_TAIL_ROWS]))

    # The rows that set the threshold must not shape the score, and no row is its own neighbour.
    groups = problem.table.groups[: len(x)]
    lent = np.isin(groups, pd.unique(groups)[: (len(np.unique(groups)) + 2) // 3]) & (problem.calibration is None)
    scaling = x[lent] if lent.any() else problem.validation.x
    trails = problem.trails(driver, agent, scaling[:_SCALING_ROWS])
    if not settings.distance_weight:
        return agent.replace(detector=fit.scale_detector(driver.devices, agent, detector, trails))
    labelled = bool(settings.weights[2])
    others = np.flatnonzero(~np.isin(groups, groups[lent][:_SCALING_ROWS]))
    summaries = (
        Summaries.of(problem.layout, problem.table.take(others), problem.bins, shared.summaries.emphasis)
        if len(others)
        else shared.summaries
    )
    detector = fit.scale_detector(
        driver.devices, agent, detector.replace(neighbours=summaries.neighbours(labelled)), trails
    )
    return agent.replace(detector=detector.replace(neighbours=shared.summaries.neighbours(labelled)))


def without_rows(
    problem: Problem, driver: Driver, detector: Detector, summaries: Summaries, seen: np.ndarray
) -> Detector:
    """`detector` as the training rows `seen` alone would make it, in the same shapes."""
    if detector.ratio is not None:
        detector = detector.replace(ratio=fit_background(problem, driver, seen).ratio)
    if detector.tails is not None and isinstance(problem.schema, TableSchema):
        detector = detector.replace(tails=Tails.of(problem.schema.columns, problem.train.x[seen[:_MOST_TAIL_ROWS]]))
    if (old := detector.neighbours) is not None:
        summaries = Summaries.of(problem.layout, problem.table.take(seen), problem.bins, summaries.emphasis)
        detector = detector.replace(neighbours=summaries.neighbours(old.labels is not None, old.rows.shape[1]))
    return detector


def _bounds(problem: Problem) -> Bounds | None:
    """The penalty for a new category, or a pixel brighter than white."""
    schema = problem.schema
    limits = np.zeros((problem.layout.columns, 3), np.float32)
    if isinstance(schema, TableSchema):
        for j, column in enumerate(schema.columns):
            if isinstance(column, CategoryColumn) and not column.open_ended:
                limits[j] = 0, len(column.categories) - 1, 10
    elif isinstance(schema, ImageSchema) and schema.white < 255:
        limits[:] = 0, 1, 20
    return Bounds(*map(jnp.asarray, limits.T)) if limits.any() else None
