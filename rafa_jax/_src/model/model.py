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
from rafa_jax._src.core.replay import PROPOSED, Move, Way
from rafa_jax._src.core.sharding import Devices
from rafa_jax._src.core.types import StopReason
from rafa_jax._src.detector.combined import conformal_threshold
from rafa_jax._src.model import alarm, stand_in, storage
from rafa_jax._src.model.case import Case, Setting
from rafa_jax._src.model.description import described
from rafa_jax._src.model.promises import Promise
from rafa_jax._src.model.result import Result
from rafa_jax._src.model.rules import Rules
from rafa_jax._src.schemas.base import ImageSchema, Label, Schema
from rafa_jax._src.support import files, process
from rafa_jax._src.support.errors import InputError, notice
from rafa_jax._src.tables.declarations import as_list
from rafa_jax._src.tables.price_list import find_features
from rafa_jax._src.tables.repricing import repriced
from rafa_jax._src.tables.schema import TableSchema

Known = tuple[int, ...]  # Rising indices of features that are at hand, beyond those of training.

_MOST_REMEMBERED = 1024


class _Default(enum.Enum):
    FITTED = "as fitted"


FITTED = _Default.FITTED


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
        target = f"{len(self.classes)} classes" if self.agent.bins is None else "a numeric target"
        return f"Model({len(self.features)} features, {target}, budget={self.budget:g})"

    @property
    def features(self) -> list[Label]:
        """The names of the purchases, in index order. An image's pixels count row by row."""
        return list(self._features)

    @property
    def classes(self) -> list[Label]:
        """The labels, in the order of the probabilities. Those of a numeric target are ranges of it, as text."""
        return list(self._classes)

    @property
    def schema(self) -> dict[Label, dict[str, Any]]:
        """Each feature in plain values: `price`, shared `fee`, `requires`, whether it is `known` or `withdrawn`, `kind`
        (`number`, `flag`, `category`, `group` or `pixel`), `categories`, `usual` range, and its `columns`.

        >>> model.schema[2]["price"], model.schema[2]["kind"], model.schema[2]["usual"]
        (1.0, 'number', [1.1, 6.7])
        """
        return described(self._schema, self.agent.prices)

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
        tolerance: Any = FITTED,
        known: Sequence[Label] = (),
        detect: bool = True,
    ) -> Result:
        """Runs an episode for each row, reading only the cells that it asks for.

        The stopping rules are the fitted ones unless given; None turns `error_cost`, `confidence` or `tolerance` off.
        The features named in `known` are at hand for every row, and free.
        """
        rules = self._rules_for(budget, error_cost, confidence, tolerance)
        names = as_list(known, "known")
        free = self._beyond_training(find_features(self._features, names)) if names else ()
        x = self.encode(rows)
        (outcome,) = self._outcomes(x, rows, [rules], detect, self._devices, known=free)
        return self._result(outcome, rules, np.shape(rows) if isinstance(self._schema, ImageSchema) else (), free, x)

    def start(
        self,
        budget: float | None = None,
        known: Mapping[Label, Any] | None = None,
        *,
        error_cost: Any = FITTED,
        confidence: Any = FITTED,
        tolerance: Any = FITTED,
    ) -> Case:
        """Opens one live case. Features in `known` are free, and need no prerequisite.

        >>> case = model.start()
        >>> while (feature := case.next_feature) is not None:
        ...     case = case.observe(feature, x[0, feature])
        >>> case.prediction, case.spent, case.stop_reason
        (0, 2.0, 'budget')
        """
        return Case._opened(self._setting(self._rules_for(budget, error_cost, confidence, tolerance)), known or {})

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
        return self._with(agent=agent, info=self.info | {"policy": type(policy).__name__})._settled()

    def with_costs(self, costs: Any) -> "Model":
        """A new model that buys at these prices, with no refit. Its alarm and its promises are calibrated again.

        `costs` is a whole price list, as in `fit`: a feature that it leaves out is withdrawn. A budget that paid for
        everything still does.

        >>> model.with_costs({0: 0.5, 1: 0.25}).acquire(x[:1]).spent.tolist()
        [0.75]
        """
        old = self.agent.prices
        schema = self._schema
        if isinstance(schema, TableSchema):
            schema, prices = repriced(schema, old, costs)
        elif isinstance(schema, ImageSchema):
            prices = schema.prices(costs)
        else:
            raise InputError("with_costs needs a model of a table or of images; fit this one again.")
        prices = prices.replace(charges_blanks=old.charges_blanks)
        rules = self._rules
        if old.units(rules.budget) >= old.total:
            total = money.one_in_currency(prices.total, prices.unit)
            rules = dataclasses.replace(rules, budget=max(rules.budget, total))
        agent = stand_in.with_prices(self.agent, prices)
        baselines = {name: stand_in.with_prices(other, prices) for name, other in self._baselines.items()}
        return self._with(agent=agent, schema=schema, rules=rules, baselines=baselines)._settled()

    def save(self, folder: files.PathLike) -> None:
        """Writes a model folder, or replaces one, completely or not at all."""
        storage.save(folder, self._content)

    def _with(self, **changes: Any) -> "Model":
        return Model(**self._content | changes)

    def _with_stand_in(self, agent: Agent) -> "Model":
        if agent.policy is self.agent.policy:
            return self
        name = type(agent.policy).__name__.lower()
        notice(f"The {name} policy takes the place of the trained one, which has other costs built in.")
        return self._with(agent=agent, info=self.info | {"policy": name})

    def _settled(self) -> "Model":
        """With its promise calibrated in `agent` itself, where `rollout` finds it."""
        return self._with(agent=self._promising(self.agent, self._rules, ())) if self._promise else self

    def _of(self, baseline: Agent, info: dict[str, Any]) -> "Model":
        """A baseline keeps only the stopping rules that it was given."""
        unused = {name: None for name in ("error_cost", "confidence", "tolerance") if getattr(baseline, name) is None}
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
        } | ({"promise": self._promise} if self._promise else {})

    @functools.cached_property
    def _fingerprint(self) -> str:
        return storage.fingerprint(self._content)

    def _setting(self, rules: Rules) -> Setting:
        return Setting(
            self._agent_for(rules, ()),
            self._schema,
            self.classes,
            rules,
            self._calibration,
            self._devices,
            lambda known: self._agent_for(rules, self._beyond_training(known)),
            functools.partial(self._case_threshold, rules),
            lambda: self._fingerprint,
        )

    def _beyond_training(self, known: Sequence[int]) -> Known:
        return tuple(sorted(set(known) - set(self.agent.prices.given or ())))

    def _rules_for(
        self, budget: float | None = None, error_cost: Any = FITTED, confidence: Any = FITTED, tolerance: Any = FITTED
    ) -> Rules:
        process.require_unforked()
        fitted = self._rules
        prices = self.agent.prices
        rules = Rules.of(
            self.classes,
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
        if dataclasses.replace(rules, budget=self.budget) != self._rules:
            agent = rules.applied_to(agent)
        if rules.error_cost != self._rules.error_cost and (other := stand_in.following(agent)) is not agent:
            name = type(other.policy).__name__.lower()
            self._notice_once(f"The policy was trained for another error_cost, so the {name} policy serves this one.")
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
            prediction=_label_array(self.classes)[outcome.prediction] if estimate is None else estimate[:, 0],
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
