"""The `compare` experiment: several methods on one task, each beside the first by a paired interval."""

import contextlib
import dataclasses
import functools
import inspect
import pkgutil
import sys
import zlib
from pathlib import Path

import numpy as np

import rafa_jax as rafa
from experiments.common.repeats import over_seeds, t_margin
from experiments.common.runner import Experiment, Findings
from experiments.compare.config import CONFIGS, CompareConfig
from experiments.compare.trial import Trial
from rafa_jax import InputError, methods
from rafa_jax._src.evaluation.figures import curve_figure
from rafa_jax._src.evaluation.metrics import Figures
from rafa_jax._src.evaluation.page import Table, render
from rafa_jax._src.support.errors import silenced
from rafa_jax.training import Driver

# The alarm changes no purchase and no answer, and its training would blur the times.
# These values are part of the names under which work folders keep their fits.
_NO_DETECTOR = methods.DetectorSettings(methods.Schedule(0), methods.Schedule(0), weights=(0.0, 0.0, 0.0))
_LABELS = {
    "accuracy": "Accuracy",
    "auroc": "AUROC",
    "mae": "Mean absolute error",
    "total_cost": "Bill plus the cost of errors",
}


def find_method(name: str) -> rafa.Method:
    """One of the library's by its name, or a `Method` or its class by its import path."""
    path = name if "." in name or ":" in name else f"rafa_jax.methods.{name.capitalize()}"
    try:
        found = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        reason = f"Cannot import {name!r} ({error})" if path == name else f"There is no method {name!r}"
        raise InputError(f"{reason}; give a name that rafa.fit takes, or a path like my_module.MyMethod.") from error
    try:
        method = found() if isinstance(found, type) and issubclass(found, rafa.Method) else found
    except TypeError as error:
        raise InputError(f"{name} needs settings ({error}); give the path of an object that has them.") from error
    if not isinstance(method, rafa.Method):
        raise InputError(f"{name} is not a rafa.Method, nor a subclass of it.")
    # Those of the first paper are rewarded by their detector.
    keeps_detector = method.detector is not None or isinstance(method, methods.Robust)
    return method if keeps_detector else dataclasses.replace(method, detector=_NO_DETECTOR)


def margin(scores: np.ndarray) -> float:
    """Half the 95 % interval of the mean of `scores` `(seeds, 1 + blocks)`, from the test rows and from the seeds."""
    return t_margin(scores[:, 0], scores[:, 1:].mean(0))


def standings(scores: dict[str, np.ndarray], lower_is_better: bool) -> dict[str, Figures]:
    """From the best down: each mean, its difference from the best, and half that difference's paired interval."""
    ranked = sorted(scores, key=lambda name: scores[name][:, 0].mean(), reverse=not lower_is_better)
    found = {}
    for name in ranked:
        gap = scores[name] - scores[ranked[0]]
        by_seed, difference, half = scores[name][:, 0], gap[:, 0].mean(), margin(gap)
        found[name] = {"mean": by_seed.mean(), "by_seed": by_seed.tolist(), "difference": difference, "margin": half}
        decimals = 3 if abs(by_seed.mean()) <= 1 else 2
        found[name]["gap"] = "first" if name == ranked[0] else f"{difference:+.{decimals}f} ± {half:.{decimals}f}"
    return found


def _load(config: CompareConfig, data_dir: Path, seed: int) -> tuple[Trial, dict[str, rafa.Method]]:
    found = {name: find_method(name) for name in map(str.strip, config.methods)}
    return Trial.load(config, data_dir, seed), found


def _stem(name: str, method: rafa.Method) -> str:
    """It changes with the settings, and with the file of a user's own class, so that an edited method trains again."""
    kind = type(method)
    source = "" if kind.__module__.startswith("rafa_jax.") else inspect.getsource(sys.modules[kind.__module__])
    return f"{name.replace(':', '.')}_{zlib.crc32((repr(method.fields()) + source).encode()):08x}"


def _runs(trial: Trial, name: str, method: rafa.Method, driver: Driver) -> list[Figures]:
    def run(seed: int) -> Figures:
        return trial.run(method, seed, times_buying=seed == driver.seed)

    # What `fit` has to say of a user's table was said when it was read.
    with silenced() if trial.own else contextlib.nullcontext():
        return over_seeds(driver, f"{_stem(name, method)}_seed", run, trial.config.seeds)


