"""What a model keeps in place of the user's rows: summaries of at least five, by microaggregation."""

from typing import NamedTuple

import numpy as np

from rafa_jax._src.core.types import Layout

LEAST_SUMMARY_ROWS = 5
_LEAST_FILLED = 3
_MOST_DIRECTIONS = 64
_MOST_FACTORS = 48


class Cellwise(NamedTuple):
    """Each field is `(summaries, columns)`.

    Attributes:
      centres: A number's mean, or the commonest category. NaN where too few of the rows have a value.
      spreads: A number's standard deviation, or the share of other categories.
      blanks: The share of the rows with no value.
    """

    centres: np.ndarray
    spreads: np.ndarray
    blanks: np.ndarray


def as_numbers(x: np.ndarray) -> np.ndarray:
    """`as_values` on the host."""
    return x / np.float32(255) if x.dtype == np.uint8 else x.astype(np.float32)


def is_category(layout: Layout) -> np.ndarray:
    return layout.codes > 0


def points_of(layout: Layout, x: np.ndarray, emphasis: np.ndarray | None = None) -> np.ndarray:
    """Rows as points whose distances are about those between the rows, with each column scaled by its `emphasis`."""
    values = as_numbers(x)
    categorical = is_category(layout)
    indicators = [values[:, j, None] == np.arange(layout.categories[j]) for j in np.flatnonzero(categorical)]
    points = np.nan_to_num(np.column_stack([np.clip(values[:, ~categorical], -8, 8), *indicators]).astype(np.float32))
    if emphasis is not None:
        codes = layout.codes
        points *= np.append(emphasis[~categorical], np.repeat(emphasis, codes))
    if points.shape[1] <= _MOST_DIRECTIONS:
        return points
    points -= points.mean(0)
    sketch = points @ (points.T @ np.random.default_rng(0).normal(size=(len(points), _MOST_DIRECTIONS)).astype("f"))
    return points @ np.linalg.qr(points.T @ sketch)[0]


def clusters(points: np.ndarray, y: np.ndarray, groups: np.ndarray | None) -> list[np.ndarray]:
    """Sets of five or more near rows, of one class where it has enough. Rows of one group count once.

    The row farthest out takes its nearest free neighbours first, as in MDAV.
    """
    if groups is None or len(np.unique(groups)) < LEAST_SUMMARY_ROWS:
        groups = np.arange(len(y))
    found: list[np.ndarray] = []
    for label in np.unique(y):
        rows = np.flatnonzero(y == label)
        own = points[rows]
        free = np.ones(len(rows), bool)
        made: list[np.ndarray] = []
        for seed in np.argsort(-((own - own.mean(0)) ** 2).sum(1), kind="stable"):
            if free[seed]:
                left = np.flatnonzero(free)
                members = left[_nearest_of_groups(own[left], own[seed], groups[rows[left]])]
                if len(members) < LEAST_SUMMARY_ROWS:
                    break
                free[members] = False
                made.append(rows[members])
        if not made:
            found.append(topped_up(points, rows, groups))
            continue
        centres = np.stack([points[members].mean(0) for members in made])
        for row in rows[free]:
            nearest = int(((centres - points[row]) ** 2).sum(1).argmin())
            if groups[row] not in groups[made[nearest]]:
                made[nearest] = np.append(made[nearest], row)
        found += made
    return found


def topped_up(points: np.ndarray, rows: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """One of `rows` from each of their groups, and the nearest other rows that make five groups."""
    own = rows[np.unique(groups[rows], return_index=True)[1]]
    others = np.flatnonzero(~np.isin(groups, groups[rows]))
    nearest = others[_nearest_of_groups(points[others], points[own].mean(0), groups[others])]
    return np.append(own, nearest[: max(LEAST_SUMMARY_ROWS - len(own), 0)])


def _nearest_of_groups(points: np.ndarray, centre: np.ndarray, groups: np.ndarray) -> np.ndarray:
    order = np.argsort(((points - centre) ** 2).sum(1), kind="stable")
    return order[np.sort(np.unique(groups[order], return_index=True)[1])[:LEAST_SUMMARY_ROWS]]


def summarise(layout: Layout, x: np.ndarray, members: list[np.ndarray]) -> Cellwise:
    """One summary for each list of row numbers."""
    sizes = np.array(list(map(len, members)))[:, None]
    starts = np.cumsum(sizes) - sizes[:, 0]
    values = as_numbers(x[np.concatenate(members)])

    def total(cells: np.ndarray) -> np.ndarray:
        return np.add.reduceat(np.nan_to_num(cells.astype(np.float32)), starts)

    filled = total(~np.isnan(values))
    centres = total(values) / np.maximum(filled, 1)
    spreads = np.sqrt(total((values - np.repeat(centres, sizes[:, 0], 0)) ** 2) / np.maximum(filled - 1, 1))
    for j in np.flatnonzero(is_category(layout)):
        counts = total(values[:, j, None] == np.arange(layout.categories[j]))
        centres[:, j] = counts.argmax(1)
        spreads[:, j] = 1 - counts.max(1) / np.maximum(filled[:, j], 1)
    hidden = filled < _LEAST_FILLED
    parts = np.where(hidden, np.nan, centres), np.where(hidden, 0, spreads), 1 - filled / sizes
    return Cellwise(*(part.astype(np.float32) for part in parts))


def shared_factors(layout: Layout, x: np.ndarray, members: list[np.ndarray], found: Cellwise) -> np.ndarray:
    """`(factors, columns)`: how numbers vary together within a summary, in units of its spreads, over all summaries."""
    owner = np.repeat(np.arange(len(members)), list(map(len, members)))
    gaps = (as_numbers(x[np.concatenate(members)]) - found.centres[owner]) / (found.spreads[owner] + 1e-6)
    gaps = np.nan_to_num(gaps) * ~is_category(layout) * (found.spreads[owner] > 1e-4)
    gaps /= np.sqrt((gaps**2).sum(0) + 1e-6)
    count = max(min(_MOST_FACTORS, len(members) // 2), 1)
    sketch = gaps @ np.random.default_rng(0).normal(size=(layout.columns, 2 * count)).astype(np.float32)
    _, sizes, directions = np.linalg.svd(np.linalg.qr(gaps @ (gaps.T @ sketch))[0].T @ gaps, full_matrices=False)
    return (sizes[:count, None] * directions[:count]).astype(np.float32)


def with_small_classes_blurred(layout: Layout, x: np.ndarray, y: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Whatever is learnt of a class with under five rows would give them away, so a summary takes their place."""
    groups = np.arange(len(y)) if groups is None or len(np.unique(groups)) < LEAST_SUMMARY_ROWS else groups
    classes = [np.flatnonzero(y == label) for label in np.unique(y)]
    small = [rows for rows in classes if len(np.unique(groups[rows])) < LEAST_SUMMARY_ROWS]
    small = [rows for rows in small if len(np.unique(np.nan_to_num(x[rows]), axis=0)) < LEAST_SUMMARY_ROWS]
    if not small:
        return x
    points = points_of(layout, x)
    centres = summarise(layout, x, [topped_up(points, rows, groups) for rows in small]).centres
    x = x.copy()
    for rows, centre in zip(small, centres, strict=True):
        x[rows] = np.round(255 * centre) if x.dtype == np.uint8 else centre
    return x
