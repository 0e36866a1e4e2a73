"""The settings of the `compare` experiment, and its tasks."""

import dataclasses
from typing import Literal, get_args

from experiments.common.table_sets import NUMERIC, TableName
from rafa_jax import InputError
from rafa_jax.training import Count, Settings, Weight

DATA_SETS = [name for name in (*get_args(TableName), "cube_nm") if name not in NUMERIC]


@dataclasses.dataclass(frozen=True)
class CompareConfig(Settings):
    """Each method is fitted for the last of `budgets`, once for each of `seeds`, and is measured at all of them.

    Its score is the `measure` averaged over the budgets; for a numeric target, the mean absolute error. With an
    `error_cost`, it is the bill plus the cost of errors at the last budget.

    Attributes:
      data: The name of a data set or, with a `target`, any file that `rafa.fit` reads.
      methods: Names that `rafa.fit` takes, or import paths such as `my_module.MyMethod`.
      test_rows: The most rows to measure on.
      report_on: `validation` leaves the test rows unread, for choosing settings.
      target: The file's column to predict.
      costs: The file's price list. By default each column costs 1.
      budget: For a file with no `budgets`, these are even steps up to it; by default to the price of everything.
    """

    data: str
    budgets: tuple[Weight, ...]
    measure: Literal["accuracy", "auroc"] = "accuracy"
    error_cost: Weight | None = None
    methods: tuple[str, ...] = ("auto", "gdfs", "dime", "sefa", "aaco", "random")
    seeds: Count = 3
    test_rows: Count = 5000
    report_on: Literal["test", "validation"] = "test"
    target: str = ""
    costs: str = ""
    budget: Weight | None = None

    compiles_quickly = True  # As `rafa fit` does.

    def check(self) -> None:
        if self.data and not self.target:
            if self.data not in DATA_SETS:
                raise InputError(
                    f"There is no data set {self.data!r}; choose from {', '.join(DATA_SETS)}, "
                    "or for a file of your own give --target too."
                )
            if self.costs or self.budget is not None or not self.budgets:
                raise InputError(f"--costs and --budget go with --csv and --target; for {self.data}, set budgets.")
        if self.budgets and self.budget is not None:
            raise InputError("Give budget or budgets, not both.")
        if list(self.budgets) != sorted(set(self.budgets)):
            raise InputError(f"budgets is {self.budgets}; give one or more, in rising order.")
        if not self.methods or len(set(self.methods)) < len(self.methods):
            raise InputError(f"methods is {self.methods}; give one or more, each once.")


def _up_to(budget: int) -> tuple[float, ...]:
    return tuple(range(1, budget + 1))


CONFIGS = {
    "digits": CompareConfig("digits", _up_to(8)),
    "cube_nm": CompareConfig("cube_nm", _up_to(5), test_rows=2000),
    "syn1": CompareConfig("syn1", _up_to(11), test_rows=2000),
    "california": CompareConfig("california", _up_to(8)),
    "bank": CompareConfig("bank", _up_to(15), "auroc"),
    "thyroid": CompareConfig("thyroid", (10, 25, 40, 55, 70), error_cost=1000.0),
    "csv": CompareConfig("", ()),
}
