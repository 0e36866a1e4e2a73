"""Why a file raises more alarms than the stated rate: the model, or the rows?"""

import dataclasses
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import cross_val_score

import rafa_jax as rafa
from experiments.common.repeats import over_seeds
from experiments.common.runner import Findings
from experiments.common.table_sets import read_csv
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
    return [read_csv(data_dir, f"{config.data}/{name}.csv") for name in ("train", "test", "costs")]


def run(config: ShiftConfig, tables: list[pd.DataFrame], driver: Driver) -> Findings:
    train, test, costs = tables
    pooled = pd.concat([train, test], ignore_index=True)

    def flagged(rows: pd.DataFrame) -> float:
        model = rafa.fit(
            rows[: len(train)],
            config.target,
            costs=costs,
            budget=config.budget,
            error_cost=config.error_cost,
            seed=driver.seed,
        )
        return float(np.asarray(model.acquire(rows[len(train) :]).is_ood).mean())

    def when_pooled(split: int) -> float:
        return flagged(pooled.iloc[driver.rng("pooling", split).permutation(len(pooled))])

    is_test = np.arange(len(pooled)) >= len(train)
    boosting = HistGradientBoostingClassifier(max_iter=50, random_state=0)
    results = {
        "flagged_as_published": driver.cached("published", lambda: flagged(pooled)),
        "flagged_when_pooled": float(np.mean(over_seeds(driver, "pooled_", when_pooled, config.splits, 0))),
        "auroc_of_file": float(cross_val_score(boosting, pooled, is_test, cv=3, scoring="roc_auc").mean()),
    }
    table = [["measure", "value"], *([name, f"{value:.3f}"] for name, value in results.items())]
    return Findings(results, table)
