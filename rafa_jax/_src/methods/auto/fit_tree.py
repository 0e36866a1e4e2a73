"""Grows a decision tree, and prunes it by what its tests and its mistakes really cost."""

import dataclasses
import itertools
from collections.abc import Callable

import jax
import numpy as np
from sklearn.tree import DecisionTreeClassifier

from rafa_jax._src.core.prices import Prices
from rafa_jax._src.core.types import Array
from rafa_jax._src.data import splitting
from rafa_jax._src.parts.trees.boosting import at_most_in_float32
from rafa_jax._src.parts.trees.model import DecisionTree, FollowTree

_DEPTH = 12
_LEAVES = 64
_FOLDS = 4
_MOST_CELLS = 1_000_000
_MOST_TUNING_CELLS = 100_000
_SPLIT_PENALTIES = (0.75, 1.5, 3.0)  # In mistakes: a split must save more than this many.


@dataclasses.dataclass(frozen=True)
class _Grown:
    """A scikit-learn tree with each node's class counts, and the bill for arriving there."""

    model: DecisionTreeClassifier
    columns: np.ndarray
    counts: np.ndarray
    bills: np.ndarray


class _Grower:
    def __init__(self, prices: Prices, units: int, error_cost: np.ndarray) -> None:
        self.cost, self.fee, self.charges = map(np.asarray, (prices.cost, prices.fee, prices.charges))
        self.requires = np.asarray(prices.requires)
        self.owner = prices.owners
        self.mandatory = frozenset(prices.mandatory or ())
        self.units = units
        self.error_cost = error_cost

    def with_prerequisites(self, bought: frozenset[int], feature: int) -> frozenset[int]:
        if feature < 0 or feature in bought:
            return bought
        for needed in self.requires[feature].tolist():
            bought = self.with_prerequisites(bought, needed)
        return bought | {feature}

    def bill(self, bought: frozenset[int]) -> int:
        return int(self.cost[list(bought)].sum() + self.fee[self.charges[list(bought)].any(0)].sum())

    def grow(self, x: np.ndarray, y: np.ndarray, weights: np.ndarray, columns: np.ndarray, criterion: str) -> _Grown:
        model = DecisionTreeClassifier(criterion=criterion, max_depth=_DEPTH, max_leaf_nodes=_LEAVES, random_state=0)
        nodes = model.fit(x[:, columns], y).tree_
        counts = model.decision_path(x[:, columns]).T @ (np.eye(len(self.error_cost))[y] * weights[:, None])
        bought: dict[int, frozenset[int]] = {0: self.mandatory}
        for node in np.flatnonzero(nodes.children_left >= 0).tolist():
            after = self.with_prerequisites(bought[node], int(self.owner[columns[nodes.feature[node]]]))
            bought[nodes.children_left[node]] = bought[nodes.children_right[node]] = after
        return _Grown(model, columns, counts, np.array([self.bill(bought[n]) for n in range(nodes.node_count)], float))

    def prune(self, tree: _Grown, penalty: float) -> np.ndarray:
        """For each node, the node where its rows stop, by dynamic programming from the leaves up."""
        left = tree.model.tree_.children_left
        right = tree.model.tree_.children_right
        best = tree.counts.sum(1) * tree.bills + (tree.counts @ self.error_cost).min(1)
        splits = np.zeros(len(best), bool)
        a_mistake = self.error_cost.sum() / max((self.error_cost > 0).sum(), 1)
        for node in np.flatnonzero(left >= 0)[::-1]:
            going_on = best[left[node]] + best[right[node]] + penalty * a_mistake
            if going_on < best[node] and tree.bills[left[node]] <= self.units:
                best[node] = going_on
                splits[node] = True
        stops = np.arange(len(best))
        for node in np.flatnonzero(left >= 0):
            if not splits[node] or stops[node] != node:
                stops[[left[node], right[node]]] = stops[node]
        return stops

    def loss(self, tree: _Grown, stops: np.ndarray, x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> float:
        ends = stops[tree.model.apply(x[:, tree.columns])]
        return float((tree.bills[ends] + self.error_cost[y, (tree.counts[ends] @ self.error_cost).argmin(1)]) @ weights)

    def column_choices(self) -> list[np.ndarray]:
        """Growth ignores prices, so it is also tried without the dearest features."""
        bills = [self.bill(self.with_prerequisites(frozenset(), feature)) for feature in range(len(self.cost))]
        alone = np.array(bills)[self.owner]
        within = alone[alone <= max(self.units, alone.min())]
        return [
            np.flatnonzero(alone <= cap) for cap in np.unique(np.quantile(within, [1, 0.9, 0.5], method="lower"))[::-1]
        ]


def tree_grower(
    prices: Prices,
    units: int,
    error_cost: np.ndarray | None,
    x: np.ndarray,
    y: np.ndarray,
    classes: int,
    groups: np.ndarray | None = None,
) -> Callable[[np.ndarray, np.ndarray], FollowTree]:
    """A function from rows to a tree, with the criterion, columns and pruning that cross-validate best on `x`.

    Rows must come in random order. Without an `error_cost`, a mistake outweighs any bill within the budget.
    """
    if error_cost is None:
        error_cost = 1e4 * max(min(units, prices.total), 1) * (1 - np.eye(classes))
    grower = _Grower(prices, units, np.asarray(error_cost, float))
    x, y, weights, rows = _sample(x, y, _MOST_TUNING_CELLS)
    choices = list(itertools.product(grower.column_choices(), ("entropy", "gini")))
    fold = (np.arange(len(y)) if groups is None else np.unique(groups[rows], return_inverse=True)[1]) % _FOLDS
    losses = np.zeros((len(choices), len(_SPLIT_PENALTIES)))
    for (i, choice), held in itertools.product(enumerate(choices), range(fold.max() + 1 if fold.any() else 0)):
        tree = grower.grow(x[fold != held], y[fold != held], weights[fold != held], *choice)
        out = fold == held
        losses[i] += [
            grower.loss(tree, grower.prune(tree, penalty), x[out], y[out], weights[out]) for penalty in _SPLIT_PENALTIES
        ]
    best, penalty = np.unravel_index(losses.argmin(), losses.shape)

    def grown(x: np.ndarray, y: np.ndarray) -> FollowTree:
        tree = grower.grow(*_sample(x, y, _MOST_CELLS)[:3], *choices[best])
        return FollowTree(_as_arrays(tree, grower.prune(tree, _SPLIT_PENALTIES[penalty])), jax.device_put(grower.owner))

    return grown


def _sample(x: np.ndarray, y: np.ndarray, cells: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Some rows with all of a rare class, their classes, their weights and their numbers.

    Trees would read blankness as evidence, so they are grown on rows whose blanks hold another row's value.
    """
    shares = splitting.shares_to_keep(y, max(500, cells // x.shape[1]))
    rows = splitting.first_rows(y, shares)
    weights = 1 / shares[y[rows]]
    return np.stack([_filled(column) for column in x[rows].T], 1), y[rows], weights / weights.mean(), rows


def _filled(column: np.ndarray) -> np.ndarray:
    blank = np.isnan(column)
    filled = column.copy()
    filled[blank] = np.resize(column[~blank][::-1], blank.sum())
    return filled


def _as_arrays(tree: _Grown, stops: np.ndarray) -> DecisionTree:
    nodes = tree.model.tree_
    size = len(stops)
    kept = stops == np.arange(size)
    splits = (nodes.children_left >= 0) & kept[nodes.children_left]
    parent = np.zeros(size, int)
    probs = tree.counts + 0.5 / tree.counts.shape[1]
    for node in np.flatnonzero(splits):
        children = [nodes.children_left[node], nodes.children_right[node]]
        parent[children] = node
        probs[children] = tree.counts[children] + probs[node] / probs[node].sum()  # One pseudo-row from the parent.
    rows = tree.counts.sum(1)

    def padded(array: np.ndarray, dtype: type, filler: int = 0) -> Array:
        """With leaves that have no probability, so that all trees share a compilation."""
        spare = np.full((2 * _LEAVES - kept.sum(), *array.shape[1:]), filler)
        return jax.device_put(np.concatenate([array[kept], spare]).astype(dtype))

    return DecisionTree(
        column=padded(np.where(splits, tree.columns[np.maximum(nodes.feature, 0)], -1), np.int32, -1),
        threshold=padded(at_most_in_float32(nodes.threshold), np.float32),
        parent=padded((np.cumsum(kept) - 1)[parent], np.int32),
        is_left=padded(nodes.children_left[parent] == np.arange(size), bool),
        share=padded(rows / rows[parent], np.float32),
        probs=padded(probs / probs.sum(1, keepdims=True) + 1e-9, np.float32),
        depth=_DEPTH,
    )
