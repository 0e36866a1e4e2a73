"""Figures 3 to 5 of the budget paper."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

import rafa_jax as rafa
from experiments.budget.recipes import BudgetRecipe, BudgetTask
from rafa_jax._src.data.schema import Label
from rafa_jax._src.evaluation.figures import COLOURS, draw_curves, literal, panels
from rafa_jax._src.evaluation.metrics import Figures
from rafa_jax._src.evaluation.page import Table, render

_MOST_NAMED_FEATURES = 20


def _rows(header: str, scores: Figures) -> list[list[str]]:
    def row(name: str, score: Figures) -> list[str]:
        return [
            name,
            f"{score['area']:.3f}",
            "{:.3f} to {:.3f}".format(*score["area_interval"]),
            f"{score['final_error']:.3f}",
        ]

    return [[header, "area", "95 % interval", "final error"], *(row(*item) for item in scores.items())]


def table(results: Figures) -> Table:
    classifiers = results["classifiers"]
    return _rows("policy", results["policies"]) + (
        [[""] * 4, *_rows("classifier", classifiers)] if len(classifiers) > 1 else []
    )


def _errors(policies: Figures) -> Figure:
    drawing, (capped, anytime) = panels(2)
    curves = {
        n: c | {"error": 1 - np.array(c["accuracy"]), "error_interval": 1 - np.array(c["accuracy_interval"])}
        for n, c in policies.items()
    }
    draw_curves(capped, curves, "error")
    capped.set(xlabel="budget", ylabel="error", ylim=(-0.02, 1))
    capped.legend(frameon=False, fontsize=9)
    for colour, curve in zip(COLOURS, policies.values(), strict=False):
        anytime.plot(
            np.linspace(0, curve["budget"][-1], len(curve["anytime_error"])), curve["anytime_error"], color=colour
        )
    anytime.set(xlabel="cost so far", ylabel="error, interpolated", ylim=(-0.02, 1))
    anytime.grid(alpha=0.25)
    return drawing


def _trajectories(policies: Figures, names: tuple[Label, ...]) -> Figure:
    drawing, axes = panels(len(policies), size=(2.0, 3.6))
    for axis, (name, curve) in zip(axes, policies.items(), strict=True):
        shares = np.transpose(curve["purchases_by_step"])
        axis.imshow(
            shares,
            aspect="auto",
            cmap="Blues",
            vmin=0,
            vmax=1,
            extent=(0.5, shares.shape[1] + 0.5, len(names) - 0.5, -0.5),
        )
        axis.set_title(name, fontsize=9)
        axis.set(xlabel="step")
        axis.locator_params("x", integer=True, nbins=5)
        axis.tick_params(labelsize=8, labelleft=axis is axes[0])
        if len(names) <= _MOST_NAMED_FEATURES:
            axis.set_yticks(range(len(names)), [literal(n) for n in names])
    return drawing


def _specificity(hedging: Figures, tree: rafa.LabelTree) -> Figure:
    drawing, (accuracy, specificity, nodes) = panels(3, size=(3.3, 3.2))
    budgets = hedging["budget"]
    leaves = tree.covers.shape[1]
    shares = np.array(hedging["node_shares"])
    accuracy.plot(budgets, hedging["accuracy"], marker="o", color=COLOURS[0])
    accuracy.axhline(hedging["guarantee"], color=COLOURS[4], linestyle="--")
    accuracy.set(xlabel="budget", ylabel="hedged accuracy", ylim=(0.5, 1.01))
    specificity.plot(budgets, hedging["specificity"], marker="o", color=COLOURS[0])
    specificity.set(xlabel="budget", ylabel="specificity, bits")
    grouped = np.column_stack([shares[:, :leaves].sum(1), shares[:, leaves:]]).T
    nodes.pcolormesh(budgets, range(len(grouped)), grouped, cmap="Blues", vmin=0, vmax=1)
    nodes.set_yticks(range(len(grouped)), ["any leaf", *map(literal, tree.nodes[leaves:])], fontsize=8)
    nodes.set(xlabel="budget")
    return drawing


def page(config: BudgetRecipe, task: BudgetTask, results: Figures, title: str) -> str:
    policies = results["policies"]
    return render(
        title,
        Path(__file__).with_name("report.html"),
        config=config,
        rows=len(task.test.y),
        policies=_rows("policy", policies),
        classifiers=_rows("classifier", results["classifiers"]),
        errors=_errors(policies),
        trajectories=_trajectories(policies, task.problem.schema.features),
        hedging=None if task.tree is None else _specificity(results["hedging"], task.tree),
    )


def scenes_table(results: Figures) -> Table:
    live = results["live"]
    rows = [
        [name, f"{each['time']:.1f}", f"{100 * each['error']:.2f}", f"{each['total']:.1f}"]
        for name, each in results["totals"].items()
    ]
    checks = [[f"auto on {live['images']:,} images, {key}", f"{live[key]:.1f}", "", ""] for key in ("bill", "time")]
    return [["policy", "time", "error, %", "time plus errors"], *rows, *checks]


def scenes_page(results: Figures, error_cost: float, images: str, title: str) -> str:
    drawing, (axis,) = panels(1, size=(7.5, 4.2))
    points = {
        name: {key: [value] for key, value in each.items()}
        for name, each in results["totals"].items()
        if name != "auto"
    }
    draw_curves(axis, results["policies"] | points, "error", "time")
    axis.set(xlabel="milliseconds an image", ylabel="error", xscale="log", yscale="log")
    for each in (axis.xaxis, axis.yaxis):
        each.set_major_locator(LogLocator(subs=(1, 2, 5)))
        each.set_major_formatter("{x:g}")
        each.set_minor_formatter("")
    drawing.legend(loc="outside right upper", frameon=False, fontsize=9)
    return render(
        title,
        Path(__file__).with_name("scenes.html"),
        images=images,
        error_cost=error_cost,
        totals=scenes_table(results),
        errors=drawing,
        costs=[["feature", "time"], *([name, f"{cost:g}"] for name, cost in results["costs"].items())],
    )
