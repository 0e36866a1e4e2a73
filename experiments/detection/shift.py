"""Why a file raises more alarms than the stated rate: the model, or the rows?"""

import dataclasses
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import cross_val_score

import rafa_jax as rafa
from experiments.common.runner import Findings
from rafa_jax import InputError, report
from rafa_jax.training import Count, Driver, Settings, Weight


@dataclasses.dataclass(frozen=True)
class ShiftConfig(Settings):
    """`data` holds `train.csv`, `test.csv` and `costs.csv`. The rows are also pooled and split anew `splits` times."""

    data: str
    target: str
    budget: Weight
    error_cost: Weight
    splits: Count = 2


def load(config: ShiftConfig, data_dir: Path) -> list[pd.DataFrame]:
    try:
        return [pd.read_csv(data_dir / config.data / f"{name}.csv") for name in ("train", "test", "costs")]
    except OSError as error:
        raise InputError(f"Cannot read {error.filename}; see docs/data.md for how to get it.") from error


def run(config: ShiftConfig, tables: list[pd.DataFrame], driver: Driver) -> Findings:
    train, test, costs = tables
    pooled = pd.concat([train, test], ignore_index=True)

    def flagged(name: str, rows: pd.DataFrame) -> float:
        def measure() -> float:
            options = {"costs": costs, "budget": config.budget, "error_cost": config.error_cost, "seed": driver.seed}
            model = rafa.fit(rows[: len(train)], config.target, **options)
            return float(np.asarray(model.acquire(rows[len(train) :]).is_ood).mean())

        return driver.cached(name, measure)

    shuffled = [pooled.iloc[driver.rng("pooling", i).permutation(len(pooled))] for i in range(config.splits)]
    is_test = np.arange(len(pooled)) >= len(train)
    boosting = HistGradientBoostingClassifier(max_iter=50, random_state=0)
    results = {
        "flagged_as_published": flagged("published", pooled),
        "flagged_when_pooled": float(np.mean([flagged(f"pooled_{i}", rows) for i, rows in enumerate(shuffled)])),
        "auroc_of_file": float(cross_val_score(boosting, pooled, is_test, cv=3, scoring="roc_auc").mean()),
    }
    table = [["measure", "value"], *([name, f"{value:.3f}"] for name, value in results.items())]
    return Findings(results, table, lambda: [report.table(table)])
