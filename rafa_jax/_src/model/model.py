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
from rafa_jax._src.core.policy import Policy
from rafa_jax._src.core.sharding import Devices
from rafa_jax._src.core.types import StopReason
from rafa_jax._src.detector.combined import conformal_threshold
from rafa_jax._src.model import storage
from rafa_jax._src.model.case import Case, Setting
from rafa_jax._src.model.rules import Rules
from rafa_jax._src.policies.actor import Actor
from rafa_jax._src.policies.baselines import FixedOrder
from rafa_jax._src.policies.greedy import Greedy
from rafa_jax._src.policies.tree import FollowTree
from rafa_jax._src.schemas.base import ImageSchema, Label, Schema
from rafa_jax._src.support import files, process
from rafa_jax._src.support.errors import InputError, notice
from rafa_jax._src.surrogates.guided import Guided
from rafa_jax._src.surrogates.product import ProductOfExperts
from rafa_jax._src.tables.schema import TableSchema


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
      reconstruction: The rows with what was not bought imputed: images from 0 to 1, or a table in its own units.
        None for a classifier.
    """

    order: np.ndarray
    prediction: np.ndarray
    probabilities: np.ndarray
    spent: np.ndarray
    stop_reason: np.ndarray
    ood_score: np.ndarray | None
    is_ood: np.ndarray | None
    reconstruction: Any = None


class Model:
    """A trained agent with its preprocessing, made by `fit` or `load`. It is immutable, and can be pickled.

    Attributes:
      agent: The pytree that `rollout` takes.
      info: How it was trained: the `method`, its `settings`, and what it picked.

    >>> result = model.acquire(x[:2], budget=1)
    >>> result.prediction.tolist(), result.spent.tolist(), result.stop_reason.tolist()
    ([0, 0], [1.0, 1.0], ['budget', 'budget'])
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
        self._schema = schema
        self._features = schema.features
        self._classes = tuple(classes)
        self._rules = rules
        self._baselines = baselines or {}
        self._calibration = calibration
        self._false_alarm_rate = false_alarm_rate
        self._thresholds: dict[Rules, float] = {}
        self._noticed: set[str] = set()
        self._devices = Devices.local()

    def __setattr__(self, name: str, value: Any) -> None:
        if "_devices" in vars(self):  # The last that `__init__` sets.
            self.__delattr__(name)
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        raise dataclasses.FrozenInstanceError(
            f"A Model is immutable, so {name} cannot change; model.with_policy(policy) makes one with another policy."
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (storage.to_bytes(self._content),)

    def __repr__(self) -> str:
        return f"Model({len(self.features)} features, {len(self.classes)} classes, budget={self.budget:g})"

    @property
    def features(self) -> list[Label]:
        """The names of the purchases, in index order. An image's pixels count row by row."""
        return list(self._features)

    @property
    def classes(self) -> list[Label]:
        """The labels, in the order of the probabilities."""
        return list(self._classes)

    @property
    def baselines(self) -> dict[str, "Model"]:
        """The simpler models that were trained beside it, by name."""
        return {name: self._of(agent, {"policy": name}) for name, agent in self._baselines.items()}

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
        (outcome,) = self._outcomes(self.encode(rows), rows, [rules], detect, self._devices)
        return self._result(outcome, rules, np.shape(rows) if isinstance(self._schema, ImageSchema) else ())

    def start(
        self,
        budget: float | None = None,
        known: Mapping[Label, Any] | None = None,
        *,
        error_cost: Any = FITTED,
        confidence: Any = FITTED,
    ) -> Case:
        """Opens one live case. Features in `known` are free, and need no prerequisite.

        >>> case = model.start()
        >>> while (feature := case.next_feature) is not None:
        ...     case = case.observe(feature, x[0, feature])
        >>> case.prediction, case.spent, case.stop_reason
        (0, 2.0, 'budget')
        """
        return Case._opened(self._setting(self._rules_for(budget, error_cost, confidence)), known or {})

    def resume(self, text: str) -> Case:
        """Reopens what `Case.to_json` wrote, if this is the model that wrote it."""
        return Case._resumed(text, self._fingerprint, lambda rules: self._setting(self._rules_for(**rules)))

    def with_policy(self, policy: Policy) -> "Model":
        """A new model that buys by `policy`. Its alarm's threshold is calibrated again, on that policy's purchases.

        >>> model.with_policy(rafa.FixedOrder.of([1, 0], 4)).acquire(x[:1]).order.tolist()
        [[1, 0]]
        """
        if not isinstance(policy, Policy):
            raise InputError(f"with_policy takes an instance of rafa_jax.Policy, not {policy!r}.")
        agent = self.agent.replace(policy=policy)
        return self._with(agent=agent, info=self.info | {"policy": type(policy).__name__})

    def save(self, folder: files.PathLike) -> None:
        """Writes a model folder, or replaces one, completely or not at all."""
        storage.save(folder, self._content)

    def _with(self, **changes: Any) -> "Model":
        return Model(**self._content | changes)

    def _of(self, baseline: Agent, info: dict[str, Any]) -> "Model":
        """A baseline keeps only the stopping rules that it was given."""
        unused = {name: None for name in ("error_cost", "confidence") if getattr(baseline, name) is None}
        rules = dataclasses.replace(self._rules, **unused)  # type: ignore[arg-type]
        return self._with(agent=baseline, rules=rules, info=info, baselines={})

    @property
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
        process.require_unforked()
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
        tied = isinstance(agent.policy, Actor | FollowTree | FixedOrder)
        if (
            rules.error_cost == self._rules.error_cost
            or not tied
            or not isinstance(agent.surrogate, Guided | ProductOfExperts)
        ):
            return agent
        self._notice_once("The policy was trained for another error_cost, so the greedy policy serves this one.")
        return agent.replace(policy=Greedy())

    def _outcomes(
        self, x: np.ndarray, rows: Any, rules: Sequence[Rules], detect: bool, devices: Devices, seed: int = 0
    ) -> list[Outcome]:
        """For `rows` encoded as `x`, under rules that differ only in their budget. `detect` calibrates each."""
        if not len(x):
            raise InputError("There are no rows to predict; give at least one.")
        outcomes = self._episodes(x, rules, detect, devices, seed)
        for outcome in outcomes:
            if outcome.unreadable is not None and (outcome.unreadable >= 0).any():
                row = int((outcome.unreadable >= 0).argmax())
                raise InputError(self._schema.complaint(rows, row, int(outcome.unreadable[row])))
        if outcomes[0].ood_score is not None:
            self._calibrate(rules, devices)
        return outcomes

    def _episodes(
        self, x: np.ndarray, rules: Sequence[Rules], detect: bool, devices: Devices, seed: int
    ) -> list[Outcome]:
        units = [self.agent.prices.units(each.budget) for each in rules]
        return run_episodes(devices, self._agent_for(rules[0]), x, units, detect=detect, seed=seed)

    def _calibrate(self, rules: Sequence[Rules], devices: Devices) -> None:
        """Split conformal calibration on the held-out rows, once for each set of rules."""
        if any(each not in self._thresholds for each in rules):
            for each, outcome in zip(rules, self._episodes(self._calibration, rules, True, devices, 0), strict=True):
                self._thresholds.setdefault(each, conformal_threshold(outcome.ood_score, self._false_alarm_rate))

    def _threshold(self, rules: Rules) -> float:
        self._calibrate([rules], self._devices)
        return self._thresholds[rules]

    def _result(self, outcome: Outcome, rules: Rules, shape: tuple[int, ...]) -> Result:
        """`shape` is that of the rows as they were given, which reconstructed images take."""
        prices = self.agent.prices
        is_ood = None
        if outcome.ood_score is not None:
            is_ood = (outcome.count > 0) & (outcome.ood_score > self._threshold(rules))
        reconstruction = outcome.reconstruction
        if reconstruction is not None:
            schema = self._schema
            reconstruction = (
                schema.decode(reconstruction) if isinstance(schema, TableSchema) else reconstruction.reshape(shape)
            )
        return Result(
            order=outcome.order[:, : prices.most_purchases(prices.units(rules.budget))],
            prediction=_label_array(self.classes)[outcome.prediction],
            probabilities=np.exp(outcome.log_probs),
            spent=np.minimum(money.in_currency(outcome.spent, prices.unit), rules.budget),
            stop_reason=np.array([reason.name.lower() for reason in StopReason])[outcome.stop_reason],
            ood_score=outcome.ood_score,
            is_ood=is_ood,
            reconstruction=reconstruction,
        )

    def _notice_once(self, message: str) -> None:
        if message not in self._noticed:
            self._noticed.add(message)
            notice(message)


def _label_array(classes: Sequence[Label]) -> np.ndarray:
    return np.array(classes, dtype=None if len({type(label) for label in classes}) == 1 else object)


def _opened(content: dict[str, Any], fingerprint: str) -> Model:
    model = Model(**content)
    vars(model)["_fingerprint"] = fingerprint
    return model


def load(folder: files.PathLike) -> Model:
    """Opens a model folder. If it holds your own policy or surrogate, import that class's module first."""
    process.require_unforked()
    return _opened(*storage.load(folder))


class _Stranded:
    """A model unpickled in a forked worker. An error while unpickling would kill the worker and hang its pool."""

    def __getattr__(self, name: str) -> Any:
        process.require_unforked()


def _unpickled(data: bytes) -> Any:
    """Pickles name this function, so it stays where it is."""
    return _Stranded() if process.is_forked() else _opened(*storage.from_bytes(data))
