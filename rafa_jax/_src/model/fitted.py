"""What a model is made of, and the agent that serves any stopping rules: who buys, and what keeps the promise.

Under the rules of an exact anchor, real rows settled that. Under others, synthetic rows are played, and the nearest
anchor corrects what they show.
"""

import dataclasses
import enum
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from rafa_jax._src.core import money
from rafa_jax._src.core.batch import run_episodes
from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.outcome import Outcome
from rafa_jax._src.core.policy import HOLDS_ITS_ROWS
from rafa_jax._src.core.prices import Prices
from rafa_jax._src.core.sharding import Devices
from rafa_jax._src.core.types import Layout
from rafa_jax._src.data.rules import Rules
from rafa_jax._src.data.sample import Sample
from rafa_jax._src.data.schema import ErrorCost, Label, Schema, Table
from rafa_jax._src.data.sketch import Sketch
from rafa_jax._src.data.tables.cells import name_key, plain
from rafa_jax._src.data.tables.schema import TableSchema
from rafa_jax._src.detector.summaries import USUAL_ROWS, Summaries
from rafa_jax._src.model import storage
from rafa_jax._src.model.calibration import alternatives, promises
from rafa_jax._src.model.calibration.alarm import Alarm
from rafa_jax._src.model.calibration.anchors import MOST_REMEMBERED, Anchor, Calibration, Choice, Known
from rafa_jax._src.model.calibration.promises import Coverage, Promise, RecallFloor
from rafa_jax._src.model.case import steps
from rafa_jax._src.support import process
from rafa_jax._src.support.errors import InputError, notice, suggestion

Info = dict[str, Any]  # Plain values that say how a model was trained.
Play = Callable[[Agent, np.ndarray], Outcome]
_MOST_EMPTY_CASES = 32


class AsFitted(enum.Enum):
    """The default of a stopping rule, since None turns one off."""

    FITTED = "as fitted"


FITTED = AsFitted.FITTED


class Plan(NamedTuple):
    """The agent for some rules, and its anchor if real rows were played under them."""

    agent: Agent
    anchor: Anchor | None
    choice: Choice


