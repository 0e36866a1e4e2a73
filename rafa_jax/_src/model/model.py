"""A trained agent with its preprocessing: the user's values in, the user's labels and currency out."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from rafa_jax._src.core import money
from rafa_jax._src.core.policy import HOLDS_ITS_ROWS, Policy
from rafa_jax._src.core.precision import methods_in_own_config, own_config
from rafa_jax._src.core.sharding import Devices
from rafa_jax._src.data.rules import Rules
from rafa_jax._src.data.sample import HeldOut
from rafa_jax._src.data.schema import ImageSchema, Label
from rafa_jax._src.data.tables.declarations import as_list
from rafa_jax._src.data.tables.price_list import find_features
from rafa_jax._src.data.tables.repricing import repriced
from rafa_jax._src.data.tables.schema import TableSchema
from rafa_jax._src.detector.summaries import Summaries
from rafa_jax._src.model import anchoring, export, format_1, records, storage, substitutes
from rafa_jax._src.model.anchoring import Anchoring
from rafa_jax._src.model.calibration import Calibration, Known
from rafa_jax._src.model.case import Case
from rafa_jax._src.model.description import described
from rafa_jax._src.model.result import Result
from rafa_jax._src.model.runner import FITTED, Runner
from rafa_jax._src.model.setting import Setting
from rafa_jax._src.support import files, process
from rafa_jax._src.support.errors import InputError


@methods_in_own_config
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
        self._notice_rows()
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
        (1.0, 'number', [1.16, 6.66])
        """
        return described(self._schema, self.agent.prices)

    @property
    def baselines(self) -> dict[str, "Model"]:
        """The simpler models that were trained beside it, by name."""
        return {name: self._of(name) for name in self._baselines}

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
        """A new model that buys by `policy`. Its alarm's thresholds are carried over; `calibrate` makes them exact.

        >>> model.with_policy(rafa.FixedOrder.of([1, 0], 4)).acquire(x[:1]).order.tolist()
        [[1, 0]]
        """
        if not isinstance(policy, Policy):
            raise InputError(f"with_policy takes an instance of rafa_jax.Policy, not {policy!r}.")
        model = self._with(
            agent=self._adapter.trained.replace(policy=policy),
            trained=None,
            calibration=self._carried(guarded=False),
            info=self.info | {"policy": type(policy).__name__},
        )
        return model._settled()

    def with_costs(self, costs: Any, data: Any = None) -> "Model":
        """A new model that buys at these prices, with no refit.

        `costs` is a whole price list, as in `fit`: a feature that it leaves out is withdrawn. A budget that paid for
        everything still does. The trained policy gives way to a cheaper way of buying, if there is one. With `data`,
        labelled rows or `(x, y)` that did not train the model, the result is calibrated on them.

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
        prices = prices.replace(charges_blanks=old.charges_blanks, orderable=old.orderable)
        rules = self._rules
        if old.units(rules.budget) >= old.total:
            total = money.one_in_currency(prices.total, prices.unit)
            rules = dataclasses.replace(rules, budget=max(rules.budget, total))
        is_table = isinstance(schema, TableSchema)
        alike = substitutes.are_same(old, prices)
        calibration = self._calibration
        if not alike or (prices.unit != old.unit and rules.error_cost is not None):
            calibration = self._carried(repriced=is_table)
        elif prices.unit != old.unit:
            calibration = self._carried()
        model = self._with(
            agent=substitutes.with_prices(self._adapter.trained, prices),
            trained=None,
            schema=schema,
            rules=rules,
            baselines={name: substitutes.with_prices(other, prices) for name, other in self._baselines.items()},
            calibration=calibration,
        )
        if data is not None:
            return model.calibrate(data)
        model = model._settled(repriced=is_table)
        if self._adapter.calibration is None:
            return _opened(model._content, storage.format_1_fingerprint(model._content))
        return model

    def calibrate(
        self,
        data: Any,
        target: Any = None,
        *,
        groups: Any = None,
        budget: float | None = None,
        error_cost: Any = FITTED,
        confidence: Any = FITTED,
        tolerance: Any = FITTED,
        known: Sequence[Label] = (),
    ) -> "Model":
        """A new model whose alarm, interval and recall floors are exact for cases like these, as at a new site.

        `data` are labelled rows that did not train the model, with `target` as in `evaluate` and `groups` as in `fit`.
        They calibrate its own rules, several lower budgets, and any other rules or `known` features that are given
        here, as in `acquire`. The new model holds none of them.

        >>> model.calibrate(x[::2], y[::2], budget=1, known=[0])
        Model(4 features, 3 classes, budget=2)
        """
        rules = self._rules_for(budget, error_cost, confidence, tolerance)
        names = as_list(known, "known")
        free = self._beyond_training(find_features(self._features, names)) if names else ()
        sample, gaps = records.read_sample(self._adapter, self._schema, self.classes, data, target, groups)
        layout = records.layout_of(self._schema, self.agent.prices.column_count)
        emphasis = self._adapter.calibration.summaries.emphasis if self._adapter.calibration else None
        summaries = Summaries.of(layout, sample, self.agent.bins, emphasis)
        model = self if self._adapter.calibration else self._with(**format_1.without_rows(self._content, summaries))
        assert model._adapter.calibration is not None
        model = model._with(calibration=dataclasses.replace(model._adapter.calibration.carried(), summaries=summaries))
        budgets = [*anchoring.lower_budgets(self.agent.prices, self.budget), self.budget]
        held = [HeldOut(anchoring.rows_for(sample, self._promise))]
        return model._anchored(held, budgets, self._devices, gaps, contests=True, also=(rules, free))

    def save(self, folder: files.PathLike) -> None:
        """Writes a model folder, or replaces one, completely or not at all."""
        self._notice_rows()
        storage.save(folder, self._content, self._fingerprint)

    def export(self, path: files.PathLike, budget: float | None = None, *, detect: bool = True) -> None:
        """Writes the whole episode with `jax.export`, for any number of rows. It then runs with JAX alone.

        `<path>.json` describes its input, and names the features and classes. See [Export](export.md).
        """
        rules = self._rules_for(budget)
        agent = self._agent_for(rules, ())
        (thresholds,) = self._adapter.finished([rules], self._devices) if detect and agent.detector else (None,)
        self._notice_rows()
        export.write(path, agent, self._schema, rules.labels(self.classes), rules, thresholds, self._adapter.usual_rows)

    def _with(self, **changes: Any) -> "Model":
        return Model(**self._content | changes)

    def _carried(self, **changes: bool) -> Calibration | np.ndarray:
        return self._adapter.calibration.carried(**changes) if self._adapter.calibration else self._calibration

    def _anchored(
        self,
        held: Sequence[HeldOut],
        budgets: Sequence[float],
        devices: Devices,
        gaps: np.ndarray | None,
        contests: bool = False,
        also: tuple[Rules, Known] | None = None,
    ) -> "Model":
        """Calibrated on real rows: at `budgets`, of which the last is its own, and `also` under other rules."""
        adapter = self._adapter
        assert adapter.calibration is not None
        own = Anchoring(
            adapter, held, devices, gaps=gaps, contests=contests, at_once=isinstance(self._schema, ImageSchema)
        )
        anchors = own.anchors(anchoring.ladder(adapter, budgets, not own.at_once))
        if also and (also[1] or not adapter.are_alike(also[0], self._rules)):
            anchors = (*anchors[:1], *dataclasses.replace(own, known=also[1]).anchors([also[0]]), *anchors[1:])
        groups = len(np.unique(own.sample.groups))
        baselines = {}
        for name in (name for name, other in self._baselines.items() if other.detector is not None):
            other = self._of(name)._adapter
            rules = anchoring.ladder(other, budgets, False)
            baselines[name] = dataclasses.replace(own, model=other, by_step=False).anchors(rules)
        calibration = dataclasses.replace(adapter.calibration, anchors=anchors, baselines=baselines, groups=groups)
        report = {} if self._promise is None else own.reviewed(self.classes)
        return self._with(calibration=calibration, info=self.info | report)._settled()

    def _settled(self, repriced: bool = False) -> "Model":
        """With its way of buying and its promise in `agent` itself, where `rollout` finds them."""
        adapter = self._adapter
        agent, anchor, choice = adapter.fresh_plan(self._rules, repriced=repriced)
        info = dict(self.info)
        if adapter.calibration and anchor is None and "sensitivity" in info:
            info["sensitivity"] = {label: each | {"promised": False} for label, each in info["sensitivity"].items()}
        if choice.kind == "trained":
            return self._with(agent=agent, trained=None, info=info)
        info["policy"] = "static" if choice.kind == "panel" else type(agent.policy).__name__.lower()
        return self._with(agent=agent, trained=adapter.trained if adapter.calibration else None, info=info)

    def _of(self, name: str) -> "Model":
        """A baseline keeps only the stopping rules that it was given."""
        baseline = self._baselines[name]
        unused = {rule: None for rule in ("error_cost", "confidence", "tolerance") if getattr(baseline, rule) is None}
        unused |= {"answers": None} if baseline.error_cost is None else {}
        rules = dataclasses.replace(self._rules, **unused)  # type: ignore[arg-type]
        calibration = self._adapter.calibration.of_baseline(name) if self._adapter.calibration else self._calibration
        changes = {"rules": rules, "calibration": calibration, "info": {"policy": name}, "baselines": {}}
        return self._with(agent=baseline, trained=None, **changes)

    def _notice_rows(self) -> None:
        if self._adapter.calibration is None:
            self._adapter.notice_once(format_1.HOLDS_ROWS)
        elif self.agent.policy.holds_rows:
            self._adapter.notice_once(HOLDS_ITS_ROWS)

    @property
    def _content(self) -> dict[str, Any]:
        return {
            "agent": self.agent,
            "schema": self._schema,
            "classes": self._classes,
            "rules": self._rules,
            "calibration": self._calibration,
            "false_alarm_rate": self._false_alarm_rate,
            "info": self.info,
            "baselines": self._baselines,
        } | {name: part for name, part in (("promise", self._promise), ("trained", self._trained)) if part is not None}

    @functools.cached_property
    def _fingerprint(self) -> str:
        return storage.fingerprint(self._content)

    def _setting(self, rules: Rules) -> Setting:
        return Setting(
            self._agent_for(rules, ()),
            self._schema,
            self.classes,
            rules,
            lambda: self._adapter.usual_rows,
            self._devices,
            lambda known: self._agent_for(rules, self._beyond_training(known)),
            functools.partial(self._adapter.of_case, rules),
            lambda: self._fingerprint,
            self.resume,
        )


def _opened(content: dict[str, Any], fingerprint: str) -> Model:
    model = Model(**content)
    vars(model)["_fingerprint"] = fingerprint
    return model


@own_config
def load(folder: files.PathLike) -> Model:
    """Opens a model folder. If it holds your own policy or surrogate, import that class's module first."""
    process.require_unforked()
    return _opened(*storage.load(folder))


class _Stranded:
    """A model unpickled in a forked worker. An error while unpickling would kill the worker and hang its pool."""

    def __getattr__(self, name: str) -> Any:
        process.require_unforked()


@own_config
def _unpickled(data: bytes) -> Any:
    """Pickles name this function, so it stays where it is."""
    return _Stranded() if process.is_forked() else _opened(*storage.from_bytes(data))
