"""The page of an evaluation, and its text for a terminal."""

from typing import Any

import numpy as np
import pandas as pd

from rafa_jax._src.evaluation import figures, page, report_tables
from rafa_jax._src.evaluation.comparison import amount
from rafa_jax._src.evaluation.curves import Curve
from rafa_jax._src.evaluation.flowchart import flowchart

_MOST_BARS = 30
_MOST_RECALL_PLOTS = 24
_PLOTS_ACROSS = 3


def _opening(found: dict[str, Any], comparison: dict[str, Any]) -> list[str]:
    warning = found.get("alarms", {}).get("warning")
    return [*comparison["verdict"], *([warning] if warning else []), *found.get("not_ordered", {}).get("sentences", ())]


def _views(found: dict[str, Any]) -> list[page.Rows]:
    return [report_tables.views_table(found["not_ordered"]["views"])] if "not_ordered" in found else []


def evaluation_text(found: dict[str, Any], comparison: dict[str, Any], curves: dict[str, Curve]) -> str:
    tables = [
        *_views(found),
        report_tables.summary_table(found),
        report_tables.baseline_table(curves, comparison["against"]),
        *(report_tables.subgroup_table(*item) for item in comparison["subgroups"].items()),
    ]
    return "\n\n".join([*_opening(found, comparison), *map(page.text_table, tables)])


def evaluation_page(
    title: str, found: dict[str, Any], comparison: dict[str, Any], curves: dict[str, Curve], table: pd.DataFrame
) -> str:
    against = comparison["against"]
    parts = [page.heading("Should we switch?")] if against else []
    parts += map(page.paragraph, _opening(found, comparison))
    parts += map(page.table, _views(found))
    if len(curves) > 1:
        parts += [page.table(report_tables.baseline_table(curves, against)), page.note(_method(found, against))]
    curves = {name.replace("_", " "): curve for name, curve in curves.items()}
    parts += [
        page.heading("Quality against money"),
        _against_money(curves),
        page.table([list(table), *([f"{value:.4g}" for value in row] for row in table.to_numpy())]),
        page.heading("The model at its full budget"),
        page.table(report_tables.summary_table(found)),
    ]
    if "confusion" in found:
        parts += [page.heading("Confusion matrix"), page.table(report_tables.confusion_table(found))]
    if comparison["subgroups"]:
        parts += [page.heading("Subgroups"), page.note("The 95% intervals are in brackets.")]
        parts += [_subgroups(*item) for item in comparison["subgroups"].items()]
    parts += [page.heading("Bills and answers"), _bills_and_answers(found)]
    parts += [page.heading("What is bought"), _purchases(found)]
    if "paths" in found:
        parts += [page.heading("The commonest paths"), flowchart(found["paths"])]
        parts.append(
            page.note(
                "This describes what the model did on these rows, and is not the whole policy. Each range is that of "
                "the cases that took the branch, or of over half of them after “mostly”. A test that turned "
                "out blank is not shown unless it was paid for."
            )
        )
    if sets := {key: figures.literal(f"AUROC on {key[6:]}") for key in table if key.startswith("auroc/")}:
        caption = "How well each unfamiliar set is told from these rows: 0.5 is chance, and 1 is perfect."
        parts += [page.heading("Unfamiliar cases"), page.figure(figures.curve_figure(curves, sets, "budget"), caption)]
    return page.page(title, parts)


def _subgroups(name: str, groups: dict[str, Any]) -> str:
    """A narrow cell breaks before its interval, not inside it."""
    header, *rows = report_tables.subgroup_table(name, groups)
    return page.table([header, *([str(cell).replace(" to ", "\xa0to\xa0") for cell in row] for row in rows)])


