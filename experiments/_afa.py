"""The `afa` experiment: train, score every policy, and report."""

import functools
from pathlib import Path
from typing import Any

import rafa_jax as rafa
from experiments import _afa_report, _released_paths
from experiments._afa_recipes import RECIPES, Recipe
from experiments._runner import Curve, Experiment, Findings
from experiments._tasks import Task, load_task
from rafa_jax.training import Driver


def load(recipe: Recipe, data_dir: Path, seed: int, labelled: bool = True) -> Task:
    task = load_task(recipe.data, data_dir, seed, labelled).posed(
        budgets=recipe.budgets, false_alarm_rate=recipe.false_alarm_rate
    )
    recipe.method.sized_for(task.problem)  # Refuses what does not suit the data before anything is written.
    return task


def scored(name: str, model: rafa.Model, task: Task, driver: Driver) -> Curve:
    options: dict[str, Any] = {"budgets": task.problem.budgets, "ood": task.ood, "repeats": 5, "driver": driver}
    with driver.timed("evaluation"):
        return driver.cached(f"evaluation_{name}", lambda: rafa.evaluate(model, task.test, **options).curve)


def run(recipe: Recipe, task: Task, driver: Driver) -> Findings:
    model = recipe.method.fit(task.problem, driver)
    curves = {name: scored(name, each, task, driver) for name, each in ({"robust": model} | model.baselines).items()}
    results = {
        "policies": curves,
        "ppo": model.info["ppo"],
        "detector_weights": dict(zip(("msma", "likelihood", "doubt"), recipe.method.detector.weights, strict=True)),
        "ood_sets": list(task.ood),
        "not_run": list(task.not_run),
        "notes": list(task.notes),
    }
    report = functools.partial(_afa_report.sections, recipe, task, model, results)
    return Findings(results, _afa_report.table(curves, recipe.budgets), report, model)


EXPERIMENT = Experiment(
    "afa", "Classify from a few bought features, and detect unfamiliar inputs.", RECIPES, load, run, _released_paths.afa
)
