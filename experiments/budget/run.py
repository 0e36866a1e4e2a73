"""The `budget` experiment: train the five policies, score them, and hedge."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

import rafa_jax as rafa
from experiments.budget import report
from experiments.budget.recipes import RECIPES, BudgetRecipe, BudgetTask, load_task
from experiments.common.runner import Experiment, Findings
from rafa_jax._src.evaluation.metrics import Curve, Figures
from rafa_jax.training import Driver, Rows

POLICIES = ("static_greedy", "static_nonmyopic", "dynamic_greedy", "dynamic_nonmyopic", "random")
_SHIPPED = "dynamic_nonmyopic"


def train(name: str, kind: str, config: BudgetRecipe, task: BudgetTask, driver: Driver) -> rafa.Model:
    form = {
        "dynamic": name.startswith("dynamic"),
        "discount": float(name.endswith("nonmyopic")),
        "random": name == "random",
    }
    saved = (name, kind) == (_SHIPPED, config.method.classifier)
    method = config.method.updated(form | {"classifier": kind} | ({} if saved else {"detector.weights": (0, 0, 0)}))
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


def _run(config: BudgetRecipe, task: BudgetTask, driver: Driver) -> Findings:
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


EXPERIMENT = Experiment("budget", "Least-squares policy iteration under a cost budget.", RECIPES, load_task, _run)
