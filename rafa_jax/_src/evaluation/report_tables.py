"""The tables of an evaluation, for the page and the terminal alike."""

import numpy as np
import pandas as pd

from rafa_jax._src.data.tables.frames import listed
from rafa_jax._src.evaluation.comparison import amount
from rafa_jax._src.evaluation.metrics import Curve, Figures, Interval
from rafa_jax._src.evaluation.page import Table
from rafa_jax._src.evaluation.trial import MOST_BASELINE_ROWS

MEASURES = {
    "accuracy": "accuracy",
    "referred": "referred, or given another answer that is no class",
    "errors_among_the_rest": "errors among the rest",
    "mae": "mean absolute error",
    "rmse": "root mean squared error",
    "coverage": "targets inside their interval",
    "interval_width": "mean width of the interval",
    "mse": "mean squared error",
    "auroc": "AUROC",
    "calibration_error": "calibration error",
    "ood_rate": "flagged as unusual",
    "mean_waits": "mean waits for results",
    "mean_bill": "mean bill",
    "mean_total_cost": "mean bill + error cost",
}
_COLUMNS = {
    "total_cost": "total cost",
    "spent": "mean bill",
    "waits": "mean waits",
    "accuracy": "accuracy",
    "referred": "referred",
    "errors_among_the_rest": "errors among the rest",
    "mae": "mean absolute error",
    "mse": "mean squared error",
    "class_auroc": "AUROC",
}
_AMOUNTS = {"mean_bill", "mean_total_cost", "mae", "rmse", "interval_width", "total_cost", "spent", "saving", "budget"}
_AMOUNTS |= {"waits", "mean_waits"}
_MOST_RECALL_COLUMNS = 4
_MOST_CONFUSED_CLASSES = 20
_MOST_BOUGHT = 30
_NAMES = {"best_single": "best single feature", "auto": "default method"}


def name_of(policy: str) -> str:
    return _NAMES.get(policy, policy.replace("_", " "))


def label_of(key: str) -> str:
    """What a key of a curve is called."""
    measure, slash, label = key.partition("/")
    return f"recall of {label}" if slash else _COLUMNS[measure]


def summary_table(found: Figures) -> Table:
    def row(name: str, value: float | None, interval: Interval, is_amount: bool = False) -> list[str]:
        if value is None:
            return [name, "no rows", ""]
        shown = [f"{v:.2f}" if is_amount and max(value, 1) == value else f"{v:.4f}" for v in (value, *interval)]
        return [name, shown[0], f"{shown[1]} to {shown[2]}"]

    rows = [
        row(text, found[key], found[f"{key}_interval"], key in _AMOUNTS)
        for key, text in MEASURES.items()
        if key in found
    ]
    recalls = [
        row(f"recall of {label}", value, found["recall_interval"][label])
        for label, value in found.get("recall", {}).items()
    ]
    return [[f"{found['rows']:,} rows", "value", "95 % interval"], *rows, *recalls]


def views_table(views: dict[str, dict[str, float]]) -> Table:
    """The model in use and as recorded."""
    labels = _COLUMNS | {"coverage": MEASURES["coverage"], "false_alarms": MEASURES["ood_rate"]}
    keys = [key for key in labels if key in views["in_use"]]
    rows = [[name.replace("_", " "), *(_cell(point, key) for key in keys)] for name, point in views.items()]
    return [["the model", *(labels[key] for key in keys)], *rows]


def _cell(point: Figures, key: str, with_interval: bool = False) -> str:
    if point.get(key) is None:
        return ""
    measure, slash, label = key.partition("/")
    shown = amount if key in _AMOUNTS else "{:.3f}".format if with_interval else "{:.4f}".format
    interval = point.get(f"{measure}_interval{slash}{label}") if with_interval else None
    return shown(point[key]) + (f" ({shown(interval[0])} to {shown(interval[1])})" if interval else "")


def last_point(curve: Curve) -> Figures:
    return {key: values[-1] for key, values in curve.items()}


def protocol_sentence(point: Figures) -> str:
    said = [
        f"{label} {_cell(point, key)}" for key, label in _COLUMNS.items() if key != "class_auroc" and _cell(point, key)
    ]
    return f"On the rows of this report: {'; '.join(said)}."


