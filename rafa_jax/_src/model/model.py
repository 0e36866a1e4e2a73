"""A trained agent with its preprocessing: the user's values in, the user's labels and currency out."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from rafa_jax._src.core import money
from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.policy import Policy
from rafa_jax._src.model import export, stand_in, storage
from rafa_jax._src.model.case import Case
from rafa_jax._src.model.description import described
from rafa_jax._src.model.result import Result
from rafa_jax._src.model.rules import Rules
from rafa_jax._src.model.runner import FITTED, Runner
from rafa_jax._src.model.setting import Setting
from rafa_jax._src.schemas.base import ImageSchema, Label
from rafa_jax._src.support import files, process
from rafa_jax._src.support.errors import InputError, notice
from rafa_jax._src.tables.declarations import as_list
from rafa_jax._src.tables.price_list import find_features
from rafa_jax._src.tables.repricing import repriced
from rafa_jax._src.tables.schema import TableSchema


class Model(Runner):
    """A trained agent with its preprocessing, made by `fit` or `load`. It is immutable, and can be pickled.

    Attributes:
      agent: The pytree that `rollout` takes.
      info: How it was trained: the `method`, its `settings`, and what it picked.

    >>> result = model.acquire(x[:2], budget=1)
    >>> result.prediction.tolist(), result.spent.tolist(), result.stop_reason.tolist()
    ([0, 0], [1.0, 1.0], ['budget', 'budget'])
    """

    def __setattr__(self, name: str, value: Any) -> None:
        if "_devices" in vars(self):  # The last that `__init__` sets.
            self.__delattr__(name)
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        raise dataclasses.FrozenInstanceError(
            f"A Model is immutable, so {name} cannot change; model.with_policy(policy) makes one with another policy."
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (storage.to_bytes(self._content, self._fingerprint),)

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
        setting = self._setting(self._rules_for(budget, error_cost, confidence, tolerance))
        return Case._opened(setting, known if isinstance(known, pd.Series) else known or {})

    def resume(self, text: str | bytes) -> Case:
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
        everything still does. A policy with the old prices built in gives way to one that follows the new ones, if
        that is expected to cost less.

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
        model = self._with(agent=agent, schema=schema, rules=rules, baselines=baselines)._settled()
        other = stand_in.unanchored(model.agent)
        if other is model.agent or not isinstance(schema, TableSchema) or agent.reconstructs:
            return model
        other = model._promising(other, rules, ())
        units = prices.units(rules.budget)
        if stand_in.is_cheaper(self._devices, other, model.agent, self._calibration, units):
            return model._with_stand_in(other)
        return model

    def save(self, folder: files.PathLike) -> None:
        """Writes a model folder, or replaces one, completely or not at all."""
        storage.save(folder, self._content, self._fingerprint)

    def export(self, path: files.PathLike, budget: float | None = None, *, detect: bool = True) -> None:
        """Writes the whole episode with `jax.export`, for any number of rows. It then runs with JAX alone.

        `<path>.json` describes its input, and names the features and classes. See [Export](export.md).
        """
        rules = self._rules_for(budget)
        agent = self._agent_for(rules, ())
        threshold = self._threshold(rules) if detect and agent.detector is not None else None
        export.write(path, agent, self._schema, self.classes, rules, threshold, self._calibration)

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
            self.resume,
        )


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
