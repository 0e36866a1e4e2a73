"""Figures 9, 10 and A.3 to A.6 of the robust-acquisition paper."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from experiments.afa import pictures
from experiments.afa.recipes import Recipe
from experiments.afa.report import by_policy
from experiments.common.tasks import Task
from rafa_jax._src.evaluation.figures import curve_figure, panels
from rafa_jax._src.evaluation.metrics import Figures
from rafa_jax._src.evaluation.page import Table, render

_SHOWN_GROUPS = 6


def _group_pictures(groups: Figures, shape: tuple[int, ...]) -> Figure:
    drawing, axes = panels(_SHOWN_GROUPS, len(groups), size=(1.4, 1.5))
    for row, (name, found) in zip(np.reshape(np.array(axes), (len(groups), -1)), groups.items(), strict=True):
        shown = np.linspace(0, len(found["members"]) - 1, _SHOWN_GROUPS).round().astype(int)
        for axis, index in zip(row, shown, strict=True):
            pictures.draw_image(
                axis, np.isin(np.arange(shape[0] * shape[1]), found["members"][index]).reshape(shape[:2])
            )
            axis.set_title(f"{name} {index + 1}", fontsize=8)
    return drawing


def _shares(groups: Figures) -> Figure:
    drawing, axes = panels(len(groups), size=(2.4, 3.2))
    for axis, (name, found) in zip(axes, groups.items(), strict=True):
        shares = np.array(found["share_by_step"])
        image = axis.pcolormesh(
            1 + np.arange(shares.shape[1]), 1 + np.arange(len(shares)), shares, cmap="Blues", vmin=0, vmax=1
        )
        axis.set(title=name, xlabel="step", ylabel="group" if axis is axes[0] else "", ylim=(len(shares) + 0.5, 0.5))
        axis.locator_params(integer=True)
    drawing.colorbar(image, ax=axes[-1], label="share of rows")
    return drawing


def table(results: Figures) -> Table:
    titles = {"accuracy": "Accuracy in %, at pixels", "auroc_msma": "PO-MSMA's AUROC in %, at pixels"}
    return [row for measure, title in titles.items() for row in by_policy(results["policies"], measure, title)]


def _paired(results: Figures) -> Table:
    rows = [
        [f"{pair.replace('-', ' less ')}: {measure}", *(f"{100 * value:.1f}" for value in found.values())]
        for pair, measures in results["paired"].items()
        for measure, found in measures.items()
    ]
    return rows and [["In points", "Difference", "±", "Could be seen from"], *rows]


def page(recipe: Recipe, task: Task, results: Figures, rows: Table, number: str, seeds: int, title: str) -> str:
    """`number` is that of the paper's figure."""
    measures = {"accuracy": "accuracy"} | ({"auroc_msma": "AUROC, PO-MSMA alone"} if task.ood else {})
    groups = results["groups"]
    return render(
        title,
        Path(__file__).with_name("report.html"),
        recipe=recipe,
        task=task,
        rows=rows,
        number=number,
        seeds=seeds,
        paired=_paired(results),
        arms=curve_figure(results["policies"], measures, "pixels bought"),
        groups=groups and _group_pictures(groups, task.problem.image_shape),
        shares=groups and _shares(groups),
    )
