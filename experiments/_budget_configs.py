"""The recipes of `experiments.budget`, and their data."""

import dataclasses
from pathlib import Path
from typing import Literal

import numpy as np

from experiments._tasks import Rows, as_priced_table
from rafa_jax._src.core.hedging import LabelTree, label_tree
from rafa_jax._src.core.prices import Prices, make_prices
from rafa_jax._src.datasets import synthetic
from rafa_jax._src.datasets.images import read_npz
from rafa_jax._src.datasets.tree_files import read_parents
from rafa_jax._src.schemas.base import Label, Schema
from rafa_jax._src.schemas.descriptors import fit_descriptors
from rafa_jax._src.schemas.scenes import DESCRIPTORS
from rafa_jax._src.support.errors import InputError
from rafa_jax._src.tables.columns import NumberColumn
from rafa_jax._src.tables.schema import fit_schema
from rafa_jax._src.training.policy_iteration import IterationConfig

Classifier = Literal["naive_bayes", "logistic_mean", "logistic_gaussian", "logistic_matched", "imputed_probabilities"]


@dataclasses.dataclass(frozen=True)
class BudgetConfig:
    """One recipe.

    Attributes:
      points: How many budgets above 0 the curves have.
      costs: Replaces the price of each feature.
      compare: Further classifiers to set beside `classifier`, each with its own dynamic, non-myopic policy.
      subsets: How many classifiers `logistic_matched` has.
      tree: A table of `node` and `parent`, absolute or under the data folder; it turns hedging on.
      train: Caps the training rows; for generated data, how many to make.
      report_on: `validation` scores on a quarter of the training rows, held out, for choosing settings.
      note: A caveat for the report.
    """

    data: Literal["orthants", "ilsvrc65", "scenes15"]
    budget: float
    points: int = 13
    costs: tuple[float, ...] = ()
    classifier: Classifier = "logistic_mean"
    compare: tuple[Classifier, ...] = ()
    subsets: int = 8
    iteration: IterationConfig = IterationConfig()
    tree: str | None = None
    guarantee: float = 0.9
    train: int | None = None
    report_on: Literal["test", "validation"] = "test"
    note: str = ""

    def __post_init__(self) -> None:
        if not 0 < self.guarantee < 1:
            raise InputError(f"guarantee is {self.guarantee}; give an accuracy between 0 and 1.")


# Milliseconds an image on one core of an AMD EPYC, the median of 100, in the order of `DESCRIPTORS`.
_DESCRIPTOR_TIMES = (0.02, 0.02, 0.02, 0.16, 0.35, 1.21, 1.09, 0.69, 2.13, 0.65, 4.44, 4.58)

CONFIGS = {
    "orthants": BudgetConfig("orthants", 13),
    "ilsvrc65": BudgetConfig("ilsvrc65", 26, classifier="imputed_probabilities", tree="ilsvrc65/tree.csv"),
    "scenes15": BudgetConfig(
        "scenes15",
        6,
        points=12,
        costs=_DESCRIPTOR_TIMES,
        compare=("naive_bayes", "logistic_gaussian", "logistic_matched"),
        iteration=IterationConfig(l2=1e-3, alpha=30.0),
        note="Costs are in milliseconds. These are not the paper's descriptors, so the Greedy Miser and Active "
        "Classification curves that it quotes cannot be compared.",
    ),
}


@dataclasses.dataclass(frozen=True)
class BudgetTask:
    schema: Schema
    prices: Prices
    classes: list[Label]
    train: Rows
    test: Rows
    tree: LabelTree | None = None


def load_task(config: BudgetConfig, data_dir: Path, seed: int) -> BudgetTask:
    task = {"orthants": _orthants, "ilsvrc65": _ilsvrc65, "scenes15": _scenes15}[config.data](config, data_dir, seed)
    order = np.random.default_rng(seed).permutation(len(task.train[1]))[: config.train]
    x, y = (rows[order] for rows in task.train)
    test = task.test
    if len(y) < 100:
        raise InputError(f"train leaves {len(y)} rows; at least 100 are needed.")
    if config.report_on == "validation":
        held = len(y) // 4
        (x, y), test = (x[held:], y[held:]), (x[:held], y[:held])
    tree = label_tree(read_parents(data_dir / config.tree, task.classes), task.classes) if config.tree else None
    return dataclasses.replace(task, train=(x, y.astype(np.int32)), test=test, tree=tree)


def _costs(config: BudgetConfig, default: list[float]) -> list[float]:
    if config.costs and len(config.costs) != len(default):
        raise InputError(f"costs has {len(config.costs)} prices; {config.data} has {len(default)} features.")
    return list(config.costs) or default


def _unscaled(config: BudgetConfig, data: synthetic.Priced, tested: np.ndarray) -> BudgetTask:
    """The paper's classifiers read values as they are."""
    schema, prices = fit_schema(*as_priced_table(data._replace(costs=_costs(config, data.costs))), None)
    ends = np.array([-1e4, 1e4])
    columns = tuple(NumberColumn(c.name, ends, ends, c.usual) for c in schema.columns if isinstance(c, NumberColumn))
    schema = dataclasses.replace(schema, columns=columns)
    x = schema.encode(data.x)
    y = data.y
    return BudgetTask(schema, prices, list(range(y.max() + 1)), (x[~tested], y[~tested]), (x[tested], y[tested]))


def _orthants(config: BudgetConfig, data_dir: Path, seed: int) -> BudgetTask:
    rows = (config.train or 16_000) + 4000
    return _unscaled(config, synthetic.orthants(np.random.default_rng([seed, 1]), rows), np.arange(rows) < 4000)


def _ilsvrc65(config: BudgetConfig, data_dir: Path, seed: int) -> BudgetTask:
    """Every third row is held out, whatever the seed."""
    path = data_dir / "ilsvrc65/val.npz"
    x, y = read_npz(path, "x", "y")
    if x.ndim != 2 or y.shape != x.shape[:1] or y.max() + 1 != x.shape[1]:
        raise InputError(f"{path} must hold one probability for each class as x, and the labels as y; replace it.")
    ones = [1] * x.shape[1]
    data = synthetic.Priced(x, y.astype(int), [f"leaf{i}" for i in range(x.shape[1])], list(map(float, ones)), ones)
    return _unscaled(config, data, np.arange(len(y)) % 3 == 0)


def _scenes15(config: BudgetConfig, data_dir: Path, seed: int) -> BudgetTask:
    costs = _costs(config, list(_DESCRIPTOR_TIMES))
    images, y, classes = read_npz(data_dir / "scenes15/train.npz", "x", "y", "classes")
    test_images, test_y = read_npz(data_dir / "scenes15/test.npz", "x", "y")
    schema, x = fit_descriptors(tuple(DESCRIPTORS), images, y)
    prices = make_prices(costs, columns=np.arange(x.shape[1]).reshape(len(costs), -1).tolist())
    test = (x, y) if config.report_on == "validation" else (schema.encode(test_images), test_y)
    return BudgetTask(schema, prices, classes.tolist(), (x, y), test)
