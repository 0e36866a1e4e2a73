"""The tables and the page of an evaluation."""

from typing import Any

import numpy as np
import pandas as pd

from rafa_jax._src.evaluation import figures, page
from rafa_jax._src.evaluation.curves import Curve

_MOST_BARS = 30
_MEASURES = {
    "accuracy": "accuracy",
    "mse": "mean squared error",
    "auroc": "AUROC",
    "calibration_error": "calibration error",
    "ood_rate": "flagged as unusual",
    "mean_bill": "mean bill",
    "mean_total_cost": "mean bill + error cost",
}


def summary_table(found: dict[str, Any]) -> page.Rows:
    def row(name: str, value: float | None, interval: Any, money: bool = False) -> list[str]:
        if value is None:
            return [name, "no rows", ""]
        shown = [f"{v:.2f}" if money and max(value, 1) == value else f"{v:.4f}" for v in (value, *interval)]
        return [name, shown[0], f"{shown[1]} to {shown[2]}"]

    rows = [
        row(text, found[key], found[f"{key}_interval"], key.startswith("mean"))
        for key, text in _MEASURES.items()
        if key in found
    ]
    recalls = [
        row(f"recall of {label}", value, found["recall_interval"][label])
        for label, value in found.get("recall", {}).items()
    ]
    return [[f"{found['rows']:,} rows", "value", "95 % interval"], *rows, *recalls]


def baseline_table(curves: dict[str, Curve]) -> page.Rows:
    measure = _quality(curves)
    rows = [[name.replace("_", " "), f"{c[measure][-1]:.4f}", f"{c['spent'][-1]:.2f}"] for name, c in curves.items()]
    return [["at the full budget", _MEASURES[measure], "mean bill"], *rows]


def _quality(curves: dict[str, Curve]) -> str:
    return "mse" if "mse" in curves["model"] else "accuracy"


def _against_money(found: dict[str, Any], curves: dict[str, Curve]) -> str:
    measure = _quality(curves)
    drawing, axes = figures.panels(1 + ("reliability" in found))
    figures.draw_curves(axes[0], curves, measure, x="spent")
    axes[0].set(xlabel="mean bill", ylabel=_MEASURES[measure])
    axes[0].legend(frameon=False)
    caption = f"The {_MEASURES[measure]} as the budget rises, with 95 % intervals."
    if "reliability" in found:
        stated, actual, share = np.transpose(found["reliability"])
        axes[1].plot([0, 1], [0, 1], color=figures.COLOURS[4], linewidth=1)
        axes[1].scatter(stated, actual, s=10 + 200 * share, color=figures.COLOURS[0])
        axes[1].set(xlabel="stated probability", ylabel="share right")
        caption += " Right: calibration, where a dot's area is its share of the rows."
    return page.figure(drawing, caption)


def evaluation_page(title: str, found: dict[str, Any], curves: dict[str, Curve], table: pd.DataFrame) -> str:
    curves = {name.replace("_", " "): curve for name, curve in curves.items()}
    common = sorted(found["bought"].items(), key=lambda item: -item[1])[:_MOST_BARS][::-1]
    purchases, (bars,) = figures.panels(1, size=(8.8, 1 + 0.22 * len(common)))
    bars.barh(range(len(common)), [rate for _, rate in common], color=figures.COLOURS[0])
    bars.set_yticks(range(len(common)), [figures.literal(name[:40]) for name, _ in common])
    bars.set(xlabel="share of cases", xlim=(0, 1), ymargin=0.01)
    parts = [
        page.table(summary_table(found)),
        page.heading("Quality against money"),
        _against_money(found, curves),
        page.table([list(table), *([f"{value:.4g}" for value in row] for row in table.to_numpy())]),
        *([page.heading("Beside the baselines"), page.table(baseline_table(curves))] if len(curves) > 1 else []),
        page.heading("What is bought"),
        page.figure(purchases, f"How often each feature is bought; at most the {_MOST_BARS} commonest."),
    ]
    if sets := {key: figures.literal(f"AUROC on {key[6:]}") for key in table if key.startswith("auroc/")}:
        caption = "How well each unfamiliar set is told from these rows: 0.5 is chance, and 1 is perfect."
        parts += [page.heading("Unfamiliar cases"), page.figure(figures.curve_figure(curves, sets, "budget"), caption)]
    return page.page(title, parts)
