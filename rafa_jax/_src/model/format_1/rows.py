"""A model of format 1 holds real rows where today's holds anchors, and plays them under whatever rules it is given."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Self

import numpy as np

from rafa_jax._src.core.batch import Move
from rafa_jax._src.core.conformal import conformal_bound
from rafa_jax._src.core.course import Course
from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.outcome import Outcome
from rafa_jax._src.core.prices import Prices
from rafa_jax._src.data.rules import Rules
from rafa_jax._src.data.sample import Sample
from rafa_jax._src.data.schema import Schema
from rafa_jax._src.data.tables.schema import TableSchema
from rafa_jax._src.detector.summaries import Summaries
from rafa_jax._src.model import encoding, storage
from rafa_jax._src.model.calibration import alternatives, promises
from rafa_jax._src.model.calibration.alarm import Alarm
from rafa_jax._src.model.calibration.anchors import Calibration, Choice, Known
from rafa_jax._src.model.calibration.thresholds import Thresholds
from rafa_jax._src.model.fitted import FittedAgent, Play
from rafa_jax._src.model.format_1.classes import CoverageWithRows, RecallFloorWithRows
from rafa_jax._src.parts.policies.planner import Planner


def fitted_agent(content: storage.Content) -> FittedAgent:
    """Of a model folder's content, in either format."""
    rows = content["calibration"]
    if not isinstance(rows, np.ndarray):
        return FittedAgent(**content)
    nothing = Calibration(None, groups=len(rows), guarded=False)  # type: ignore[arg-type]
    changes: storage.Content = {"calibration": nothing, "rows": rows}
    return _AgentWithRows(**content | changes)


class _PooledAlarm(Alarm):
    """One threshold serves all answers."""

    def _carried_to_finished(self, agent: Agent, outcome: Outcome) -> np.ndarray:
        bound = conformal_bound(self._fitted.reference.scored(outcome.ood_score), self._fitted.false_alarm_rate)
        return np.full((2, agent.answers), bound)

    def _carried_to_steps(self, agent: Agent, rows: Sample, course: Course, opening: Sequence[Move]) -> np.ndarray:
        return Thresholds(self._fitted.false_alarm_rate, np.zeros(agent.answers, int)).of_course(rows, course)[0]


@dataclasses.dataclass(eq=False, repr=False, kw_only=True)
class _AgentWithRows(FittedAgent):
    """Its `rows` have no labels. It `has_new_prices` until it is `settled` at them."""

    rows: np.ndarray
    has_new_prices: bool = False

    @property
    def content(self) -> storage.Content:
        return super().content | {"calibration": self.rows}

    @functools.cached_property
    def alarm(self) -> Alarm:
        return _PooledAlarm(self)

    @property
    def reference(self) -> Sample:
        return Sample.of(self.rows)

    @property
    def usual_rows(self) -> np.ndarray:
        return self.rows

    def notice_rows(self) -> None:
        self.notice_once(
            "This model is from an earlier release, and holds rows of its training table; share it as you would the "
            "table, or fit it again."
        )

    def promising(self, agent: Agent, play: Play, along_anchors: bool = False) -> Agent:
        if not isinstance(self.promise, CoverageWithRows | RecallFloorWithRows) or not len(self.promise.x):
            return agent
        rows = self.promise.sample
        return promises.keeping(agent, *self.kept_on(agent, rows, play(agent, rows.x), lambda each: play(each, rows.x)))

    def _cheapest(self, agent: Agent, rules: Rules, known: Known) -> Choice:
        """At a table's new prices, a planner if it saves two standard errors."""
        if not self.has_new_prices or not isinstance(self.schema, TableSchema) or agent.reconstructs:
            return Choice()
        keeps_panel = isinstance(agent.policy, Planner) and np.any(agent.policy.preference)
        if alternatives.following(agent) is agent and not keeps_panel:
            return Choice()
        costs = alternatives.CostComparison(
            self.devices, agent, self.panel, self.reference, self.units(rules), known, trust=0.0
        )
        planner = Choice("planner")
        return planner if costs.beats(costs.losses_of(planner), costs.losses_of(Choice()), 2) else Choice()

    def with_prices(self, schema: Schema, prices: Prices) -> Self:
        return super().with_prices(schema, prices).replace(has_new_prices=True)

    def settled(self) -> Self:
        agent, _, choice = self._fresh_plan(self.rules)
        settled = self.replace(agent=agent, info=self.info | alternatives.info_of(choice, agent), has_new_prices=False)
        if self.has_new_prices:  # Cases that were saved at these prices name the model as format 1 described it.
            settled.fingerprint = storage.checksum(encoding.describe(settled.content, {}, as_read=True))
        return settled

    def summarising(self, sample: Sample) -> FittedAgent:
        """A model of today, with none of its rows left."""
        promise = self.promise
        changes: storage.Content = {
            "agent": self._without_rows(self.agent),
            "baselines": {name: self._without_rows(agent) for name, agent in self.baselines.items()},
            "calibration": Calibration(Summaries.of(self.layout, sample, self.agent.bins)),
            "promise": promise.without_rows() if isinstance(promise, CoverageWithRows | RecallFloorWithRows) else None,
        }
        return FittedAgent(**self.content | changes)

    def _without_rows(self, agent: Agent) -> Agent:
        if agent.detector is None or (old := agent.detector.neighbours) is None:
            return agent
        labels = None if old.labels is None else np.asarray(old.labels)
        summaries = Summaries.of(self.layout, Sample.of(np.asarray(old.rows).T, labels))
        return agent.replace(detector=agent.detector.replace(neighbours=summaries.neighbours(labels is not None)))
