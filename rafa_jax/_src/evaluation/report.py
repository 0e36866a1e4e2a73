"""The page of an evaluation, and its text for a terminal."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from rafa_jax._src.data.tables.frames import listed
from rafa_jax._src.evaluation import figures, page, report_tables
from rafa_jax._src.evaluation.comparison import amount
from rafa_jax._src.evaluation.metrics import Curve, Figures

_MOST_BARS = 30
_MOST_RECALL_PLOTS = 24
_PLOTS_ACROSS = 3


def _opening(found: Figures, comparison: Figures) -> list[str]:
    warning = found.get("alarms", {}).get("warning")
    return [*comparison["verdict"], *([warning] if warning else []), *found.get("not_ordered", {}).get("sentences", ())]


def evaluation_text(found: Figures, comparison: Figures, curves: dict[str, Curve]) -> str:
    tables = [
        *([report_tables.views_table(found["not_ordered"]["views"])] if "not_ordered" in found else []),
        report_tables.summary_table(found),
        report_tables.baseline_table(curves, comparison["against"]),
        *(report_tables.subgroup_table(*item) for item in comparison["subgroups"].items()),
    ]
    return "\n\n".join([*_opening(found, comparison), *map(page.text_table, tables)])


def evaluation_page(
    title: str, found: Figures, comparison: Figures, curves: dict[str, Curve], table: pd.DataFrame
) -> str:
    named = {name.replace("_", " "): curve for name, curve in curves.items()}
    sets = {key: figures.literal(f"AUROC on {key[6:]}") for key in table if key.startswith("auroc/")}
    return page.render(
        title,
        page.TEMPLATES / "evaluation.html",
        summary=found,
        comparison=comparison,
        curves=curves,
        opening=_opening(found, comparison),
        by_budget=[list(table), *([f"{value:.4g}" for value in row] for row in table.to_numpy())],
        against_money=_against_money(named),
        bills_and_answers=_bills_and_answers(found),
        purchases=_purchases(found),
        unfamiliar=sets and figures.curve_figure(named, sets, "budget"),
        most_recalls=_MOST_RECALL_PLOTS,
        most_bars=_MOST_BARS,
        tables=report_tables,
        amount=amount,
        listed=listed,
    )


def _against_money(curves: dict[str, Curve]) -> Figure:
    own = curves["model"]
    keys: list[str] = [key for key in ("total_cost", "accuracy", "mae", "mse", "class_auroc") if key in own]
    recalls = sorted((key for key in own if key.startswith("recall/")), key=lambda key: own[key][-1])
    keys += [key for key in own if key in recalls[:_MOST_RECALL_PLOTS]]
    labels = {key: figures.literal(report_tables.label_of(key)[:40]) for key in keys}
    return figures.curve_figure(curves, labels, "mean bill", "spent", _PLOTS_ACROSS)


def _bills_and_answers(found: Figures) -> Figure:
    bills = found["bills"]
    drawing, axes = figures.panels(1 + ("reliability" in found or "estimates" in found))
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
    return drawing


def _purchases(found: Figures) -> Figure:
    common = sorted(found["bought"].items(), key=lambda item: -item[1])[:_MOST_BARS][::-1]
    drawing, (bars,) = figures.panels(1, size=(8.8, 1 + 0.22 * len(common)))
    bars.barh(range(len(common)), [rate for _, rate in common], color=figures.COLOURS[0])
    bars.set_yticks(range(len(common)), [figures.literal(name[:40]) for name, _ in common])
    bars.set(xlabel="share of cases", xlim=(0, 1), ymargin=0.01)
    return drawing
