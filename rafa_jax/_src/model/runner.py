"""Runs a model's rows under any stopping rules, and gives the results in the user's terms."""

import enum
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from rafa_jax._src.core import money
from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.outcome import Outcome
from rafa_jax._src.core.sharding import Devices
from rafa_jax._src.core.types import StopReason
from rafa_jax._src.data.rules import Rules
from rafa_jax._src.data.schema import Label, Schema
from rafa_jax._src.data.tables.schema import TableSchema
from rafa_jax._src.model import alarm
from rafa_jax._src.model.adapter import Adapter
from rafa_jax._src.model.calibration import Calibration, Known
from rafa_jax._src.model.promises import Promise
from rafa_jax._src.model.result import Result
from rafa_jax._src.support import process
from rafa_jax._src.support.errors import InputError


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
        calibration: Calibration | np.ndarray,
        false_alarm_rate: float = 0.05,
        info: dict[str, Any] | None = None,
        baselines: dict[str, Agent] | None = None,
        promise: Promise | None = None,
        trained: Agent | None = None,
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
        self._trained = trained
        panel = self._baselines.get("fixed_panel")
        self._adapter = Adapter(
            self.agent, trained, panel, rules, calibration, promise, false_alarm_rate, self._features
        )
        self._devices = self._adapter.devices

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
            fitted.options()["error_cost"] if error_cost is FITTED else error_cost,
            fitted.confidence if confidence is FITTED else confidence,
            fitted.tolerance if tolerance is FITTED else tolerance,
            numeric=self.agent.bins is not None,
        )
        if self.agent.reconstructs and (rules.error_cost, rules.confidence) != (None, None):
            raise InputError("A reconstruction model stops at its budget; leave out error_cost and confidence.")
        if min(prices.units(rules.budget), prices.total) > prices.units(fitted.budget):
            self._adapter.notice_once(
                f"The budget {rules.budget:g} is above the {fitted.budget:g} that this model was trained for."
            )
        return rules

    def _agent_for(self, rules: Rules, known: Known = ()) -> Agent:
        return self._adapter.plan(rules, known).agent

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
        outcomes = self._adapter.episodes(x, rules, detect, devices, seed, known)
        for outcome in outcomes:
            if outcome.unreadable is not None and (outcome.unreadable >= 0).any():
                row = int((outcome.unreadable >= 0).argmax())
                raise InputError(self._schema.complaint(rows, row, int(outcome.unreadable[row])))
        if outcomes[0].ood_score is not None:
            self._adapter.finished(rules, devices, known)
        return outcomes

    def _result(
        self, outcome: Outcome, rules: Rules, shape: tuple[int, ...], known: Known = (), x: np.ndarray | None = None
    ) -> Result:
        """`shape` is that of the rows as they were given, which reconstructed images take; `x` the encoded rows."""
        prices = self.agent.prices
        is_ood = None
        if outcome.ood_score is not None:
            (thresholds,) = self._adapter.finished([rules], self._devices, known)
            is_ood = outcome.is_ood(thresholds)
        estimate = None if self.agent.bins is None else self.agent.bins.in_units(outcome.estimate)
        reconstruction = outcome.reconstruction
        if reconstruction is not None:
            schema = self._schema
            reconstruction = (
                schema.decode(reconstruction) if isinstance(schema, TableSchema) else reconstruction.reshape(shape)
            )
        result = Result(
            order=outcome.order[:, : prices.most_purchases(prices.units(rules.budget))],
            prediction=_label_array(rules.labels(self._classes))[outcome.prediction]
            if estimate is None
            else estimate[:, 0],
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


def _label_array(classes: Sequence[Label]) -> np.ndarray:
    return np.array(classes, dtype=None if len({type(label) for label in classes}) == 1 else object)
