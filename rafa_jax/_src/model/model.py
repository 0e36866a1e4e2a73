"""A trained agent with its preprocessing: the user's values in, the user's labels and currency out."""

import dataclasses
import enum
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rafa_jax._src.core import money
from rafa_jax._src.core.batch import Outcome, run_episodes
from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.sharding import Devices
from rafa_jax._src.core.types import StopReason
from rafa_jax._src.detector.combined import conformal_threshold
from rafa_jax._src.model import storage
from rafa_jax._src.model.case import Case, Setting
from rafa_jax._src.model.rules import Rules
from rafa_jax._src.policies.greedy import Greedy
from rafa_jax._src.schemas.base import Label, Schema
from rafa_jax._src.support import files
from rafa_jax._src.support.errors import InputError, notice
from rafa_jax._src.surrogates.guided import Guided


class _Default(enum.Enum):
    FITTED = "as fitted"


FITTED = _Default.FITTED


@dataclasses.dataclass(frozen=True, eq=False)
class Result:
    """What `Model.acquire` found; every field has one entry for each row.

    Attributes:
      order: `(rows, steps)` feature indices as bought; -1 after the stop.
      prediction: In the user's own labels; None for each row of a reconstruction model.
      probabilities: `(rows, classes)`.
      spent: In the price list's currency.
      stop_reason: `confident`, `exhausted`, `budget` or `not_worth_it`.
      ood_score: Higher is more unusual; None without detection.
      is_ood: None without detection.
      reconstruction: The images with their unseen pixels imputed, from 0 to 1; None for a classifier.
    """

    order: np.ndarray
    prediction: np.ndarray
    probabilities: np.ndarray
    spent: np.ndarray
    stop_reason: np.ndarray
    ood_score: np.ndarray | None
    is_ood: np.ndarray | None
    reconstruction: np.ndarray | None = None


