"""The recipes of `experiments.budget`, and their data."""

import dataclasses
from pathlib import Path
from typing import Literal

import numpy as np

import rafa_jax as rafa
from experiments.budget.small_scenes import fit_descriptors
from experiments.common.tasks import Task, as_priced_table, take
from rafa_jax import InputError, datasets
from rafa_jax._src.data.tables.columns import NumberColumn
from rafa_jax._src.data.tables.kinds import fit_schema
from rafa_jax.methods import DetectorSettings, IterationSettings, Lspi
from rafa_jax.training import Count, Problem, Rate, Rows, Settings, Weight

POLICIES = ("static_greedy", "static_nonmyopic", "dynamic_greedy", "dynamic_nonmyopic", "random")
Classifier = Literal["naive_bayes", "logistic_mean", "logistic_gaussian", "logistic_matched", "imputed_probabilities"]
_PAPER = Lspi(
    "logistic_mean",
    discount=1.0,
    iteration=IterationSettings(),
    candidates=64,
    detector=DetectorSettings(scores=None, weights=(0.0, 0.0, 0.4), ratio_weight=0.5, distance_weight=1.0),
)


def in_form(method: Lspi, policy: str) -> Lspi:
    """As one of the `POLICIES`."""
    discount = float(policy.endswith("nonmyopic"))
    return method.updated({"dynamic": policy.startswith("dynamic"), "discount": discount, "random": policy == "random"})


@dataclasses.dataclass(frozen=True)
class BudgetRecipe(Settings):
    """A data set and a method, which is trained in its static and dynamic, greedy and non-myopic forms.

    Attributes:
      points: How many budgets above 0 the curves have.
      costs: Replaces the price of each feature.
      compare: Further classifiers to set beside the method's, each with its own dynamic, non-myopic policy.
      tree: A table of `node` and `parent`, absolute or under the data folder; it turns hedging on.
      train: Caps the training rows; for generated data, how many to make.
      report_on: `validation` scores on a quarter of the training rows, held out, for choosing settings.
      note: A caveat for the report.
    """

    data: Literal["orthants", "ilsvrc65", "scenes15"]
    budget: Weight
    method: Lspi = _PAPER
    points: Count = 13
    costs: tuple[Weight, ...] = ()
    compare: tuple[Classifier, ...] = ()
    tree: str | None = None
    guarantee: Rate = 0.9
    train: Count | None = None
    report_on: Literal["test", "validation"] = "test"
    note: str = ""


# Milliseconds an image on one core of an AMD EPYC, the median of 100, in the order of the descriptors.
_DESCRIPTOR_TIMES = (0.02, 0.02, 0.02, 0.16, 0.35, 1.21, 1.09, 0.69, 2.13, 0.65, 4.44, 4.58)

RECIPES = {
    "orthants": BudgetRecipe("orthants", 13),
    "ilsvrc65": BudgetRecipe(
        "ilsvrc65", 26, _PAPER.updated({"classifier": "imputed_probabilities"}), tree="ilsvrc65/tree.csv"
    ),
    "scenes15_small": BudgetRecipe(
        "scenes15",
        6,
        _PAPER.updated({"iteration.l2": 1e-3, "iteration.alpha": 30.0}),
        points=12,
        costs=_DESCRIPTOR_TIMES,
        compare=("naive_bayes", "logistic_gaussian", "logistic_matched"),
        note="Costs are in milliseconds. These are not the paper's descriptors, so the Greedy Miser and Active "
        "Classification curves that it quotes cannot be compared.",
    ),
}


@dataclasses.dataclass(frozen=True)
class BudgetTask(Task):
    tree: rafa.LabelTree | None = None


def load_task(config: BudgetRecipe, data_dir: Path, seed: int) -> BudgetTask:
    """A twentieth of the training rows is held out, to calibrate the alarm."""
    task = {"orthants": _orthants, "ilsvrc65": _ilsvrc65, "scenes15": _scenes15}[config.data](config, data_dir, seed)
    rows = take(task.problem.train, np.random.default_rng(seed).permutation(len(task.problem.train.y))[: config.train])
    if len(rows.y) < 100:
        raise InputError(f"train leaves {len(rows.y)} rows; at least 100 are needed.")
    scored = len(rows.y) // 4 if config.report_on == "validation" else 0
    held = scored + max(20, (len(rows.y) - scored) // 20)
    task = task.posed(train=take(rows, slice(held, None)), validation=take(rows, slice(scored, held)))
    for kind in (config.method.classifier, *config.compare):
        config.method.updated({"classifier": kind}).sized_for(task.problem)  # Refuses before anything is written.
    classes = task.problem.classes
    tree = rafa.label_tree(datasets.read_parents(data_dir / config.tree, classes), classes) if config.tree else None
    return BudgetTask(task.problem, take(rows, slice(scored)) if scored else task.test, tree=tree)


def _costs(config: BudgetRecipe, default: list[float]) -> list[float]:
    if config.costs and len(config.costs) != len(default):
        raise InputError(f"costs has {len(config.costs)} prices; {config.data} has {len(default)} features.")
    return list(config.costs) or default


def _unscaled(config: BudgetRecipe, data: datasets.Priced, tested: np.ndarray) -> Task:
    """The paper's classifiers read values as they are, so each column's scale is the identity."""
    schema, prices = fit_schema(*as_priced_table(data._replace(costs=_costs(config, data.costs))), None)
    ends = np.array([-1e4, 1e4])
    columns = tuple(
        dataclasses.replace(column, knots=ends, scores=ends) if isinstance(column, NumberColumn) else column
        for column in schema.columns
    )
    schema = dataclasses.replace(schema, columns=columns)
    rows = Rows(schema.encode(data.x), data.y.astype(np.int32))
    train = take(rows, ~tested)
    return Task(
        Problem(schema, prices, list(range(rows.y.max() + 1)), train, train, (config.budget,)), take(rows, tested)
    )


def _orthants(config: BudgetRecipe, data_dir: Path, seed: int) -> Task:
    rows = (config.train or 16_000) + 4000
    return _unscaled(config, datasets.orthants(np.random.default_rng([seed, 1]), rows), np.arange(rows) < 4000)


def _ilsvrc65(config: BudgetRecipe, data_dir: Path, seed: int) -> Task:
    """Every third row is held out, whatever the seed."""
    x, y = datasets.load_ilsvrc65(data_dir)
    leaves = x.shape[1]
    data = datasets.Priced(x, y, [f"leaf{i}" for i in range(leaves)], [1.0] * leaves, [1] * leaves)
    return _unscaled(config, data, np.arange(len(y)) % 3 == 0)


def _scenes15(config: BudgetRecipe, data_dir: Path, seed: int) -> Task:
    costs = _costs(config, list(_DESCRIPTOR_TIMES))
    images, y, test_images, test_y, classes = datasets.load_scenes15(data_dir)
    schema, x = fit_descriptors(images, y)
    prices = rafa.make_prices(costs, columns=np.arange(x.shape[1]).reshape(len(costs), -1).tolist())
    train = Rows(x, y.astype(np.int32))
    test = train if config.report_on == "validation" else Rows(schema.encode(test_images), test_y)
    return Task(Problem(schema, prices, classes, train, train, (config.budget,)), test)
