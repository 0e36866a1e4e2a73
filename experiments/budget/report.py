"""Figures 3 to 5 of the budget paper."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

import rafa_jax as rafa
from experiments.budget.recipes import BudgetRecipe
from experiments.common.runner import Table
from experiments.common.tasks import Task
from rafa_jax import report

_MOST_NAMED_FEATURES = 20


def _rows(header: str, scores: dict[str, Any]) -> list[list[str]]:
    def row(name: str, score: dict[str, Any]) -> list[str]:
        return [
            name,
            f"{score['area']:.3f}",
            "{:.3f} to {:.3f}".format(*score["area_interval"]),
            f"{score['final_error']:.3f}",
        ]

    return [[header, "area", "95 % interval", "final error"], *(row(*item) for item in scores.items())]


def table(results: dict[str, Any]) -> Table:
    classifiers = results["classifiers"]
    return _rows("policy", results["policies"]) + (
        [[""] * 4, *_rows("classifier", classifiers)] if len(classifiers) > 1 else []
    )


def _errors(policies: dict[str, Any]) -> Figure:
    drawing, (capped, anytime) = report.panels(2)
    curves = {
        n: c | {"error": 1 - np.array(c["accuracy"]), "error_interval": 1 - np.array(c["accuracy_interval"])}
        for n, c in policies.items()
    }
    report.draw_curves(capped, curves, "error")
    capped.set(xlabel="budget", ylabel="error", ylim=(-0.02, 1))
    capped.legend(frameon=False, fontsize=9)
    for colour, curve in zip(report.COLOURS, policies.values(), strict=False):
        anytime.plot(
            np.linspace(0, curve["budget"][-1], len(curve["anytime_error"])), curve["anytime_error"], color=colour
        )
    anytime.set(xlabel="cost so far", ylabel="error, interpolated", ylim=(-0.02, 1))
    anytime.grid(alpha=0.25)
    return drawing


def _trajectories(policies: dict[str, Any], names: tuple[Any, ...]) -> Figure:
    drawing, axes = report.panels(len(policies), size=(2.0, 3.6))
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
        axis.xaxis.get_major_locator().set_params(integer=True, nbins=5)  # type: ignore[call-arg]
        axis.tick_params(labelsize=8, labelleft=axis is axes[0])
        if len(names) <= _MOST_NAMED_FEATURES:
            axis.set_yticks(range(len(names)), [report.literal(n) for n in names])
    return drawing


def _specificity(hedging: dict[str, Any], tree: rafa.LabelTree) -> Figure:
    drawing, (accuracy, specificity, nodes) = report.panels(3, size=(3.3, 3.2))
    budgets = hedging["budget"]
    leaves = tree.covers.shape[1]
    shares = np.array(hedging["node_shares"])
    accuracy.plot(budgets, hedging["accuracy"], marker="o", color=report.COLOURS[0])
    accuracy.axhline(hedging["guarantee"], color=report.COLOURS[4], linestyle="--")
    accuracy.set(xlabel="budget", ylabel="hedged accuracy", ylim=(0.5, 1.01))
    specificity.plot(budgets, hedging["specificity"], marker="o", color=report.COLOURS[0])
    specificity.set(xlabel="budget", ylabel="specificity, bits")
    grouped = np.column_stack([shares[:, :leaves].sum(1), shares[:, leaves:]]).T
    nodes.pcolormesh(budgets, range(len(grouped)), grouped, cmap="Blues", vmin=0, vmax=1)
    nodes.set_yticks(range(len(grouped)), ["any leaf", *map(report.literal, tree.nodes[leaves:])], fontsize=8)
    nodes.set(xlabel="budget")
    return drawing


def sections(config: BudgetRecipe, task: Task, tree: rafa.LabelTree | None, results: dict[str, Any]) -> list[str]:
    policies = results["policies"]
    parts = [
        report.paragraph(
            f"{len(task.test.y):,} {config.report_on} rows of {config.data}, budget {config.budget:g}, "
            f"classifier {config.method.classifier}."
        ),
        report.table(_rows("policy", policies)),
        report.figure(
            _errors(policies),
            "Error against cost (Figures 3 and 4). Left: with the budget as a hard cap. "
            "Right: along full episodes, whose mean is the area.",
        ),
        report.figure(
            _trajectories(policies, task.problem.schema.features),
            "Feature trajectories (Figure 3): the share of rows that buy each feature at each step.",
        ),
    ]
    if config.note:
        parts.insert(1, report.paragraph(config.note))
    if len(results["classifiers"]) > 1:
        parts += [
            report.heading("Classifiers, each with its own dynamic non-myopic policy"),
            report.table(_rows("classifier", results["classifiers"])),
        ]
    if tree is not None:
        caption = "Constant accuracy with rising specificity (Figure 5). Right: the share of answers at each node."
        parts += [report.heading("Hedging your bets"), report.figure(_specificity(results["hedging"], tree), caption)]
    return parts
