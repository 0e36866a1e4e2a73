"""When a case raises the alarm under any stopping rules, and which of its values cause it."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core.batch import FEW_ROWS, Move, Way
from rafa_jax._src.core.course import PROPOSED, Course, play_course
from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.outcome import Outcome
from rafa_jax._src.core.sharding import Devices
from rafa_jax._src.core.surrogate import Surrogate
from rafa_jax._src.core.types import Array, Batch, Cells, as_values
from rafa_jax._src.data.rules import Rules
from rafa_jax._src.data.sample import Sample
from rafa_jax._src.detector.combined import Detector
from rafa_jax._src.model.calibration.anchors import MOST_REMEMBERED, Anchor, Known
from rafa_jax._src.model.calibration.thresholds import Thresholds

if TYPE_CHECKING:
    from rafa_jax._src.model.fitted import FittedAgent

_MOST_CAUSES = 3
_LEAST_SHARE_OF_WORST = 1 / 3


class Alarm:
    """A model's thresholds: those of an exact anchor, or else those of synthetic rows, shifted as the anchors say."""

    def __init__(self, fitted: "FittedAgent") -> None:
        self._fitted = fitted
        self._finished: dict[tuple[Rules, Known], np.ndarray] = {}
        self._by_step = functools.lru_cache(MOST_REMEMBERED)(self._of_steps)

    def of_finished(self, rules: Sequence[Rules], devices: Devices, known: Known = ()) -> list[np.ndarray]:
        """For each of the rules, the thresholds of a finished case, as `Outcome.is_ood` takes them."""
        fitted = self._fitted
        plans = [fitted.plan(each, known) for each in rules]
        found = {each: self._finished[each, known] for each in rules if (each, known) in self._finished}
        for each, (agent, anchor, _) in zip(rules, plans, strict=True):
            if anchor and anchor.thresholds is not None:
                found[each] = _with_gap_row(anchor.thresholds[-1], anchor, agent)
        if len(found) < len(set(rules)):
            if len(self._finished) > MOST_REMEMBERED:
                self._finished.clear()
            outcomes = fitted.episodes(fitted.reference.x, rules, True, devices, known=known)
            for each, plan, outcome in zip(rules, plans, outcomes, strict=True):
                if each not in found:
                    found[each] = self._finished[each, known] = self._carried_to_finished(plan.agent, outcome)
        return [found[each] for each in rules]

    def of_case(self, rules: Rules, moves: Sequence[Move], is_open: bool) -> np.ndarray:
        """One for each answer of a live case. Its departures from the proposals are taken to have come first."""
        fitted = self._fitted
        prices = fitted.agent.prices
        opening = tuple(sorted(move for move in moves if move[0] != PROPOSED))
        known = fitted.beyond_training([feature for feature, way in opening if way == Way.KNOWN])
        departures = [move for move in opening if move[1] != Way.KNOWN]
        met_gap = (  # As in a batch.
            any(anchor.gap_shifts is not None for anchor in fitted.calibration.anchors)
            and all(way == Way.REFUSED for _, way in departures)
            and any(feature in (prices.orderable or ()) for feature, _ in departures)
        )
        if not is_open and (met_gap or not departures):
            return self.of_finished([rules], fitted.devices, known)[0][int(met_gap)]
        # A feature of every case is proposed first, so it is a step whether or not the case was started with it.
        opening = tuple((feature, way) for feature, way in opening if way != Way.KNOWN or feature in known)
        table = self._by_step(rules, known, opening)
        return table[min(len(moves) - len(opening), len(table) - 2) if is_open else -1]

    def _of_steps(self, rules: Rules, known: Known, opening: tuple[Move, ...]) -> np.ndarray:
        fitted = self._fitted
        agent, anchor, _ = fitted.plan(rules, known)
        if anchor and anchor.thresholds is not None and len(anchor.thresholds) > 1 and len(opening) == len(known):
            return anchor.thresholds
        rows = fitted.reference
        has_values = agent.prices.obtained(rows.x)[:, [feature for feature, way in opening if way == Way.ASKED]].all(1)
        if has_values.any() and not (agent.prices.charges_blanks or agent.prices.first_flag):
            rows = rows.take(np.flatnonzero(has_values))  # With no value, the case would have skipped it.
        course = play_course(fitted.devices, agent, rows.x, fitted.units(rules), opening)
        return self._carried_to_steps(agent, rows, course, opening)

    def _carried_to_finished(self, agent: Agent, outcome: Outcome) -> np.ndarray:
        fitted = self._fitted
        thresholds = Thresholds.by_answer(agent, fitted.false_alarm_rate)
        own = thresholds.of_finished(fitted.reference, outcome.ood_score, outcome.prediction, outcome.count)
        seen = fitted.seen(outcome)
        shifted = own + _for_answers(fitted.calibration.shifts(seen), agent)
        return np.maximum(_with_gap_row(shifted, fitted.calibration.nearest(seen), agent), shifted)

    def _carried_to_steps(self, agent: Agent, rows: Sample, course: Course, opening: Sequence[Move]) -> np.ndarray:
        shifts = self._fitted.calibration.shifts
        table, enough = Thresholds.by_answer(agent, self._fitted.false_alarm_rate).of_course(rows, course)
        seen = np.average(course.seen, 0, rows.weights)
        steps = np.arange(len(table)) + sum(way < Way.SKIPPED for _, way in opening)
        return table + np.where(enough, _for_answers(shifts(seen, steps), agent), _for_answers(shifts(seen), agent))


