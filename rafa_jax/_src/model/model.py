"""A trained agent with its preprocessing: the user's values in, the user's labels and currency out."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NoReturn

import numpy as np
import pandas as pd

from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.policy import Policy
from rafa_jax._src.core.precision import methods_in_own_config, narrowed, own_config
from rafa_jax._src.data.rules import Rules
from rafa_jax._src.data.sample import HeldOut
from rafa_jax._src.data.schema import ErrorCost, ImageSchema, Label, PriceList, Schema, Table, Target, Validation
from rafa_jax._src.data.tables.inputs import as_list
from rafa_jax._src.data.tables.price_list import find_features, repriced
from rafa_jax._src.data.tables.schema import TableSchema
from rafa_jax._src.model import storage
from rafa_jax._src.model.calibration import calibrator, labelled_rows
from rafa_jax._src.model.calibration.anchors import Known
from rafa_jax._src.model.case.case import Case
from rafa_jax._src.model.description import FeatureDescription, described
from rafa_jax._src.model.export import program
from rafa_jax._src.model.fitted import FITTED, AsFitted, FittedAgent, Info
from rafa_jax._src.model.format_1.rows import fitted_agent
from rafa_jax._src.model.functions import acquiring
from rafa_jax._src.model.functions.feature import Features, Item
from rafa_jax._src.model.protocol import paths
from rafa_jax._src.model.result import Result, result_of
from rafa_jax._src.support import files, process
from rafa_jax._src.support.errors import InputError


@methods_in_own_config
class Model:
    """A trained agent with its preprocessing, made by `fit` or `load`. It is immutable, and can be pickled.

    Attributes:
      agent: The pytree that `rollout` takes.
      info: How it was trained: the `method`, its `settings`, what it picked, its `file` and `fit`'s `notices`.

    >>> result = model.acquire(x[:2], budget=1)
    >>> result.prediction.tolist(), result.spent.tolist(), result.stop_reason.tolist()
    ([0, 0], [1.0, 1.0], ['budget', 'budget'])
    """

    agent: Agent
    info: Info
    _fitted: FittedAgent
    _schema: Schema
    _rules: Rules

    def __init__(self, fitted: FittedAgent) -> None:
        vars(self).update(
            agent=fitted.agent, info=fitted.info, _fitted=fitted, _schema=fitted.schema, _rules=fitted.rules
        )

    def __setattr__(self, name: str, value: object) -> NoReturn:
        self.__delattr__(name)

    def __delattr__(self, name: str) -> NoReturn:
        raise dataclasses.FrozenInstanceError(
            f"A Model is immutable, so {name} cannot change; model.with_policy(policy) makes one with another policy."
        )

    def __reduce__(self) -> tuple[Callable[[bytes], object], tuple[bytes]]:
        self._fitted.notice_rows()
        return _unpickled, (storage.to_bytes(self._fitted.content, self._fitted.fingerprint),)

    def __repr__(self) -> str:
        target = f"{len(self.classes)} classes" if self.agent.bins is None else "a numeric target"
        return f"Model({len(self.features)} features, {target}, budget={self.budget:g})"

    @property
    def features(self) -> list[Label]:
        """The names of the purchases, in index order. An image's pixels or patches count row by row."""
        return list(self._fitted.features)

    @property
    def classes(self) -> list[Label]:
        """The labels, in the order of the probabilities. Those of a numeric target are ranges of it, as text."""
        return list(self._fitted.classes)

    @property
    def schema(self) -> dict[Label, FeatureDescription]:
        """Each feature in plain values: `price`, shared `fee`, `requires`, whether it is `known`, `mandatory` or
        `withdrawn`, `kind` (`number`, `flag`, `category`, `vector`, `group`, `pixel` or `patch`), `categories`,
        `usual` range, a vector's `width`, and its `columns`.

        >>> model.schema[2]["price"], model.schema[2]["kind"], model.schema[2]["usual"]
        (1.0, 'number', [1.16, 6.66])
        """
        return described(self._schema, self.agent.prices)

    @property
    def baselines(self) -> dict[str, "Model"]:
        """The simpler models that were trained beside it, by name."""
        return {name: Model(self._fitted.baseline(name)) for name in self._fitted.baselines}

    @property
    def budget(self) -> float:
        """The budget that it was trained for."""
        return self._rules.budget

    def encode(self, rows: Table) -> np.ndarray:
        """`rows` as the `(rows, columns)` array that `rollout` reads."""
        return self._schema.encode(rows)

    def acquire(
        self,
        rows: Table | Iterable[Item],
        budget: float | None = None,
        *,
        error_cost: ErrorCost | AsFitted | None = FITTED,
        confidence: float | AsFitted | None = FITTED,
        tolerance: float | AsFitted | None = FITTED,
        rounds: int | AsFitted | None = FITTED,
        known: Sequence[Label] = (),
        detect: bool = True,
        features: Features | None = None,
        deadline: float | None = None,
    ) -> Result:
        """Runs an episode for each row, reading only the cells that it asks for.

        The stopping rules are the fitted ones unless given; None turns any but the budget off.
        The features named in `known` are at hand for every row, and free.

        With `features`, a function or a `Feature` for each name, `rows` are any items, and each function is called
        only on those that buy it. After `deadline` seconds no call begins, and every item gets its answer so far.
        """
        rules = self._fitted.rules_for(budget, error_cost, confidence, tolerance, rounds)
        free = self._known(known)
        if features is not None or deadline is not None:
            return acquiring.acquire(self._fitted, rows, features, rules, free, detect, deadline)
        x = self.encode(rows)
        (outcome,) = self._fitted.outcomes(x, rows, [rules], detect, self._fitted.devices, known=free)
        shape = np.asarray(rows).shape if isinstance(self._schema, ImageSchema) else ()
        return result_of(self._fitted, outcome, rules, shape, x, free)

    def start(
        self,
        budget: float | None = None,
        known: Mapping[Label, object] | None = None,
        *,
        error_cost: ErrorCost | AsFitted | None = FITTED,
        confidence: float | AsFitted | None = FITTED,
        tolerance: float | AsFitted | None = FITTED,
        rounds: int | AsFitted | None = FITTED,
    ) -> Case:
        """Opens one live case. Features in `known` are free, and need no prerequisite.

        >>> case = model.start()
        >>> while (feature := case.next_feature) is not None:
        ...     case = case.observe(feature, x[0, feature])
        >>> case.prediction, case.spent, case.stop_reason
        (0, 2.0, 'budget')
        """
        rules = self._fitted.rules_for(budget, error_cost, confidence, tolerance, rounds)
        return Case._opened(self, rules, known if isinstance(known, pd.Series) else known or {})

    def resume(self, text: str | bytes) -> Case:
        """Reopens what `Case.to_json` wrote, if this is the model that wrote it."""
        return Case._resumed(self, text)

    def protocol(
        self,
        budget: float | None = None,
        *,
        error_cost: ErrorCost | AsFitted | None = FITTED,
        confidence: float | AsFitted | None = FITTED,
        rounds: int | AsFitted | None = FITTED,
    ) -> pd.DataFrame:
        """The paths of a [protocol](tables.md#a-protocol), as `acquire` follows them under the same stopping rules.

        Each has its `rule` for `DataFrame.query`, the `tests` that it orders, its `answer`, its `bill` if every test
        gives a result, and how many training `cases` took it.
        """
        return paths(self._fitted, self._fitted.rules_for(budget, error_cost, confidence, rounds=rounds))

    def with_policy(self, policy: Policy) -> "Model":
        """A new model that buys by `policy`. Its alarm's thresholds are carried over; `calibrate` makes them exact.

        >>> model.with_policy(rafa.FixedOrder.of([1, 0], 4)).acquire(x[:1]).order.tolist()
        [[1, 0]]
        """
        if not isinstance(policy, Policy):
            raise InputError(f"with_policy takes an instance of rafa_jax.Policy, not {policy!r}.")
        fitted = self._fitted.replace(
            agent=self._fitted.as_trained.replace(policy=narrowed(policy)),
            trained=None,
            calibration=self._fitted.calibration.carried(guarded=False),
            info=self.info | {"policy": type(policy).__name__},
        )
        return Model(fitted.settled())

    def with_costs(self, costs: PriceList, data: Validation | None = None) -> "Model":
        """A new model that buys at these prices, with no refit.

        `costs` is a whole price list, as in `fit`: a feature that it leaves out is withdrawn. A budget that paid for
        everything still does. The trained policy gives way to a cheaper way of buying, if there is one. With `data`,
        labelled rows or `(x, y)` that did not train the model, the result is calibrated on them.

        >>> model.with_costs({0: 0.5, 1: 0.25}).acquire(x[:1]).spent.tolist()
        [0.75]
        """
        if isinstance(self._schema, TableSchema):
            fitted = self._fitted.with_prices(*repriced(self._schema, self.agent.prices, costs))
        elif isinstance(self._schema, ImageSchema):
            fitted = self._fitted.with_prices(self._schema, self._schema.prices(costs))
        else:
            raise InputError("with_costs needs a model of a table or of images; fit this one again.")
        return Model(fitted.settled()) if data is None else Model(fitted).calibrate(data)

    def calibrate(
        self,
        data: Validation,
        target: Target = None,
        *,
        groups: Target = None,
        budget: float | None = None,
        error_cost: ErrorCost | AsFitted | None = FITTED,
        confidence: float | AsFitted | None = FITTED,
        tolerance: float | AsFitted | None = FITTED,
        rounds: int | AsFitted | None = FITTED,
        known: Sequence[Label] = (),
    ) -> "Model":
        """A new model whose alarm, interval and recall floors are exact for cases like these, as at a new site.

        `data` are labelled rows that did not train the model, with `target` as in `evaluate` and `groups` as in `fit`.
        They calibrate its own rules, several lower budgets, and any other rules or `known` features that are given
        here, as in `acquire`. The new model holds none of them.

        >>> model.calibrate(x[::2], y[::2], budget=1, known=[0])
        Model(4 features, 3 classes, budget=2)
        """
        fitted = self._fitted
        asked = fitted.rules_for(budget, error_cost, confidence, tolerance, rounds), self._known(known)
        sample, gaps = labelled_rows.read_sample(fitted, data, target, groups)
        budgets = [*calibrator.lower_budgets(self.agent.prices, self.budget), self.budget]
        held = [HeldOut(calibrator.rows_for(sample, fitted.promise))]
        return Model(calibrator.calibrated(fitted.summarising(sample), held, budgets, fitted.devices, gaps, asked))

    def save(self, folder: files.PathLike) -> None:
        """Writes a model folder, or replaces one, completely or not at all."""
        self._fitted.notice_rows()
        storage.save(folder, self._fitted.content, self._fitted.fingerprint)

    def export(self, path: files.PathLike, budget: float | None = None, *, detect: bool = True) -> None:
        """Writes the whole episode with `jax.export`, for any number of rows. It then runs with JAX alone.

        `<path>.json` describes its input, and names the features and classes. See [Export](deploying.md#export).
        """
        program.write(path, self._fitted, self._fitted.rules_for(budget), detect)

    def _known(self, names: Sequence[Label]) -> Known:
        names = as_list(names, "known")
        return self._fitted.beyond_training(find_features(self._fitted.features, names)) if names else ()

    def _with(self, **changes: object) -> "Model":
        return Model(self._fitted.replace(**changes))


def _opened(content: storage.Content, fingerprint: str) -> Model:
    fitted = fitted_agent(content)
    fitted.fingerprint = fingerprint
    return Model(fitted)


@own_config
def load(folder: files.PathLike) -> Model:
    """Opens a model folder. If it holds your own policy or surrogate, import that class's module first."""
    process.require_unforked()
    return _opened(*storage.load(folder))


class _Stranded:
    """A model unpickled in a forked worker. An error while unpickling would kill the worker and hang its pool."""

    def __getattr__(self, name: str) -> None:
        process.require_unforked()


@own_config
def _unpickled(data: bytes) -> Model | _Stranded:
    """Pickles name this function, so it stays where it is."""
    return _Stranded() if process.is_forked() else _opened(*storage.from_bytes(data))
