"""The table and the figures of `afa` and `air`."""

from typing import Any

import numpy as np

import rafa_jax as rafa
from experiments.afa import pictures
from experiments.afa.recipes import Recipe
from experiments.common.runner import Curve, Table
from experiments.common.tasks import HELD_OUT, Task, unlabelled
from rafa_jax import report

_EXAMPLES = 3
_MEASURES = ("accuracy", "mse", "auroc", "auroc_msma", "false_alarms")


def _shown(measure: str, value: float) -> str:
    return f"{value:.4f}" if measure == "mse" else f"{100 * value:.1f}"


def table(curves: dict[str, Curve], budgets: tuple[int, ...]) -> Table:
    rows: list[list[object]] = [["at budget (rates in %)", *budgets]]
    for measure in _MEASURES:
        rows += [
            [f"{measure}: {name}", *(_shown(measure, value) for value in curve[measure])]
            for name, curve in curves.items()
            if measure in curve
        ]
    return rows


def detection(results: dict[str, Any]) -> Table:
    """The model's AUROC on each set, above that of two baselines that score the same purchases."""
    curve = results[HELD_OUT] | results["policies"]["robust"]
    scores = {"auroc": "detector", "auroc_statistics": "best simple statistic", "auroc_nearest": "nearest neighbour"}
    return [
        [f"auroc on {name}: {label}", *(_shown(key, value) for value in curve[f"{key}/{name}"])]
        for name in dict.fromkeys([*results["ood_sets"], HELD_OUT])
        for key, label in scores.items()
        if f"{key}/{name}" in curve
    ]


def gains(results: dict[str, Any]) -> Table:
    """Paired on the test rows, with half the width of the 95 % interval."""
    return [
        [
            f"accuracy: {name} less greedy",
            *(f"{100 * a:+.1f}±{100 * m:.1f}" for a, m in zip(gain["accuracy"], gain["margin"], strict=True)),
        ]
        for name, gain in results["gain_over_greedy"].items()
    ]


def stopping(results: dict[str, Any]) -> Table:
    curve = results.get("stopping_early", {})
    rows = zip(*(curve.get(key, ()) for key in ("confidence", "accuracy", "spent")), strict=True)
    gaps = [""] * (len(results["policies"]["robust"]["budget"]) - 1)
    return [[f"accuracy at confidence {c:g}, mean bill {bill:.1f}", *gaps, f"{100 * a:.1f}"] for c, a, bill in rows]


def sections(recipe: Recipe, task: Task, model: rafa.Model, results: dict[str, Any]) -> list[str]:
    curves = results["policies"]
    bought = "features bought"
    measure, title, first = ("mse", "MSE", 6) if task.problem.reconstructs else ("accuracy", "accuracy", 3)
    others = (
        "and so do the others" if getattr(recipe.method.surrogate, "random_masks", 0) else "the others with the mixture"
    )
    if getattr(getattr(recipe.method, "warm_start", None), "residual", False):
        others = "and so does greedy, which is their start; the others with the mixture"
    parts = [
        report.paragraph(
            f"{len(task.test.y):,} {recipe.data.report_on} rows of {recipe.data.name}. Bars are 95 % intervals. "
            f"The learned policies predict with the {recipe.method.surrogate.kind}, {others}; "
            "random is the mean of three runs."
        ),
        *map(report.paragraph, task.notes),
        report.figure(
            report.curve_figure(curves, {measure: title}, bought), f"The {title} against budget (Figure {first})."
        ),
    ]
    for name, rows in task.ood.items():
        measures = {f"auroc/{name}": "AUROC, whole score", f"auroc_msma/{name}": "AUROC, PO-MSMA alone"}
        caption = f"Detection of {len(rows.y):,} rows of {name} against budget (Figure {first + 1})."
        parts.append(report.figure(report.curve_figure(curves, measures, bought), caption))
    parts += [report.paragraph(f"Detection of {name} was not run: its files were missing.") for name in task.not_run]
    if task.problem.layout.pixels:
        parts.append(_examples(recipe, task, model))
    weights = ", ".join(f"{name} {weight:g}" for name, weight in results["detector_weights"].items())
    returns = [
        [f"{name}, {when} PPO", f"{scores['return']:.3f}", _shown(measure, scores[measure])]
        for name, both in results["ppo"].items()
        for when, scores in both.items()
    ]
    wasted = [[name, f"{100 * curve['near_constant_share'][-1]:.1f}"] for name, curve in curves.items()]
    parts += [
        report.heading("Figures"),
        report.paragraph(f"The detector's score weighs its standardised parts as follows: {weights}."),
        report.table([*table(curves, recipe.budgets), *detection(results), *gains(results)]),
        report.paragraph(
            "The simple statistic is the best of seven for each set, in hindsight."
            + (
                " The held-out classes meet the greedy policy of a mixture fitted without them."
                * bool(results[HELD_OUT])
            )
        ),
        report.heading("Purchases of near-constant features"),
        report.table([["policy", "% of purchases"], *wasted]),
    ]
    if early := results.get("stopping_early"):
        both = {"fixed budget": curves["robust"], "stopping when confident": early | {"budget": early["spent"]}}
        drawing = report.curve_figure(both, {"accuracy": "accuracy"}, f"mean {bought}")
        parts += [report.heading("Stopping early"), report.figure(drawing, "Accuracy against the mean bill.")]
    if returns:
        header = ["policy", "return", f"{title} at the last budget"]
        parts += [report.heading("What PPO added, on validation rows"), report.table([header, *returns])]
    return parts


def _examples(recipe: Recipe, task: Task, model: rafa.Model) -> str:
    x = np.concatenate([task.test.x[:_EXAMPLES], *(rows.x[:1] for rows in task.ood.values())])
    # As many rows as the evaluation's chunks, whose compiled program then serves again.
    results = rafa.evaluate(model, unlabelled(np.resize(x, (256, x.shape[1]))), budgets=recipe.budgets).results
    bought = [result.order[: len(x)] for result in results]
    orders = np.stack(
        [np.pad(o, ((0, 0), (0, bought[-1].shape[1] - o.shape[1])), constant_values=-1) for o in bought], 1
    )
    images = (x / 255 if x.dtype == np.uint8 else x).reshape(-1, *task.problem.image_shape)
    rows = "The first test rows, then one of each OOD set"
    if task.problem.reconstructs:
        drawing = pictures.reconstruction_figure(images, orders, np.stack([r.reconstruction for r in results], 1))
        return report.figure(drawing, f"{rows}: pixels bought in red, above the reconstruction (Figure 8).")
    labels = [*task.test.y[:_EXAMPLES], *[None] * len(task.ood)]
    drawing = pictures.episode_figure(images, orders, np.stack([r.probabilities for r in results], 1), labels)
    return report.figure(drawing, f"{rows}: pixels bought in red, the true class in green (Figure 5).")
