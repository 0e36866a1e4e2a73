"""The `tables` experiment. Its baseline is scikit-learn alone, so it shares no code with what it checks."""

import dataclasses
import functools
from pathlib import Path
from typing import Any, Literal

import numpy as np
import sklearn.datasets
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import StratifiedKFold, cross_val_score, train_test_split

from experiments._runner import Experiment, Findings
from experiments._tasks import Rows
from rafa_jax._src.errors import InputError
from rafa_jax._src.report import page
from rafa_jax._src.tables.fit import fit, split_target
from rafa_jax._src.training.driver import Driver

_SELECTION_ROWS = 1500


@dataclasses.dataclass(frozen=True)
class TablesConfig:
    """Every column costs 1. For each share of `blanks`, each of `splits` holds out 30 % of the rows."""

    data: Literal["iris", "wine", "breast_cancer", "digits", "spam"]
    budget: int
    splits: int = 3
    blanks: tuple[float, ...] = (0.0, 0.3)

    def __post_init__(self) -> None:
        if not self.blanks or max(self.blanks) >= 1:
            raise InputError(f"blanks is {self.blanks}; give one or more shares below 1.")


CONFIGS = {
    "wine": TablesConfig("wine", 3, splits=5),
    "iris": TablesConfig("iris", 2),
    "breast_cancer": TablesConfig("breast_cancer", 3),
    "digits": TablesConfig("digits", 4, splits=2),
    "spam": TablesConfig("spam", 5, splits=2),
}


def _load(config: TablesConfig, data_dir: Path, seed: int) -> Rows:
    if config.data != "spam":
        return getattr(sklearn.datasets, f"load_{config.data}")(return_X_y=True)
    table, labels, _ = split_target(data_dir / "spam/spam.csv", "Outcome")
    return table.to_numpy(float), labels.to_numpy(int)


def best_panel(x: np.ndarray, y: np.ndarray, size: int) -> list[int]:
    """Forward selection by the cross-validated log loss of a small boosted model."""
    x, y = x[:_SELECTION_ROWS], y[:_SELECTION_ROWS]
    model = HistGradientBoostingClassifier(max_iter=10, learning_rate=0.3, max_depth=4, l2_regularization=1.0)
    panel: list[int] = []

    def score(column: int) -> float:
        return cross_val_score(model, x[:, [*panel, column]], y, cv=StratifiedKFold(2), scoring="neg_log_loss").mean()

    for _ in range(min(size, x.shape[1])):
        panel.append(max((column for column in range(x.shape[1]) if column not in panel), key=score))
    return panel


def _pair(budget: int, data: Rows, blanks: float, seed: int) -> list[float]:
    x = np.where(np.random.default_rng(seed).random(data[0].shape) < blanks, np.nan, data[0])
    x, test_x, y, test_y = train_test_split(x, data[1], test_size=0.3, stratify=data[1], random_state=seed)
    ours = fit(x, y, budget=budget, seed=seed).acquire(test_x, detect=False).prediction
    panel = best_panel(x, y, budget)
    theirs = HistGradientBoostingClassifier(random_state=seed).fit(x[:, panel], y).predict(test_x[:, panel])
    return [float((ours == test_y).mean()), float((theirs == test_y).mean())]


def _run(config: TablesConfig, data: Rows, driver: Driver) -> Findings:
    results: dict[str, Any] = {}
    table: list[list[object]] = [["% blank", "rafa.fit, %", "boosting on a fixed panel, %", "difference"]]
    for blanks in config.blanks:
        pairs = [
            driver.cached(f"split_{blanks}_{seed}", functools.partial(_pair, config.budget, data, blanks, seed))
            for seed in range(driver.seed, driver.seed + config.splits)
        ]
        results[str(blanks)] = dict(zip(("fit", "fixed_panel"), np.transpose(pairs).tolist(), strict=True))
        ours, theirs = 100 * np.mean(pairs, 0)
        table.append([f"{100 * blanks:g}", f"{ours:.1f}", f"{theirs:.1f}", f"{ours - theirs:+.1f}"])
    return Findings({"accuracy_by_blanks": results}, table, lambda: [page.table(table)])


EXPERIMENT = Experiment("tables", "rafa.fit beside boosting on the best fixed panel.", CONFIGS, _load, _run)
