"""Scores and their 95 % intervals, in NumPy."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.special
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


def _upper_bound(values: np.ndarray, most: float, weight: float) -> float:
    least = values.min()
    if most - least <= 1e-12 * abs(most):
        return float(most)
    scaled = (values - least) / (most - least)
    total = weight * len(values) + 1
    centre = (weight * scaled.sum() + 1) / total
    variance = (weight * ((scaled - centre) ** 2).sum() + (1 - centre) ** 2) / total / (total + 1)
    size = centre * (1 - centre) / variance - 1
    return float(least + (most - least) * scipy.special.betaincinv(centre * size, (1 - centre) * size, 0.975))


def interval(values: np.ndarray, bounds: Interval, groups: np.ndarray | None = None) -> Interval:
    """Of the mean of values that lie within `bounds`. It allows for extremes that have not been seen yet.

    Each end is that of a Bayesian bootstrap with one more row at the bound, taken from the beta distribution of the
    same mean and variance. For a rate, that is exactly Clopper and Pearson's interval.
    """
    values = np.asarray(values, float)
    weight = 1 / design_effect(values, groups)
    low = -_upper_bound(-values, -min(bounds[0], values.min()), weight)
    return low + 0.0, _upper_bound(values, max(bounds[1], values.max()), weight)


def ceiling(values: np.ndarray, population: np.ndarray | None = None) -> float:
    """A bound for sizes that have none: twice the largest, or what one row in as many reaches in the `population`."""
    worst = 0.0
    if population is not None:
        count = max(len(population) // len(values), 1)
        worst = np.partition(population, -count)[-count:].mean()
    return float(max(2 * values.max(), worst))


def mean(name: str, values: np.ndarray, groups: np.ndarray | None = None, bounds: Interval | None = None) -> Figures:
    """With no `bounds`, the values are sizes of 0 or more."""
    if not len(values):
        return {name: None, f"{name}_interval": None}
    return {name: float(values.mean()), f"{name}_interval": interval(values, bounds or (0, ceiling(values)), groups)}


def rate(name: str, hits: np.ndarray, groups: np.ndarray | None = None) -> Figures:
    return mean(name, hits, groups, (0, 1))


def margin(values: np.ndarray, groups: np.ndarray | None = None) -> float:
    """Half the interval of a mean over many rows."""
    if len(values) < 2:
        return 0.0
    return float(_Z * np.std(values, ddof=1) * np.sqrt(design_effect(values, groups) / len(values)))


def as_curve(points: Sequence[Figures]) -> Curve:
    return {key: [point[key] for point in points] for key in points[0]}


def averaged(runs: Sequence[Curve]) -> Curve:
    """The mean of several runs. A figure is None if no run had rows for it."""

    def point(values: Sequence[object]) -> object:
        known = [value for value in values if value is not None]
        return np.mean(np.array(known), 0).tolist() if known else None

    return {key: [point(values) for values in zip(*(run[key] for run in runs), strict=True)] for key in runs[0]}


def auroc(negatives: np.ndarray, positives: np.ndarray) -> tuple[float, Interval]:
    """The chance that a positive outscores a negative, a tie counting half, with its interval.

    As in DeLong's, each side adds the doubt about the mean of its placements; but a perfect score is not exact.
    """
    n = len(negatives)
    m = len(positives)
    ranks = scipy.stats.rankdata(np.concatenate([negatives, positives]))
    beaten = (ranks[n:] - scipy.stats.rankdata(positives)) / n
    beating = (ranks[:n] - scipy.stats.rankdata(negatives)) / m
    area = float(beaten.mean())
    below, above = np.hypot(*(np.subtract(interval(each, (0, 1)), area) for each in (beaten, 1 - beating))).tolist()
    return area, (max(0.0, area - below), min(1.0, area + above))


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
