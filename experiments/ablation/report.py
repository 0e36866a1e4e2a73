"""Figures 9, 10 and A.3 to A.6 of the robust-acquisition paper."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from experiments.afa import pictures
from experiments.afa import report as afa_report
from experiments.afa.recipes import Recipe
from experiments.common.tasks import Task
from rafa_jax import report

_SHOWN_GROUPS = 6


def _group_pictures(groups: dict[str, Any], shape: tuple[int, ...]) -> Figure:
    drawing, axes = report.panels(_SHOWN_GROUPS, len(groups), size=(1.4, 1.5))
    for row, (name, found) in zip(np.reshape(np.array(axes), (len(groups), -1)), groups.items(), strict=True):
        shown = np.linspace(0, len(found["members"]) - 1, _SHOWN_GROUPS).round().astype(int)
        for axis, index in zip(row, shown, strict=True):
            pictures.draw_image(
                axis, np.isin(np.arange(shape[0] * shape[1]), found["members"][index]).reshape(shape[:2])
            )
            axis.set_title(f"{name} {index + 1}", fontsize=8)
    return drawing


def _shares(groups: dict[str, Any]) -> Figure:
    drawing, axes = report.panels(len(groups), size=(2.4, 3.2))
    for axis, (name, found) in zip(axes, groups.items(), strict=True):
        shares = np.array(found["share_by_step"])
        image = axis.pcolormesh(
            1 + np.arange(shares.shape[1]), 1 + np.arange(len(shares)), shares, cmap="Blues", vmin=0, vmax=1
        )
        axis.set(title=name, xlabel="step", ylabel="group" if axis is axes[0] else "", ylim=(len(shares) + 0.5, 0.5))
        axis.locator_params(integer=True)
    drawing.colorbar(image, ax=axes[-1], label="share of rows")
    return drawing


def sections(recipe: Recipe, task: Task, results: dict[str, Any], number: str, seeds: int) -> list[str]:
    curves = results["policies"]
    height, width, _ = task.problem.image_shape
    measures = {"accuracy": "accuracy"} | ({"auroc_msma": "AUROC, PO-MSMA alone"} if task.ood else {})
    parts = [
        report.paragraph(
            f"{len(task.test.y):,} {recipe.data.report_on} rows of {recipe.data.name} at {height} × {width}. "
            f"Every arm is trained from scratch with {seeds} seeds, "
            f"and predicts with the {recipe.method.surrogate.kind}. "
            "Bars are 95 % intervals over the seeds; for random, over the rows."
        ),
        report.figure(report.curve_figure(curves, measures, "pixels bought"), f"Each arm by budget (Figure {number})."),
        report.table(afa_report.table(curves, recipe.budgets)),
    ]
    parts += [
        report.paragraph(
            f"At the last budget, the {arm} reward changes PO-MSMA's AUROC by {gain['gain']:+.3f} "
            f"(95 % interval {gain['low']:+.3f} to {gain['high']:+.3f})."
        )
        for arm, gain in results["over_no_reward"].items()
    ]
    if groups := results["groups"]:
        parts += [
            report.figure(
                _group_pictures(groups, task.problem.image_shape), "Some groups of each kind, in white (Figure A.4)."
            ),
            report.figure(
                _shares(groups), "How often each group is bought from at each step, first seed (Figure A.3)."
            ),
        ]
    return parts
