"""The table and the figures of `afa` and `air`."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import rafa_jax as rafa
from experiments.afa import pictures
from experiments.afa.recipes import Recipe
from experiments.common.tasks import HELD_OUT, Task, unlabelled
from rafa_jax._src.evaluation.figures import curve_figure
from rafa_jax._src.evaluation.metrics import Curve, Figures
from rafa_jax._src.evaluation.page import Table, render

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


def detection(results: Figures) -> Table:
    """The model's AUROC on each set, above that of two baselines that score the same purchases."""
    curve = results[HELD_OUT] | results["policies"]["robust"]
    scores = {"auroc": "detector", "auroc_statistics": "best simple statistic", "auroc_nearest": "nearest neighbour"}
    return [
        [f"auroc on {name}: {label}", *(_shown(key, value) for value in curve[f"{key}/{name}"])]
        for name in dict.fromkeys([*results["ood_sets"], HELD_OUT])
        for key, label in scores.items()
        if f"{key}/{name}" in curve
    ]


def gains(results: Figures) -> Table:
    """Paired on the test rows, with half the width of the 95 % interval."""
    return [
        [
            f"accuracy: {name} less greedy",
            *(f"{100 * a:+.1f}±{100 * m:.1f}" for a, m in zip(gain["accuracy"], gain["margin"], strict=True)),
        ]
        for name, gain in results["gain_over_greedy"].items()
    ]


def stopping(results: Figures) -> Table:
    curve = results.get("stopping_early", {})
    rows = zip(*(curve.get(key, ()) for key in ("confidence", "accuracy", "spent")), strict=True)
    gaps = [""] * (len(results["policies"]["robust"]["budget"]) - 1)
    return [[f"accuracy at confidence {c:g}, mean bill {bill:.1f}", *gaps, f"{100 * a:.1f}"] for c, a, bill in rows]


def page(recipe: Recipe, task: Task, model: rafa.Model, results: Figures, rows: Table, title: str) -> str:
    curves = results["policies"]
    measure, label = ("mse", "MSE") if task.problem.reconstructs else ("accuracy", "accuracy")
    returns = [
        [f"{name}, {when} PPO", f"{scores['return']:.3f}", _shown(measure, scores[measure])]
        for name, both in results["ppo"].items()
        for when, scores in both.items()
    ]
    return render(
        title,
        Path(__file__).with_name("report.html"),
        recipe=recipe,
        task=task,
        results=results,
        rows=rows,
        measure=measure,
        label=label,
        curve_figure=curve_figure,
        examples=task.problem.layout.pixels and _examples(recipe, task, model),
        wasted=[[name, f"{100 * curve['near_constant_share'][-1]:.1f}"] for name, curve in curves.items()],
        returns=returns,
    )


def _examples(recipe: Recipe, task: Task, model: rafa.Model) -> Figure:
    x = np.concatenate([task.test.x[:_EXAMPLES], *(rows.x[:1] for rows in task.ood.values())])
    # As many rows as the evaluation's chunks, whose compiled program then serves again.
    results = rafa.evaluate(model, unlabelled(np.resize(x, (256, x.shape[1]))), budgets=recipe.budgets).results
    bought = [result.order[: len(x)] for result in results]
    orders = np.stack(
        [np.pad(o, ((0, 0), (0, bought[-1].shape[1] - o.shape[1])), constant_values=-1) for o in bought], 1
    )
    images = (x / 255 if x.dtype == np.uint8 else x).reshape(-1, *task.problem.image_shape)
    if task.problem.reconstructs:
        return pictures.reconstruction_figure(images, orders, np.stack([r.reconstruction for r in results], 1))
    labels = [*task.test.y[:_EXAMPLES], *[None] * len(task.ood)]
    return pictures.episode_figure(images, orders, np.stack([r.probabilities for r in results], 1), labels)
