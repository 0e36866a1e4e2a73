"""Sets rows aside before training for what a model promises."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rafa_jax._src.core import money
from rafa_jax._src.core.batch import run_episodes
from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.sharding import Devices
from rafa_jax._src.core.types import Rows
from rafa_jax._src.data.schema import Label
from rafa_jax._src.data.splitting import hold_out
from rafa_jax._src.data.tables.spellings import Vocabulary
from rafa_jax._src.model.calibration import calibrator
from rafa_jax._src.model.calibration.alternatives import following
from rafa_jax._src.model.calibration.promises import Coverage, Promise, RecallFloor, surcharged
from rafa_jax._src.support.errors import InputError
from rafa_jax._src.train.problem import Problem

_MOST_ROWS = 2000
_COVERAGE_SHARE = 0.25
_AMPLE_GROUPS = 50
_AMPLE_CLASS_ROWS = 400
_STAKES = (2.0, 4.0, 8.0, 16.0, 64.0, 256.0)


def checked_share(value: Any, name: str) -> float:
    if not 0 < (share := money.checked_amount(value, name)) < 1:
        raise InputError(f"{name} is {value}; give a share between 0 and 1.")
    return share


def reserve_for_coverage(rng: np.random.Generator, problem: Problem, cross_fits: bool) -> Problem:
    """With few groups to spare, a method that `cross_fits` keeps them all, and each fold is calibrated in turn."""
    assert problem.bins is not None
    rows = len(problem.train.y)
    groups = rows if problem.groups is None else len(np.unique(problem.groups))
    if cross_fits and _COVERAGE_SHARE * groups < _AMPLE_GROUPS:
        return dataclasses.replace(problem, promise=Coverage())
    needed = (problem.bins.coverage / (1 - problem.bins.coverage) + 1) / groups
    share = max(min(_COVERAGE_SHARE, _MOST_ROWS / rows), min(needed, 0.65))
    # Held by range, the rows would not be drawn like new ones.
    return _reserving(problem, Coverage(), *hold_out(rng, np.zeros(rows, int), problem.groups, share))


def reserve_for_floor(rng: np.random.Generator, problem: Problem, sensitivity: Any, confidence: float) -> Problem:
    """The same share of every class is set aside, so that training sees the classes in their true proportions."""
    y = problem.train.y
    floors = np.array(_floors(sensitivity, problem.classes))
    fewest = np.bincount(y, minlength=len(floors))[floors > 0].min()
    share = min(0.4, _AMPLE_CLASS_ROWS / max(fewest, 1))
    return _reserving(
        problem, RecallFloor(tuple(floors.tolist()), confidence), *hold_out(rng, y, problem.groups, share)
    )


def _floors(sensitivity: Any, classes: Sequence[Label]) -> list[float]:
    if not isinstance(sensitivity, Mapping) or not sensitivity:
        raise InputError(
            f"sensitivity is {sensitivity!r}; give {{class: least recall}}, like {{{classes[-1]!r}: 0.9}}."
        )
    floors = [0.0] * len(classes)
    for label, floor in sensitivity.items():
        if (k := Vocabulary(classes).find(label)) is None:
            raise InputError(f"sensitivity names {label!r}, which is no class; choose from {list(classes)}.")
        if floors[k]:
            raise InputError(f"sensitivity names the class {classes[k]!r} twice; keep one.")
        floors[k] = checked_share(floor, f"The sensitivity of {label!r}")
    return floors


def _reserving(problem: Problem, promise: Promise, train: np.ndarray, held: np.ndarray) -> Problem:
    return dataclasses.replace(
        problem,
        train=Rows(problem.train.x[train], problem.train.y[train]),
        groups=None if problem.groups is None else problem.groups[train],
        train_values=None if problem.train_values is None else problem.train_values[train],
        promise=promise,
        reserved=calibrator.rows_for(problem.table.take(held), promise),
    )


def cheapest_stakes(devices: Devices, agent: Agent, floor: RecallFloor, problem: Problem) -> RecallFloor:
    """A floor may be cheaper to meet by more tests than by more false alarms. The validation rows decide."""
    if agent.error_cost is None:
        return floor
    assert problem.reserved is not None
    x, y = problem.validation
    weights = problem.weights_of(y)
    costs = floor.costs(agent)
    rows = floor.rows(problem.reserved)
    hits = {k: math.ceil((y == k).sum() * n / rows[k]) for k, n in floor.hits_needed(problem.reserved).items() if n}

    def total_cost(choice: RecallFloor) -> float:
        staked = choice.staked(following(agent) if choice.stakes > 1 else agent)
        (outcome,) = run_episodes(devices, staked, x, [problem.units], detect=False)
        probs = np.exp(outcome.log_probs.astype(float))
        decision, met = surcharged(costs, probs, y, hits)
        totals = outcome.spent + costs[y, (probs @ decision).argmin(1)]
        return float(np.average(totals, weights=weights)) if met else math.inf

    return min([floor, *(dataclasses.replace(floor, stakes=stakes) for stakes in _STAKES)], key=total_cost)