@dataclasses.dataclass(eq=False, repr=False)
class FittedAgent:
    """Its fields are what a model folder holds. It never changes: `replace` makes another.

    Attributes:
      agent: The one for `rules`.
      trained: The agent of training, if another way of buying has taken its place in `agent`.
    """

    agent: Agent
    schema: Schema
    classes: Sequence[Label]
    rules: Rules
    calibration: Calibration
    false_alarm_rate: float = 0.05
    info: Info = dataclasses.field(default_factory=dict)
    baselines: dict[str, Agent] = dataclasses.field(default_factory=dict)
    promise: Promise | None = None
    trained: Agent | None = None
    sketch: Sketch | None = None

    def __post_init__(self) -> None:
        self.agent = self.rules.applied_to(self.agent)
        self.classes = tuple(self.classes)
        self.features = self.schema.features
        self.layout: Layout = getattr(self.schema, "layout", Layout(self.agent.prices.column_count))
        self.as_trained = self.trained or self.agent
        self.panel = self.baselines.get("fixed_panel")
        self.devices = Devices.local()
        self.notice_once = functools.cache(notice)
        self.plan = functools.lru_cache(MOST_REMEMBERED)(self._plan)
        self.empty_case = functools.lru_cache(_MOST_EMPTY_CASES)(self._empty_case)
        self._ruled = functools.lru_cache(MOST_REMEMBERED)(functools.partial(self.ruled, self.as_trained))

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    @property
    def content(self) -> storage.Content:
        fields = (field.name for field in dataclasses.fields(FittedAgent))
        return {name: part for name in fields if (part := getattr(self, name)) is not None}

    @functools.cached_property
    def fingerprint(self) -> str:
        """What a saved case knows its model by. A model that was loaded keeps the one of its folder."""
        return storage.fingerprint(self.content)

    @functools.cached_property
    def alarm(self) -> Alarm:
        return Alarm(self)

    @property
    def reference(self) -> Sample:
        """The rows that are played under rules that no real rows calibrated."""
        return self.calibration.summaries.synthetic

    @property
    def usual_rows(self) -> np.ndarray:
        """Encoded rows that are spread like those of training."""
        return self.reference.x[:USUAL_ROWS]

    def notice_rows(self) -> None:
        """For a model that is about to be stored."""
        if self.agent.policy.holds_rows:
            self.notice_once(HOLDS_ITS_ROWS)

    def rules_for(
        self,
        budget: float | None = None,
        error_cost: ErrorCost | AsFitted | None = FITTED,
        confidence: float | AsFitted | None = FITTED,
        tolerance: float | AsFitted | None = FITTED,
        rounds: float | AsFitted | None = FITTED,
    ) -> Rules:
        process.require_unforked()
        own = self.rules
        if budget is None and error_cost is confidence is tolerance is rounds is FITTED:
            return own
        rules = Rules.of(
            self.classes,
            own.budget if budget is None else budget,
            own.options()["error_cost"] if error_cost is FITTED else error_cost,
            own.confidence if confidence is FITTED else confidence,
            own.tolerance if tolerance is FITTED else tolerance,
            numeric=self.agent.bins is not None,
            rounds=own.rounds if rounds is FITTED else rounds,
        )
        if self.agent.reconstructs and (rules.error_cost, rules.confidence) != (None, None):
            raise InputError("A reconstruction model stops at its budget; leave out error_cost and confidence.")
        if min(self.units(rules), self.agent.prices.total) > self.units(own):
            self.notice_once(
                f"The budget {rules.budget:g} is above the {own.budget:g} that this model was trained for."
            )
        return rules

    @functools.cached_property
    def _indices(self) -> dict[Label, int]:
        exact = {name: i for i, name in enumerate(self.features)}
        return {name_key(name): i for name, i in exact.items()} | exact

    def index(self, feature: Label) -> int:
        key = plain(feature) if isinstance(feature, str | int | np.generic) else None
        found = None if key is None else self._indices.get(key if key in self._indices else name_key(key))
        if found is None:
            raise InputError(f"The model has no feature {feature!r}. {suggestion(feature, self.features)}")
        return found

    def beyond_training(self, known: Sequence[int]) -> Known:
        return tuple(sorted(set(known) - set(self.agent.prices.given or ())))

    def units(self, rules: Rules) -> int:
        return self.agent.prices.units(rules.budget)

    def are_alike(self, rules: Rules, other: Rules) -> bool:
        """Budgets that pay for the same are."""
        total = self.agent.prices.total
        same_budget = min(self.units(rules), total) == min(self.units(other), total)
        return same_budget and dataclasses.replace(rules, budget=other.budget) == other

    def agent_for(self, rules: Rules, known: Known = ()) -> Agent:
        return self.plan(rules, known).agent

    def _empty_case(self, rules: Rules, known: Known, room: int) -> tuple[Agent, steps.Point]:
        agent = self.agent_for(rules, known)
        return agent, steps.start(agent, self.units(rules), room)

    def episodes(
        self, x: np.ndarray, rules: Sequence[Rules], detect: bool, devices: Devices, seed: int = 0, known: Known = ()
    ) -> list[Outcome]:
        """Under rules that differ only in their budget."""
        plans = [self.plan(each, known) for each in rules]
        units = [self.units(each) for each in rules]
        play = functools.partial(run_episodes, devices, x=x, detect=detect, seed=seed, known=known)
        if not self.promise and not self.trained and all(plan.choice.kind == "trained" for plan in plans):
            return play(agent=plans[0].agent, budgets=units)
        return [play(agent=plan.agent, budgets=[each])[0] for plan, each in zip(plans, units, strict=True)]

    def outcomes(
        self,
        x: np.ndarray,
        rows: Table,
        rules: Sequence[Rules],
        detect: bool,
        devices: Devices,
        seed: int = 0,
        known: Known = (),
    ) -> list[Outcome]:
        """The episodes of a user's `rows`, encoded as `x`. `detect` sets the alarm for all the rules at once."""
        if not len(x):
            raise InputError("There are no rows to predict; give at least one.")
        max(rules, key=self.units).check_mandatory(self.agent.prices, known)
        outcomes = self.episodes(x, rules, detect, devices, seed, known)
        for outcome in outcomes:
            if outcome.unreadable is not None and (outcome.unreadable >= 0).any():
                row = int((outcome.unreadable >= 0).argmax())
                raise InputError(self.schema.complaint(rows, row, int(outcome.unreadable[row])))
        if outcomes[0].ood_score is not None:
            self.alarm.of_finished(rules, devices, known)
        return outcomes

    def seen(self, outcome: Outcome) -> np.ndarray:
        """The share of the reference rows that saw each column."""
        columns = outcome.seen_columns(self.agent.prices)
        weights = np.broadcast_to(self.reference.weights[:, None] / self.reference.weights.sum(), columns.shape)
        return np.bincount(columns[columns >= 0], weights[columns >= 0], self.agent.prices.column_count).astype("f")

    def ruled(self, agent: Agent, rules: Rules) -> Agent:
        """Under these rules, with its promise in place but not yet calibrated."""
        agent = rules.applied_to(agent)
        if rules.error_cost != self.rules.error_cost and alternatives.is_tied(agent):
            other = alternatives.following(agent)
            remedy = (
                "and does not weigh its purchases by this one; fit again for that"
                if other is agent
                else f"so the {type(other.policy).__name__.lower()} policy serves this one"
            )
            self.notice_once(f"The policy was trained for another error_cost, {remedy}.")
            agent = other
        return self.promise.staked(agent) if self.promise else agent

    def _plan(self, rules: Rules, known: Known) -> Plan:
        agent = self.agent
        settled = not self.promise or agent.decision is not None or (agent.bins and agent.bins.stretch) is not None
        if settled and not known and self.are_alike(rules, self.rules):
            return Plan(agent, self._exact(rules, known), Choice())
        return self._fresh_plan(rules, known)

    def _fresh_plan(self, rules: Rules, known: Known = ()) -> Plan:
        agent = self._ruled(dataclasses.replace(rules, budget=0.0))
        anchor = self._exact(rules, known)
        choice = anchor.choice if anchor else None
        if choice is None:
            choice = self._cheapest(agent, rules, known)
            anchor = anchor if choice.kind == "trained" else None
        if choice.kind != "trained":
            other = alternatives.in_words(choice, self.features)
            self.notice_once(f"At a budget of {rules.budget:g}, {other} takes the place of the trained policy.")
        agent = alternatives.chosen(agent, self.panel, choice)
        if anchor and self.promise:
            return Plan(promises.keeping(agent, anchor.stretch, anchor.decision), anchor, choice)
        same_rules = self._exact(dataclasses.replace(rules, budget=self.rules.budget), known) is not None
        along = same_rules and choice.kind == "trained" and self.units(rules) <= self.units(self.rules)
        return Plan(self.promising(agent, self._player(rules, known), along), anchor, choice)

    def _exact(self, rules: Rules, known: Known) -> Anchor | None:
        anchors = self.calibration.anchors
        return next((a for a in anchors if a.exact and a.known == known and self.are_alike(a.rules, rules)), None)

    def _player(self, rules: Rules, known: Known) -> Play:
        return lambda agent, x: run_episodes(self.devices, agent, x, [self.units(rules)], detect=False, known=known)[0]

    def has_other_money(self, rules: Rules) -> bool:
        """Whether the policy must be chosen again. A recall floor has other aims than least cost."""
        if not self.calibration.guarded or self.agent.reconstructs or isinstance(self.promise, RecallFloor):
            return False
        return self.calibration.repriced or (rules.error_cost is not None and not self.are_alike(rules, self.rules))

    def _cheapest(self, agent: Agent, rules: Rules, known: Known) -> Choice:
        if not self.has_other_money(rules):
            return Choice()
        own = self._player(rules, known)(agent, self.reference.x)
        same_money = not self.calibration.repriced and rules.error_cost == self.rules.error_cost
        if same_money and not known and np.array_equal(own.spent, self._usual_bills):
            return Choice()
        costs = alternatives.CostComparison(self.devices, agent, self.panel, self.reference, self.units(rules), known)
        return costs.cheapest(own, self.calibration.repriced)

    @functools.cached_property
    def _usual_bills(self) -> np.ndarray:
        return self._player(self.rules, ())(self.agent, self.reference.x).spent

    def promising(self, agent: Agent, play: Play, along_anchors: bool = False) -> Agent:
        """`agent`, as `ruled` gave it, with its promise carried over from the anchors."""
        promise = self.promise
        if promise is None:
            return agent
        if isinstance(promise, Coverage):
            usual = promises.stretched(agent, self.calibration.anchors[0].stretch or 0.0)
            cells = self.seen(play(usual, self.reference.x)).sum()
            return promises.stretched(agent, self.calibration.stretch(cells, along_anchors))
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
        if self.promise is None:
            return None, None
        if isinstance(self.promise, Coverage):
            return promises.least_stretch(agent, sample, outcome, replay, cross_fitted), None
        decision, met = self.promise.decision(agent, sample, outcome)
        if not met:
            self.notice_once(
                "The recall floors cannot all be met at once under some rules; lower one, or allow more tests."
            )
        return None, decision

    def settled(self) -> Self:
        """With its way of buying and its promise in `agent` itself, where `rollout` finds them."""
        agent, anchor, choice = self._fresh_plan(self.rules)
        info: Info = self.info | alternatives.info_of(choice, agent)
        if anchor is None and "sensitivity" in info:
            info["sensitivity"] = {label: each | {"promised": False} for label, each in info["sensitivity"].items()}
        return self.replace(agent=agent, trained=None if choice.kind == "trained" else self.as_trained, info=info)

    def with_prices(self, schema: Schema, prices: Prices) -> Self:
        """Not yet `settled`. A budget that paid for everything still does."""
        old = self.agent.prices
        prices = prices.replace(charges_blanks=old.charges_blanks, orderable=old.orderable)
        rules = self.rules
        if self.units(rules) >= old.total:
            total = money.one_in_currency(prices.total, prices.unit)
            rules = dataclasses.replace(rules, budget=max(rules.budget, total))
        calibration = self.calibration
        if not alternatives.are_same(old, prices) or (prices.unit != old.unit and rules.error_cost is not None):
            calibration = calibration.carried(repriced=isinstance(schema, TableSchema))
        elif prices.unit != old.unit:
            calibration = calibration.carried()

        def repriced(agent: Agent) -> Agent:
            return agent.replace(prices=prices, policy=agent.policy.in_units(agent.prices, prices))

        return self.replace(
            agent=repriced(self.as_trained),
            trained=None,
            schema=schema,
            rules=rules,
            baselines={name: repriced(other) for name, other in self.baselines.items()},
            calibration=calibration,
        )

    def summarising(self, sample: Sample) -> "FittedAgent":
        """With summaries of these rows in place of its own, ready to be calibrated on them."""
        summaries = Summaries.of(self.layout, sample, self.agent.bins, self.calibration.summaries.emphasis)
        return self.replace(calibration=dataclasses.replace(self.calibration.carried(), summaries=summaries))

    def baseline(self, name: str) -> Self:
        """It keeps only the stopping rules that it was given."""
        agent = self.baselines[name]
        unused = {rule: None for rule in ("error_cost", "confidence", "tolerance") if getattr(agent, rule) is None}
        unused |= {"answers": None} if agent.error_cost is None else {}
        return self.replace(
            agent=agent,
            trained=None,
            rules=dataclasses.replace(self.rules, **unused),  # type: ignore[arg-type]
            calibration=self.calibration.of_baseline(name),
            info={"policy": name},
            baselines={},
        )
