"""Adapts a trained agent to any stopping rules: who buys, what keeps its promise, and the alarm's thresholds.

Under the rules of an exact anchor, all of that was measured on real rows. Under others, synthetic rows are played, and
the nearest anchor corrects what they show. A model of format 1 holds real rows in their place, and no anchors.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from rafa_jax._src.core.batch import run_episodes
from rafa_jax._src.core.course import PROPOSED, Move, Way, play_course
from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.outcome import Outcome
from rafa_jax._src.core.sharding import Devices
from rafa_jax._src.data.rules import Rules
from rafa_jax._src.data.sample import Sample
from rafa_jax._src.data.tables.frames import listed
from rafa_jax._src.detector.summaries import USUAL_ROWS
from rafa_jax._src.model import promises, substitutes
from rafa_jax._src.model.calibration import Anchor, Calibration, Choice, Known
from rafa_jax._src.model.promises import Coverage, Promise, RecallFloor
from rafa_jax._src.model.thresholds import Thresholds
from rafa_jax._src.support.errors import notice

Play = Callable[[Agent, np.ndarray], Outcome]

_MOST_REMEMBERED = 1024
_OTHER_CELLS_MARGIN = 0.15


class Plan(NamedTuple):
    """The agent for some rules, and its anchor if real rows were played under them."""

    agent: Agent
    anchor: Anchor | None
    choice: Choice


class Adapter:
    """`agent` is the one for `rules`. Where another policy has taken the place of its own, that is in `trained`."""

    def __init__(
        self,
        agent: Agent,
        trained: Agent | None,
        panel: Agent | None,
        rules: Rules,
        calibration: Calibration | np.ndarray,
        promise: Promise | None,
        false_alarm_rate: float,
        features: Sequence[object],
    ) -> None:
        self.agent = agent
        self.trained = agent if trained is None else trained
        self.panel = panel
        self.rules = rules
        self.promise = promise
        self.devices = Devices.local()
        self.calibration = calibration if isinstance(calibration, Calibration) else None
        self._stored_rows = None if isinstance(calibration, Calibration) else calibration
        self._false_alarm_rate = false_alarm_rate
        self._features = features
        self._finished: dict[tuple[Rules, Known], np.ndarray] = {}
        self._noticed: set[str] = set()
        self.plan = functools.lru_cache(_MOST_REMEMBERED)(self._new_plan)
        self._open = functools.lru_cache(_MOST_REMEMBERED)(self._new_course)
        self._ruled = functools.lru_cache(_MOST_REMEMBERED)(lambda rules: self.ruled(self.trained, rules))

    @functools.cached_property
    def reference(self) -> Sample:
        if self.calibration is not None:
            return self.calibration.summaries.synthetic
        assert self._stored_rows is not None
        return Sample.of(self._stored_rows)

    @property
    def usual_rows(self) -> np.ndarray:
        """Encoded rows that are spread like those of training."""
        return self.reference.x[: None if self.calibration is None else USUAL_ROWS]

    @property
    def independent_rows(self) -> int:
        """How many set the alarm's thresholds."""
        return len(self.reference.x) if self.calibration is None else self.calibration.groups

    def notice_once(self, message: str) -> None:
        if message not in self._noticed:
            self._noticed.add(message)
            notice(message)

    def units(self, rules: Rules) -> int:
        return self.agent.prices.units(rules.budget)

    def are_alike(self, rules: Rules, other: Rules) -> bool:
        """Budgets that pay for the same are."""
        total = self.agent.prices.total
        same_budget = min(self.units(rules), total) == min(self.units(other), total)
        return same_budget and dataclasses.replace(rules, budget=other.budget) == other

    def ruled(self, agent: Agent, rules: Rules) -> Agent:
        """Under these rules, with its promise in place but not yet calibrated."""
        agent = rules.applied_to(agent)
        if rules.error_cost != self.rules.error_cost and substitutes.is_tied(agent):
            other = substitutes.following(agent)
            remedy = (
                "and does not weigh its purchases by this one; fit again for that"
                if other is agent
                else f"so the {type(other.policy).__name__.lower()} policy serves this one"
            )
            self.notice_once(f"The policy was trained for another error_cost, {remedy}.")
            agent = other
        if isinstance(self.promise, RecallFloor):
            return self.promise.staked(agent)
        return promises.stretched(agent, 0.0) if self.promise else agent

    def _new_plan(self, rules: Rules, known: Known) -> Plan:
        agent = self.agent
        settled = not self.promise or agent.decision is not None or (agent.bins and agent.bins.stretch) is not None
        if settled and not known and self.are_alike(rules, self.rules):
            return Plan(agent, self._exact(rules, known), Choice())
        return self.fresh_plan(rules, known)

    def fresh_plan(self, rules: Rules, known: Known = (), repriced: bool = False) -> Plan:
        agent = self._ruled(dataclasses.replace(rules, budget=0.0))
        anchor = self._exact(rules, known)
        choice = anchor.choice if anchor else None
        if choice is None:
            choice = self._contested(agent, rules, known, repriced)
            anchor = anchor if choice.kind == "trained" else None
        if choice.kind != "trained":
            self.notice_once(
                f"At a budget of {rules.budget:g}, {self._named(choice)} takes the place of the trained policy."
            )
        agent = substitutes.chosen(agent, self.panel, choice)
        same_rules = self._exact(dataclasses.replace(rules, budget=self.rules.budget), known) is not None
        along = same_rules and choice.kind == "trained" and self.units(rules) <= self.units(self.rules)
        return Plan(self.promising(agent, anchor, self._player(rules, known), along), anchor, choice)

    def _named(self, choice: Choice) -> str:
        if choice.kind == "planner":
            return "a policy that weighs each purchase afresh"
        names = [str(self._features[i]) for i in choice.order]
        return f"the fixed panel ({listed(names, 6)})" if names else "buying nothing"

    def _exact(self, rules: Rules, known: Known) -> Anchor | None:
        anchors = self.calibration.anchors if self.calibration else ()
        return next((a for a in anchors if a.exact and a.known == known and self.are_alike(a.rules, rules)), None)

    def _player(self, rules: Rules, known: Known) -> Play:
        # With the alarm, so that one compiled program serves this and `acquire`.
        return lambda agent, x: run_episodes(self.devices, agent, x, [self.units(rules)], known=known)[0]

    def needs_contest(self, rules: Rules) -> bool:
        """Whether money has changed since training chose the policy. A recall floor has other aims than least cost."""
        if self.calibration is None or not self.calibration.guarded:
            return False
        if self.agent.reconstructs or isinstance(self.promise, RecallFloor):
            return False
        return self.calibration.repriced or (rules.error_cost is not None and not self.are_alike(rules, self.rules))

    def _contested(self, agent: Agent, rules: Rules, known: Known, repriced: bool) -> Choice:
        play = self._player(rules, known)
        contest = substitutes.Contest(self.devices, agent, self.panel, self.reference, self.units(rules), known)
        if self.calibration is None:
            return contest.unlabelled_winner() if repriced and not agent.reconstructs else Choice()
        if not self.needs_contest(rules):
            return Choice()
        own = play(agent, self.reference.x)
        same_money = not self.calibration.repriced and rules.error_cost == self.rules.error_cost
        if same_money and not known and np.array_equal(own.spent, self._usual_bills):
            return Choice()
        return contest.winner(own, self.calibration.repriced)

    @functools.cached_property
    def _usual_bills(self) -> np.ndarray:
        return self._player(self.rules, ())(self.agent, self.reference.x).spent

    def promising(self, agent: Agent, anchor: Anchor | None, play: Play, along_anchors: bool = False) -> Agent:
        """`agent`, as `ruled` gave it, with its promise calibrated.

        If the cases go `along_anchors`, and only end elsewhere, an interval takes the wider stretch of those on either
        side. If they see other cells, where less was learnt of the errors, it takes more than the widest of all.
        """
        promise = self.promise
        if promise is None:
            return agent
        if anchor is not None:
            return promises.keeping(agent, anchor.stretch, anchor.decision)
        if (rows := promise.stored_rows) is not None:
            if not len(rows.x):
                return agent
            return promises.keeping(agent, *self.kept_on(agent, rows, play(agent, rows.x), lambda a: play(a, rows.x)))
        assert self.calibration is not None
        if isinstance(promise, Coverage):
            anchors = self.calibration.anchors
            cells = self.seen(play(promises.stretched(agent, anchors[0].stretch or 0.0), self.reference.x)).sum()
            alike = [each for each in anchors if each.cells > 0]
            if along_anchors or not cells or not alike:
                return promises.stretched(agent, max(each.stretch or 0.0 for each in self.calibration.around(cells)))
            widest = max(each.stretch or 0.0 for each in alike)
            return promises.stretched(agent, widest + _OTHER_CELLS_MARGIN * abs(widest))
        self.notice_once(
            "The recall floor is promised only for the budgets, prices and rules that real rows calibrated. Here the "
            "model aims at it; calibrate it on labelled rows for a promise."
        )
        outcome = play(agent, self.reference.x)
        recalls = np.max([each.recalls for each in self.calibration.around(self.seen(outcome).sum())], 0)  # type: ignore[arg-type]
        hits = {k: math.ceil(rows * recalls[k] - 1e-6) for k, rows in promise.rows(self.reference).items()}
        return promises.decided(agent, promise.decision(agent, self.reference, outcome, hits)[0])

    def kept_on(
        self,
        agent: Agent,
        sample: Sample,
        outcome: Outcome,
        replay: Callable[[Agent], Outcome],
        cross_fitted: bool = False,
    ) -> tuple[float | None, np.ndarray | None]:
        """The stretch or the decision that keeps the promise on real rows."""
        if isinstance(self.promise, Coverage):
            return promises.least_stretch(
                agent, sample, outcome, lambda s: replay(promises.stretched(agent, s)), cross_fitted
            ), None
        if self.promise is None:
            return None, None
        decision, met = self.promise.decision(agent, sample, outcome)
        if not met:
            self.notice_once(
                "The recall floors cannot all be met at once under some rules; lower one, or allow more tests."
            )
        return None, decision

    def seen(self, outcome: Outcome) -> np.ndarray:
        """The share of the synthetic rows that saw each column."""
        columns = outcome.seen_columns(self.agent.prices)
        weights = np.broadcast_to(self.reference.weights[:, None] / self.reference.weights.sum(), columns.shape)
        return np.bincount(columns[columns >= 0], weights[columns >= 0], self.agent.prices.column_count).astype("f")

    def episodes(
        self, x: np.ndarray, rules: Sequence[Rules], detect: bool, devices: Devices, seed: int = 0, known: Known = ()
    ) -> list[Outcome]:
        """Under rules that differ only in their budget."""
        plans = [self.plan(each, known) for each in rules]
        units = [self.units(each) for each in rules]
        play = functools.partial(run_episodes, devices, x=x, detect=detect, seed=seed, known=known)
        if not self.promise and self.trained is self.agent and all(plan.choice.kind == "trained" for plan in plans):
            return play(agent=plans[0].agent, budgets=units)
        return [play(agent=plan.agent, budgets=[each])[0] for plan, each in zip(plans, units, strict=True)]

    def thresholds_of(self, agent: Agent) -> Thresholds:
        if self.calibration is None:
            return Thresholds(self._false_alarm_rate, np.zeros(agent.answers, int), extrapolates=False)
        return Thresholds.by_answer(agent, self._false_alarm_rate)

    def finished(self, rules: Sequence[Rules], devices: Devices, known: Known = ()) -> list[np.ndarray]:
        """For each of the rules, the thresholds of a finished case, as `Outcome.is_ood` takes them."""
        plans = [self.plan(each, known) for each in rules]
        found = {each: self._finished[each, known] for each in rules if (each, known) in self._finished}
        for each, (agent, anchor, _) in zip(rules, plans, strict=True):
            if anchor and anchor.thresholds is not None:
                found[each] = _with_gap_row(anchor.thresholds[-1], anchor, agent)
        if len(found) < len(set(rules)):
            if len(self._finished) > _MOST_REMEMBERED:
                self._finished.clear()
            outcomes = self.episodes(self.reference.x, rules, True, devices, known=known)
            for each, (agent, _, _), outcome in zip(rules, plans, outcomes, strict=True):
                if each not in found:
                    found[each] = self._finished[each, known] = self._carried_thresholds(agent, outcome)
        return [found[each] for each in rules]

    def _carried_thresholds(self, agent: Agent, outcome: Outcome) -> np.ndarray:
        own = self.thresholds_of(agent).of_finished(
            self.reference, outcome.ood_score, outcome.prediction, outcome.count
        )
        if self.calibration is None:
            return np.stack([own, own])
        seen = self.seen(outcome)
        shifts = _for_answers(self.calibration.shifts(seen)[None], agent)[0]
        return np.maximum(_with_gap_row(own + shifts, self.calibration.nearest(seen), agent), own + shifts)

    def of_case(self, rules: Rules, moves: Sequence[Move], is_open: bool) -> np.ndarray:
        """The same for a live case. Its departures from the proposals are taken to have come first."""
        opening = tuple(sorted(move for move in moves if move[0] != PROPOSED))
        given = set(self.agent.prices.given or ())
        known = tuple(feature for feature, way in opening if way == Way.KNOWN and feature not in given)
        departures = [move for move in opening if move[1] != Way.KNOWN]
        if not is_open and not departures:
            return self.finished([rules], self.devices, known)[0][0]
        if not is_open and self._knows_gaps and all(way == Way.REFUSED for _, way in departures):
            orderable = self.agent.prices.orderable or ()
            if any(feature in orderable for feature, _ in departures):  # As in a batch.
                return self.finished([rules], self.devices, known)[0][1]
        # A feature of every case is proposed first, so it is a step whether or not the case was started with it.
        early = tuple(move for move in opening if move[1] == Way.KNOWN and move[0] in given)
        opening = tuple(move for move in opening if move not in early)
        table = self._open(rules, known, opening)
        return table[min(len(moves) - len(opening), len(table) - 2) if is_open else -1]

    @property
    def _knows_gaps(self) -> bool:
        return self.calibration is not None and any(each.gap_shifts is not None for each in self.calibration.anchors)

    def _new_course(self, rules: Rules, known: Known, opening: tuple[Move, ...]) -> np.ndarray:
        agent, anchor, _ = self.plan(rules, known)
        if anchor and anchor.thresholds is not None and len(anchor.thresholds) > 1 and len(opening) == len(known):
            return anchor.thresholds
        rows = self.reference
        has_values = agent.prices.obtained(rows.x)[:, [feature for feature, way in opening if way == Way.ASKED]].all(1)
        if has_values.any() and not (agent.prices.charges_blanks or agent.prices.first_flag):
            rows = rows.take(np.flatnonzero(has_values))  # With no value, the case would have skipped it.
        course = play_course(self.devices, agent, rows.x, self.units(rules), opening)
        thresholds = dataclasses.replace(self.thresholds_of(agent), extrapolates=True)
        table, enough = thresholds.of_course(rows, course)
        if self.calibration is None:
            return table
        seen = np.average(course.seen, 0, rows.weights)
        steps = np.arange(len(table)) + sum(way < Way.SKIPPED for _, way in opening)
        shifts = np.where(
            enough,
            _for_answers(self.calibration.shifts(seen, steps), agent),
            _for_answers(self.calibration.shifts(seen)[None], agent),
        )
        return table + shifts


def _with_gap_row(thresholds: np.ndarray, anchor: Anchor, agent: Agent) -> np.ndarray:
    shifts = 0 if anchor.gap_shifts is None else _for_answers(anchor.gap_shifts[None], agent)[0]
    return np.stack([thresholds, thresholds + shifts])


def _for_answers(shifts: np.ndarray, agent: Agent) -> np.ndarray:
    """Another error cost may bring other answers that are no class. They get the mean shift of the classes."""
    if shifts.shape[1] == agent.answers:
        return shifts
    classes = shifts[:, : len(agent.log_prior)]
    return np.column_stack([classes, *[classes.mean(1)] * (agent.answers - classes.shape[1])])