class Model:
    """Made by `fit`, `load` or an experiment.

    Attributes:
      agent: The pytree that `rollout` takes.
      features: The names of the purchases, in index order.
      classes: The labels, in the order of the probabilities.
      info: How it was trained, such as what `fit` picked.
    """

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
    ) -> None:
        self.agent = rules.applied_to(agent)
        self.info = info or {}
        self.features = list(schema.features)
        self.classes = list(classes)
        self._schema = schema
        self._rules = rules
        self._baselines = baselines or {}
        self._calibration = calibration
        self._false_alarm_rate = false_alarm_rate
        self._thresholds: dict[Rules, float] = {}
        self._noticed: set[str] = set()
        self._devices = Devices.local()

    def __repr__(self) -> str:
        return f"Model({len(self.features)} features, {len(self.classes)} classes, budget={self.budget:g})"

    @property
    def budget(self) -> float:
        """The budget that it was trained for."""
        return self._rules.budget

    def encode(self, rows: Any) -> np.ndarray:
        """`rows` as the `(rows, columns)` array that `rollout` reads."""
        return self._schema.encode(rows)

    def acquire(
        self,
        rows: Any,
        budget: float | None = None,
        *,
        error_cost: Any = FITTED,
        confidence: Any = FITTED,
        detect: bool = True,
    ) -> Result:
        """Runs an episode for each row, reading only the cells that it asks for.

        The stopping rules are the fitted ones unless given; None turns `error_cost` or `confidence` off.
        """
        rules = self._rules_for(budget, error_cost, confidence)
        outcome = self._outcome(rows, rules, detect)
        prices = self.agent.prices
        is_ood = None
        if outcome.ood_score is not None:
            is_ood = (outcome.count > 0) & (outcome.ood_score > self._threshold(rules))
        return Result(
            order=outcome.order[:, : prices.most_purchases(prices.units(rules.budget))],
            prediction=_label_array(self.classes)[outcome.prediction],
            probabilities=np.exp(outcome.log_probs),
            spent=np.minimum(money.in_currency(outcome.spent, prices.unit), rules.budget),
            stop_reason=np.array([reason.name.lower() for reason in StopReason])[outcome.stop_reason],
            ood_score=outcome.ood_score,
            is_ood=is_ood,
            reconstruction=outcome.reconstruction.reshape(np.shape(rows)) if self.agent.reconstructs else None,
        )

    def start(
        self,
        budget: float | None = None,
        known: Mapping[Label, Any] | None = None,
        *,
        error_cost: Any = FITTED,
        confidence: Any = FITTED,
    ) -> Case:
        """Opens one live case. Features in `known` are free, and need no prerequisite."""
        return Case._opened(self._setting(self._rules_for(budget, error_cost, confidence)), known or {})

    def resume(self, text: str) -> Case:
        """Reopens what `Case.to_json` wrote, if this is the model that wrote it."""
        return Case._resumed(text, self._fingerprint, lambda rules: self._setting(self._rules_for(**rules)))

    def save(self, folder: files.PathLike) -> None:
        """Writes a model folder, or replaces one, completely or not at all."""
        storage.save(folder, self._content)

    @functools.cached_property
    def _content(self) -> dict[str, Any]:
        return {
            "agent": self.agent,
            "schema": self._schema,
            "classes": self.classes,
            "rules": self._rules,
            "calibration": self._calibration,
            "false_alarm_rate": self._false_alarm_rate,
            "info": self.info,
            "baselines": self._baselines,
        }

    @functools.cached_property
    def _fingerprint(self) -> str:
        return storage.fingerprint(self._content)

    def _setting(self, rules: Rules) -> Setting:
        threshold = functools.partial(self._threshold, rules)
        return Setting(self._agent_for(rules), self._schema, self.classes, rules, threshold, lambda: self._fingerprint)

    def _rules_for(self, budget: float | None = None, error_cost: Any = FITTED, confidence: Any = FITTED) -> Rules:
        fitted = self._rules
        prices = self.agent.prices
        rules = Rules.of(
            self.classes,
            fitted.budget if budget is None else budget,
            fitted.error_cost if error_cost is FITTED else error_cost,
            fitted.confidence if confidence is FITTED else confidence,
        )
        if self.agent.reconstructs and (rules.error_cost, rules.confidence) != (None, None):
            raise InputError("A reconstruction model stops at its budget; leave out error_cost and confidence.")
        if min(prices.units(rules.budget), prices.total) > prices.units(fitted.budget):
            self._notice_once(
                f"The budget {rules.budget:g} is above the {fitted.budget:g} that this model was trained for."
            )
        return rules

    def _agent_for(self, rules: Rules) -> Agent:
        if (rules.error_cost, rules.confidence) == (self._rules.error_cost, self._rules.confidence):
            return self.agent
        agent = rules.applied_to(self.agent)
        if rules.error_cost == self._rules.error_cost or isinstance(agent.policy, Greedy):
            return agent
        if not isinstance(agent.surrogate, Guided):
            return agent
        self._notice_once("The policy was trained for another error_cost, so the greedy policy serves this one.")
        return agent.replace(policy=Greedy())

    def _outcome(self, rows: Any, rules: Rules, detect: bool, agent: Agent | None = None) -> Outcome:
        x = self.encode(rows)
        agent = agent or self._agent_for(rules)
        if not len(x):
            raise InputError("There are no rows to predict; give at least one.")
        (outcome,) = run_episodes(self._devices, agent, x, [agent.prices.units(rules.budget)], detect=detect)
        if outcome.unreadable is not None and (outcome.unreadable >= 0).any():
            row = int((outcome.unreadable >= 0).argmax())
            raise InputError(self._schema.complaint(rows, row, int(outcome.unreadable[row])))
        return outcome

    def _threshold(self, rules: Rules) -> float:
        """Split conformal calibration on the held-out rows, once for each set of rules."""
        if rules not in self._thresholds:
            agent = self._agent_for(rules)
            (outcome,) = run_episodes(self._devices, agent, self._calibration, [agent.prices.units(rules.budget)])
            self._thresholds[rules] = conformal_threshold(outcome.ood_score, self._false_alarm_rate)
        return self._thresholds[rules]

    def _notice_once(self, message: str) -> None:
        if message not in self._noticed:
            self._noticed.add(message)
            notice(message)


def _label_array(classes: Sequence[Label]) -> np.ndarray:
    return np.array(classes, dtype=None if len({type(label) for label in classes}) == 1 else object)


def load(folder: files.PathLike) -> Model:
    """Opens a model folder."""
    content, fingerprint = storage.load(folder)
    model = Model(**content)
    model._fingerprint = fingerprint
    return model