def _method(found: dict[str, Any], against: dict[str, Any]) -> str:
    lines = ["Every baseline pays the model's prices, and answers by the model's error cost and recall floors, if any."]
    if panel := against.get("fixed_panel"):
        sampled = f", on a random {panel['rows']:,} of the rows" * (panel["rows"] < found["rows"])
        lines.append(f"The savings are paired row by row{sampled}.")
        lines.append("Buying everything ignores the budget.")
        if panel["borrowed"]:
            lines.append(
                "No panel was trained beside this model. The panel is made of the features that the model buys most, "
                "and it and buying everything use the model's own predictor; a panel trained for itself may do better."
            )
        if panel["shortened"]:
            aim = "one of least total cost" if "total_cost" in panel else "shortest that is as accurate as the model"
            lines.append(f"The panel's length is the {aim} on these very rows, which favours the panel.")
    return " ".join(lines)


def _against_money(curves: dict[str, Curve]) -> str:
    own = curves["model"]
    keys: list[str] = [key for key in ("total_cost", "accuracy", "mae", "mse", "class_auroc") if key in own]
    recalls = sorted((key for key in own if key.startswith("recall/")), key=lambda key: own[key][-1])
    keys += [key for key in own if key in recalls[:_MOST_RECALL_PLOTS]]
    labels = {key: figures.literal(report_tables.label_of(key)[:40]) for key in keys}
    caption = "Each policy as its budget rises, with 95% intervals."
    if len(recalls) > _MOST_RECALL_PLOTS:
        caption += f" Of the recalls, the {_MOST_RECALL_PLOTS} lowest are drawn."
    return page.figure(figures.curve_figure(curves, labels, "mean bill", "spent", _PLOTS_ACROSS), caption)


def _bills_and_answers(found: dict[str, Any]) -> str:
    bills = found["bills"]
    drawing, axes = figures.panels(1 + ("reliability" in found or "estimates" in found))
    width = max(bills["most"] / 50, 0.8 * np.diff(bills["amounts"]).min(initial=bills["most"] / 20)) or 0.05
    axes[0].bar(bills["amounts"], bills["shares"], width, color=figures.COLOURS[0])
    axes[0].set(xlabel="bill", ylabel="share of cases", xlim=(-width, 1.05 * bills["most"] + width))
    least, median, most_of_all, most = (amount(bills[key]) for key in ("least", "median", "ninth_decile", "most"))
    caption = f"Bills run from {least} to {most}. Half are at most {median}, and nine in ten at most {most_of_all}."
    if "reliability" in found:
        stated, actual, share = np.transpose(found["reliability"])
        axes[1].plot([0, 1], [0, 1], color=figures.COLOURS[4], linewidth=1)
        axes[1].scatter(stated, actual, s=10 + 200 * share, color=figures.COLOURS[0])
        axes[1].set(xlabel="stated probability", ylabel="share right")
        caption += " Right: calibration, where a dot's area is its share of the rows."
    elif "estimates" in found:
        truth, estimate = np.transpose(found["estimates"])
        axes[1].plot(*[[truth.min(), truth.max()]] * 2, color=figures.COLOURS[4], linewidth=1)
        axes[1].scatter(truth, estimate, s=8, alpha=0.5, linewidths=0, color=figures.COLOURS[0])
        axes[1].set(xlabel="true value", ylabel="estimate")
        caption += f" Right: the estimates of {len(truth):,} rows."
    return page.figure(drawing, caption)


def _purchases(found: dict[str, Any]) -> str:
    common = sorted(found["bought"].items(), key=lambda item: -item[1])[:_MOST_BARS][::-1]
    drawing, (bars,) = figures.panels(1, size=(8.8, 1 + 0.22 * len(common)))
    bars.barh(range(len(common)), [rate for _, rate in common], color=figures.COLOURS[0])
    bars.set_yticks(range(len(common)), [figures.literal(name[:40]) for name, _ in common])
    bars.set(xlabel="share of cases", xlim=(0, 1), ymargin=0.01)
    return page.figure(drawing, f"How often each feature is bought; at most the {_MOST_BARS} commonest.")
