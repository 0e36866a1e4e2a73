"""A closer look at one budget: each class, calibration, and what is bought."""

import numpy as np

from rafa_jax._src.core.outcome import Outcome
from rafa_jax._src.evaluation import alarms, basis, metrics
from rafa_jax._src.evaluation.metrics import Curve, Figures, mean, rate
from rafa_jax._src.evaluation.trial import Scores, Trial
from rafa_jax._src.model.model import Model, Result

_MOST_RESAMPLED_ROWS = 100_000
_RESAMPLES = 200
_MOST_BILLS = 30
_SHOWN_ROWS = 400
_NAMES = {name: name for name in ("accuracy", "referred", "errors_among_the_rest", "mae", "coverage", "mse")}
_NAMES |= {"total_cost": "mean_total_cost", "waits": "mean_waits"}


def summarise(model: Model, trial: Trial, outcome: Outcome, result: Result, curve: Curve) -> Figures:
    """`outcome` and `result` are those of the last budget of `curve`."""
    last = {key: values[-1] for key, values in curve.items()}
    found = {"rows": len(trial.x), "budget": last["budget"]} | mean("mean_bill", result.spent, trial.groups)
    found |= {new + end: last[old + end] for old, new in _NAMES.items() if old in last for end in ("", "_interval")}
    if result.is_ood is not None:
        found |= rate("ood_rate", result.is_ood, trial.groups) | {
            "alarms": alarms.review(model, trial, outcome, result.is_ood)
        }
    if not model.agent.reconstructs:
        scores = trial.scores(model.agent, outcome)
        found |= _of_numbers(scores) if scores.is_numeric else _of_classes(model, trial, scores, result, last)
        found |= scores.figures("spent", "mean_bill")
    bought = np.bincount(result.order[result.order >= 0], minlength=len(model.features)) / len(trial.x)
    return found | {
        "basis": basis.of(model, trial),
        "bills": _bills(result.spent),
        "bought": dict(zip(map(str, model.features), bought.tolist(), strict=True)),
    }


def _of_classes(model: Model, trial: Trial, scores: Scores, result: Result, last: Figures) -> Figures:
    """`confusion` counts the rows by true class, then by answer."""
    labels = list(map(str, model.classes))
    answers = list(map(str, trial.rules[-1].labels(model.classes)))
    confusion = np.zeros((len(labels), len(answers)), int)
    np.add.at(confusion, (scores.truth, scores.answer), 1)
    found = {key: {label: last.get(f"{key}/{label}") for label in labels} for key in ("recall", "recall_interval")}
    if scores.referred is not None:
        rest = scores.take(~scores.referred)
        found |= rate("accuracy_of_the_rest", rest.quality, rest.groups)
    return (
        found
        | {"auroc": last.get("class_auroc"), "auroc_interval": last.get("class_auroc_interval")}
        | _calibration(result, scores.truth)
        | {"confusion": confusion.tolist(), "answers": answers}
    )


def _of_numbers(scores: Scores) -> Figures:
    """`estimates` holds the target and its estimate for some of the rows."""
    assert scores.interval is not None
    shown = np.random.default_rng(0).permutation(len(scores.truth))[:_SHOWN_ROWS]
    squares = mean("rmse", scores.quality**2, scores.groups, (0, metrics.ceiling(scores.quality) ** 2))
    widths = np.diff(scores.interval)[:, 0]
    return (
        {key: np.sqrt(np.maximum(value, 0)).tolist() for key, value in squares.items()}
        | (mean("interval_width", widths) if np.isfinite(widths).all() else {})
        | {"estimates": np.column_stack([scores.truth, scores.answer])[shown].tolist()}
    )


def _bills(spent: np.ndarray) -> Figures:
    """The `shares` of the rows at each of the `amounts`. Where those are many, they are the middles of ranges."""
    amounts, counts = np.unique(spent, return_counts=True)
    if len(amounts) > _MOST_BILLS:
        counts, edges = np.histogram(spent, _MOST_BILLS)
        amounts = (edges[:-1] + edges[1:]) / 2
    levels = np.quantile(spent, [0, 0.5, 0.9, 1], method="inverted_cdf").tolist()
    spread = dict(zip(("least", "median", "ninth_decile", "most"), levels, strict=True))
    return spread | {"amounts": amounts.tolist(), "shares": (counts / len(spent)).tolist()}


def _calibration(result: Result, y: np.ndarray) -> Figures:
    confidence = result.probabilities.max(1)
    right = result.probabilities.argmax(1) == y
    rng = np.random.default_rng(0)
    error = metrics.calibration_error(confidence, right)
    draws = (rng.integers(len(y), size=min(len(y), _MOST_RESAMPLED_ROWS)) for _ in range(_RESAMPLES))
    half = 1.96 * float(np.std([metrics.calibration_error(confidence[rows], right[rows]) for rows in draws]))
    return {
        "calibration_error": error,
        "calibration_error_interval": (max(0.0, error - half), error + half),
        "reliability": metrics.reliability(confidence, right).tolist(),
    }
