"""The fixed panel that a careful analyst would pick. It is scikit-learn alone, and shares no code with `rafa.fit`."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import KFold, StratifiedKFold, cross_val_predict

_SELECTION_ROWS = 3000
_TUNING_ROWS = 6000
_LONGEST_SHORT_PANEL = 12
_RESCORED = 6
Panel = tuple[int, ...]


class PriceList:
    """Bills a panel as the model is billed: each fee once, and nothing for a blank."""

    def __init__(self, columns: pd.Index, costs: pd.DataFrame | None) -> None:
        costs = pd.DataFrame({"feature": columns, "cost": 1.0}) if costs is None else costs
        table = costs.set_index("feature").reindex(index=columns, columns=["cost", "fee_name", "fee", "requires"])
        self._cost = table.cost.to_numpy()
        self._charges = pd.get_dummies(table.fee_name).to_numpy(bool)
        self._fees = table.groupby("fee_name").fee.max().to_numpy()
        lists = (text.split("&") if isinstance(text, str) else [] for text in table.requires)
        self._requires = [[columns.get_loc(name.strip()) for name in names] for names in lists]

    def extended(self, panel: Panel, column: int) -> Panel:
        """With the column and what it requires."""
        return (
            (*functools.reduce(self.extended, self._requires[column], panel), column) if column not in panel else panel
        )

    def bill(self, panel: Panel, present: np.ndarray) -> float:
        """The mean over the rows of `present`."""
        paid = present & np.isin(np.arange(len(self._cost)), panel)
        return float((paid @ self._cost + (paid @ self._charges) @ self._fees).mean())


class Answer(NamedTuple):
    """For the test rows: class probabilities or estimates, and the mean bill."""

    outputs: np.ndarray
    bill: float


class Analyst:
    """Selects panels forwards for boosting and for a linear model, tunes both, and keeps the better one.

    Every choice is cross-validated on the training rows, which come first in `x`, and in random order.
    """

    def __init__(
        self, x: pd.DataFrame, y: np.ndarray, costs: pd.DataFrame | None = None, numeric: bool = False
    ) -> None:
        self._y = y
        self._numeric = numeric
        self._prices = PriceList(x.columns, costs)
        self._present = x.notna().to_numpy()
        blocks = [_encoded(column, len(y)) for _, column in x.items()]
        self._blocks = dict(zip(("boosting", "linear"), zip(*blocks, strict=True), strict=True))
        self._quick = functools.cache(self._quick_outputs)
        self._tuned = functools.cache(self._best_model)
        self.path = functools.cache(self._path)

    def of_size(self, size: int, longest: int) -> Answer:
        """The best panel of `size` features. Calls with the same `longest` share the selection."""
        panels = {family: self.path(family, longest, False)[:size][-1] for family in self._blocks}
        return self._answer(panels, lambda panel, outputs: self._loss(outputs))

    def cheapest(self, error_cost: float) -> Answer:
        """The panel of up to 12 features, or none, with the least bill plus error cost."""

        def total(panel: Panel, outputs: np.ndarray) -> float:
            errors = (outputs.argmax(1) != self._y[: len(outputs)]).mean()
            return self._prices.bill(panel, self._present[: len(self._y)]) + error_cost * errors

        panels = {}
        for family in self._blocks:
            tried = [
                (),
                *(panel for priced in (True, False) for panel in self.path(family, _LONGEST_SHORT_PANEL, priced)),
            ]
            panels[family] = tried[np.argmin([total(panel, self._quick(family, panel)) for panel in tried])]
        return self._answer(panels, total)

    def _answer(self, panels: dict[str, Panel], loss: Callable[[Panel, np.ndarray], float]) -> Answer:
        family = min(panels, key=lambda family: loss(panels[family], self._tuned(family, panels[family])[1]))
        train, test = np.split(self._design(family, panels[family]), [len(self._y)])
        model = clone(self._tuned(family, panels[family])[0]).fit(train, self._y)
        outputs = model.predict(test) if self._numeric else model.predict_proba(test)
        return Answer(outputs, self._prices.bill(panels[family], self._present[len(self._y) :]))

    def _path(self, family: str, longest: int, priced: bool) -> list[Panel]:
        """Ever longer panels, by the gain or the gain for the price. Boosting rescores only the likeliest columns."""
        path: list[Panel] = [()]
        gains = dict.fromkeys(range(self._present.shape[1]), np.inf)
        loss = self._squared_error if family == "linear" else lambda panel: self._loss(self._quick(family, panel))
        everything = np.ones_like(self._present[:1])
        while gains and len(panel := path[-1]) < longest:
            rescored = sorted(gains, key=lambda column: -gains[column])
            rescored = rescored[:_RESCORED] if family == "boosting" and len(panel) > 1 else rescored
            for column in rescored:
                longer = self._prices.extended(panel, column)
                price = self._prices.bill(longer, everything) - self._prices.bill(panel, everything) if priced else 1
                gains[column] = (loss(panel) - loss(longer)) / max(price, 1e-6)
            path.append(self._prices.extended(panel, max(sorted(rescored), key=lambda column: gains[column])))
            gains = {column: gain for column, gain in gains.items() if column not in path[-1]}
        return path[1:]

    def _squared_error(self, panel: Panel) -> float:
        """Of least squares, by generalised cross-validation."""
        y = self._y[:_TUNING_ROWS]
        design = self._design("linear", panel)[: len(y)]
        targets = y[:, None] if self._numeric else np.eye(y.max() + 1)[y]
        design = design - design.mean(0)
        weights = np.linalg.solve(design.T @ design + np.eye(design.shape[1]), design.T @ targets)
        return float((targets - design @ weights).var(0).sum() / (1 - min(design.shape[1] / len(y), 0.9)) ** 2)

    def _quick_outputs(self, family: str, panel: Panel) -> np.ndarray:
        kind = HistGradientBoostingRegressor if self._numeric else HistGradientBoostingClassifier
        rough = kind(max_iter=10, learning_rate=0.3, max_depth=4, l2_regularization=1.0)
        if family == "boosting":
            return self._held_out(rough, family, panel, _SELECTION_ROWS, 2)
        return self._held_out(self._models(family)[0], family, panel, _TUNING_ROWS, 5)

    def _best_model(self, family: str, panel: Panel) -> tuple[BaseEstimator, np.ndarray]:
        tried = [(model, self._held_out(model, family, panel, _TUNING_ROWS, 3)) for model in self._models(family)]
        return min(tried, key=lambda pair: self._loss(pair[1]))

    def _models(self, family: str) -> Sequence[BaseEstimator]:
        if family == "linear" and self._numeric:
            return [Ridge(alpha) for alpha in (1.0, 30.0, 300.0)]
        if family == "linear":
            logistic = [LogisticRegression(C=strength, max_iter=500) for strength in (1.0, 0.1, 30.0)]
            return [*logistic, LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.01)]
        shapes = [(30, 4), (100, 4), (60, 16), (150, 24)][: 3 if len(self._y) < 1000 else 4]
        grid = [{"max_iter": rounds, "max_leaf_nodes": leaves, "min_samples_leaf": 10} for rounds, leaves in shapes]
        fixed = {"l2_regularization": 1.0, "early_stopping": False, "random_state": 0}
        if not self._numeric:
            return [HistGradientBoostingClassifier(**options, **fixed) for options in grid]
        losses = ("squared_error", "absolute_error")
        return [HistGradientBoostingRegressor(loss, **options, **fixed) for options in grid for loss in losses]

    def _held_out(self, model: BaseEstimator, family: str, panel: Panel, rows: int, folds: int) -> np.ndarray:
        y = self._y[:rows]
        splits, method = (KFold(folds), "predict") if self._numeric else (StratifiedKFold(folds), "predict_proba")
        return cross_val_predict(model, self._design(family, panel)[: len(y)], y, cv=splits, method=method)

    def _design(self, family: str, panel: Panel) -> np.ndarray:
        return np.hstack([self._blocks[family][column] for column in panel] or [np.zeros((len(self._present), 1))])

    def _loss(self, outputs: np.ndarray) -> float:
        y = self._y[: len(outputs)]
        return float((np.abs(outputs - y) if self._numeric else -np.log(outputs[np.arange(len(y)), y] + 1e-6)).mean())


def _encoded(column: pd.Series, train_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """For boosting, with its blanks; and for a linear model, standardised and with the mean for a blank."""
    if not pd.api.types.is_numeric_dtype(column):
        indicators = pd.get_dummies(column).to_numpy(float)
        return indicators, indicators
    values = column.to_numpy(float)[:, None]
    train = column[:train_rows]
    return values, np.nan_to_num((values - train.mean()) / (train.std() or 1))
