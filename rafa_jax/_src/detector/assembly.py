"""The detector's set-up, for every method."""

import dataclasses
from collections.abc import Sequence

import jax
import numpy as np
import pandas as pd

from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.surrogate import Surrogate
from rafa_jax._src.core.types import Tree
from rafa_jax._src.data.schema import ImageSchema
from rafa_jax._src.data.tables.columns import CategoryColumn
from rafa_jax._src.data.tables.schema import TableSchema
from rafa_jax._src.detector import fit
from rafa_jax._src.detector.background import Background, fit_background
from rafa_jax._src.detector.combined import Bounds, Detector
from rafa_jax._src.detector.msma import Msma, ScoreModel
from rafa_jax._src.detector.settings import DetectorSettings
from rafa_jax._src.detector.summaries import Summaries
from rafa_jax._src.detector.tails import Tails
from rafa_jax._src.train.descent import Schedule, descend
from rafa_jax._src.train.driver import Driver
from rafa_jax._src.train.problem import Problem, trails_of
from rafa_jax._src.train.recording import random_columns, record
from rafa_jax._src.train.sources import Recorded

_SCALING_ROWS = 1024
_MOST_TAIL_ROWS = 20_000
_RANDOM_MASK_SHARE = 0.1
_USUAL_CELLS = 50  # With more in an episode, fewer episodes take as long.


@dataclasses.dataclass(frozen=True)
class SharedParts:
    """The parts of a detector that do not depend on the policy; each is None if it is off."""

    scores: ScoreModel | None
    background: Background | None
    summaries: Summaries
    msma: Msma | None
    discriminator: Surrogate | None


def default_detector(problem: Problem) -> DetectorSettings:
    """Spoilt drawings are a good stand-in for strange ones. Spoilt photographs and tables are not, so there other parts
    say more."""
    if problem.layout.pixels and problem.image_shape[2] == 1:
        return DetectorSettings(None, weights=(0.0, problem.scaled(0.1, 0.01), 0.0))
    doubt = 0.0 if problem.ordered or problem.layout.pixels else 0.8
    return DetectorSettings(None, weights=(0.0, 0.1, doubt), ratio_weight=0.3, distance_weight=1.0)


def default_discriminator(problem: Problem) -> Schedule:
    return Schedule(round(problem.scaled(400, 3000)), 128, 3e-3, 0.05)


def default_msma(problem: Problem) -> DetectorSettings:
    plain = default_detector(problem)
    cells = problem.steps * problem.prices.columns.shape[1]
    steps = round(problem.scaled(400, 6000) * min(1, _USUAL_CELLS / cells))
    return dataclasses.replace(
        plain,
        scores=Schedule(max(steps, 1), 64, 5e-3, averaging=round(max(1 - 30 / max(steps, 1), 0), 4)),
        density=Schedule(round(problem.scaled(150, 1200)), round(problem.scaled(32, 64)), 5e-3),
        width=round(problem.scaled(48, 96)),
        radius=(2 if problem.image_shape[2] == 1 else 1) if problem.has_large_images else 0,
        squared_norms=problem.has_large_images,
        rollouts=round(6000 * min(1, _USUAL_CELLS / cells) ** 0.5),
        weights=(plain.weights[1], *plain.weights[1:]),
    )


def fit_score_model(
    problem: Problem,
    driver: Driver,
    settings: DetectorSettings,
    explorers: Sequence[Agent],
) -> ScoreModel | None:
    """Eq. 8 on the masks of `explorers`; None if PO-MSMA is off."""
    if not settings.scores:
        return None
    recording = record(problem, driver, explorers, 8 * settings.rollouts)
    model = ScoreModel.create(
        driver.key("scores"),
        problem.layout.columns,
        width=settings.width,
        pixels=problem.layout.pixels,
        image=problem.image_shape if settings.convolutional or settings.radius else None,
        radius=0 if settings.convolutional else settings.radius,
        dtype=settings.dtype,
    )
    quantum = np.float32(1 / problem.schema.white if isinstance(problem.schema, ImageSchema) else 0)
    rows = recording.with_random_masks(driver.rng("score masks"), problem, _RANDOM_MASK_SHARE)
    # No row keeps its own mask: that would give away its values, and the scores would not be the marginal's.
    shared = Recorded(1.0), quantum
    return descend(driver, "scores", settings.scores, fit.score_loss, model, shared, rows)


def fit_shared_density(
    problem: Problem, driver: Driver, settings: DetectorSettings, scores: ScoreModel | None
) -> Msma | None:
    """The one density on random masks, if the settings ask for it."""
    if scores is None or not settings.shared_density:
        return None
    x = problem.train.x[: settings.rollouts]
    trails = trails_of(x, random_columns(driver.rng("density masks"), problem, len(x)))
    return fit.fit_msma(driver, "density_shared", settings.density, scores, trails, squared=settings.squared_norms)


def with_detector(
    problem: Problem, driver: Driver, settings: DetectorSettings, name: str, agent: Agent, shared: SharedParts
) -> Agent:
    """Every policy gets a density of the score norms, and the scale of each part, from its own episodes."""
    if not any(settings.weights):
        return agent.replace(detector=None)
    x = problem.train.x
    msma = shared.msma
    if shared.scores is not None and msma is None:
        trails = problem.trails(driver, agent, x[: settings.rollouts])
        msma = fit.fit_msma(
            driver, f"density_{name}", settings.density, shared.scores, trails, squared=settings.squared_norms
        )
    detector = fit.unscaled_detector(settings._all_weights, msma).replace(bounds=_bounds(problem))
    if shared.background is not None and settings.ratio_weight:
        detector = detector.replace(ratio=shared.background.ratio, discriminator=shared.discriminator)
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

    def ratio() -> Tree:
        return detector.ratio and fit_background(problem, driver, seen).ratio

    def neighbours() -> Tree:
        if (old := detector.neighbours) is None:
            return None
        own = Summaries.of(problem.layout, problem.table.take(seen), problem.bins, summaries.emphasis)
        return own.neighbours(old.labels is not None, old.rows.shape[1])

    parts = dict(zip(("ratio", "neighbours"), driver.devices.side_by_side([ratio, neighbours]), strict=True))
    if detector.tails is not None and isinstance(problem.schema, TableSchema):
        parts["tails"] = Tails.of(problem.schema.columns, problem.train.x[seen[:_MOST_TAIL_ROWS]])
    return detector.replace(**parts)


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
    return Bounds(*map(jax.device_put, limits.T)) if limits.any() else None
