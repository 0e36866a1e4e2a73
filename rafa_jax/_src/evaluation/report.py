"""The table and the page of `rafa evaluate`."""

from typing import Any

import numpy as np

from rafa_jax._src.evaluation import figures, page

_MOST_BARS = 30
_MEASURES = {
    "accuracy": "accuracy",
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
        row(f"recall of {label}", value, found["recall_interval"][label]) for label, value in found["recall"].items()
    ]
    return [[f"{found['rows']:,} rows", "value", "95 % interval"], *rows, *recalls]


def baseline_table(found: dict[str, Any]) -> page.Rows:
    rows = [
        [name.replace("_", " "), f"{c['accuracy'][-1]:.4f}", f"{c['spent'][-1]:.2f}"]
        for name, c in found["curves"].items()
    ]
    return [["at the full budget", "accuracy", "mean bill"], *rows]


def assessment_page(title: str, found: dict[str, Any]) -> str:
    drawing, (quality, reliability) = figures.panels(2)
    figures.draw_curves(
        quality, {name.replace("_", " "): c for name, c in found["curves"].items()}, "accuracy", x="spent"
    )
    quality.set(xlabel="mean bill", ylabel="accuracy")
    quality.legend(frameon=False)
    stated, actual, share = np.transpose(found["reliability"])
    reliability.plot([0, 1], [0, 1], color=figures.COLOURS[4], linewidth=1)
    reliability.scatter(stated, actual, s=10 + 200 * share, color=figures.COLOURS[0])
    reliability.set(xlabel="stated probability", ylabel="share right")

    common = sorted(found["bought"].items(), key=lambda item: -item[1])[:_MOST_BARS][::-1]
    purchases, (bars,) = figures.panels(1, size=(8.8, 1 + 0.22 * len(common)))
    bars.barh(range(len(common)), [rate for _, rate in common], color=figures.COLOURS[0])
    bars.set_yticks(range(len(common)), [figures.literal(name[:40]) for name, _ in common])
    bars.set(xlabel="share of cases", xlim=(0, 1), ymargin=0.01)
    return page.page(
        title,
        [
            page.table(summary_table(found)),
            page.heading("Quality against money"),
            page.figure(
                drawing,
                "Left: accuracy as the budget rises, with 95 % intervals. "
                "Right: calibration; area is the share of rows.",
            ),
            page.table(baseline_table(found)),
            page.heading("What is bought"),
            page.figure(purchases, f"How often each feature is bought; at most the {_MOST_BARS} commonest."),
        ],
    )
