"""The `tables` experiment. Its baseline is scikit-learn alone, so it shares no code with what it checks."""

import dataclasses
import functools
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import sklearn.datasets
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedKFold, cross_val_score, train_test_split

import rafa_jax as rafa
from experiments._runner import Experiment, Findings
from rafa_jax import InputError, report
from rafa_jax.training import (
    Count,
    Driver,
    Rows,
    Settings,
    Share,
)

_SELECTION_ROWS = 1500


@dataclasses.dataclass(frozen=True)
class TablesConfig(Settings):
    """Every column costs 1. For each share of `blanks`, each of `splits` tests on `test_share` of the rows.

    `more_budgets` are scored on the same splits, each with its own fit. With `validation_share`, that many rows are
    `fit`'s validation rows; the baseline, which needs none, trains on them too.
    """

    data: Literal["iris", "wine", "breast_cancer", "digits", "spam"]
    budget: Count
    splits: Count = 3
    blanks: tuple[Share, ...] = (0.0, 0.3)
    measure: Literal["accuracy", "auroc"] = "accuracy"
    more_budgets: tuple[Count, ...] = ()
    test_share: Share = 0.3
    validation_share: Share = 0.0

    def check(self) -> None:
        if not self.blanks or max(self.blanks) >= 1:
            raise InputError(f"blanks is {self.blanks}; give one or more shares below 1.")
        if not 0 < self.test_share < 1 - self.validation_share:
            raise InputError("test_share and validation_share must leave rows to test and to train on.")


CONFIGS = {
    "wine": TablesConfig("wine", 3, splits=5),
    "iris": TablesConfig("iris", 2),
    "breast_cancer": TablesConfig("breast_cancer", 3),
    "digits": TablesConfig("digits", 4, splits=2),
    "spam": TablesConfig("spam", 5, splits=2),
    "spam_auroc": TablesConfig("spam", 3, 5, (0.0,), "auroc", (5, 10), test_share=0.2, validation_share=0.2),
}


def _load(config: TablesConfig, data_dir: Path, seed: int) -> Rows:
    if config.data != "spam":
        return Rows(*getattr(sklearn.datasets, f"load_{config.data}")(return_X_y=True))
    try:
        table = pd.read_csv(path := data_dir / "spam/spam.csv")
        return Rows(table.drop(columns="Outcome").to_numpy(float), table["Outcome"].to_numpy(int))
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"Cannot read {path} as numbers with a column Outcome ({error}); see --data_dir.") from error


def best_panel(x: np.ndarray, y: np.ndarray, size: int) -> list[int]:
    """Forward selection by the cross-validated log loss of a small boosted model."""
    x = x[:_SELECTION_ROWS]
    y = y[:_SELECTION_ROWS]
    model = HistGradientBoostingClassifier(max_iter=10, learning_rate=0.3, max_depth=4, l2_regularization=1.0)
    panel: list[int] = []

    def score(column: int) -> float:
        return cross_val_score(model, x[:, [*panel, column]], y, cv=StratifiedKFold(2), scoring="neg_log_loss").mean()

    for _ in range(min(size, x.shape[1])):
        panel.append(max((column for column in range(x.shape[1]) if column not in panel), key=score))
    return panel


def _pairs(config: TablesConfig, data: Rows, blanks: float, seed: int) -> list[list[float]]:
    """At each budget, our score and the baseline's."""
    x = np.where(np.random.default_rng(seed).random(data[0].shape) < blanks, np.nan, data[0])
    x, test_x, y, test_y = train_test_split(
        x, data[1], test_size=config.test_share, stratify=data[1], random_state=seed
    )
    budgets = config.budget, *config.more_budgets
    held = int(config.validation_share * len(data[1]))
    order = best_panel(x, y, max(budgets))
    validation = (x[:held], y[:held]) if held else None

    def score(probabilities: np.ndarray) -> float:
        if config.measure == "accuracy":
            return float((probabilities.argmax(1) == test_y).mean())
        return float(roc_auc_score(np.eye(probabilities.shape[1])[test_y], probabilities))

    def pair(budget: int) -> list[float]:
        ours = rafa.fit(x[held:], y[held:], budget=budget, seed=seed, validation=validation).acquire(
            test_x, detect=False
        )
        theirs = HistGradientBoostingClassifier(random_state=seed).fit(x[:, order[:budget]], y)
        return [score(ours.probabilities), score(theirs.predict_proba(test_x[:, order[:budget]]))]

    return [pair(budget) for budget in budgets]


def _run(config: TablesConfig, data: Rows, driver: Driver) -> Findings:
    by_budget: dict[str, dict[str, Any]] = {str(budget): {} for budget in (config.budget, *config.more_budgets)}
    table: list[list[object]] = [["budget", "% blank", "rafa.fit, %", "boosting on a fixed panel, %", "difference"]]
    for blanks in config.blanks:
        splits = [
            driver.cached(f"scores_{blanks}_{seed}", functools.partial(_pairs, config, data, blanks, seed))
            for seed in range(driver.seed, driver.seed + config.splits)
        ]
        for (budget, found), pairs in zip(by_budget.items(), np.swapaxes(splits, 0, 1), strict=True):
            found[str(blanks)] = dict(zip(("fit", "fixed_panel"), pairs.T.tolist(), strict=True))
            ours, theirs = 100 * pairs.mean(0)
            table.append([budget, f"{100 * blanks:g}", f"{ours:.1f}", f"{theirs:.1f}", f"{ours - theirs:+.1f}"])
    results = {f"{config.measure}_by_blanks": by_budget[str(config.budget)], f"{config.measure}_by_budget": by_budget}
    return Findings(
        results, table, lambda: [report.paragraph(f"The measure is {config.measure}."), report.table(table)]
    )


EXPERIMENT = Experiment("tables", "rafa.fit beside boosting on the best fixed panel.", CONFIGS, _load, _run)
