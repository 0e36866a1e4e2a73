"""Finds encoded rows that are copies of each other, or nearly, beyond what chance gives."""

import numpy as np
import pandas as pd

from rafa_jax._src.data.microaggregation import as_numbers

Links = np.ndarray  # `(pairs, 2)`, the numbers of rows that belong together.

_CHANCE_COPIES = 0.05
_FEW_VALUED_CHANCE = 1e-4
_MEASURED_VALUES = 20
_LEAST_DISTINCT_SHARE = 0.15
_MOST_COLUMNS = 32
_MOST_NEAR_COPIES = 12
_NEIGHBOURS = 40
_TRIAL_ROWS = 500
_LEAST_SHARE = 0.1
_CHANCE_GAP = 2e-3


def copies(x: np.ndarray, categories: tuple[int, ...]) -> Links:
    """`categories` is as in a `Layout`."""
    codes = pd.factorize(np.array([hash(row.tobytes()) for row in x]))[0]
    firsts = np.unique(codes, return_index=True)[1]
    later = np.flatnonzero(firsts[codes] != np.arange(len(x)))
    if len(later):
        expected = _chance_copies(x[firsts])
        # Columns of a few values that depend on each other, like indicators, give far more copies than they seem to.
        is_measured = any(len(pd.unique(column)) >= _MEASURED_VALUES for column in x[firsts].T)
        is_varied = len(firsts) >= _LEAST_DISTINCT_SHARE * len(x)
        improbable = expected < (_CHANCE_COPIES if is_measured else _FEW_VALUED_CHANCE * is_varied)
        later = later[improbable[codes[later]]]
        later = later[: None if len(later) > 2 * expected[improbable].sum() + 2 else 0]
    near = firsts[_near_copies(_points(x[firsts], categories))]
    return np.concatenate([np.column_stack([later, firsts[codes[later]]]), near])


def _chance_copies(distinct: np.ndarray) -> np.ndarray:
    """How many copies of each row chance would give. In a table of a few flags it gives many."""
    expected = np.full(len(distinct), float(len(distinct)))
    for column in distinct.T:
        if expected.sum() < _FEW_VALUED_CHANCE:
            break
        codes = pd.factorize(column, use_na_sentinel=False)[0]
        expected *= (np.bincount(codes)[codes] - 0.5) / (len(distinct) - 0.5)
    return expected


def _points(x: np.ndarray, categories: tuple[int, ...]) -> np.ndarray:
    """Rows as points in a few dimensions, where a blank and another category are far from any value."""
    rng = np.random.default_rng(0)
    directions = np.linalg.qr(rng.normal(size=(x.shape[1], min(x.shape[1], _MOST_COLUMNS))))[0].astype(np.float32)
    is_category = np.array(categories or (0,) * x.shape[1]) > 0
    points = []
    for first in range(0, len(x), 4096):
        values = as_numbers(x[first : first + 4096])
        points.append(
            np.nan_to_num(
                np.where(is_category, 2 * np.sin(2.4 * np.minimum(values, 1e3)), values), nan=-2.5, posinf=-2.5
            )
            @ directions
        )
    return np.concatenate(points).astype(float)


def _near_copies(points: np.ndarray) -> Links:
    """A few rows are near copies if a gap parts them from all others, too wide for the local dimension.

    A handful of such gaps arise by chance, so a sample of rows must first show that they are common.
    """
    from sklearn.neighbors import NearestNeighbors

    if len(points) <= _NEIGHBOURS:
        return np.zeros((0, 2), int)
    trial = np.random.default_rng(0).permutation(len(points))[:_TRIAL_ROWS]
    brute = NearestNeighbors(n_neighbors=_NEIGHBOURS + 1, algorithm="brute").fit(points)
    distances = brute.kneighbors(points[trial])[0][:, 1:] + 1e-6
    spacing = float(np.median(distances[:, _MOST_NEAR_COPIES]))
    if (_inside_gap(distances, spacing) > 0).mean() < _LEAST_SHARE:
        return np.zeros((0, 2), int)
    distances, neighbours = NearestNeighbors(n_neighbors=_NEIGHBOURS).fit(points).kneighbors()
    rows, places = np.nonzero(np.arange(_NEIGHBOURS) < _inside_gap(distances + 1e-6, spacing)[:, None])
    return np.column_stack([rows, neighbours[rows, places]])


def _inside_gap(distances: np.ndarray, spacing: float) -> np.ndarray:
    """For each row, how many neighbours lie inside such a gap. `spacing` is the usual distance to a stranger.

    Among points scattered in `m` dimensions, the ratio of the `k`th distance to the next is below `r` with probability
    `r ** (m k)`. The far neighbours give `m`.
    """
    logs = np.log(distances)
    far = logs[:, _MOST_NEAR_COPIES:]
    dimension = np.log(_NEIGHBOURS / (_MOST_NEAR_COPIES + 1)) / max(np.median(far[:, -1] - far[:, 0]), 1e-3)
    counts = np.arange(1, _MOST_NEAR_COPIES + 1)
    gaps = np.diff(logs)[:, :_MOST_NEAR_COPIES]
    close = (gaps > np.log(2)) & (distances[:, :_MOST_NEAR_COPIES] < spacing / 3)
    return (counts * (close & (gaps * dimension * counts > -np.log(_CHANCE_GAP)))).max(1)
