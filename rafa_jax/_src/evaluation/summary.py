"""A closer look at one budget: each class, calibration, and what is bought."""

from typing import Any

import numpy as np

from rafa_jax._src.core.batch import Outcome
from rafa_jax._src.core.types import Rows
from rafa_jax._src.evaluation import metrics
from rafa_jax._src.evaluation.curves import Curve, mean, rate
from rafa_jax._src.model.model import Model, Result

_MOST_RESAMPLED_ROWS = 100_000
_RESAMPLES = 200


def summarise(model: Model, rows: Rows, outcome: Outcome, result: Result, curve: Curve) -> dict[str, Any]:
    """`outcome` and `result` are those of the last budget of `curve`."""
    y = rows.y
    names = {"accuracy": "accuracy", "mse": "mse", "total_cost": "mean_total_cost"}
    found = {"rows": len(y), "budget": curve["budget"][-1]} | mean("mean_bill", result.spent)
    found |= {
        new + end: curve[old + end][-1] for old, new in names.items() if old in curve for end in ("", "_interval")
    }
    if result.is_ood is not None:
        found |= rate("ood_rate", result.is_ood)
    if not model.agent.reconstructs:
        recalls = {str(label): rate("recall", outcome.prediction[y == k] == k) for k, label in enumerate(model.classes)}
        found |= {key: {label: rates[key] for label, rates in recalls.items()} for key in ("recall", "recall_interval")}
        found |= _auroc(result.probabilities, y) | _calibration(result, y)
    bought = np.bincount(result.order[result.order >= 0], minlength=len(model.features)) / len(y)
    return found | {"bought": dict(zip(map(str, model.features), bought.tolist(), strict=True))}


def _auroc(probabilities: np.ndarray, y: np.ndarray) -> dict[str, Any]:
    """The mean over classes of one against the rest. Averaging their intervals' ends errs on the wide side."""
    present = np.unique(y)
    if len(present) < 2:
        return {"auroc": None, "auroc_interval": None}
    areas, intervals = zip(
        *(metrics.auroc(probabilities[y != k, k], probabilities[y == k, k]) for k in present), strict=True
    )
    return {"auroc": float(np.mean(areas)), "auroc_interval": np.mean(intervals, 0).tolist()}


def _calibration(result: Result, y: np.ndarray) -> dict[str, Any]:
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
