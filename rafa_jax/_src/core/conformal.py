"""Bounds that the score of a new group's row passes at no more than a stated rate."""

import math
from typing import NamedTuple

import numpy as np


class Scores(NamedTuple):
    """Of held-out rows. Rows that share one of the `groups` count once in all; `weights` undo an uneven sample."""

    values: np.ndarray
    groups: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray) -> "Scores":
        """For independent rows."""
        return cls(values, np.arange(len(values)), np.ones(len(values)))

    def where(self, chosen: np.ndarray) -> "Scores":
        return Scores(*(field[chosen] for field in self))

    @property
    def independent(self) -> int:
        return len(np.unique(self.groups))


def conformal_bound(scores: Scores, rate: float) -> float:
    """Split conformal prediction in its hierarchical form, which counts groups. With too few it is infinite."""
    _, group, sizes = np.unique(scores.groups, return_inverse=True, return_counts=True)
    allowed = rate * (len(sizes) + 1) - 1 + 1e-9
    if allowed < 0:
        return math.inf
    shares = scores.weights / sizes[group]
    order = np.argsort(-scores.values)
    above = (np.cumsum(shares[order]) * (len(sizes) / shares.sum()) <= allowed).sum()
    bound = float(scores.values[order[min(above, len(order) - 1)]])
    # Discrete data tie with the bound, and float32 noise must not decide those ties.
    return bound + 1e-4 * (1 + abs(bound))


def extrapolated_bound(scores: Scores, rate: float, least_scale: float = 0.0) -> float:
    """Where the groups are too few for a conformal bound, an exponential tail goes on from the highest score."""
    if np.isfinite(bound := conformal_bound(scores, rate)) or not len(scores.values):
        return bound
    scale = max(tail_scale(scores.values), least_scale, 1e-3)
    return float(scores.values.max() - scale * math.log(rate * (scores.independent + 1)))


def tail_scale(values: np.ndarray) -> float:
    """The scale of an exponential upper tail, from two quantiles, so that a few wild scores do not set it."""
    middle, high = np.quantile(values, [0.5, 0.9])
    return float((high - middle) / math.log(5))
