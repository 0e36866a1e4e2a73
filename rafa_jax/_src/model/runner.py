"""Runs a model's rows under any stopping rules, and calibrates its alarm and its promise once for each."""

import dataclasses
import enum
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from rafa_jax._src.core import money
from rafa_jax._src.core.batch import Outcome, run_episodes
from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.replay import PROPOSED, Move, Way
from rafa_jax._src.core.sharding import Devices
from rafa_jax._src.core.types import StopReason
from rafa_jax._src.detector.combined import conformal_threshold
from rafa_jax._src.model import alarm, stand_in
from rafa_jax._src.model.promises import Promise
from rafa_jax._src.model.result import Result
from rafa_jax._src.model.rules import Rules
from rafa_jax._src.schemas.base import Label, Schema
from rafa_jax._src.support import process
from rafa_jax._src.support.errors import InputError, notice
from rafa_jax._src.tables.schema import TableSchema

Known = tuple[int, ...]  # Rising indices of features that are at hand, beyond those of training.

_MOST_REMEMBERED = 1024


class _Default(enum.Enum):
    FITTED = "as fitted"


FITTED = _Default.FITTED


class Runner:
    """What a `Model` is made of, and the work behind its methods."""

    def __init__(
        self,
        agent: Agent,
        schema: Schema,
        classes: Sequence[Label],
        rules: Rules,
        *,
        calibration: np.ndarray,
        false_alarm_rate: float = 0.05,
        info: dict[str, Any] | None = None,
        baselines: dict[str, Agent] | None = None,
        promise: Promise | None = None,
    ) -> None:
        self.agent = rules.applied_to(agent)
        self.info = info or {}
        self._schema = schema
        self._features = schema.features
        self._classes = tuple(classes)
        self._rules = rules
        self._baselines = baselines or {}
        self._calibration = calibration
        self._false_alarm_rate = false_alarm_rate
        self._promise = promise
        self._thresholds: dict[tuple[Rules, Known], float] = {}
        self._agent_for = functools.lru_cache(_MOST_REMEMBERED)(self._new_agent)
        self._case_threshold = functools.lru_cache(_MOST_REMEMBERED)(self._new_case_threshold)
        self._noticed: set[str] = set()
        self._devices = Devices.local()

    def _beyond_training(self, known: Sequence[int]) -> Known:
        return tuple(sorted(set(known) - set(self.agent.prices.given or ())))

    def _rules_for(
        self, budget: float | None = None, error_cost: Any = FITTED, confidence: Any = FITTED, tolerance: Any = FITTED
    ) -> Rules:
        process.require_unforked()
        fitted = self._rules
        prices = self.agent.prices
        rules = Rules.of(
            self._classes,
            fitted.budget if budget is None else budget,
            fitted.error_cost if error_cost is FITTED else error_cost,
            fitted.confidence if confidence is FITTED else confidence,
            fitted.tolerance if tolerance is FITTED else tolerance,
            numeric=self.agent.bins is not None,
        )
        if self.agent.reconstructs and (rules.error_cost, rules.confidence) != (None, None):
            raise InputError("A reconstruction model stops at its budget; leave out error_cost and confidence.")
        if min(prices.units(rules.budget), prices.total) > prices.units(fitted.budget):
            self._notice_once(
                f"The budget {rules.budget:g} is above the {fitted.budget:g} that this model was trained for."
            )
        return rules

    def _new_agent(self, rules: Rules, known: Known) -> Agent:
        agent = self.agent
        settled = agent.decision is not None or (agent.bins is not None and agent.bins.stretch is not None)
        if settled and rules == self._rules and not known:
            return agent
        if dataclasses.replace(rules, budget=self._rules.budget) != self._rules:
            agent = rules.applied_to(agent)
        if rules.error_cost != self._rules.error_cost and stand_in.is_tied(agent):
            other = stand_in.following(agent)
            remedy = (
                "and does not weigh its purchases by this one; fit again for that"
                if other is agent
                else f"so the {type(other.policy).__name__.lower()} policy serves this one"
            )
            self._notice_once(f"The policy was trained for another error_cost, {remedy}.")
            agent = other
        return self._promising(agent, rules, known)

    def _promising(self, agent: Agent, rules: Rules, known: Known) -> Agent:
        def play(agent: Agent, x: np.ndarray) -> Outcome:
            units = agent.prices.units(rules.budget)
            return run_episodes(self._devices, agent, x, [units], detect=False, known=known)[0]

        return self._promise.kept(agent, play) if self._promise else agent

    def _outcomes(
        self,
        x: np.ndarray,
        rows: Any,
        rules: Sequence[Rules],
        detect: bool,
        devices: Devices,
        seed: int = 0,
        known: Known = (),
    ) -> list[Outcome]:
        """For `rows` encoded as `x`, under rules that differ only in their budget. `detect` calibrates each."""
        if not len(x):
            raise InputError("There are no rows to predict; give at least one.")
        outcomes = self._episodes(x, rules, detect, devices, seed, known)
        for outcome in outcomes:
            if outcome.unreadable is not None and (outcome.unreadable >= 0).any():
                row = int((outcome.unreadable >= 0).argmax())
                raise InputError(self._schema.complaint(rows, row, int(outcome.unreadable[row])))
        if outcomes[0].ood_score is not None:
            self._calibrated(rules, devices, known)
        return outcomes

    def _episodes(
        self, x: np.ndarray, rules: Sequence[Rules], detect: bool, devices: Devices, seed: int, known: Known = ()
    ) -> list[Outcome]:
        if self._promise and len(rules) > 1:  # Each budget then has an agent of its own.
            return [self._episodes(x, [each], detect, devices, seed, known)[0] for each in rules]
        units = [self.agent.prices.units(each.budget) for each in rules]
        return run_episodes(devices, self._agent_for(rules[0], known), x, units, detect=detect, seed=seed, known=known)

    def _calibrated(self, rules: Sequence[Rules], devices: Devices, known: Known) -> list[float]:
        """The thresholds of finished cases: split conformal calibration, once for each set of rules."""
        found = [self._thresholds.get((each, known)) for each in rules]
        if None in found:
            outcomes = self._episodes(self._calibration, rules, True, devices, 0, known)
            found = [conformal_threshold(outcome.ood_score, self._false_alarm_rate) for outcome in outcomes]
            if len(self._thresholds) > _MOST_REMEMBERED:
                self._thresholds.clear()
            self._thresholds.update({(each, known): bound for each, bound in zip(rules, found, strict=True)})  # type: ignore[misc]
        return found  # type: ignore[return-value]

    def _threshold(self, rules: Rules, known: Known = ()) -> float:
        return self._calibrated([rules], self._devices, known)[0]

    def _new_case_threshold(self, rules: Rules, moves: tuple[Move, ...], is_open: bool) -> float:
        known = self._beyond_training([feature for feature, way in moves if way == Way.KNOWN])
        if not is_open and all(feature == PROPOSED or way == Way.KNOWN for feature, way in moves):
            return self._threshold(rules, known)
        agent = self._agent_for(rules, known)
        units = agent.prices.units(rules.budget)
        return alarm.threshold_after(self._devices, agent, self._calibration, units, moves, self._false_alarm_rate)

    def _result(
        self, outcome: Outcome, rules: Rules, shape: tuple[int, ...], known: Known = (), x: np.ndarray | None = None
    ) -> Result:
        """`shape` is that of the rows as they were given, which reconstructed images take; `x` the encoded rows."""
        prices = self.agent.prices
        is_ood = None
        if outcome.ood_score is not None:
            is_ood = (outcome.count > 0) & (outcome.ood_score > self._threshold(rules, known))
        estimate = None if self.agent.bins is None else self.agent.bins.in_units(outcome.estimate)
        reconstruction = outcome.reconstruction
        if reconstruction is not None:
            schema = self._schema
            reconstruction = (
                schema.decode(reconstruction) if isinstance(schema, TableSchema) else reconstruction.reshape(shape)
            )
        result = Result(
            order=outcome.order[:, : prices.most_purchases(prices.units(rules.budget))],
            prediction=_label_array(self._classes)[outcome.prediction] if estimate is None else estimate[:, 0],
            probabilities=np.exp(outcome.log_probs),
            spent=np.minimum(money.in_currency(outcome.spent, prices.unit), rules.budget),
            stop_reason=np.array([reason.name.lower() for reason in StopReason])[outcome.stop_reason],
            ood_score=outcome.ood_score,
            is_ood=is_ood,
            reconstruction=reconstruction,
            interval=None if estimate is None else estimate[:, 1:],
        )
        if is_ood is None or x is None:
            return result
        return result._blaming(functools.partial(self._causes, outcome, is_ood.copy(), x[is_ood]))

    def _causes(self, outcome: Outcome, is_ood: np.ndarray, flagged: np.ndarray) -> list[list[Label]]:
        found = iter(alarm.causes(self._devices, self.agent, flagged, outcome.seen_columns(self.agent.prices)[is_ood]))
        return [[self._features[i] for i in next(found)] if alarmed else [] for alarmed in is_ood.tolist()]

    def _notice_once(self, message: str) -> None:
        if message not in self._noticed:
            self._noticed.add(message)
            notice(message)


def _label_array(classes: Sequence[Label]) -> np.ndarray:
    return np.array(classes, dtype=None if len({type(label) for label in classes}) == 1 else object)
