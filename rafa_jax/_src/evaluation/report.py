"""The page of an evaluation, and its text for a terminal."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from rafa_jax._src.data.tables.frames import listed
from rafa_jax._src.evaluation import basis_tables, figures, page, report_tables
from rafa_jax._src.evaluation.comparison import amount
from rafa_jax._src.evaluation.metrics import Curve, Figures
from rafa_jax._src.evaluation.trial import MOST_BASELINE_ROWS

_MOST_RECALL_PLOTS = 24
_GROUPS_ACROSS = 4  # In a terminal.


def _opening(found: Figures, comparison: Figures) -> list[str]:
    warning = found.get("alarms", {}).get("warning")
    return [*comparison["verdict"], *([warning] if warning else []), *found.get("not_ordered", {}).get("sentences", ())]


def evaluation_text(found: Figures, comparison: Figures, curves: dict[str, Curve]) -> str:
    basis = found["basis"]
    tables = [
        *([report_tables.views_table(found["not_ordered"]["views"])] if "not_ordered" in found else []),
        report_tables.summary_table(found),
        report_tables.baseline_table(curves, comparison["against"], found["rows"]),
        *([report_tables.rounds_table(comparison["rounds"], basis["rules"]["rounds"])] if comparison["rounds"] else []),
        *(
            report_tables.subgroup_table(name, dict(list(groups.items())[start : start + _GROUPS_ACROSS]))
            for name, groups in comparison["subgroups"].items()
            for start in range(0, len(groups), _GROUPS_ACROSS)
        ),
    ]
    rests_on = "\n".join(f"{name}: {words}" for name, words in basis_tables.facts(basis))
    paragraphs = [basis["warning"], *_opening(found, comparison), *map(page.text_table, tables), rests_on]
    return "\n\n".join(filter(None, paragraphs))


def evaluation_page(
    title: str, found: Figures, comparison: Figures, curves: dict[str, Curve], table: pd.DataFrame
) -> str:
    named = {report_tables.name_of(name): curve for name, curve in curves.items()}
    sets = {key: f"AUROC on {key[6:]}" for key in table if key.startswith("auroc/")}
    return page.render(
        title,
        page.TEMPLATES / "evaluation.html",
        summary=found,
        comparison=comparison,
        curves=curves,
        opening=_opening(found, comparison),
        by_budget=report_tables.budget_table(table),
        against_money=_against_money(named),
        bills_and_answers=_bills_and_answers(found),
        key=figures.key_of(named),
        unfamiliar=sets and figures.small_plots(named, sets, "budget", "budget"),
        most_recalls=_MOST_RECALL_PLOTS,
        most_rows=MOST_BASELINE_ROWS,
        tables=report_tables,
        basis_tables=basis_tables,
        amount=amount,
        listed=listed,
    )


def _against_money(curves: dict[str, Curve]) -> list[Figure]:
    own = curves["model"]
    keys: list[str] = [key for key in ("total_cost", "accuracy", "mae", "mse", "class_auroc") if key in own]
    recalls = sorted((key for key in own if key.startswith("recall/")), key=lambda key: own[key][-1])
    keys += [key for key in own if key in recalls[:_MOST_RECALL_PLOTS]]
    return figures.small_plots(curves, {key: report_tables.label_of(key) for key in keys}, "mean bill", "spent")


def _bills_and_answers(found: Figures) -> list[Figure]:
    bills = found["bills"]
    plots = [figures.panels(1, size=figures.SMALL) for _ in range(1 + ("reliability" in found or "estimates" in found))]
    axes = [axis for _, (axis,) in plots]
    width = max(bills["most"] / 50, 0.8 * np.diff(bills["amounts"]).min(initial=bills["most"] / 20)) or 0.05
    axes[0].bar(bills["amounts"], bills["shares"], width, color=figures.COLOURS[0])
    axes[0].set(xlabel="bill", ylabel="share of cases", xlim=(-width, 1.05 * bills["most"] + width))
    if "reliability" in found:
        stated, actual, share = np.transpose(found["reliability"])
        axes[1].plot([0, 1], [0, 1], color=figures.COLOURS[4], linewidth=1)
        axes[1].scatter(stated, actual, s=10 + 200 * share, color=figures.COLOURS[0])
        axes[1].set(xlabel="stated probability", ylabel="share right")
    elif "estimates" in found:
        truth, estimate = np.transpose(found["estimates"])
        axes[1].plot(*[[truth.min(), truth.max()]] * 2, color=figures.COLOURS[4], linewidth=1)
        axes[1].scatter(truth, estimate, s=8, alpha=0.5, linewidths=0, color=figures.COLOURS[0])
        axes[1].set(xlabel="true value", ylabel="estimate")
    return [drawing for drawing, _ in plots]
