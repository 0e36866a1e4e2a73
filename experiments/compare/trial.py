"""One task of the `compare` experiment: its rows, and what one method with one seed scores on them."""

import dataclasses
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

import rafa_jax as rafa
from experiments.common.repeats import stopwatch
from experiments.common.table_sets import BRANCHES, TableSet, load_table, purchases_needed
from experiments.common.tasks import as_priced_table
from experiments.compare.config import DATA_SETS, CompareConfig
from experiments.compare.own_table import TEST_SHARE, OwnTable, read_own_table
from rafa_jax import InputError, datasets
from rafa_jax._src.evaluation.evaluate import row_scores
from rafa_jax._src.evaluation.metrics import Figures
from rafa_jax._src.evaluation.trial import Measure

BLOCKS = 20  # The scores of this many parts of the test rows give the sampling error of any measure.
_GENERATED_ROWS = 20_000
_TIMED_ROWS = 1024


@dataclasses.dataclass(frozen=True)
class Trial:
    """Every method and seed gets the same rows. `train`, `held` and `test` are indices; `held` may be empty.

    `blocks` numbers the test rows from 0 to `BLOCKS - 1`.
    """

    config: CompareConfig
    data: TableSet
    train: np.ndarray
    held: np.ndarray
    test: np.ndarray
    blocks: np.ndarray
    own: OwnTable | None

    @classmethod
    def load(cls, config: CompareConfig, data_dir: Path, seed: int) -> Self:
        rng = np.random.default_rng(seed)
        own = None if config.data in DATA_SETS and not config.target else read_own_table(config, rng)
        data = own.data if own else _data_set(config.data, data_dir, seed, rng)
        rows = rng.permutation(len(data.y))
        if data.part is None:
            held, (test, train) = rows[:0], np.split(rows, [int(TEST_SHARE * len(rows))])
        else:
            train, held, test = (rows[data.part[rows] == part] for part in ("train", "validation", "test"))
        if config.report_on == "validation":
            test, train = (held, train) if len(held) else np.split(train, [len(train) // 5])
            held = rows[:0]
        test = test[: config.test_rows]
        # In the order of the classes, so that each block gets its share of all. A group stays in one block.
        classes = pd.factorize(data.y, sort=True)[0]
        test = test[np.argsort(classes[test], kind="stable")]
        blocks = pd.factorize(test if own is None or own.groups is None else own.groups[test])[0] % BLOCKS
        strata = classes[test] * (config.measure == "auroc")
        if len(set(zip(strata, blocks, strict=True))) < BLOCKS * len(set(strata)):
            raise InputError(
                f"Intervals need {BLOCKS} test rows that do not belong together, and for auroc {BLOCKS} of each class; "
                f"there are {len(test)} in all. Give more."
            )
        return cls(config, data, train, held, test, blocks, own)

    @property
    def budgets(self) -> tuple[float, ...]:
        return self.own.budgets if self.own else self.config.budgets

    @property
    def quality(self) -> Measure:
        return "mae" if self.own and self.own.numeric else self.config.measure

    def run(self, method: rafa.Method, seed: int, times_buying: bool) -> Figures:
        """Each measure is an array `(budgets, 1 + BLOCKS)`: over all the test rows, and then over each block."""
        config = self.config
        x, y = self._rows(self.test)
        model, seconds = stopwatch(
            lambda: rafa.fit(
                *self._rows(self.train),
                validation=self._rows(self.held) if len(self.held) else None,
                costs=self.data.costs,
                budget=self.budgets[-1],
                error_cost=config.error_cost,
                regression=self.quality == "mae",
                method=method,
                seed=seed,
            )
        )
        # As a policy of our own choice, it is measured even where a cheaper way of buying would take its place.
        # A published set is scored as it was recorded, and a user's table as `rafa.evaluate` would.
        by_budget = row_scores(model.with_policy(model.agent.policy), x, y, self.budgets, in_use=bool(self.own))
        measures: list[Measure] = ["spent", by_budget[0].quality_name, self.quality]
        measures += [] if config.error_cost is None else ["total_cost"]
        parts = [self.blocks >= 0, *(self.blocks == block for block in range(BLOCKS))]
        curves = {
            measure: [[scores.take(part).mean(measure) for part in parts] for scores in by_budget]
            for measure in dict.fromkeys(measures)
        }
        found: Figures = {"curves": curves, "training": seconds}
        order = by_budget[-1].order
        if not self.own and config.data in BRANCHES and (order >= 0).sum() == x.size:
            needed, _ = purchases_needed(config.data, x, order)
            found["purchases"] = [float(needed[part].mean()) for part in parts]
        if times_buying:
            rows = x.sample(_TIMED_ROWS, replace=True, random_state=0)
            model.acquire(rows[: _TIMED_ROWS // 4], detect=False)  # Compiles.
            seconds = stopwatch(lambda: model.acquire(rows, detect=False))[1]
            found["rows_a_second"] = {clock: len(rows) / each for clock, each in seconds.items()}
        return found

    def _rows(self, indices: np.ndarray) -> tuple[pd.DataFrame, np.ndarray]:
        return self.data.x.iloc[indices], self.data.y[indices]


def _data_set(name: str, data_dir: Path, seed: int, rng: np.random.Generator) -> TableSet:
    if name != "cube_nm":
        return load_table(name, data_dir, seed)  # type: ignore[arg-type]
    data = datasets.cube_nm(rng, _GENERATED_ROWS)
    table, costs = as_priced_table(data)
    return TableSet(table, data.y, costs=costs)
