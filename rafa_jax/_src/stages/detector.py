"""The detector's set-up, for every method."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core.episode import Agent
from rafa_jax._src.detector import fit
from rafa_jax._src.detector.combined import Bounds
from rafa_jax._src.detector.fit import DetectorSettings
from rafa_jax._src.detector.msma import ScoreModel
from rafa_jax._src.driver.descent import Schedule
from rafa_jax._src.driver.driver import Driver
from rafa_jax._src.driver.sources import Recorded
from rafa_jax._src.schemas.base import ImageSchema, Schema
from rafa_jax._src.stages.problem import Problem
from rafa_jax._src.tables.columns import NumberColumn
from rafa_jax._src.tables.schema import TableSchema

_SCALING_ROWS = 1024
_RANDOM_MASK_SHARE = 0.1


def default_msma(problem: Problem) -> DetectorSettings:
    return DetectorSettings(
        Schedule(round(problem.scaled(400, 5000)), 64, problem.scaled(5e-3, 4e-3)),
        Schedule(round(problem.scaled(150, 1200)), round(problem.scaled(32, 64)), 5e-3),
        width=round(problem.scaled(48, 128)),
        rollouts=6000,
        weights=(0.5, 1.0, 0.0) if problem.reconstructs else (0.3, 1.0, 0.3),
    )


def fit_score_model(
    problem: Problem, driver: Driver, settings: DetectorSettings, explorers: Sequence[Agent]
) -> ScoreModel | None:
    """Eq. 8 on the masks of `explorers`; None if PO-MSMA is off."""
    if not settings.scores.steps:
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
    return fit.fit_scores(driver, "scores", settings.scores, model, Recorded(1.0, _RANDOM_MASK_SHARE), (x, columns))


def with_detector(
    problem: Problem, driver: Driver, settings: DetectorSettings, name: str, agent: Agent, scores: ScoreModel | None
) -> Agent:
    """Every policy gets a density of the score norms, and the scale of each part, from its own episodes."""
    if not any(settings.weights):
        return agent.replace(detector=None)
    msma = None
    if scores is not None:
        trails = problem.trails(driver, agent, problem.train.x[: settings.rollouts])
        msma = fit.fit_msma(driver, f"density_{name}", settings.density, scores, trails)
    detector = fit.unscaled_detector(settings.weights, msma).replace(bounds=_bounds(problem.schema))
    # The rows that set the threshold must not shape the score.
    rows = problem.train.x if problem.calibration is None else problem.validation.x
    trails = problem.trails(driver, agent, rows[:_SCALING_ROWS])
    return agent.replace(detector=fit.scale_detector(driver.devices, agent, detector, trails))


def _bounds(schema: Schema) -> Bounds | None:
    """The penalty for a number out of range, a new category, or a pixel brighter than white."""
    if isinstance(schema, TableSchema):
        limits = [
            (column.scores[0], column.scores[-1], 5.0)
            if isinstance(column, NumberColumn)
            else (0, len(column.categories) - 1, 0.0 if column.open_ended else 10.0)
            for column in schema.columns
        ]
    elif isinstance(schema, ImageSchema) and schema.white < 255:
        limits = [(0.0, 1.0, 20.0)] * schema.layout.columns
    else:
        return None
    return Bounds(*jnp.asarray(limits, jnp.float32).T)
