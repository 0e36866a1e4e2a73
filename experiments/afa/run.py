"""The `afa` experiment: train, score every policy, and report."""

import dataclasses
import functools
from pathlib import Path

import numpy as np

import rafa_jax as rafa
from experiments.afa import report, summary
from experiments.afa.recipes import RECIPES, Recipe, spelt_out
from experiments.common.runner import Experiment, Findings
from experiments.common.strangers import trivial_aurocs
from experiments.common.tasks import HELD_OUT, Task, load_task, take, unlabelled, without_labels
from rafa_jax._src.evaluation.evaluate import row_scores
from rafa_jax._src.evaluation.metrics import Curve, Figures, margin
from rafa_jax.methods import Greedy, MixtureOnly, PatchSettings
from rafa_jax.training import Driver

_BASELINE_ROWS = 2000
_HITS = "hits"


def load(recipe: Recipe, data_dir: Path, seed: int, labelled: bool = True) -> Task:
    task = load_task(recipe.data, data_dir, seed, labelled)
    return task.posed(budgets=recipe.budgets, false_alarm_rate=recipe.false_alarm_rate)


def sized(recipe: Recipe, task: Task) -> Recipe:
    return recipe.sized_for(task.problem)


def scored(name: str, model: rafa.Model, task: Task, driver: Driver, hits: bool = False) -> Curve:
    """With `hits`, the curve also holds a text of 0 and 1 for each budget: which rows were answered rightly."""

    def measure() -> Curve:
        evaluation = rafa.evaluate(
            model, task.test, budgets=task.problem.budgets, ood=task.ood, repeats=3, driver=driver
        )
        if not hits or task.problem.reconstructs:
            return evaluation.curve
        right = (result.probabilities.argmax(1) == task.test.y for result in evaluation.results)
        return evaluation.curve | {_HITS: ["".join(np.where(each, "1", "0")) for each in right]}

    with driver.timed("evaluation"):
        return driver.cached(f"evaluation_{name}", measure)


def _beside_baselines(name: str, model: rafa.Model, task: Task, driver: Driver) -> Curve:
    curve = scored(name, model, task, driver, hits=name == "robust")
    if "auroc" not in curve:
        return curve
    measure = functools.partial(trivial_aurocs, model, task.problem, take(task.test, slice(_BASELINE_ROWS)), task.ood)
    with driver.timed("evaluation"):
        return curve | driver.cached(f"trivial_{name}", lambda: measure(driver))


def _on_held_out_classes(recipe: Recipe, task: Task, driver: Driver) -> Curve:
    """This needs a model that never saw them. To spare a second run, it is greedy on a mixture, or a draft."""
    whole = task.labelled or task
    kept = len(whole.problem.classes) - recipe.held_out_classes
    if not recipe.held_out_classes or kept < 2 or HELD_OUT in task.ood or not any(recipe.method.detector.weights):
        return {}
    train, validation, test = (
        take(rows, rows.y < kept) for rows in (whole.problem.train, whole.problem.validation, whole.test)
    )
    strangers = unlabelled(whole.test.x[whole.test.y >= kept][: recipe.data.strangers])
    problem = dataclasses.replace(
        task.problem, classes=range(kept), train=train, validation=validation, calibration=None
    )
    smaller = Task(problem, take(test, np.s_[:_BASELINE_ROWS]), {HELD_OUT: strangers})
    smaller = without_labels(smaller) if task.labelled else smaller
    surrogate = recipe.method.surrogate
    method = Greedy(
        recipe.method.mixture.updated({"restarts": 1, "steps": 20, "batch": min(recipe.method.mixture.batch, 512)}),
        surrogate.updated({"schedule.steps": 0}) if isinstance(surrogate, PatchSettings) else MixtureOnly(),
        stranger_prior=recipe.method.stranger_prior,
        detector=recipe.method.detector.updated({"scores": None, "discriminator": None}),
    )
    driver = driver.scoped(HELD_OUT)
    with driver.timed(HELD_OUT):
        model = method.fit(smaller.problem, driver)
    return _beside_baselines("greedy", model, smaller, driver)


def _stopping_early(recipe: Recipe, model: rafa.Model, task: Task, driver: Driver) -> Figures:
    """The accuracy and the mean bill when a case ends at each confidence, within the last budget."""

    def measure() -> Curve:
        scores = [row_scores(model, task.test, confidence=each)[0] for each in recipe.confidences]
        return {
            "confidence": recipe.confidences,
            "spent": [each.mean("spent") for each in scores],
            "accuracy": [each.mean("accuracy") for each in scores],
        }

    with driver.timed("evaluation"):
        return {"stopping_early": driver.cached("stopping_early", measure)} if recipe.confidences else {}


def _gain(curve: Curve, other: Curve) -> Curve:
    """The difference in accuracy on the same rows, with its 95 % interval."""
    own, theirs = (np.array([list(map(int, row)) for row in each[_HITS]]) for each in (curve, other))
    gains = own - theirs
    return {"budget": curve["budget"], "accuracy": gains.mean(1).tolist(), "margin": list(map(margin, gains))}


def run(recipe: Recipe, task: Task, driver: Driver) -> Findings:
    model = recipe.method.fit(task.problem, driver)
    curves = {"robust": _beside_baselines("robust", model, task, driver)}
    curves |= {
        name: scored(name, each, task, driver, name in ("gsmrl", "greedy")) for name, each in model.baselines.items()
    }
    paired = [name for name, curve in curves.items() if _HITS in curve]
    gains = {name: _gain(curves[name], curves["greedy"]) for name in paired if name != "greedy" and "greedy" in paired}
    for name in paired:
        del curves[name][_HITS]
    detector = recipe.method.detector
    weights = dict(zip(("msma", "likelihood", "doubt"), detector.weights, strict=True))
    results = {
        "policies": curves,
        HELD_OUT: _on_held_out_classes(recipe, task, driver),
        "gain_over_greedy": gains,
        **_stopping_early(recipe, model, task, driver),
        "ppo": model.info.get("ppo", {}),
        "detector_weights": weights | {"ratio": detector.ratio_weight, "distance": detector.distance_weight},
        "ood_sets": list(task.ood),
        "not_run": list(task.not_run),
        "notes": list(task.notes),
    }
    page = functools.partial(report.page, recipe, task, model, results)
    return Findings(results, [], page, model, "\n".join([summary.done(recipe, task), *summary.found(task, results)]))


EXPERIMENT = Experiment(
    "afa",
    "Classify from a few bought features, and detect unfamiliar inputs.",
    RECIPES,
    load,
    run,
    spelt_out,
    sized=sized,
)
