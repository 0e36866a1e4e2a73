"""One task of the `compare` experiment: its rows, and what one method with one seed scores on them."""

import dataclasses
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, Self, get_args

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import rafa_jax as rafa
from experiments.common.table_sets import BRANCHES, NUMERIC, TableName, TableSet, load_table, purchases_needed
from experiments.common.tasks import as_priced_table
from rafa_jax import InputError, datasets
from rafa_jax.training import Count, Settings, Weight

BLOCKS = 20  # The scores of this many parts of the test rows give the sampling error of any measure.
_GENERATED_ROWS = 20_000
_TIMED_ROWS = 1024
_TEST_SHARE = 0.3


@dataclasses.dataclass(frozen=True)
class CompareConfig(Settings):
    """Each method is fitted for the last of `budgets`, once for each of `seeds`, and is measured at all of them.

    Its score is the `measure` averaged over the budgets. With an `error_cost`, it is the bill plus the cost of errors
    at the last budget.

    Attributes:
      methods: Names that `rafa.fit` takes, or import paths such as `my_module.MyMethod`.
      test_rows: The most rows to measure on.
      report_on: `validation` leaves the test rows unread, for choosing settings.
    """

    data: str
    budgets: tuple[Weight, ...]
    measure: Literal["accuracy", "auroc"] = "accuracy"
    error_cost: Weight | None = None
    methods: tuple[str, ...] = ("auto", "gdfs", "dime", "sefa", "aaco", "random")
    seeds: Count = 3
    test_rows: Count = 5000
    report_on: Literal["test", "validation"] = "test"

    compiles_quickly = True  # As `rafa fit` does.

    def check(self) -> None:
        names = [name for name in (*get_args(TableName), "cube_nm") if name not in NUMERIC]
        if self.data not in names:
            raise InputError(f"There is no data set {self.data!r}; choose from {', '.join(names)}.")
        if not self.budgets or list(self.budgets) != sorted(set(self.budgets)):
            raise InputError(f"budgets is {self.budgets}; give one or more, in rising order.")
        if not self.methods or len(set(self.methods)) < len(self.methods):
            raise InputError(f"methods is {self.methods}; give one or more, each once.")


@dataclasses.dataclass(frozen=True)
class Trial:
    """Every method and seed gets the same rows. `train`, `held` and `test` are indices; `held` may be empty."""

    config: CompareConfig
    data: TableSet
    train: np.ndarray
    held: np.ndarray
    test: np.ndarray

    @classmethod
    def load(cls, config: CompareConfig, data_dir: Path, seed: int) -> Self:
        rng = np.random.default_rng(seed)
        data = _generated(rng) if config.data == "cube_nm" else load_table(config.data, data_dir, seed)  # type: ignore[arg-type]
        rows = rng.permutation(len(data.y))
        if data.part is None:
            held, (test, train) = rows[:0], np.split(rows, [int(_TEST_SHARE * len(rows))])
        else:
            train, held, test = (rows[data.part[rows] == part] for part in ("train", "validation", "test"))
        if config.report_on == "validation":
            test, train = (held, train) if len(held) else np.split(train, [len(train) // 5])
            held = rows[:0]
        test = test[: config.test_rows]
        fewest = np.unique(data.y[test], return_counts=True)[1].min() if config.measure == "auroc" else len(test)
        if fewest < BLOCKS:
            raise InputError(f"Intervals need {BLOCKS} test rows, and for auroc {BLOCKS} of each class; give more.")
        # In the order of the classes, so that each block gets its share of all.
        return cls(config, data, train, held, test[np.argsort(data.y[test], kind="stable")])

    def run(self, method: rafa.Method, seed: int, times_buying: bool) -> dict[str, Any]:
        """Each measure is an array `(budgets, 1 + BLOCKS)`: over all the test rows, and then over each block."""
        config = self.config
        x, y = self._rows(self.test)
        model, seconds = _timed(
            lambda: rafa.fit(
                *self._rows(self.train),
                validation=self._rows(self.held) if len(self.held) else None,
                costs=self.data.costs,
                budget=config.budgets[-1],
                error_cost=config.error_cost,
                regression=False,
                method=method,
                seed=seed,
            )
        )
        # As a policy of our own choice, it is measured even where a cheaper way of buying would take its place.
        results = rafa.evaluate(model.with_policy(model.agent.policy), x, y, budgets=config.budgets).results
        curves = [self._measures(result, y[:, None] == np.array(model.classes)) for result in results]
        found: dict[str, Any] = {"curves": {key: [point[key] for point in curves] for key in curves[0]}}
        found["training"] = seconds
        order = results[-1].order
        if config.data in BRANCHES and (order >= 0).sum() == x.size:
            found["purchases"] = _means(purchases_needed(config.data, x, order)[0])
        if times_buying:
            rows = x.sample(_TIMED_ROWS, replace=True, random_state=0)
            model.acquire(rows[: _TIMED_ROWS // 4], detect=False)  # Compiles.
            seconds = _timed(lambda: model.acquire(rows, detect=False))[1]
            found["rows_a_second"] = {clock: len(rows) / each for clock, each in seconds.items()}
        return found

    def _rows(self, indices: np.ndarray) -> tuple[pd.DataFrame, np.ndarray]:
        return self.data.x.iloc[indices], self.data.y[indices]

    def _measures(self, result: rafa.Result, truth: np.ndarray) -> dict[str, list[float]]:
        right = result.prediction == self.data.y[self.test]
        found = {"spent": _means(result.spent), "accuracy": _means(right)}
        if self.config.measure == "auroc":
            found["auroc"] = [float(roc_auc_score(truth[part], result.probabilities[part])) for part in _PARTS]
        if self.config.error_cost is not None:
            found["total_cost"] = _means(result.spent + self.config.error_cost * ~right)
        return found


_PARTS = (slice(None), *(slice(block, None, BLOCKS) for block in range(BLOCKS)))


def _means(values: np.ndarray) -> list[float]:
    return [float(values[part].mean()) for part in _PARTS]


def _generated(rng: np.random.Generator) -> TableSet:
    data = datasets.cube_nm(rng, _GENERATED_ROWS)
    table, costs = as_priced_table(data)
    return TableSet(table, data.y, costs=costs)


def _timed(work: Callable[[], Any]) -> tuple[Any, dict[str, float]]:
    wall, cpu = time.perf_counter(), time.process_time()
    outcome = work()
    return outcome, {"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu}
