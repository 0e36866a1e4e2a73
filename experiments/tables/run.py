"""The `tables` experiment: `rafa.fit` with its default settings, beside the best fixed panel or published figures."""

import dataclasses
import functools
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

import numpy as np
from sklearn.model_selection import train_test_split

import rafa_jax as rafa
from experiments.common.repeats import over_seeds, t_margin
from experiments.common.runner import Experiment, Findings
from experiments.common.table_sets import BRANCHES, NUMERIC, TableName, TableSet, load_table, purchases_needed
from experiments.tables.panels import Analyst
from rafa_jax import InputError
from rafa_jax._src.evaluation import metrics
from rafa_jax._src.evaluation.evaluate import row_scores
from rafa_jax._src.evaluation.metrics import Figures
from rafa_jax._src.evaluation.trial import Scores
from rafa_jax.methods import Auto, DetectorSettings
from rafa_jax.training import Count, Driver, Settings, Share, Weight, Whole

Means = dict[str, float]
_IN_MONEY = ("cost", "recall", "repricing")
# The alarm changes no purchase and no answer, and on a small table it takes most of the time.
_AUTO = Auto(detector=DetectorSettings(scores=None, weights=(0.0, 0.0, 0.0)))


@dataclasses.dataclass(frozen=True)
class TablesConfig(Settings):
    """For each share of `blanks`, each of `splits` tests on `test_share` of the rows, or on a published test set.

    `budget` and `more_budgets` count features, and each gets its own fit. With no `budget`, one fit is scored at every
    budget, as in SEFA's benchmark. The measure `cost` takes the set's prices, and each of `error_costs` in turn. So do
    `recall`, which asks for a `floor` on the recall of `floor_class`, and `repricing`, which doubles each price in
    `doubled` in turn. With `validation_share`, that many rows are `fit`'s validation rows; the panel trains on them
    too.
    """

    data: TableName
    budget: Count | None
    splits: Count = 3
    blanks: tuple[Share, ...] = (0.0, 0.3)
    measure: Literal["accuracy", "auroc", "absolute_error", "cost", "purchases", "recall", "repricing"] = "accuracy"
    more_budgets: tuple[Count, ...] = ()
    test_share: Share = 0.3
    validation_share: Share = 0.0
    error_costs: tuple[Weight, ...] = ()
    published_split: bool = True
    floor: Share = 0.9
    floor_class: Whole = 0
    doubled: tuple[str, ...] = ()

    compiles_quickly = True  # As `rafa fit` does.

    @property
    def budgets(self) -> tuple[int, ...]:
        return (self.budget, *self.more_budgets) if self.budget else ()

    def check(self) -> None:
        if not self.blanks or max(self.blanks) >= 1:
            raise InputError(f"blanks is {self.blanks}; give one or more shares below 1.")
        if not 0 < self.test_share < 1 - self.validation_share:
            raise InputError("test_share and validation_share must leave rows to test and to train on.")
        if (self.measure in _IN_MONEY) != bool(self.error_costs) or (self.error_costs and self.budget):
            raise InputError(f"The measures {', '.join(_IN_MONEY)} need error_costs and no budget; others take none.")
        if (self.measure == "repricing") != bool(self.doubled):
            raise InputError("measure=repricing and doubled go together.")
        if (self.measure == "absolute_error") != (self.data in NUMERIC):
            raise InputError(f"measure=absolute_error goes with a numeric target: {', '.join(NUMERIC)}.")
        if self.measure == "purchases" and (self.data not in BRANCHES or self.budget or any(self.blanks)):
            raise InputError(f"measure=purchases needs one of {', '.join(BRANCHES)}, with no budget and no blanks.")
        if self.more_budgets and not self.budget:
            raise InputError("more_budgets needs a budget.")


def _priced(data: TableName, splits: int, low: float) -> TablesConfig:
    return TablesConfig(data, None, splits, (0.0,), "cost", error_costs=(low, 1000.0))


def _floor(data: TableName, error_cost: float, floor_class: int, test_share: float) -> TablesConfig:
    config = TablesConfig(data, None, 10, (0.0,), "recall", test_share=test_share, error_costs=(error_cost,))
    return dataclasses.replace(config, published_split=False, floor_class=floor_class)


def _sefa(data: TableName, measure: Literal["accuracy", "auroc", "purchases"] = "accuracy") -> TablesConfig:
    return TablesConfig(data, None, 1, (0.0,), measure)