def _run(config: CompareConfig, data: tuple[Trial, dict[str, rafa.Method]], driver: Driver) -> Findings:
    trial, entrants = data
    if (digest := trial.own and trial.own.digest) and driver.cached("table", lambda: digest) != digest:
        raise InputError(
            f"{driver.workdir} holds a run on another table, or at other prices; choose another --workdir."
        )
    runs = {name: _runs(trial, name, method, driver) for name, method in entrants.items()}
    # Each is `(seeds, budgets, 1 + blocks)`.
    curves = {
        name: {key: np.array([run["curves"][key] for run in each]) for key in each[0]["curves"]}
        for name, each in runs.items()
    }
    priced = config.error_cost is not None
    measure = "total_cost" if priced else trial.quality
    scores = {name: each[measure][:, -1] if priced else each[measure].mean(1) for name, each in curves.items()}
    ranking = standings(scores, lower_is_better=measure in ("total_cost", "mae"))
    first = next(iter(ranking))
    found: dict[str, Figures] = {}
    for name, each in curves.items():
        found[name] = {"budget": trial.budgets} | {key: part[..., 0].mean(0).tolist() for key, part in each.items()}
        found[name] |= _differences(each[measure] - curves[first][measure])
        # Of the first seed, since later ones reuse its compiled programs.
        found[name] |= {"score": ranking[name]} | {key: runs[name][0][key] for key in ("training", "rows_a_second")}
    if all("purchases" in run for each in runs.values() for run in each):
        needed = {name: np.array([run["purchases"] for run in each]) for name, each in runs.items()}
        for name, standing in standings(needed, lower_is_better=True).items():
            found[name]["purchases"] = standing
    table = _table(measure, {name: found[name] for name in ranking})
    results = {"measure": measure, "seeds": config.seeds, "test_rows": len(trial.test), "methods": found}
    return Findings(results, table, functools.partial(_page, trial, results, first, table))


def _differences(gaps: np.ndarray) -> Figures:
    means = gaps[..., 0].mean(0)
    margins = np.array([margin(gap) for gap in gaps.swapaxes(0, 1)])
    return {"difference": means.tolist(), "difference_interval": np.c_[means - margins, means + margins].tolist()}


def _table(measure: str, found: dict[str, Figures]) -> list[list[object]]:
    def cells(each: Figures) -> dict[str, str]:
        score = each["score"]
        return {
            measure: f"{score['mean']:#.4g}",
            "from the first": score["gap"],
            **({"purchases needed": f"{each['purchases']['mean']:.2f}"} if "purchases" in each else {}),
            "last bill": f"{each['spent'][-1]:.2f}",
            "training, s": f"{each['training']['wall']:.1f}",
            "rows a second": f"{each['rows_a_second']['wall']:,.0f}",
        }

    rows = {name: cells(each) for name, each in found.items()}
    body: list[list[object]] = [[name, *row.values()] for name, row in rows.items()]
    return [["method", *next(iter(rows.values()))], *body]


def _page(trial: Trial, results: Figures, first: str, table: Table, title: str) -> str:
    panels = {trial.quality: _LABELS[trial.quality], "difference": "Difference from the first"}
    return render(
        title,
        Path(__file__).with_name("report.html"),
        config=trial.config,
        label=_LABELS[results["measure"]],
        first=first,
        test_rows=len(trial.test),
        rows=table,
        drawing=curve_figure(results["methods"], panels, "Mean bill", "spent"),
    )


EXPERIMENT = Experiment(
    "compare",
    "Several methods on one task, with paired intervals.",
    CONFIGS,
    _load,
    _run,
    short_flags={
        "csv": ("data", "a table of your own: any file that rafa.fit reads"),
        "target": ("target", "its column to predict"),
        "costs": ("costs", "its price list; by default each column costs 1"),
        "budget": ("budget", "the most to spend on one of its cases; by default the price of everything"),
    },
    default_config=lambda assignments: "csv" if "target" in assignments else None,
    extensible=("methods", "seeds"),  # Each fit is kept by itself.
)
