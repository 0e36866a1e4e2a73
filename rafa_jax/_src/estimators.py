"""`rafa.fit` and `Model.acquire` as scikit-learn estimators."""

import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Self

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from rafa_jax._src.data.schema import ErrorCost, Label, PriceList, Table, Target
from rafa_jax._src.data.tables import targets
from rafa_jax._src.data.tables.cells import name_key
from rafa_jax._src.data.tables.inputs import as_pandas, paired, with_plain_names
from rafa_jax._src.fit import fit
from rafa_jax._src.methods.base import Method
from rafa_jax._src.model.result import Result
from rafa_jax._src.support.errors import InputError, notice


class _Acquirer(BaseEstimator):
    """What the two estimators share."""

    __metadata_request__fit = {"groups": True}  # With routing on, groups arrive without being asked for.

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.input_tags.sparse = True
        return tags

    def _fit(self, X: Table, y: np.ndarray, groups: Target, regression: bool) -> None:
        table = self._table(X, reset=True)
        check_consistent_length(table, y, groups)
        groups = None if groups is None else np.asarray(_beside(X, groups, "groups"))
        options = self.get_params(deep=False)
        seed = options.pop("random_state")
        seed = seed if isinstance(seed, numbers.Integral) else check_random_state(seed).randint(2**31)
        others = options.pop("options") or {}
        if clashes := sorted(set(others) & {*options, "seed", "groups", "regression"}):
            raise InputError(f"options holds {clashes[0]}, which the estimator sets; take it out.")
        if len(y) < targets.LEAST_ROWS:
            # scikit-learn expects a fit on any handful of rows. As a group, a row's copies stay on one side of a split.
            notice(f"{len(y)} rows are too few, so each is used several times. Trust no alarm, interval or floor.")
            rows = np.tile(np.arange(len(y)), math.ceil(targets.LEAST_ROWS / len(y)))
            table = table.iloc[rows]
            y = y[rows]
            groups = rows if groups is None else groups[rows]
        self.model_ = fit(table, y, groups=groups, regression=regression, seed=int(seed), **options, **others)

    def _target(self, X: Table, y: Target, dtype: type | None) -> np.ndarray:
        if y is None:
            raise InputError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        y = _beside(X, y, "target")
        y = check_array(y, ensure_2d=False, dtype=dtype, ensure_min_samples=2, input_name="y", estimator=self)
        return column_or_1d(y, warn=True)

    def _table(self, X: Table, reset: bool) -> pd.DataFrame:
        """A table with text is left as it is, for the model to read."""
        table = as_pandas(X)
        if isinstance(table, np.ndarray) and table.ndim == 2 and table.dtype.kind in "mM":
            table = pd.DataFrame(table)
        if isinstance(table, pd.DataFrame):
            # scikit-learn knows only names that are all text.
            is_named = all(isinstance(name, str) for name in table.columns)
            seen = table if is_named else table.set_axis(range(table.shape[1]), axis=1)
            validate_data(self, seen, reset=reset, skip_check_array=True)
            table = with_plain_names(table)
        else:
            dtype = object if _holds_text(table) else float
            array = validate_data(
                self, table, reset=reset, accept_sparse="csr", dtype=dtype, ensure_all_finite="allow-nan"
            )
            table = pd.DataFrame(array.toarray() if scipy.sparse.issparse(array) else array).infer_objects()
        if reset:
            return table
        names = list(self.model_._schema.inputs)  # type: ignore[attr-defined]
        # A frame is matched by name if it has any of the names, and else by position, as an array is.
        is_counted = table.columns.equals(pd.RangeIndex(table.shape[1]))
        by_name = not is_counted and set(map(name_key, names)) & set(map(name_key, table.columns))
        return table if by_name else table.set_axis(names, axis=1)

    def _acquire(self, X: Table, detect: bool) -> Result:
        check_is_fitted(self, "model_")
        return self.model_.acquire(self._table(X, reset=False), detect=detect)


def _beside(X: Table, values: Target, role: str) -> Target:
    """Values in the order of the rows of `X`, if both have an index. scikit-learn would go by position."""
    if isinstance(X, pd.DataFrame) and isinstance(values, pd.Series | pd.DataFrame) and values.size == len(X):
        column = paired(X, values, role)
        return column.to_frame() if values.ndim == 2 else column
    return as_pandas(values)


def _holds_text(X: Table) -> bool:
    cells = np.asarray(X, object) if isinstance(X, list) else X
    if not isinstance(cells, np.ndarray):
        return False
    return cells.dtype.kind == "U" or (cells.dtype.kind == "O" and any(isinstance(cell, str) for cell in cells.flat))


