"""Tests that were not ordered: what they might have shown, and for whom the records cannot tell.

If ordering depended only on what the records hold, drawing each missing result from rows that are alike, and have the
same label, gives the table that the model will meet in use.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from rafa_jax._src.core.prices import Prices
from rafa_jax._src.data.microaggregation import is_category
from rafa_jax._src.data.tables.columns import CategoryColumn, Column
from rafa_jax._src.data.tables.schema import TableSchema

if TYPE_CHECKING:
    from sklearn.tree._tree import Tree

_TREES = 8
_LEAF_ROWS = 5
_MOST_TREE_ROWS = 3000
_MOST_PREDICTORS = 24
_LEAST_KIND_ROWS = 20
_CHANCE = 1e-6
_MOST_KINDS = 5


class Untested(NamedTuple):
    """A kind of row, in words and by its `rows`, of which not one had these `features`."""

    features: list[int]
    kind: str
    rows: np.ndarray


def priced_features(prices: Prices) -> np.ndarray:
    return np.flatnonzero(np.asarray(prices.cost) + np.asarray(prices.charges) @ np.asarray(prices.fee) > 0)


def not_ordered(prices: Prices, x: np.ndarray) -> np.ndarray | None:
    """`(rows, features)` bool, or None: the blanks of orderable features, and of free ones that follow from them."""
    if not prices.orderable or not np.isnan(x).any():
        return None
    blank = ~prices.obtained(x) & ~prices.mask(prices.withdrawn)
    found = blank & prices.mask(prices.orderable)
    requires = np.asarray(prices.requires)
    free = ~prices.mask(priced_features(prices).tolist())
    for _ in range(prices.depth):
        found |= blank & free & (found[:, requires] & (requires >= 0)).any(-1)
    return found if found.any() else None


def with_gaps(prices: Prices, x: np.ndarray, gaps: np.ndarray) -> np.ndarray:
    """`x` with the blanks of other rows, which `not_ordered` gave."""
    gaps = np.random.default_rng(0).choice(gaps[gaps.any(1)], len(x))
    columns = np.asarray(prices.columns)
    owners, places = np.nonzero(columns >= 0)
    x = x.copy()
    x[:, columns[owners, places]] = np.where(gaps[:, owners], np.nan, x[:, columns[owners, places]])
    return x


def _batteries(prices: Prices, missing: np.ndarray) -> Iterator[tuple[list[int], np.ndarray]]:
    """The features that were always ordered together, with their columns; the most often ordered first."""
    together: dict[bytes, list[int]] = {}
    for feature in np.argsort(missing.sum(0), kind="stable").tolist():
        if missing[:, feature].any():
            together.setdefault(missing[:, feature].tobytes(), []).append(feature)
    for features in together.values():
        columns = np.asarray(prices.columns)[features].ravel()
        yield features, columns[columns >= 0]


def filled(
    rng: np.random.Generator, schema: TableSchema, prices: Prices, x: np.ndarray, y: np.ndarray, missing: np.ndarray
) -> np.ndarray:
    """`x` with each `missing` result taken from a random row in its leaf of a tree on the other columns and on `y`."""
    from sklearn.ensemble import RandomForestRegressor

    x = x.copy()
    waiting = np.zeros(x.shape[1], bool)
    batteries = list(_batteries(prices, missing))
    for _, columns in batteries:
        waiting[columns] = True
    for features, columns in batteries:
        takers = np.flatnonzero(missing[:, features[0]])
        donors = np.flatnonzero(np.isfinite(x[:, columns]).any(1) & ~np.isinf(x[:, columns]).any(1))
        if not len(donors):
            continue
        results = _numbers(schema, x[donors], columns)
        inputs = np.column_stack([_predictors(x, waiting, donors, results), y, _class_means(y, donors, results)])
        forest = RandomForestRegressor(
            _TREES,
            min_samples_leaf=_LEAF_ROWS,
            max_samples=min(len(donors), _MOST_TREE_ROWS),
            random_state=int(rng.integers(2**31)),
        )
        leaves = forest.fit(inputs[donors], results.squeeze(1) if results.shape[1] == 1 else results).apply(inputs)
        keys = leaves * _TREES + np.arange(_TREES)
        order = np.argsort(keys[donors].ravel(), kind="stable")
        wanted = keys[takers, rng.integers(_TREES, size=len(takers))]
        first, last = (np.searchsorted(keys[donors].ravel()[order], wanted, side) for side in ("left", "right"))
        x[np.ix_(takers, columns)] = x[np.ix_(donors[order[rng.integers(first, last)] // _TREES], columns)]
        waiting[columns] = False
    return x


def _numbers(schema: TableSchema, x: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """These columns with indicators in place of a category."""
    layout = schema.layout
    categorical = is_category(layout)
    parts = [x[:, j, None] == np.arange(layout.categories[j]) if categorical[j] else x[:, j, None] for j in columns]
    return np.nan_to_num(np.clip(np.hstack(parts).astype(np.float32), -6, 6))


def _predictors(x: np.ndarray, waiting: np.ndarray, rows: np.ndarray, results: np.ndarray) -> np.ndarray:
    """The columns that are whole by now and say most about the `results` of `rows`. A blank is a value of its own."""
    usable = np.flatnonzero(~waiting)
    if len(usable) > _MOST_PREDICTORS:
        sample = np.nan_to_num(x[rows[:_MOST_TREE_ROWS]][:, usable], posinf=0)
        centred = results[:_MOST_TREE_ROWS] - results[:_MOST_TREE_ROWS].mean(0)
        strength = np.abs(sample.T @ centred).max(1) / (sample.std(0) + 1e-6)
        usable = usable[np.argsort(-strength, kind="stable")[:_MOST_PREDICTORS]]
    return np.nan_to_num(x[:, usable], nan=-100, posinf=-100)


def _class_means(y: np.ndarray, donors: np.ndarray, results: np.ndarray) -> np.ndarray:
    """The classes in the order of their results, so that one split parts them."""
    totals = np.bincount(y[donors], results[:, 0], y.max() + 1)
    return (totals / np.maximum(np.bincount(y[donors], minlength=y.max() + 1), 1))[y]


def untested(schema: TableSchema, prices: Prices, x: np.ndarray, missing: np.ndarray) -> list[Untested]:
    """The largest kinds of row that never had some test, beyond chance."""
    from sklearn.tree import DecisionTreeClassifier

    found = []
    for features, columns in _batteries(prices, missing):
        lacks = missing[:, features[0]]
        if lacks.all():
            found.append(Untested(features, "", np.arange(len(x))))
            continue
        if lacks.sum() < _LEAST_KIND_ROWS:
            continue
        strength = np.abs(np.nan_to_num(x, posinf=0).T @ (lacks - lacks.mean()))
        usable = np.setdiff1d(np.argsort(-strength)[: _MOST_PREDICTORS + len(columns)], columns)
        inputs = _described(schema, x, usable)
        if not len(usable):
            continue
        tree = DecisionTreeClassifier(criterion="entropy", max_depth=2, random_state=0)
        tree.fit(np.column_stack([values for _, _, values in inputs]), lacks)
        for rows, nearby, conditions in _nodes(tree.tree_, inputs, 0, np.arange(len(x)), np.arange(len(x)), ()):
            if len(rows) >= _LEAST_KIND_ROWS and lacks[rows].all() and lacks[nearby].mean() ** len(rows) < _CHANCE:
                found.append(Untested(features, " and ".join(conditions), rows))
    return sorted(found, key=lambda each: -len(each.rows))[:_MOST_KINDS]


_Input = tuple[Column, int | None, np.ndarray]  # A column, one of its categories if it has any, and the values.


def _described(schema: TableSchema, x: np.ndarray, usable: np.ndarray) -> list[_Input]:
    inputs: list[_Input] = []
    for j in usable:
        column = schema.columns[j]
        values = np.where(np.isinf(x[:, j]), np.nan, x[:, j])
        if isinstance(column, CategoryColumn):
            inputs += [(column, code, 1.0 * (values == code)) for code in range(len(column.categories))]
        else:
            inputs.append((column, None, values))
    return inputs


def _nodes(
    tree: "Tree", inputs: list[_Input], node: int, rows: np.ndarray, nearby: np.ndarray, conditions: tuple[str, ...]
) -> Iterator[tuple[np.ndarray, np.ndarray, tuple[str, ...]]]:
    """The rows of each leaf that have every value on its path, and those of its parent."""
    if tree.children_left[node] < 0:
        yield rows, nearby, conditions
        return
    column, code, values = inputs[tree.feature[node]]
    threshold = tree.threshold[node]
    if isinstance(column, CategoryColumn):
        words = [f"{column.name} {verb} {column.categories[code or 0]}" for verb in ("is not", "is")]
    elif column.is_flag:
        words = [f"{column.name} is {value}" for value in (0, 1)]
    else:
        bound = column.rounded(column.decode(np.array([min(threshold, column.scores[-1])])).item())
        words = [f"{column.name} is {side} {bound}" for side in ("at most", "above")]
    sides = values[rows] <= threshold, values[rows] > threshold
    for child, side, text in zip((tree.children_left[node], tree.children_right[node]), sides, words, strict=True):
        others = [each for each in conditions if each.rpartition(" ")[0] != text.rpartition(" ")[0]]
        yield from _nodes(
            tree, inputs, child, rows[side], rows, (*others, text) if np.isfinite(threshold) else conditions
        )


def in_words(schema: TableSchema, gap: Untested) -> str:
    names = " or ".join(repr(schema.features[i]) for i in gap.features)
    return f"none of the {len(gap.rows):,} rows{f' where {gap.kind}' * bool(gap.kind)} had {names}"
