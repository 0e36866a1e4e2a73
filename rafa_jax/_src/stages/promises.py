"""Sets rows aside before training for what a model promises, and makes the promise afterwards."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd

from rafa_jax._src.core import money
from rafa_jax._src.core.batch import run_episodes
from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.types import Rows
from rafa_jax._src.model.model import Model
from rafa_jax._src.model.promises import Coverage, Promise, RecallFloor, surcharged
from rafa_jax._src.model.stand_in import following
from rafa_jax._src.schemas.base import Label
from rafa_jax._src.stages.problem import Problem
from rafa_jax._src.support.errors import InputError, notice
from rafa_jax._src.tables.spellings import Vocabulary
from rafa_jax._src.tables.splitting import hold_out

_MOST_ROWS = 2000
_AMPLE_CLASS_ROWS = 400
_STAKES = (2.0, 4.0, 8.0, 16.0, 64.0, 256.0)


def checked_share(value: Any, name: str) -> float:
    if not 0 < (share := money.checked_amount(value, name)) < 1:
        raise InputError(f"{name} is {value}; give a share between 0 and 1.")
    return share


def reserve_for_coverage(rng: np.random.Generator, problem: Problem) -> tuple[Problem, Coverage]:
    assert problem.bins is not None and problem.train_values is not None
    share = min(0.25, _MOST_ROWS / len(problem.train.y))
    train, held = hold_out(rng, problem.train.y, problem.groups, share)
    needed = math.ceil(problem.bins.coverage / (1 - problem.bins.coverage) - 1e-9)
    if len(held) < needed:
        notice(
            f"A coverage of {problem.bins.coverage:g} needs {needed} rows set aside, and the table spares {len(held)}; "
            "so every interval is unbounded. Add rows, or lower the coverage."
        )
    return _keeping(problem, train), Coverage(problem.train.x[held], problem.train_values[held])


def reserve_for_floor(
    rng: np.random.Generator, problem: Problem, sensitivity: Any, confidence: float
) -> tuple[Problem, RecallFloor]:
    """The same share of every class is set aside, so that training sees the classes in their true proportions."""
    x, y = problem.train
    floors = np.array(_floors(sensitivity, problem.classes))
    fewest = np.bincount(y, minlength=len(floors))[floors > 0].min()
    train, held = hold_out(rng, y, problem.groups, min(0.4, _AMPLE_CLASS_ROWS / max(fewest, 1)))
    held = held[floors[y[held]] > 0]
    if problem.groups is not None:  # The bound counts on independent rows.
        held = held[~pd.DataFrame({"group": problem.groups[held], "y": y[held]}).duplicated().to_numpy()]
    held = held[pd.Series(held).groupby(y[held]).cumcount().to_numpy() < _MOST_ROWS]
    floor = RecallFloor(x[held], y[held], tuple(floors.tolist()), confidence)
    for k, rows in floor.rows.items():
        if rows < floor.rows_needed(k):
            notice(
                f"Too few rows to promise a recall of {floors[k]:g} for {problem.classes[k]!r} with confidence "
                f"{confidence:g}: that takes {floor.rows_needed(k)} set aside, and the table spares {rows}. The model "
                f"misses none of them, which promises only {(1 - confidence) ** (1 / rows) if rows else 0:.2f}."
            )
    return _keeping(problem, train), floor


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


def _keeping(problem: Problem, rows: np.ndarray) -> Problem:
    return dataclasses.replace(
        problem,
        train=Rows(problem.train.x[rows], problem.train.y[rows]),
        groups=None if problem.groups is None else problem.groups[rows],
        train_values=None if problem.train_values is None else problem.train_values[rows],
    )


def promised(model: Model, promise: Promise, problem: Problem) -> Model:
    if isinstance(promise, Coverage):
        return model._with(promise=promise)._settled()
    agent, floor = _cheapest_stakes(model, promise, problem)
    report: dict[str, dict[str, Any]] = {
        str(problem.classes[k]): {
            "floor": floor.floors[k],
            "confidence": floor.confidence,
            "rows": rows,
            "promised": rows >= floor.rows_needed(k),
        }
        for k, rows in floor.rows.items()
    }
    model = model._with_stand_in(agent)._with(promise=floor)._settled()
    x, y = floor.x, floor.y
    if len(floor.rows) > 1 and len(y):  # Several floors may be at odds.
        answers = run_episodes(model._devices, model.agent, x, [problem.units], detect=False)[0].prediction
        for k, hits in floor.hits_needed().items():
            report[str(problem.classes[k])]["promised"] &= bool((answers[y == k] == k).sum() >= hits)
    return model._with(info=model.info | {"sensitivity": report})


def _cheapest_stakes(model: Model, floor: RecallFloor, problem: Problem) -> tuple[Agent, RecallFloor]:
    """A floor may be cheaper to meet by more tests than by more false alarms. The validation rows decide."""
    agent = model.agent
    if agent.error_cost is None:
        return agent, floor
    x, y = problem.validation
    costs = np.asarray(agent.error_cost, float)
    hits = {k: math.ceil((y == k).sum() * n / floor.rows[k]) for k, n in floor.hits_needed().items() if n}

    def total_cost(choice: tuple[Agent, RecallFloor]) -> float:
        # With a decision in place, the winner's compiled program serves the model too.
        staked = choice[1].staked(choice[0]).replace(decision=jnp.asarray(costs, jnp.float32))
        (outcome,) = run_episodes(model._devices, staked, x, [problem.units], detect=False)
        probs = np.exp(outcome.log_probs.astype(float))
        decision, met = surcharged(costs, probs, y, hits)
        return float((outcome.spent + costs[y, (probs @ decision).argmin(1)]).mean()) if met else math.inf

    raised = [(following(agent), dataclasses.replace(floor, stakes=stakes)) for stakes in _STAKES]
    return min([(agent, floor), *raised], key=total_cost)
