"""The table and the figures of `afa` and `air`."""

from typing import Any

import jax
import numpy as np

from experiments._afa_configs import AfaConfig
from experiments._tasks import Task
from rafa_jax._src.core.batch import run_episodes
from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.sharding import Devices
from rafa_jax._src.core.types import as_values
from rafa_jax._src.evaluation import figures, page
from rafa_jax._src.evaluation.curves import Curve
from rafa_jax._src.schemas.base import ImageSchema

_EXAMPLES = 3
_MEASURES = ("accuracy", "mse", "auroc", "auroc_msma", "false_alarms")


def _shown(measure: str, value: float) -> str:
    return f"{value:.4f}" if measure == "mse" else f"{100 * value:.1f}"


def table(curves: dict[str, Curve], budgets: tuple[int, ...]) -> page.Rows:
    rows: list[list[object]] = [["at budget (rates in %)", *budgets]]
    for measure in _MEASURES:
        rows += [
            [f"{measure}: {name}", *(_shown(measure, value) for value in curve[measure])]
            for name, curve in curves.items()
            if measure in curve
        ]
    return rows


def report(config: AfaConfig, task: Task, agent: Agent, results: dict[str, Any]) -> list[str]:
    curves = results["policies"]
    bought = "features bought"
    measure, title, first = ("mse", "MSE", 6) if agent.reconstructs else ("accuracy", "accuracy", 3)
    others = "and so do the others" if config.random_masks else "the others with the mixture"
    parts = [
        page.paragraph(
            f"{len(task.test[1]):,} {config.data.report_on} rows of {config.data.name}. Bars are 95 % intervals. "
            f"The learned policies predict with the {config.surrogate}, {others}; random is the mean of five runs."
        ),
        *map(page.paragraph, task.notes),
        page.figure(
            figures.curve_figure(curves, {measure: title}, bought), f"{title} against budget (Figure {first})."
        ),
    ]
    for name, rows in task.ood.items():
        measures = {f"auroc/{name}": "AUROC, shipped score", f"auroc_msma/{name}": "AUROC, PO-MSMA alone"}
        caption = f"Detection of {len(rows):,} rows of {name} against budget (Figure {first + 1})."
        parts.append(page.figure(figures.curve_figure(curves, measures, bought), caption))
    parts += [page.paragraph(f"Detection of {name} was not run: its files were missing.") for name in task.not_run]
    if isinstance(task.schema, ImageSchema):
        parts.append(_examples(config, task, agent))
    weights = ", ".join(f"{name} {weight:g}" for name, weight in results["detector_weights"].items())
    returns = [
        [f"{name}, {when} PPO", f"{scores['return']:.3f}", _shown(measure, scores[measure])]
        for name, both in results["ppo"].items()
        for when, scores in both.items()
    ]
    wasted = [[name, f"{100 * curve['near_constant_share'][-1]:.1f}"] for name, curve in curves.items()]
    parts += [
        page.heading("Figures"),
        page.paragraph(f"The shipped score weighs its standardised parts as follows: {weights}."),
        page.table(table(curves, config.budgets)),
        page.heading("Purchases of near-constant features"),
        page.table([["policy", "% of purchases"], *wasted]),
    ]
    if returns:
        header = ["policy", "return", f"{title} at the last budget"]
        parts += [page.heading("What PPO added, on validation rows"), page.table([header, *returns])]
    return parts


def _examples(config: AfaConfig, task: Task, agent: Agent) -> str:
    x = np.concatenate([task.test[0][:_EXAMPLES], *(rows[:1] for rows in task.ood.values())])
    units = [task.prices.units(budget) for budget in config.budgets]
    # As many rows as the evaluation's chunks, whose compiled program then serves again.
    runs = run_episodes(Devices.local(), agent, np.resize(x, (256, x.shape[1])), units)
    outcomes = jax.tree.map(lambda *leaves: np.stack(leaves, 1)[: len(x)], *runs)
    images = np.asarray(as_values(x)).reshape(-1, *task.shape)
    rows = "The first test rows, then one of each OOD set"
    if agent.reconstructs:
        drawing = figures.reconstruction_figure(images, outcomes.order, outcomes.reconstruction)
        return page.figure(drawing, f"{rows}: pixels bought in red, above the reconstruction (Figure 8).")
    labels = [*task.test[1][:_EXAMPLES], *[None] * len(task.ood)]
    drawing = figures.episode_figure(images, outcomes.order, np.exp(outcomes.log_probs), labels)
    return page.figure(drawing, f"{rows}: pixels bought in red, the true class in green (Figure 5).")