CONFIGS: dict[str, TablesConfig] = {
    "wine": TablesConfig("wine", 3, splits=5),
    "iris": TablesConfig("iris", 2),
    "breast_cancer": TablesConfig("breast_cancer", 3),
    "digits": TablesConfig("digits", 4, splits=2),
    "spam": TablesConfig("spam", 5, splits=2),
    "spam_auroc": TablesConfig("spam", 3, 5, (0.0,), "auroc", (5, 10), test_share=0.2, validation_share=0.2),
    "pima": _priced("pima", 10, 200.0),
    "hepatitis": _priced("hepatitis", 10, 200.0),
    "nhanes": _priced("nhanes", 3, 200.0),
    "thyroid": _priced("thyroid", 3, 400.0),
    "thyroid_floor": _floor("thyroid", 400.0, 1, 0.5),  # The class that the files call 2.
    "nhanes_floor": _floor("nhanes", 200.0, 0, 0.6),
    "thyroid_prices": TablesConfig(
        "thyroid", None, 1, (0.0,), "repricing", error_costs=(1000.0,), doubled=("TSH", "TT4")
    ),
    "spi": TablesConfig("spi", 10, 3, (0.0,), "absolute_error", (20,)),
    "diamonds": TablesConfig("diamonds", 3, 1, (0.0,), "absolute_error"),
    "bank": _sefa("bank", "auroc"),
    "california": _sefa("california"),
    "mnist_20": _sefa("mnist"),
    "fashion_20": _sefa("fashion_mnist"),
    **{str(name): _sefa(name, "purchases") for name in BRANCHES},
}


def _load(config: TablesConfig, data_dir: Path, seed: int) -> TableSet:
    data = load_table(config.data, data_dir, seed)
    if unpriced := set(config.doubled) - set(() if data.costs is None else data.costs.feature):
        raise InputError(f"doubled names {', '.join(sorted(unpriced))}, for which {config.data} has no price.")
    return data


class Split:
    """One split of the rows, and the scores on it."""

    def __init__(self, config: TablesConfig, data: TableSet, blanks: float, seed: int) -> None:
        self._config = config
        self._costs = data.costs if config.error_costs else None
        self._seed = seed
        rng = np.random.default_rng(seed)
        self._x = data.x.mask(rng.random(data.x.shape) < blanks)
        self._y = data.y
        if data.part is not None and config.published_split:
            parts = (rng.permutation(np.flatnonzero(data.part == part)) for part in ("validation", "train", "test"))
            self._held, self._train, self._test = parts
        else:
            classes = None if config.data in NUMERIC else data.y
            rows = np.arange(len(data.y))
            rest, self._test = train_test_split(rows, test_size=config.test_share, stratify=classes, random_state=seed)
            self._held, self._train = np.split(rest, [int(config.validation_share * len(rows))])
        self._test_x = self._x.iloc[self._test]
        self._test_y = self._y[self._test]

    def of_model(self) -> dict[str, Means]:
        """By budget or error cost."""
        config = self._config
        if config.error_costs:
            return {f"{cost:g}": self._at_error_cost(cost) for cost in config.error_costs}
        if config.budget:
            return {str(budget): self._ours(self._tested(self._fit(budget=budget))[0]) for budget in config.budgets}
        model = self._fit()
        if config.measure == "purchases":
            needed, least = purchases_needed(config.data, self._test_x, self._tested(model)[0].order)
            return {"all": {"fit": float(needed.mean()), "least": float(least.mean())}}
        tested = self._tested(model, range(1, self._x.shape[1] + 1))
        curve = {str(budget): self._ours(scores) for budget, scores in enumerate(tested, 1)}
        return curve | {"all": {"fit": float(np.mean([scores["fit"] for scores in curve.values()]))}}

    def of_panel(self) -> dict[str, float]:
        """The same for the analyst's panel, where it is the yardstick."""
        config = self._config
        if config.measure == "cost":
            panels = {cost: self._analyst.cheapest(cost) for cost in config.error_costs}
            return {f"{cost:g}": each.bill + cost * (1 - self._score(each.outputs)) for cost, each in panels.items()}
        return {str(b): self._score(self._analyst.of_size(b, max(config.budgets)).outputs) for b in config.budgets}

    @functools.cached_property
    def _analyst(self) -> Analyst:
        rows = np.concatenate([self._held, self._train])
        x = self._x.iloc[np.concatenate([rows, self._test])]
        return Analyst(x, self._y[rows], self._costs, self._config.data in NUMERIC)

    def _fit(self, **options: Any) -> rafa.Model:
        train, held = ((self._x.iloc[rows], self._y[rows]) for rows in (self._train, self._held))
        validation = held if len(self._held) else None
        regression = self._config.data in NUMERIC
        # The panel is scored on the records as they are, so the model is trained for that too.
        options |= {"unobtainable": True}
        return rafa.fit(*train, validation=validation, regression=regression, method=_AUTO, seed=self._seed, **options)

    def _at_error_cost(self, error_cost: float) -> Means:
        config = self._config
        floor = {config.floor_class: config.floor} if config.measure == "recall" else None
        model = self._fit(costs=self._costs, error_cost=error_cost, sensitivity=floor)
        if config.measure == "repricing":
            return self._repriced(model, error_cost)
        (scores,) = self._tested(model)
        means = {"bill": scores.mean("spent"), "accuracy": scores.mean("accuracy")}
        if floor:
            recall = scores.take(self._test_y == config.floor_class).mean("accuracy")
            return {"fit": recall, "met": float(recall >= config.floor)} | means
        return {"fit": scores.mean("total_cost")} | means

    def _repriced(self, model: rafa.Model, error_cost: float) -> Means:
        assert self._costs is not None
        scores = {}
        for feature in self._config.doubled:
            costs = self._costs.assign(cost=self._costs.cost * np.where(self._costs.feature == feature, 2, 1))
            models = {"with_costs": model.with_costs(costs), "refit": self._fit(costs=costs, error_cost=error_cost)}
            for name, each in models.items():
                scores[f"{feature}/{name}"] = self._tested(each)[0].mean("total_cost")
        return scores

    def _tested(self, model: rafa.Model, budgets: Iterable[float] | None = None) -> list[Scores]:
        return row_scores(model, self._test_x, self._test_y, budgets)

    def _ours(self, scores: Scores) -> Means:
        if scores.is_numeric:
            return {"fit": scores.mean("mae"), "coverage": scores.mean("coverage")}
        return {"fit": scores.mean("auroc" if self._config.measure == "auroc" else "accuracy")}

    def _score(self, outputs: np.ndarray) -> float:
        """Of a panel's estimates or class probabilities."""
        if self._config.measure == "absolute_error":
            return float(np.abs(outputs - self._test_y).mean())
        if self._config.measure == "auroc":
            return metrics.class_auroc(self._test_y, outputs)[0]
        return float((outputs.argmax(1) == self._test_y).mean())