def _with_gap_row(thresholds: np.ndarray, anchor: Anchor, agent: Agent) -> np.ndarray:
    shifts = 0 if anchor.gap_shifts is None else _for_answers(anchor.gap_shifts, agent)
    return np.stack([thresholds, thresholds + shifts])


def _for_answers(shifts: np.ndarray, agent: Agent) -> np.ndarray:
    """Another error cost may bring other answers that are no class. They get the mean shift of the classes."""
    if shifts.shape[-1] == agent.answers:
        return shifts
    classes = shifts[..., : len(agent.log_prior)]
    return np.concatenate([classes, *[classes.mean(-1, keepdims=True)] * (agent.answers - classes.shape[-1])], -1)


def _blame(shared: tuple[Detector, Surrogate], chunk: Batch) -> Array:
    detector, surrogate = shared

    def one(x: Array, columns: Array) -> Array:
        cells = Cells.of(as_values(x), columns)

        def without(column: Array | int) -> Array:
            return detector.score(surrogate, *surrogate.absorb(cells.only(columns != column), len(x)))[0]

        return jnp.zeros(len(x)).at[cells.columns].add(without(-1) - jax.lax.map(without, columns))

    return jax.vmap(one)(*chunk)


def causes(devices: Devices, agent: Agent, x: np.ndarray, columns: np.ndarray) -> list[list[int]]:
    """For each flagged row, the features that raise its score most, worst first. `columns` are those that it saw."""
    if not len(x):
        return []
    members = np.asarray(agent.prices.columns)
    assert agent.detector is not None
    shared = agent.detector, agent.surrogate if agent.detector.reads_surrogate else Surrogate()
    blames = devices.map_rows(_blame, shared, (x, columns), chunk=1 if len(x) == 1 else FEW_ROWS)
    found = []
    for row, seen, blame in zip(x, columns, blames, strict=True):
        counted = np.isin(members, seen[seen >= 0]) & ~np.isnan(row[members])
        totals = np.where(counted.any(1), (blame[members] * counted).sum(1), -np.inf)
        worst, *others = np.argsort(-totals, kind="stable")[:_MOST_CAUSES].tolist()
        found.append([worst, *(i for i in others if totals[i] > max(_LEAST_SHARE_OF_WORST * totals[worst], 0))])
    return found