class AcquisitionClassifier(ClassifierMixin, _Acquirer):
    """A scikit-learn classifier that reads only the cells that it buys.

    Its parameters are those of `fit`, with `random_state` for `seed`, and any others in the mapping `options`.

    Attributes:
      model_: The fitted `Model`.
      classes_: The sorted labels.

    >>> classifier = rafa.AcquisitionClassifier(budget=2, method="lspi").fit(x, y)
    >>> classifier.predict(x[:2]).tolist(), classifier.acquire(x[:2]).spent.tolist()
    ([0, 0], [2.0, 2.0])
    """

    def __init__(
        self,
        budget: float | None = None,
        *,
        costs: PriceList | None = None,
        error_cost: ErrorCost | None = None,
        confidence: float | None = None,
        sensitivity: Mapping[Label, float] | None = None,
        known: Sequence[Label] = (),
        rounds: int | None = None,
        method: str | Method = "auto",
        policy: str = "auto",
        surrogate: str = "auto",
        options: Mapping[str, object] | None = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.budget = budget
        self.costs = costs
        self.error_cost = error_cost
        self.confidence = confidence
        self.sensitivity = sensitivity
        self.known = known
        self.rounds = rounds
        self.method = method
        self.policy = policy
        self.surrogate = surrogate
        self.options = options
        self.random_state = random_state

    def fit(self, X: Table, y: Target, groups: Target = None) -> Self:
        """Rows of one of the `groups` stay on one side of every split."""
        y = self._target(X, y, None)
        check_classification_targets(y)
        self._fit(X, y, groups, regression=False)
        self.classes_ = np.unique(y)
        if len(self.classes_) != len(self.model_.classes):
            raise InputError("Some labels read as blanks, or as spellings of one class; encode them as numbers.")
        self._columns = targets.encode_labels(pd.Series(self.classes_), self.model_.classes, "y")
        return self

    def acquire(self, X: Table) -> Result:
        """The purchases, bills and alarms behind the predictions."""
        return self._acquire(X, detect=True)

    def predict(self, X: Table) -> np.ndarray:
        """With an error cost or a recall floor, the answer need not be the likeliest class, nor a class at all."""
        answers = self._acquire(X, detect=False).prediction
        others = list(self.model_._rules.answers or ())[len(self.classes_) :]
        is_class = ~pd.Series(answers).isin(others).to_numpy()
        places = targets.encode_labels(pd.Series(answers[is_class].tolist()), self.model_.classes, "y")
        labels = self.classes_[np.argsort(self._columns)[places]]
        if not others:
            return labels
        answers = answers.astype(object)
        answers[is_class] = labels
        return answers

    def predict_proba(self, X: Table) -> np.ndarray:
        """`(rows, classes)`, in the order of `classes_`."""
        chances = self._acquire(X, detect=False).probabilities[:, self._columns].astype(float)
        return chances / chances.sum(1, keepdims=True)

    def score(self, X: Table, y: Target, sample_weight: Target = None) -> float:
        """The accuracy, with `y` paired as in `fit`. An answer that is no class counts as wrong."""
        y, weights = _beside(X, y, "target"), _beside(X, sample_weight, "weight")
        check_is_fitted(self, "model_")
        if not self.model_._rules.answers:
            return super().score(X, y, weights)
        right = self.predict(X) == column_or_1d(y)
        return float(np.average(right, weights=None if weights is None else column_or_1d(weights)))


class AcquisitionRegressor(RegressorMixin, _Acquirer):
    """A scikit-learn regressor that reads only the cells that it buys. Its parameters are as the classifier's.

    Attributes:
      model_: The fitted `Model`.
    """

    def __init__(
        self,
        budget: float | None = None,
        *,
        costs: PriceList | None = None,
        error_cost: float | None = None,
        tolerance: float | None = None,
        coverage: float = 0.9,
        known: Sequence[Label] = (),
        rounds: int | None = None,
        method: str | Method = "auto",
        policy: str = "auto",
        surrogate: str = "auto",
        options: Mapping[str, object] | None = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.budget = budget
        self.costs = costs
        self.error_cost = error_cost
        self.tolerance = tolerance
        self.coverage = coverage
        self.known = known
        self.rounds = rounds
        self.method = method
        self.policy = policy
        self.surrogate = surrogate
        self.options = options
        self.random_state = random_state

    def fit(self, X: Table, y: Target, groups: Target = None) -> Self:
        """Rows of one of the `groups` stay on one side of every split."""
        self._fit(X, self._target(X, y, float), groups, regression=True)
        return self

    def acquire(self, X: Table) -> Result:
        """The intervals, purchases, bills and alarms behind the predictions."""
        return self._acquire(X, detect=True)

    def predict(self, X: Table) -> np.ndarray:
        """Each row's target, estimated from what was bought."""
        return self._acquire(X, detect=False).prediction

    def score(self, X: Table, y: Target, sample_weight: Target = None) -> float:
        """R², with `y` paired as in `fit`."""
        return super().score(X, _beside(X, y, "target"), _beside(X, sample_weight, "weight"))
