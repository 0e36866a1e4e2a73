"""Cuts each column into a few levels, for the mixture surrogate."""

from typing import NamedTuple

import numpy as np


class Levels(NamedTuple):
    """Every field has one row for each column.

    Attributes:
      cuts: The bounds between levels, padded with infinity.
      centres: A typical value of each level.
      used: Which levels exist.
      merge: A one-hot map from levels to coarse levels.
      blur: How a count spreads to neighbouring levels, or None.
    """

    cuts: np.ndarray
    centres: np.ndarray
    used: np.ndarray
    merge: np.ndarray
    blur: np.ndarray | None = None


def pixel_levels(columns: int, levels: int, coarse: int) -> Levels:
    """Equal bands of grey, with narrow ones for black and white, where most pixels are."""
    cuts = np.linspace(0.03, 0.97, levels - 1) if levels > 2 else np.array([0.5])
    edges = np.concatenate([[-cuts[0]], cuts, [2 - cuts[-1]]])
    centres = (edges[1:] + edges[:-1]) / 2
    group = np.arange(levels) if coarse >= levels else np.digitize(centres, np.linspace(0.2, 0.8, coarse - 1))
    parts = (cuts, centres, np.ones(levels), np.eye(min(coarse, levels))[group])
    return Levels(*(np.repeat(part[None], columns, 0).astype(np.float32) for part in parts))


def table_levels(
    x: np.ndarray, y: np.ndarray, categories: tuple[int, ...], levels: int, coarse: int, blur: float
) -> Levels:
    """A level for each category; for numbers, quantiles and the thresholds that best separate the classes."""
    kinds = categories or (0,) * x.shape[1]
    x = x[:20_000]
    y = y[:20_000]
    all_cuts = [np.arange(n - 1) + 0.5 if n else _numeric_cuts(x[:, j], y, levels) for j, n in enumerate(kinds)]
    most = max(2, max(map(len, all_cuts)) + 1)
    coarse = min(coarse, most)
    result = Levels(
        np.full((len(kinds), most - 1), np.inf, np.float32),
        *(np.zeros((len(kinds), most, *extra), np.float32) for extra in ((), (), (coarse,), (most,))),
    )
    assert result.blur is not None
    for j, cuts in enumerate(all_cuts):
        seen = np.isfinite(x[:, j])
        size = len(cuts) + 1
        result.cuts[j, : size - 1] = cuts
        result.used[j, :size] = 1
        level = np.searchsorted(result.cuts[j], x[seen, j])
        result.centres[j] = np.bincount(level, x[seen, j], most) / np.maximum(np.bincount(level, minlength=most), 1)
        rank = _rank_by_class(level, y[seen], size) if kinds[j] else np.arange(size)
        result.merge[j, np.arange(size), rank * min(coarse, size) // size] = 1
        spread = np.eye(size) + (0 if kinds[j] or size < 4 else blur) * (np.eye(size, k=1) + np.eye(size, k=-1))
        result.blur[j, :size, :size] = spread / spread.sum(1, keepdims=True)
    return result


def _numeric_cuts(values: np.ndarray, y: np.ndarray, levels: int) -> np.ndarray:
    from sklearn.tree import DecisionTreeClassifier

    seen = np.isfinite(values)
    values, distinct = values[seen], np.unique(values[seen])
    middles = (distinct[1:] + distinct[:-1]) / 2
    if len(distinct) <= levels:
        return middles
    # Class-aware cuts find a threshold in a thin tail; on few rows they would only fit noise.
    leaves = min(levels // 2, len(values) // 400)
    sharp = np.empty(0)
    if leaves > 1:
        tree = DecisionTreeClassifier(criterion="entropy", max_leaf_nodes=leaves, min_samples_leaf=20, random_state=0)
        nodes = tree.fit(values[:, None], y[seen]).tree_
        sharp = nodes.threshold[nodes.children_left >= 0]
    quantiles = np.quantile(values, np.linspace(0, 1, levels - len(sharp) + 1)[1:-1], method="lower")
    return np.unique(middles[np.minimum(np.searchsorted(middles, np.append(quantiles, sharp)), len(middles) - 1)])


def _rank_by_class(level: np.ndarray, y: np.ndarray, size: int) -> np.ndarray:
    """Orders categories so that neighbours have similar classes, and lose little when merged."""
    table = np.zeros((size, y.max(initial=0) + 1))
    np.add.at(table, (level, y), 1)
    shares = (table + 0.5) / (table + 0.5).sum(1, keepdims=True)
    shares -= shares.mean(0)
    return np.argsort(np.argsort(shares @ np.linalg.svd(shares, full_matrices=False)[2][0], kind="stable"))
