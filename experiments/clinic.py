"""The `clinic` experiment: what rounds, referral and a protocol on paper cost, in bill plus errors."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import numpy as np

import rafa_jax as rafa
from experiments.common.repeats import over_seeds, t_margin
from experiments.common.runner import Experiment, Findings
from experiments.common.table_sets import TableName, TableSet, load_table
from experiments.tables.run import Means, Split, TablesConfig
from rafa_jax import InputError
from rafa_jax._src.evaluation.metrics import Figures
from rafa_jax._src.methods.auto.selection import Selection
from rafa_jax.methods import Auto, DetectorSettings
from rafa_jax.training import Count, Driver, Problem, Settings, Share, Weight

_TUNING_FOLDS = 10
_THRESHOLDS = np.append(np.linspace(0, 1, 101), np.inf)
_PAIRS = (
    ("rounds_1", "fixed_panel"),
    ("rounds_2", "rounds_1"),
    ("rounds_2", "unlimited"),
    ("referral", "threshold"),
    ("referral", "threshold_without"),
    ("protocol", "unlimited"),
)


@dataclasses.dataclass(frozen=True)
class ClinicConfig(Settings):
    """On the splits of the `tables` experiment: each of `error_costs`, with each number of `rounds` and with no limit.

    A referral costs the share `referral` of an error; 0 leaves it out. `panel` adds the analyst's best fixed panel, and
    `protocol` the flowchart that the model without rounds teaches.
    """

    data: TableName
    error_costs: tuple[Weight, ...]
    rounds: tuple[Count, ...] = (1, 2)
    referral: Share = 0.2
    panel: bool = True
    protocol: bool = False
    splits: Count = 5

    compiles_quickly = True


CONFIGS = {
    "thyroid": ClinicConfig("thyroid", (1000.0,), (2,), panel=False, protocol=True),
    "pima": ClinicConfig("pima", (200.0, 1000.0)),
    "nhanes": ClinicConfig("nhanes", (200.0, 1000.0), referral=0.0),
}


def selecting_once() -> Auto:
    """The default method without its alarm, for fits that differ only in `rounds`, which no selection depends on."""
    made: list[Selection] = []

    class Once(Auto):
        name = "auto"

        def _selection(self, problem: Problem, driver: Driver) -> Selection:
            if not made:
                made.append(super()._selection(problem, driver))
                made[0].baselines = functools.cache(made[0].baselines)  # type: ignore[method-assign]
            return made[0]

    return Once(detector=DetectorSettings(scores=None, weights=(0.0, 0.0, 0.0)))


def by_threshold(result: rafa.Result, y: np.ndarray, error_cost: float, referral: float) -> float:
    """The cost of referring below a confidence. Each row's threshold is the best for nine tenths of the others."""
    errors = error_cost * (result.probabilities.argmax(1) != y)
    costs = np.where(result.probabilities.max(1) < _THRESHOLDS[:, None], referral, errors)
    fold = np.arange(len(y)) % _TUNING_FOLDS
    best = np.array([costs[:, fold != k].sum(1).argmin() for k in range(_TUNING_FOLDS)])
    return float((result.spent + costs[best[fold], np.arange(len(y))]).mean())


class _Clinic(Split):
    def __init__(self, config: ClinicConfig, data: TableSet, seed: int) -> None:
        tables = TablesConfig(config.data, None, 1, (0.0,), "cost", error_costs=config.error_costs)
        super().__init__(tables, data, 0.0, seed)
        self._own = config

    def scores(self) -> dict[str, Means]:
        panels = self.of_panel() if self._own.panel else {}
        found = {f"{cost:g}": self._at(cost) for cost in self._own.error_costs}
        return {cost: means | ({"fixed_panel": panels[cost]} if panels else {}) for cost, means in found.items()}

    def _at(self, error_cost: float) -> Means:
        method = selecting_once()
        model = self._trained(method, error_cost=error_cost)
        means = {"unlimited": self._cost(model)}
        for rounds in self._own.rounds:
            means[f"rounds_{rounds}"] = self._cost(self._trained(method, error_cost=error_cost, rounds=rounds))
        if self._own.protocol:
            means |= self._on_paper(model.baselines["protocol"])
        if referral := self._own.referral * error_cost:
            classes = model.classes
            table = {a: {b: error_cost * (a != b) for b in classes} | {"refer": referral} for a in classes}
            referring = self._trained(selecting_once(), error_cost=table)
            own, plain = (each.acquire(self._test_x) for each in (referring, model))
            means |= {
                "referral": self._cost(referring),
                "referred": float((own.prediction == "refer").mean()),
                "threshold": by_threshold(own, self._test_y, error_cost, referral),
                "threshold_without": by_threshold(plain, self._test_y, error_cost, referral),
            }
        return means

    def _on_paper(self, model: rafa.Model) -> Means:
        """`followed` is the share of test rows that match one rule, whose answer is the model's."""
        paths, rows = model.protocol(), self._test_x.reset_index(drop=True)
        matches = np.array([rows.index.isin(rows.query(rule).index) for rule in paths.rule])
        same = paths.answer.to_numpy()[matches.argmax(0)] == model.acquire(rows).prediction
        followed = float((same & (matches.sum(0) == 1)).mean())
        return {"protocol": self._cost(model), "paths": len(paths), "followed": followed}

    def _trained(self, method: Auto, **options: Any) -> rafa.Model:
        rows = self._x.iloc[self._train], self._y[self._train]
        return rafa.fit(*rows, costs=self._costs, unobtainable=True, method=method, seed=self._seed, **options)

    def _cost(self, model: rafa.Model) -> float:
        return self._tested(model)[0].mean("total_cost")


def _summary(splits: list[Means]) -> Figures:
    """Each score by split; and for each pair that is compared, the mean difference with half its 95 % interval."""
    found: Figures = {name: [scores[name] for scores in splits] for name in splits[0]}
    for ours, other in _PAIRS:
        if ours in found and other in found:
            gaps = np.subtract(found[ours], found[other])
            means = {"ours": float(np.mean(found[ours])), "other": float(np.mean(found[other]))}
            found[f"{ours}/{other}"] = means | {"difference": float(gaps.mean()), "margin": t_margin(gaps)}
    return found


def _load(config: ClinicConfig, data_dir: Path, seed: int) -> TableSet:
    data = load_table(config.data, data_dir, seed)
    if data.costs is None or not config.error_costs:
        raise InputError("This experiment needs error_costs, and a data set with prices.")
    return data


def _run(config: ClinicConfig, data: TableSet, driver: Driver) -> Findings:
    splits = over_seeds(driver, "split_", lambda seed: _Clinic(config, data, seed).scores(), config.splits)
    found = {cost: _summary([split[cost] for split in splits]) for cost in splits[0]}
    names = list(next(iter(splits[0].values())))
    table: list[list[object]] = [["error cost", *names]]
    table += [[cost, *(f"{np.mean(scores[name]):.4g}" for name in names)] for cost, scores in found.items()]
    return Findings({"by_error_cost": found}, table, note="Costs are the mean bill plus errors of a test row.")


EXPERIMENT = Experiment(
    "clinic", "The cost of rounds, of referral and of a protocol.", CONFIGS, _load, _run, extensible=("splits",)
)

if __name__ == "__main__":
    EXPERIMENT.main()
