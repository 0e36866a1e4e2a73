"""The commonest ways through the purchases, as a tree."""

import heapq
import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

from rafa_jax._src.core.types import STOP
from rafa_jax._src.evaluation.comparison import amount
from rafa_jax._src.evaluation.trial import Scores
from rafa_jax._src.model.model import Model
from rafa_jax._src.tables.columns import CategoryColumn, Column
from rafa_jax._src.tables.frames import listed
from rafa_jax._src.tables.schema import TableSchema

_MOST_NODES = 18
_MOST_FORKS = 6  # Along one path, so that the chart fits a page's width.
_LEAST_SHARE = 0.005
_RECENT = 8
Node = dict[str, Any]


def commonest(model: Model, x: np.ndarray, scores: Scores) -> Node:
    """Grows the tree by its largest branch first.

    A node has the `share` of all cases that reach it, the results that lead there (`when`), what all those cases `buy`
    next, their `answers` and mean `bill`, and its `branches`. It `ends` if they buy no more. `others` is the share of
    all cases that leave it by a branch that is not shown.
    """
    tree = _Tree(model, x, scores)
    root, offers = tree.node(np.arange(len(x)), 0, "")
    numbers = itertools.count()
    waiting: list[Any] = [(-len(rows), next(numbers), 1, root, rows, *rest) for rows, *rest in offers]
    heapq.heapify(waiting)
    for _ in range(_MOST_NODES):
        if not waiting or -waiting[0][0] < max(2, _LEAST_SHARE * len(x)):
            break
        _, _, forks, parent, rows, siblings, step = heapq.heappop(waiting)
        node, offers = tree.node(rows, step, tree.condition(rows, siblings, step))
        parent["branches"].append(node)
        parent["others"] = round(parent["others"] - node["share"], 12)
        for rows, *rest in offers if forks < _MOST_FORKS else ():
            heapq.heappush(waiting, (-len(rows), next(numbers), forks + 1, node, rows, *rest))
    return root


class _Tree:
    def __init__(self, model: Model, x: np.ndarray, scores: Scores) -> None:
        self._schema = model._schema
        self._features = list(map(str, model.features))
        self._classes = list(map(str, model.classes))
        self._given = model.agent.prices.given or ()
        self._x = x
        self._scores = scores
        self._order = np.pad(scores.order, ((0, 0), (0, 1)), constant_values=STOP)

    def node(self, rows: np.ndarray, step: int, when: str) -> tuple[Node, list[tuple[np.ndarray, np.ndarray, int]]]:
        """The node of `rows`, which agree up to `step`; and each branch's rows, their siblings, and its step."""
        order = self._order[rows]
        fork = step + int(((order != order[0]).any(0) | (order[0] == STOP))[step:].argmax())
        stops = order[:, fork] == STOP
        ways = np.where(stops, STOP - (0 if self._scores.is_numeric else self._scores.answer[rows]), order[:, fork])
        distinct = np.unique(ways)
        ends = len(distinct) == 1
        node = {
            "share": len(rows) / len(self._x),
            "when": when,
            "buy": [self._features[i] for i in order[0, step:fork]],
            "answers": self._answers(rows),
            "bill": float(self._scores.spent[rows].mean()),
            "ends": ends,
            "branches": [],
            "others": 0.0 if ends else len(rows) / len(self._x),
        }
        return node, [] if ends else [(rows[ways == way], rows[ways != way], fork) for way in distinct]

    def _answers(self, rows: np.ndarray) -> str:
        scores = self._scores.take(rows)
        if scores.is_numeric:
            span = " to ".join(dict.fromkeys(map(amount, np.quantile(scores.answer, [0.05, 0.95]))))
            return f"{span}, off by {amount(scores.error)} on average"
        counts = np.bincount(scores.answer)
        answer = self._classes[counts.argmax()]
        often = "" if counts.max() == len(rows) else f" for {counts.max() / len(rows):.0%}"
        return f"{answer}{often}, with {1 - scores.error:.1%} right"

    def condition(self, rows: np.ndarray, siblings: np.ndarray, step: int) -> str:
        """The results of the one recent purchase that best tells `rows` from their `siblings`."""
        ranges = [
            (_shared(column, self._x[rows, i], self._x[siblings, i]), column, i)
            for column, i in self._columns(self._order[rows[0], :step][::-1][:_RECENT])
        ]
        if not ranges or (best := min(ranges, key=lambda each: each[0]))[0] > 0.5:
            return "by several results" + ", or a blank" * bool(
                np.isnan(self._x[rows]).any() or np.isnan(self._x[siblings]).any()
            )
        shared, column, i = best
        return f"{column.name}: {_in_words(column, self._x[rows, i])}" + (", and other results" if shared else "")

    def _columns(self, features: np.ndarray) -> Iterator[tuple[Column, int]]:
        if isinstance(self._schema, TableSchema):
            for feature in (*features, *self._given):
                yield from zip(self._schema.columns_of(feature), self._schema.purchases[feature][1], strict=True)


def _shared(column: Column, own: np.ndarray, others: np.ndarray) -> float:
    """The share of `others` that lie among the values `own`."""
    if np.isnan(own).any():
        return float(np.isnan(others).mean()) if np.isnan(own).all() else 1.0
    among = (
        np.isin(others, own) if isinstance(column, CategoryColumn) else (own.min() <= others) & (others <= own.max())
    )
    return float(among.mean())


def _in_words(column: Column, encoded: np.ndarray) -> str:
    if np.isnan(encoded).all():
        return "blank"
    if isinstance(column, CategoryColumn):
        return listed([(*column.categories, "another category")[int(code)] for code in np.unique(encoded)], 5)
    ends = column.decode(np.array([encoded.min(), encoded.max()], float))
    return " to ".join(dict.fromkeys(map(column.rounded, ends)))