def _over_splits(config: TablesConfig, data: TableSet, blanks: float, driver: Driver) -> list[dict[str, Means]]:
    split = functools.partial(Split, config, data, blanks)
    ours = over_seeds(driver, f"model_{blanks}_", lambda seed: split(seed).of_model(), config.splits)
    panels = over_seeds(driver, f"panel_{blanks}_", lambda seed: split(seed).of_panel(), config.splits)
    for own, panel in zip(ours, panels, strict=True):
        for point, score in panel.items():
            own[point]["fixed_panel"] = score
    return ours


def _summary(splits: list[Means]) -> Figures:
    """Each score by split, and the paired difference from the panel with half its 95 % interval."""
    found: Figures = {name: [scores[name] for scores in splits] for name in splits[0]}
    if "fixed_panel" in found:
        gaps = np.subtract(found["fit"], found["fixed_panel"])
        found["difference"] = float(gaps.mean())
        if len(gaps) > 1:
            found["margin"] = t_margin(gaps)
    return found


def _run(config: TablesConfig, data: TableSet, driver: Driver) -> Findings:
    axis = "error_cost" if config.error_costs else "budget"
    found: dict[str, Figures] = {}
    for blanks in config.blanks:
        splits = _over_splits(config, data, blanks, driver)
        for point in splits[0]:
            found.setdefault(point, {})[str(blanks)] = _summary([split[point] for split in splits])
    rows = [(point, blanks, scores) for point, each in found.items() for blanks, scores in each.items()]
    names = list(rows[0][2])
    table: list[list[object]] = [[axis, "share blank", *names]]
    table += [[point, blanks, *(f"{np.mean(scores[name]):.4g}" for name in names)] for point, blanks, scores in rows]
    return Findings({f"{config.measure}_by_{axis}": found}, table, note=f"The measure is {config.measure}.")


EXPERIMENT = Experiment("tables", "rafa.fit beside the best fixed panel.", CONFIGS, _load, _run)
