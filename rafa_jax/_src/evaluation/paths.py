"""The commonest ways through the purchases, as a tree."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple, TypedDict

import numpy as np

from rafa_jax._src.core.types import STOP
from rafa_jax._src.data.schema import Label
from rafa_jax._src.data.tables.columns import CategoryColumn, Column
from rafa_jax._src.data.tables.frames import listed
from rafa_jax._src.data.tables.schema import TableSchema
from rafa_jax._src.evaluation.comparison import amount
from rafa_jax._src.evaluation.trial import Scores
from rafa_jax._src.model.model import Model

_MOST_NODES = 18
_MOST_FORKS = 6  # Along one path, so that the chart fits a page's width.
_LEAST_SHARE = 0.005
_RECENT = 8
_LEAST_CONTRAST = 0.3  # Between the shares of a branch and of its siblings that meet its condition.


class Node(TypedDict):
    """The `share` of all cases that reach it, the results that lead there (`when`), what all those cases `buy` next,
    and their `answers` and mean `bill`. It `ends` if they buy no more. `others` is the share of all cases that leave
    it by a branch that is not shown.
    """

    share: float
    when: str
    buy: list[str]
    answers: str
    bill: float
    ends: bool
    branches: list["Node"]
    others: float


class _Branch(NamedTuple):
    """Its `rows` part from their `siblings` at `step`."""

    parent: Node
    rows: np.ndarray
    siblings: np.ndarray
    step: int
    forks: int


def commonest(model: Model, x: np.ndarray, scores: Scores, answers: list[Label]) -> Node:
    """Grows the tree by its largest branch first."""
    tree = _Tree(model, x, scores, answers)
    root, waiting = tree.node(np.arange(len(x)), 0, "", 0)
    for _ in range(_MOST_NODES):
        waiting.sort(key=lambda branch: -len(branch.rows))
        if not waiting or len(waiting[0].rows) < max(2, _LEAST_SHARE * len(x)):
            break
        parent, rows, siblings, step, forks = waiting.pop(0)
        node, offers = tree.node(rows, step, tree.condition(rows, siblings, step), forks)
        parent["branches"].append(node)
        parent["others"] = round(parent["others"] - node["share"], 12)
        waiting += offers if forks < _MOST_FORKS else []
    return root


class _Tree:
    def __init__(self, model: Model, x: np.ndarray, scores: Scores, answers: list[Label]) -> None:
        self._schema = model._schema
        self._features = list(map(str, model.features))
        self._classes = list(map(str, answers))
        self._given = model.agent.prices.given or ()
        self._x = x
        self._scores = scores
        self._order = np.pad(scores.order, ((0, 0), (0, 1)), constant_values=STOP)

    def node(self, rows: np.ndarray, step: int, when: str, forks: int) -> tuple[Node, list[_Branch]]:
        """The node of `rows`, which agree up to `step`, and the branches that leave it."""
        order = self._order[rows]
        fork = step + int(((order != order[0]).any(0) | (order[0] == STOP))[step:].argmax())
        stops = order[:, fork] == STOP
        ways = np.where(stops, STOP - (0 if self._scores.is_numeric else self._scores.answer[rows]), order[:, fork])
        distinct = np.unique(ways)
        ends = len(distinct) == 1
        node: Node = {
            "share": len(rows) / len(self._x),
            "when": when,
            "buy": [self._features[i] for i in order[0, step:fork]],
            "answers": self._answers(rows),
            "bill": float(self._scores.spent[rows].mean()),
            "ends": ends,
            "branches": [],
            "others": 0.0 if ends else len(rows) / len(self._x),
        }
        return node, [] if ends else [
            _Branch(node, rows[ways == way], rows[ways != way], fork, forks + 1) for way in distinct
        ]

    def _answers(self, rows: np.ndarray) -> str:
        scores = self._scores.take(rows)
        if scores.is_numeric:
            span = " to ".join(dict.fromkeys(map(amount, np.quantile(scores.answer, [0.05, 0.95]))))
            return f"{span}, off by {amount(scores.error)} on average"
        counts = np.bincount(scores.answer)
        answer = self._classes[counts.argmax()]
        often = "" if counts.max() == len(rows) else f" for {counts.max() / len(rows):.0%}"
        if counts.argmax() >= scores.log_probs.shape[1]:
            return f"{answer}{often}"
        return f"{answer}{often}, with {1 - scores.error:.1%} right"

    def condition(self, rows: np.ndarray, siblings: np.ndarray, step: int) -> str:
        """The results of the one recent purchase that best tells `rows` from their `siblings`."""
        best, words = _LEAST_CONTRAST, "by several results"
        for column, i in self._columns(self._order[rows[0], :step][::-1][:_RECENT]):
            own, others = self._x[rows, i], self._x[siblings, i]
            for values in _typical_sets(column, own, others):
                held, shared = (_share_among(column, each, values) for each in (own, others))
                if held > 0.5 and held - shared > best:
                    best = held - shared
                    words = f"{column.name}: {'mostly ' * (held < 1)}{_in_words(column, values)}"
                    words += ", and other results" * (held == 1 and shared > 0)
        return words

    def _columns(self, features: np.ndarray) -> Iterator[tuple[Column, int]]:
        if isinstance(self._schema, TableSchema):
            for feature in (*features, *self._given):
                yield from zip(self._schema.columns_of(feature), self._schema.purchases[feature][1], strict=True)


def _typical_sets(column: Column, own: np.ndarray, others: np.ndarray) -> list[np.ndarray]:
    """Sets of the values `own`: the blanks, all the rest, and those without the ones at the edge."""
    seen = np.sort(own[~np.isnan(own)])
    if isinstance(column, CategoryColumn):
        sets = [seen, np.array([code for code in np.unique(seen) if (own == code).mean() > (others == code).mean()])]
    else:
        cuts = (0, len(seen) // 10, len(seen) // 5)
        sets = [seen[low : len(seen) - high] for low, high in itertools.product(cuts, cuts)]
    return [values for values in (own[np.isnan(own)], *sets) if len(values)]


def _share_among(column: Column, encoded: np.ndarray, values: np.ndarray) -> float:
    if np.isnan(values).all():
        return float(np.isnan(encoded).mean())
    if isinstance(column, CategoryColumn):
        return float(np.isin(encoded, values).mean())
    return float(((values.min() <= encoded) & (encoded <= values.max())).mean())


def _in_words(column: Column, encoded: np.ndarray) -> str:
    if np.isnan(encoded).all():
        return "blank"
    if isinstance(column, CategoryColumn):
        return listed([(*column.categories, "another category")[int(code)] for code in np.unique(encoded)], 5)
    ends = column.decode(np.array([encoded.min(), encoded.max()], float))
    return " to ".join(dict.fromkeys(map(column.rounded, ends)))
