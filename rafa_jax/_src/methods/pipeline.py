"""From what a method trained to a model: the regressor, the detector, and calibration on rows that shaped neither."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from rafa_jax._src.core.episode import Agent
from rafa_jax._src.data.sample import HeldOut, Sample
from rafa_jax._src.detector import assembly as detector
from rafa_jax._src.detector.background import Background, fit_background
from rafa_jax._src.detector.discriminator import fit_discriminator
from rafa_jax._src.detector.msma import ScoreModel
from rafa_jax._src.detector.settings import DetectorSettings
from rafa_jax._src.detector.summaries import Summaries, emphasis_of
from rafa_jax._src.methods.reserving import cheapest_stakes
from rafa_jax._src.model.calibration import calibrator
from rafa_jax._src.model.calibration.alternatives import following
from rafa_jax._src.model.calibration.anchors import Calibration
from rafa_jax._src.model.calibration.promises import RecallFloor
from rafa_jax._src.model.fitted import FittedAgent
from rafa_jax._src.model.model import Model
from rafa_jax._src.model.protocol import is_protocol
from rafa_jax._src.parts.protocol.model import with_cuts
from rafa_jax._src.parts.regression.fit import Regressors
from rafa_jax._src.support.errors import notice
from rafa_jax._src.train.driver import Driver
from rafa_jax._src.train.problem import Fold, Problem

_PLAYED_ROWS = 512
_MOST_PLAYED_STEPS = 200_000


@dataclasses.dataclass(frozen=True)
class Trained:
    """What `Method.train` may return in place of a bare agent.

    Attributes:
      agent: The model's own.
      baselines: Agents that `rafa.evaluate` sets beside it, by name.
      info: Plain values for `Model.info`.
      score_model: The detector's score network, if the method has trained it already. The baselines then get
        detectors too.
      background: The detector's background, if the method has fitted it already.
      folds: If `agent` has trained on the validation rows too, its twins from cross-validation. They calibrate it.
      explorer: A quicker agent that buys much as `agent` does, for what must learn from very many episodes.
    """

    agent: Agent
    baselines: dict[str, Agent] = dataclasses.field(default_factory=dict)
    info: dict[str, Any] = dataclasses.field(default_factory=dict)
    score_model: ScoreModel | None = None
    background: Background | None = None
    folds: Sequence[Fold] = ()
    explorer: Agent | None = None


def finished(problem: Problem, driver: Driver, settings: DetectorSettings, name: str, trained: Trained) -> Model:
    """`name` is that of the method."""
    trained = _changed(trained, problem.in_rounds)
    if problem.train_values is not None:
        with driver.timed("regressor"):
            trained = _with_regressors(problem, driver, trained)
    trained = _changed(trained, problem.in_use)
    promise = problem.promise
    if isinstance(promise, RecallFloor):
        promise = cheapest_stakes(driver.devices, trained.agent, promise, problem)
        if promise.stakes > 1 and (other := following(trained.agent)) is not trained.agent:
            policy = type(other.policy).__name__.lower()
            notice(f"The {policy} policy takes the place of the trained one, to buy the tests that the floor needs.")
            trained = dataclasses.replace(trained, agent=other, info=trained.info | {"policy": policy})
    cross_fitted = bool(trained.folds) and problem.reserved is None and problem.calibration is None
    seen = problem.whole if cross_fitted or problem.reserved is not None else problem
    own_rows = seen.table.take(slice(len(seen.train.y)))
    with driver.timed("detector"):
        # While one core trains, the other compiles and plays the episode.
        tasks: list[Callable[[], Any]] = [
            lambda: trained.background or (fit_background(seen, driver) if _has_ratio(settings) else None),
            lambda: _summaries(problem, driver, trained.agent, own_rows),
        ]
        background, summaries = driver.devices.side_by_side(tasks)
        trained = dataclasses.replace(trained, background=background)
        trained = _with_detectors(seen, driver, settings, name, trained, summaries)
        held = _folds(seen, driver, trained, summaries) if cross_fitted else [HeldOut(_spare_rows(problem))]
    fitted = FittedAgent(
        trained.agent,
        with_cuts(problem.schema, [trained.agent, *trained.baselines.values()]),
        problem.classes,
        problem.rules,
        calibration=Calibration(summaries, group_column=problem.group_column, guarded=not is_protocol(trained.agent)),
        false_alarm_rate=problem.false_alarm_rate,
        info=trained.info,
        baselines=trained.baselines,
        promise=promise,
        sketch=problem.sketch,
    )
    with driver.timed("calibration"):
        return Model(calibrator.calibrated(fitted, held, problem.budgets, driver.devices, problem.gaps))


def _changed(trained: Trained, change: Callable[[Agent], Agent]) -> Trained:
    return dataclasses.replace(
        trained,
        agent=change(trained.agent),
        baselines={name: change(other) for name, other in trained.baselines.items()},
        folds=[fold._replace(agent=change(fold.agent)) for fold in trained.folds],
    )


def _summaries(problem: Problem, driver: Driver, agent: Agent, rows: Sample) -> Summaries:
    some = rows.at_most(_PLAYED_ROWS)
    y = some.truth if problem.bins is None else np.zeros(len(some.x), int)
    emphasis = emphasis_of(problem.purchases(driver, agent, some.x), y, problem.layout.columns)
    return Summaries.of(problem.layout, rows, problem.bins, emphasis)


def _with_regressors(problem: Problem, driver: Driver, trained: Trained) -> Trained:
    rows = np.arange(len(problem.table.x))
    folds = trained.folds or [Fold(trained.agent, *np.split(rows, [len(problem.train.y)]))]
    regressors = Regressors(problem, driver, trained.agent, folds)
    twins = zip(trained.folds, regressors.of_folds, strict=False)
    return dataclasses.replace(
        trained,
        agent=trained.agent.replace(regressor=regressors.own),
        baselines=regressors.for_baselines(trained.baselines),
        folds=[fold._replace(agent=fold.agent.replace(regressor=regressor)) for fold, regressor in twins],
    )


def _has_ratio(settings: DetectorSettings) -> bool:
    return any(settings.weights) and bool(settings.ratio_weight)


def _with_detectors(
    problem: Problem, driver: Driver, settings: DetectorSettings, name: str, trained: Trained, summaries: Summaries
) -> Trained:
    discriminator = None
    if _has_ratio(settings) and settings.discriminator:
        explorer = trained.explorer or trained.agent
        discriminator = fit_discriminator(problem, driver, settings.discriminator, explorer, trained.agent)
    scores = trained.score_model or detector.fit_score_model(problem, driver, settings, [trained.agent])
    shared = detector.SharedParts(
        scores,
        trained.background,
        summaries,
        detector.fit_shared_density(problem, driver, settings, scores),
        discriminator,
    )
    others = trained.baselines if trained.score_model else {}
    fit = functools.partial(detector.with_detector, problem, driver, settings, shared=shared)
    agent, *rest = driver.side_by_side(
        [functools.partial(fit, *each) for each in [(name, trained.agent), *others.items()]]
    )
    agents = dict(zip(others, rest, strict=True))
    return dataclasses.replace(trained, agent=agent, baselines=trained.baselines | agents)


def _folds(problem: Problem, driver: Driver, trained: Trained, summaries: Summaries) -> list[HeldOut]:
    """Each fold's rows, with the agent as it would be had it never seen them."""
    agent = trained.agent
    held = []
    for number, fold in enumerate(trained.folds):
        twin = fold.agent
        if agent.detector is not None:
            blind = detector.without_rows(
                problem, driver.scoped(f"fold_{number}"), agent.detector, summaries, fold.seen
            )
            twin = twin.replace(detector=blind)
        held.append(HeldOut(problem.table.take(fold.held).at_most(_most_rows(problem)), twin))
    return held


def _most_rows(problem: Problem) -> int:
    return int(np.clip(_MOST_PLAYED_STEPS // problem.steps, _PLAYED_ROWS, calibrator.MOST_ROWS))


def _spare_rows(problem: Problem) -> Sample:
    """Rows that did not train the agent."""
    if problem.reserved is not None:
        return problem.reserved
    if problem.calibration is not None:
        return Sample.of(problem.calibration)
    return problem.table.take(slice(len(problem.train.y), None)).at_most(_most_rows(problem))
