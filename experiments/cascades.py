"""The `cascades` experiment: `rafa.fit` on recorded predictions, beside a chain with tuned thresholds."""

import dataclasses
import functools
from pathlib import Path

import numpy as np
import pandas as pd

import rafa_jax as rafa
from experiments.common.repeats import over_seeds, t_margin
from experiments.common.runner import Experiment, Findings
from experiments.common.table_sets import read_csv
from rafa_jax import InputError
from rafa_jax._src.evaluation.metrics import Figures
from rafa_jax.training import Count, Driver, Settings, Weight

Records = tuple[pd.DataFrame, pd.DataFrame]  # The table and its price list.

_RIVALS = ("threshold_chain", "best_single")


@dataclasses.dataclass(frozen=True)
class CascadesConfig(Settings):
    """`data` is a folder with `data.csv` and `costs.csv`. Each of `seeds` halves the rows again."""

    data: str
    target: str = "truth"
    error_costs: tuple[Weight, ...] = (2000, 10_000)
    seeds: Count = 5

    compiles_quickly = True  # As `rafa fit` does.


def _load(config: CascadesConfig, data_dir: Path, seed: int) -> Records:
    return read_csv(data_dir, f"{config.data}/data.csv"), read_csv(data_dir, f"{config.data}/costs.csv")


def _totals(records: Records, target: str, error_cost: float, seed: int) -> Figures:
    """The mean bill plus the cost of errors, on the half that was not trained on."""
    table, prices = records
    train, test = (table.iloc[rows] for rows in np.array_split(np.random.default_rng(seed).permutation(len(table)), 2))
    model = rafa.fit(train, target, costs=prices, error_cost=error_cost, seed=seed)
    if not set(_RIVALS) <= set(model.baselines):
        raise InputError(f"No feature of this table is a prediction of {target!r}, so there is no chain to tune.")
    totals: Figures = {"policy": model.info["policy"]}
    for name, each in {"auto": model, **{name: model.baselines[name] for name in _RIVALS}}.items():
        result = each.acquire(test, detect=False)
        totals[name] = float(np.mean(result.spent + error_cost * (result.prediction != test[target].to_numpy())))
    return totals


def _run(config: CascadesConfig, records: Records, driver: Driver) -> Findings:
    results: Figures = {}
    table = [["error cost", "auto", *_RIVALS, "auto / chain"]]
    for error_cost in config.error_costs:
        name = f"{error_cost:g}"
        work = functools.partial(_totals, records, config.target, error_cost)
        found = pd.DataFrame(over_seeds(driver, f"at_{name}_seed_", work, config.seeds))
        ratios = found.auto / found.threshold_chain
        results[name] = found.assign(ratio=ratios).to_dict("list")
        means = (f"{found[each].mean():.1f}" for each in ("auto", *_RIVALS))
        table.append([name, *means, f"{ratios.mean():.3f} ± {t_margin(ratios):.3f}"])
    return Findings({"error_costs": results}, table)


EXPERIMENT = Experiment(
    "cascades",
    "rafa.fit on recorded predictions, beside a chain with tuned thresholds.",
    {"mmlu_models": CascadesConfig("mmlu_models")},
    _load,
    _run,
)

if __name__ == "__main__":
    EXPERIMENT.main()
