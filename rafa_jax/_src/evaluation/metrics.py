"""Scores and their 95 % intervals, in NumPy."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.stats

_Z = 1.959964
Interval = tuple[float, float]
Figures = dict[str, Any]  # Plain values by name, as JSON holds them. Beside a measure stands its `*_interval`.
Curve = Figures  # Each value is a list over the budgets.


def design_effect(values: np.ndarray, groups: np.ndarray | None) -> float:
    """How many rows tell as much of a mean as one independent row, if rows of one of the `groups` go together."""
    if groups is None or len(values) < 2:
        return 1.0
    codes = np.unique(groups, return_inverse=True)[1]
    gaps = values - np.mean(values)
    if not gaps.any() or not codes.any():
        return len(values) / (codes.max() + 1.0)
    return max(float((np.bincount(codes, gaps) ** 2).sum() / (gaps**2).sum()), 1.0)


def rate_interval(hits: float, total: float) -> Interval:
    """Wilson's interval, which stays sensible near 0 and 1."""
    share = hits / total
    pull = _Z**2 / total
    half = _Z * np.sqrt(share * (1 - share) / total + pull / (4 * total))
    low, high = np.clip((share + pull / 2 + np.array([-half, half])) / (1 + pull), 0, 1).tolist()
    return low, high


def rate(name: str, hits: np.ndarray, groups: np.ndarray | None = None) -> Figures:
    if not len(hits):
        return {name: None, f"{name}_interval": None}
    rows = design_effect(hits, groups)
    return {name: float(hits.mean()), f"{name}_interval": rate_interval(hits.sum() / rows, len(hits) / rows)}


def margin(values: np.ndarray, groups: np.ndarray | None = None) -> float:
    """Half the interval of a mean over many rows."""
    if len(values) < 2:
        return 0.0
    return float(_Z * np.std(values, ddof=1) * np.sqrt(design_effect(values, groups) / len(values)))


def mean(name: str, values: np.ndarray, groups: np.ndarray | None = None) -> Figures:
    centre, half = float(values.mean()), margin(values, groups)
    return {name: centre, f"{name}_interval": (centre - half, centre + half)}


def as_curve(points: Sequence[Figures]) -> Curve:
    return {key: [point[key] for point in points] for key in points[0]}


def auroc(negatives: np.ndarray, positives: np.ndarray) -> tuple[float, Interval]:
    """The chance that a positive outscores a negative, a tie counting half, with DeLong's interval."""
    n = len(negatives)
    m = len(positives)
    ranks = scipy.stats.rankdata(np.concatenate([negatives, positives]))
    beaten = (ranks[n:] - scipy.stats.rankdata(positives)) / n
    beating = (ranks[:n] - scipy.stats.rankdata(negatives)) / m
    area = float(beaten.mean())
    half = _Z * float(np.sqrt(beaten.var() / m + beating.var() / n))
    return area, (max(0.0, area - half), min(1.0, area + half))


def class_auroc(truth: np.ndarray, chances: np.ndarray) -> tuple[float, list[float]]:
    """The mean of each class against the rest. Averaging the intervals' ends errs on the wide side."""
    areas, intervals = zip(
        *(auroc(chances[truth != k, k], chances[truth == k, k]) for k in np.unique(truth)), strict=True
    )
    return float(np.mean(areas)), np.mean(intervals, 0).tolist()


def reliability(confidence: np.ndarray, right: np.ndarray, bins: int = 10) -> np.ndarray:
    """For each bin of confidence that holds rows: their mean confidence, their accuracy, and their share."""
    which = np.minimum((confidence * bins).astype(int), bins - 1)
    return np.array(
        [[confidence[which == b].mean(), right[which == b].mean(), (which == b).mean()] for b in np.unique(which)]
    )


def calibration_error(confidence: np.ndarray, right: np.ndarray) -> float:
    stated, actual, share = reliability(confidence, right).T
    return float(share @ np.abs(stated - actual))


def error_areas(errors: np.ndarray, spent: np.ndarray, budget: float) -> np.ndarray:
    """Each row's area under its error against cost, over the budget: linear between purchases, flat after the last."""
    if budget == 0:
        return errors[:, -1].astype(float)
    between = (np.diff(spent) * (errors[:, 1:].astype(float) + errors[:, :-1]) / 2).sum(1)
    return (between + errors[:, -1] * (budget - spent[:, -1])) / budget
