"""The `promises` experiment: a model's stated rates and bills, measured on new cases over several seeds."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Literal

import numpy as np
import pandas as pd
from sklearn.datasets import make_friedman1
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import train_test_split

import rafa_jax as rafa
from experiments.common.repeats import over_seeds
from experiments.common.runner import Experiment, Findings
from experiments.common.table_sets import read_csv
from rafa_jax._src.evaluation.evaluate import row_scores
from rafa_jax._src.evaluation.trial import Measure
from rafa_jax.training import Count, Driver, Settings

Measures = dict[str, float]
Read = Callable[[str], pd.DataFrame]
Trial = Literal["thyroid", "not_ordered", "visits", "sites", "lognormal", "friedman", "california", "diamonds"]

_ERROR_COST = 1000
_HEALTHY = 3
_BLOOD_TESTS = ["T3", "TT4", "T4U", "FTI"]


@dataclasses.dataclass(frozen=True)
class PromisesConfig(Settings):
    """Each of `seeds` draws or splits the rows again, and fits with the defaults."""

    trial: Trial
    seeds: Count = 5

    compiles_quickly = True  # As `rafa fit` does.


def _flagged(model: rafa.Model, rows: pd.DataFrame, **rules: object) -> float:
    return float(np.mean(np.asarray(model.acquire(rows, **rules).is_ood)))  # type: ignore[arg-type]


def _mean(measure: Measure, model: rafa.Model, rows: pd.DataFrame, budget: float | None = None) -> float:
    return row_scores(model, rows, budgets=None if budget is None else [budget])[0].mean(measure)


def _thyroid_model(read: Read, train: pd.DataFrame, seed: int) -> rafa.Model:
    return rafa.fit(train, "diagnosis", costs=read("thyroid/costs.csv"), error_cost=_ERROR_COST, seed=seed)


def _thyroid(read: Read, seed: int) -> Measures:
    test = read("thyroid/test.csv")
    model = _thyroid_model(read, read("thyroid/train.csv"), seed)
    measured = test[test.TSH > 0]  # A zero is the same in any unit.
    found = {
        "total_cost": _mean("total_cost", model, test),
        "alarms": _flagged(model, test),
        "alarms_of_sick": _flagged(model, test[test.diagnosis != _HEALTHY]),
        "alarms_with_known": _flagged(model, test, known=["age", "sex", "TT4"]),
        **{f"alarms_times_{n}": _flagged(model, measured.assign(TSH=n * measured.TSH)) for n in (100, 1000)},
        "nothing": _ERROR_COST * float((test.diagnosis != _HEALTHY).mean()),
    }
    for budget in (22, 30, 45):
        against = rafa.evaluate(model, test, budgets=[budget]).comparison["against"]
        found[f"total_cost_at_{budget}"] = _mean("total_cost", model, test, budget)
        found[f"panel_at_{budget}"] = against["fixed_panel"]["total_cost"]
    return found


def _as_ordered(rng: np.random.Generator, table: pd.DataFrame) -> pd.DataFrame:
    """A doctor orders TSH for half of the patients, and the other blood tests mostly when it is high."""
    screened = rng.random(len(table)) < np.where(table.query_hypothyroid == 1, 0.9, 0.5)
    followed = screened & (rng.random(len(table)) < np.where(table.TSH > 0.005, 0.9, 0.25))
    recorded = table.assign(TSH=table.TSH.where(screened))
    recorded.loc[~followed, _BLOOD_TESTS] = np.nan
    return recorded


def _not_ordered(read: Read, seed: int) -> Measures:
    rng = np.random.default_rng(seed)
    test = read("thyroid/test.csv")
    model = _thyroid_model(read, _as_ordered(rng, read("thyroid/train.csv")), seed)
    evaluation = rafa.evaluate(model, _as_ordered(rng, test), budgets=[model.budget])
    (scores,) = row_scores(model, test)
    return {
        "claimed_bill": evaluation.table.spent.item(),
        "bill": scores.mean("spent"),
        "recorded_bill": evaluation.as_recorded.spent.item(),
        "claimed_total_cost": evaluation.table.total_cost.item(),
        "total_cost": scores.mean("total_cost"),
        "alarms": _flagged(model, test),
        "recorded_alarms": evaluation.as_recorded.false_alarms.item(),
    }


def _of_number(model: rafa.Model, new: pd.DataFrame) -> Measures:
    return {"alarms": _flagged(model, new), "coverage": _mean("coverage", model, new)}


def _visits(read: Read, seed: int) -> Measures:
    """200 patients with four visits each, which differ by 2 %, under a number that `fit` is not told about."""
    rng = np.random.default_rng(seed)
    patients, new = train_test_split(read("pima/data.csv").dropna(subset="bmi"), train_size=200, random_state=seed)
    visits = patients.assign(file=rng.choice(900_000, 200, replace=False) + 100_000).loc[patients.index.repeat(4)]
    measured = ["glucose", "diastolic_bp", "triceps_skinfold", "insulin", "bmi"]
    visits[measured] *= rng.normal(1, 0.02, (len(visits), len(measured)))
    return _of_number(rafa.fit(visits, "bmi", budget=4, seed=seed), new)


def _sites(read: Read, seed: int) -> Measures:
    """20 sites of 50 rows. Each shifts every column, and the target, as much as its rows differ."""
    rng = np.random.default_rng(seed)

    def drawn(count: int, rows: int) -> pd.DataFrame:
        site = np.repeat(np.arange(count), rows)
        x = rng.normal(size=(count, 5))[site] + rng.normal(size=(len(site), 5))
        return pd.DataFrame(x[:, :4]).assign(site=site, y=x[:, 0] + x[:, 1] + x[:, 4])

    return _of_number(rafa.fit(drawn(20, 50), "y", groups="site", seed=seed), drawn(1000, 3))


def _numbers(table: pd.DataFrame, target: str, rows: int | float, budget: int, seed: int) -> Measures:
    """Boosting and least squares get the same training rows, with the cells that the model buys for each."""
    train, test = train_test_split(table, train_size=rows, random_state=seed)
    model = rafa.fit(train, target, budget=budget, regression=True, seed=seed)
    columns = pd.get_dummies(table[model.features], dtype=float, prefix_sep="=")
    owners = [model.features.index(name.partition("=")[0]) for name in columns]

    def bought(part: pd.DataFrame) -> np.ndarray:
        order = model.acquire(part).order
        return np.where((order[:, :, None] == owners).any(1), columns.loc[part.index], np.nan)

    x, new = bought(train), bought(test)
    x, new = (each[:, np.isfinite(x).sum(0) > 1] for each in (x, new))
    plain, new_plain = (np.column_stack([np.nan_to_num(each), np.isnan(each)]) for each in (x, new))
    estimates = [
        model.acquire(test).prediction,
        LinearRegression().fit(plain, train[target]).predict(new_plain),
        *(
            HistGradientBoostingRegressor(loss, random_state=seed).fit(x, train[target]).predict(new)
            for loss in ("squared_error", "absolute_error")
        ),
    ]
    own, line, *boosted = (float(np.abs(each - test[target]).mean()) for each in estimates)
    low, high = np.asarray(model.acquire(test, 1, known=model.features[-2:]).interval).T
    found = {"error": own, "boosting": min(boosted), "least_squares": line, "ratio": own / min(line, *boosted)}
    return found | _of_number(model, test) | {"other_coverage": float(test[target].between(low, high).mean())}


def _lognormal(read: Read, seed: int) -> Measures:
    a, b, c, noise = np.random.default_rng(seed).normal(size=(4, 5000))
    table = pd.DataFrame({"a": np.exp(a), "b": b, "c": c, "y": 100 * np.exp(a) + 5 * b + noise})
    return _numbers(table, "y", 2000, 2, seed)


def _friedman(read: Read, seed: int) -> Measures:
    x, y = make_friedman1(3800, noise=0.5, random_state=seed)
    return _numbers(pd.DataFrame(x).add_prefix("x").assign(y=y), "y", 800, 5, seed)


_TRIALS: dict[Trial, Callable[[Read, int], Measures]] = {
    "thyroid": _thyroid,
    "not_ordered": _not_ordered,
    "visits": _visits,
    "sites": _sites,
    "lognormal": _lognormal,
    "friedman": _friedman,
    "california": lambda read, seed: _numbers(
        read("california/california.csv").drop(columns="split", errors="ignore"), "MedHouseVal", 0.7, 4, seed
    ),
    "diamonds": lambda read, seed: _numbers(read("diamonds/data.csv"), "price", 0.7, 4, seed),
}


def _run(config: PromisesConfig, read: Read, driver: Driver) -> Findings:
    found = pd.DataFrame(over_seeds(driver, "seed_", functools.partial(_TRIALS[config.trial], read), config.seeds))
    spread = found.agg(["mean", "min", "max"])
    table = [["measure", *spread.index], *([name, *(f"{v:.4g}" for v in spread[name])] for name in spread)]
    return Findings({"measures": spread.to_dict()}, table)


EXPERIMENT = Experiment(
    "promises",
    "A model's stated rates and bills, on new cases.",
    {name: PromisesConfig(name) for name in _TRIALS},
    lambda config, data_dir, seed: functools.partial(read_csv, data_dir),
    _run,
)

if __name__ == "__main__":
    EXPERIMENT.main()
