"""The `budget` experiment: train the five policies, score them, and hedge."""

import functools
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import rafa_jax as rafa
from experiments.budget import report, scenes
from experiments.budget.recipes import POLICIES, RECIPES, BudgetRecipe, BudgetTask, in_form, load_task
from experiments.budget.scenes import Scenes, ScenesRecipe
from experiments.common.runner import Experiment, Findings
from rafa_jax._src.evaluation.metrics import Curve, Figures
from rafa_jax.training import Driver, Rows

Recipe = BudgetRecipe | ScenesRecipe
_SHIPPED = "dynamic_nonmyopic"


def train(name: str, kind: str, config: BudgetRecipe, task: BudgetTask, driver: Driver) -> rafa.Model:
    saved = (name, kind) == (_SHIPPED, config.method.classifier)
    method = in_form(config.method, name).updated(
        {"classifier": kind} | ({} if saved else {"detector.weights": (0, 0, 0)})
    )
    return method.fit(task.problem, driver.scoped(names={"lspi": f"{name}_{kind}"}))


def _score(model: rafa.Model, task: BudgetTask, driver: Driver, budgets: list[float]) -> Curve:
    evaluation = rafa.evaluate(model, task.test, budgets=budgets, repeats=5, driver=driver)
    return evaluation.curve | evaluation.anytime


def _hedged(model: rafa.Model, config: BudgetRecipe, task: BudgetTask, driver: Driver, budgets: list[float]) -> Curve:
    """One λ for each budget, fitted on the training rows and scored on the test rows."""
    tree = task.tree
    assert tree is not None
    train = Rows(*map(np.concatenate, zip(task.problem.validation, task.problem.train, strict=True)))
    fitting, scoring = (
        rafa.evaluate(model, rows, budgets=budgets, driver=driver).results for rows in (train, task.test)
    )
    lambdas = [rafa.fit_hedge(tree, result.probabilities, train.y, config.guarantee) for result in fitting]
    probabilities = jnp.stack([result.probabilities for result in scoring])
    answers = np.asarray(jax.vmap(rafa.hedge, (None, 0, 0))(tree, probabilities, jnp.array(lambdas)))
    return {
        "guarantee": config.guarantee,
        "budget": budgets,
        "lambda": lambdas,
        "accuracy": np.asarray(tree.covers)[answers, task.test.y].mean(1).tolist(),
        "specificity": np.asarray(tree.specificity)[answers].mean(1).tolist(),
        "node_shares": [(np.bincount(row, minlength=len(tree.nodes)) / len(row)).tolist() for row in answers],
    }


def _on_rows(config: BudgetRecipe, task: BudgetTask, driver: Driver) -> Findings:
    units = np.unique(np.linspace(0, task.problem.units, config.points + 1).round().astype(int))
    budgets = [float(f"{count * task.problem.prices.unit:.13g}") for count in units]
    classifier = config.method.classifier
    runs = [(name, classifier) for name in POLICIES] + [
        (_SHIPPED, kind) for kind in config.compare if kind != classifier
    ]
    models = {}
    results: Figures = {"policies": {}, "classifiers": {}}
    for name, kind in runs:
        model = train(name, kind, config, task, driver)
        with driver.timed("evaluation"):
            curve = driver.cached(f"evaluation_{name}_{kind}", functools.partial(_score, model, task, driver, budgets))
        if kind == classifier:
            models[name] = model
            results["policies"][name] = curve
        if name == _SHIPPED:
            results["classifiers"][kind] = {key: curve[key] for key in ("area", "area_interval", "final_error")}
    if task.tree is not None:
        with driver.timed("hedging"):
            results["hedging"] = _hedged(models[_SHIPPED], config, task, driver, budgets)
    page = functools.partial(report.page, config, task, results)
    return Findings(results, report.table(results), page, models[_SHIPPED])


def _load(config: Recipe, data_dir: Path, seed: int) -> BudgetTask | Scenes:
    return (
        scenes.load(config, data_dir, seed) if isinstance(config, ScenesRecipe) else load_task(config, data_dir, seed)
    )


def _run(config: Recipe, data: BudgetTask | Scenes, driver: Driver) -> Findings:
    if isinstance(config, ScenesRecipe):
        assert isinstance(data, Scenes)
        return scenes.run(config, data, driver)
    assert isinstance(data, BudgetTask)
    return _on_rows(config, data, driver)


_RECIPES: dict[str, Recipe] = {**RECIPES, "scenes15": ScenesRecipe()}
EXPERIMENT = Experiment("budget", "Least-squares policy iteration under a cost budget.", _RECIPES, _load, _run)
