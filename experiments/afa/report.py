"""The page of `afa` and `air`."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import rafa_jax as rafa
from experiments.afa import pictures, summary
from experiments.afa.recipes import Recipe
from experiments.common.tasks import HELD_OUT, Task, unlabelled
from rafa_jax._src.evaluation.figures import curve_figure
from rafa_jax._src.evaluation.metrics import Curve, Figures
from rafa_jax._src.evaluation.page import Table, render

_POLICIES = {
    "robust": "This run's model.",
    "gsmrl": "The same, without the reward from the detector, and buying nothing to expose strangers.",
    "greedy": "Buys what is expected to tell the most, one step ahead.",
    "static": "Buys the same for every case, in the best order that was found.",
    "random": "Buys at random; the mean of three runs.",
}
_SCORES = {
    "auroc": "whole score",
    "auroc_msma": "PO-MSMA alone",
    "auroc_statistics": "best simple statistic",
    "auroc_nearest": "nearest training row",
}


def _shown(measure: str, values: list[float]) -> list[str]:
    return [f"{value:.4f}" if measure == "mse" else f"{100 * value:.1f}" for value in values]


def by_policy(curves: dict[str, Curve], measure: str, title: str) -> Table:
    """`title` ends so that the budgets can follow it."""
    budgets = next(iter(curves.values()))["budget"]
    rows = [[name, *_shown(measure, curve[measure])] for name, curve in curves.items() if measure in curve]
    return [[title, *(f"{budget:g}" for budget in budgets)], *rows] if rows else []


def _tables(results: Figures, measure: str, budgets: tuple[int, ...], noun: str) -> dict[str, Table]:
    curves = results["policies"]
    own = results[HELD_OUT] | curves["robust"]
    detection = [
        [f"{name}: {label}", *_shown(key, own[f"{key}/{name}"])]
        for name in dict.fromkeys([*results["ood_sets"], HELD_OUT])
        for key, label in _SCORES.items()
        if set(own.get(f"{key}/{name}", ())) - {0.5}  # A part that is off scores all cases alike.
    ]
    gains = [
        [name, *(f"{100 * a:+.1f} ± {100 * m:.1f}" for a, m in zip(gain["accuracy"], gain["margin"], strict=True))]
        for name, gain in results["gain_over_greedy"].items()
    ]
    early = zip(
        *(results.get("stopping_early", {}).get(key, ()) for key in ("confidence", "spent", "accuracy")), strict=True
    )
    answers = "Mean squared error" if measure == "mse" else "Accuracy in %"
    return {
        "answers": by_policy(curves, measure, f"{answers}, at {noun}"),
        "gains": gains and [[f"Gain over greedy, at {noun}", *budgets], *gains],
        "detection": detection and [[f"AUROC in %, at {noun}", *budgets], *detection],
        "false_alarms": by_policy(curves, "false_alarms", f"False alarms in %, at {noun}"),
        "stopping": [
            ["Confidence", f"Mean {noun}", "Accuracy in %"],
            *([f"{sure:g}", f"{bill:.1f}", f"{100 * accuracy:.1f}"] for sure, bill, accuracy in early),
        ],
    }


def page(recipe: Recipe, task: Task, model: rafa.Model, results: Figures, title: str) -> str:
    measure, label = ("mse", "mean squared error") if task.problem.reconstructs else ("accuracy", "accuracy")
    noun = summary.noun(task)
    return render(
        title,
        Path(__file__).with_name("report.html"),
        recipe=recipe,
        task=task,
        results=results,
        summary=[summary.done(recipe, task), *summary.found(task, results)],
        tables=_tables(results, measure, recipe.budgets, noun),
        terms=[["Name", "How it buys"], *([name, _POLICIES[name]] for name in results["policies"])],
        measure=measure,
        label=label,
        noun=noun,
        curve_figure=curve_figure,
        episodes=task.problem.layout.pixels and _episodes(recipe, task, model, noun),
    )


def _episodes(recipe: Recipe, task: Task, model: rafa.Model, noun: str) -> list[list[Figure]]:
    """Of the first test image, and of the first stranger."""
    title = "An ordinary image" if task.problem.reconstructs else f"An image of class {task.test.y[0]}"
    shown = {title: task.test.x[0]} | {f"From {name}": rows.x[0] for name, rows in list(task.ood.items())[:1]}
    x = np.stack(list(shown.values()))
    # As many rows as the evaluation's chunks, whose compiled program then serves again.
    results = rafa.evaluate(model, unlabelled(np.resize(x, (256, x.shape[1]))), budgets=recipe.budgets).results
    images = (x / 255 if x.dtype == np.uint8 else x).reshape(-1, *task.problem.image_shape)
    fitted = model._fitted
    has_alarm = model.agent.detector is not None
    rules = [fitted.rules_for(budget) for budget in recipe.budgets]
    thresholds = fitted.alarm.of_finished(rules, fitted.devices) if has_alarm else []

    def episode(row: int, title: str) -> pictures.Episode:
        def each(field: str) -> np.ndarray:
            return np.array([getattr(result, field)[row] for result in results])

        answers = each("probabilities").argmax(1)
        return pictures.Episode(
            title,
            images[row],
            task.problem.patch,
            recipe.budgets,
            results[-1].order[row],
            each("probabilities"),
            each("reconstruction")[-1] if task.problem.reconstructs else None,
            each("ood_score") if has_alarm else None,
            np.array([table[0, answer] for table, answer in zip(thresholds, answers, strict=False)]),
        )

    return [pictures.episode_figures(episode(row, title), noun) for row, title in enumerate(shown)]