def rounds_table(points: list[Figures], own: int) -> Table:
    """The model has its `own` number of rounds."""
    keys = [key for key in _COLUMNS if key in points[0]]
    rows = [
        [
            f"{point['rounds'] or 'no limit'}{' (the model)' * (point['rounds'] == own)}",
            _cell(point, "saving", with_interval=True),
            *(_cell(point, key) for key in keys),
        ]
        for point in points
    ]
    return [["rounds", "saving on the line above", *map(label_of, keys)], *rows]


def budget_table(table: pd.DataFrame) -> Table:
    labels = _COLUMNS | {"budget": "budget", "coverage": MEASURES["coverage"], "false_alarms": MEASURES["ood_rate"]}
    keys = [key for key in table if key != "auroc"]
    points = table.astype(object).where(table.notna(), None).to_dict("records")
    header = [labels.get(key) or f"AUROC on {key.removeprefix('auroc/')}" for key in keys]
    return [header, *([_cell(point, key) for key in keys] for point in points)]


def baseline_table(curves: dict[str, Curve], against: Figures, rows: int) -> Table:
    """The rivals are those of the comparison, on all the `rows`. Its panel may be shorter than the budget allows."""
    points = {name: last_point(curve) for name, curve in curves.items()} | against
    recalls = [key for key in points["model"] if key.startswith("recall/")]
    keys = [key for key in _COLUMNS if key in points["model"]] + recalls * (len(recalls) <= _MOST_RECALL_COLUMNS)
    sampled = f" (on {MOST_BASELINE_ROWS:,} rows)" * (rows > MOST_BASELINE_ROWS)
    lines = [
        [name_of(name) + sampled * (name not in ("model", *against)), *(_cell(point, key) for key in keys)]
        for name, point in points.items()
    ]
    return [["at the full budget", *map(label_of, keys)], *lines]


def subgroup_table(name: str, groups: dict[str, Figures]) -> Table:
    """A row for each measure and a column for each group, with 95 % intervals."""
    present = dict.fromkeys(key for point in groups.values() for key in point)
    labels = {"saving": "saving against the panel"} | _COLUMNS | {"ood_rate": MEASURES["ood_rate"]}
    labels |= {key: label_of(key) for key in sorted(present) if key.startswith("recall/")}
    rows = [
        [label, *(_cell(point, key, with_interval=True) for point in groups.values())]
        for key, label in labels.items()
        if key in present
    ]
    return [[f"by {name}", *groups], ["rows", *(f"{point['rows']:,}" for point in groups.values())], *rows]


def confusion_table(found: Figures) -> Table:
    """With many classes, the commonest mistakes stand in for the matrix."""
    labels = list(found["recall"])
    answers = found["answers"]
    counts = np.array(found["confusion"])
    if len(labels) <= _MOST_CONFUSED_CLASSES:
        rows = [[f"truly {label}", *(f"{n:,}" for n in row)] for label, row in zip(labels, counts, strict=True)]
        return [["rows", *(f"answered {label}" for label in answers)], *rows]
    np.fill_diagonal(counts, 0)
    worst = (divmod(i, len(answers)) for i in np.argsort(-counts, None, kind="stable")[:_MOST_CONFUSED_CLASSES])
    rows = [[labels[a], answers[b], f"{counts[a, b]:,}"] for a, b in worst if counts[a, b]]
    return [["truly", "answered", "rows"], *rows]


def purchase_table(found: Figures) -> Table:
    """The commonest first."""
    bought = sorted(((name, share) for name, share in found["bought"].items() if share), key=lambda pair: -pair[1])
    rows = [[name, f"{share:.1%}" if share >= 0.001 else "under 0.1%"] for name, share in bought[:_MOST_BOUGHT]]
    if rarer := bought[_MOST_BOUGHT:]:
        rows.append([f"each of {len(rarer):,} more", f"at most {rarer[0][1]:.1%}"])
    if never := [name for name, share in found["bought"].items() if not share]:
        rows.append([listed(never, _MOST_BOUGHT), "none"])
    return [["feature", "share of cases"], *rows]
