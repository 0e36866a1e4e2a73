"""From a problem and a teacher's probabilities to a protocol."""

from collections.abc import Iterator

import jax
import numpy as np

from rafa_jax._src.data import splitting
from rafa_jax._src.data.tables.columns import MOST_CATEGORIES, NumberColumn
from rafa_jax._src.data.tables.schema import TableSchema
from rafa_jax._src.parts.protocol.model import FollowProtocol
from rafa_jax._src.parts.protocol.questions import Questions
from rafa_jax._src.parts.protocol.search import Node, Search
from rafa_jax._src.parts.protocol.tariff import Tariff
from rafa_jax._src.train.problem import Problem

_MOST_ROWS = 12_000
_MOST_CELLS = 4_000_000
_MOST_COLUMNS = 48
_PARENT_ROWS = 0.25  # What the probabilities above a node weigh in its own.
_WORK_FOR_A_CELL = 6000
_LEAST_WORK, _MOST_WORK = 4e6, 6e7


def taught_rows(problem: Problem) -> np.ndarray:
    """The rows of `problem.table` that shape a protocol, with all of a rare class."""
    y = problem.table.truth
    most = np.clip(_MOST_CELLS // problem.prices.column_count, 1000, _MOST_ROWS)
    return splitting.first_rows(y, splitting.shares_to_keep(y, most))


class Drafter:
    """`teaching` holds the best model's probabilities for the `taught_rows`, which are less noisy than the labels.

    Attributes:
      costs: `(classes, answers)` in price units. Without an error cost, a mistake outweighs any bill.
    """

    def __init__(self, problem: Problem, teaching: np.ndarray, log_prior: np.ndarray) -> None:
        schema, prices, table = problem.schema, problem.prices, problem.table
        assert isinstance(schema, TableSchema)
        self._problem = problem
        self._schema = schema
        self._log_prior = log_prior
        classes = len(problem.classes)
        rows = taught_rows(problem)
        y = table.truth[rows]
        kept = np.bincount(y, minlength=classes) / np.maximum(np.bincount(table.truth, minlength=classes), 1)
        weights = problem.weights_of(np.arange(classes)) / np.where(kept > 0, kept, 1)
        # Of the rows with some values, a class that was thinned out has that much less than its share.
        sampled = teaching * kept + 1e-12
        sampled /= sampled.sum(1, keepdims=True)
        trust = np.clip(len(y) / (len(y) + 4000), 0.25, 0.5)
        mixed = trust * np.eye(classes)[y] + (1 - trust) * sampled
        self._targets = mixed * weights / weights[y].mean()
        if problem.rules.error_cost is None:
            self.costs = 1e4 * max(min(problem.units, prices.total), 1) * (1 - np.eye(classes))
        else:
            self.costs = np.array(problem.rules.error_cost) / prices.unit
        obtained = prices.bills(table.x, np.ones(prices.features, bool))[0]
        owners = prices.owners[: len(schema.value_columns)]
        x = np.where(obtained[:, owners], table.x[:, : len(owners)], np.nan)
        self._columns = self._promising(x[rows], owners)
        self._x = x[:, self._columns]
        self._features = owners[self._columns].tolist()
        self._tariff = Tariff(prices, problem.units, problem.rounds, obtained.mean(0), self._features)
        informative = [feature in (schema.flagged or ()) for feature in self._features]
        self._questions = Questions([schema.columns[i] for i in self._columns], self._x[rows], informative)

    def _promising(self, x: np.ndarray, owners: np.ndarray) -> np.ndarray:
        """Of many columns, those whose mean or spread differs most between classes, outright or for their price."""
        if len(owners) <= _MOST_COLUMNS:
            return np.arange(len(owners))
        centred = self._targets - self._targets.mean(0)
        shares = np.zeros(len(owners))
        for values in (x.clip(-64, 64), x.clip(-8, 8) ** 2):
            filled = np.isfinite(values)
            values = np.where(filled, values - np.nansum(values, 0) / np.maximum(filled.sum(0), 1), 0)
            shares += ((values.T @ centred) ** 2).sum(1) / ((values**2).sum(0) + 1e-9)
        problem = self._problem
        tariff = Tariff(problem.prices, problem.units, None, np.ones(problem.prices.features), owners.tolist())
        prices = tariff.prices_after(tariff.opening)
        rankings = [np.argsort(-shares / (prices + slack * tariff.usual_price)).argsort() for slack in (0.05, 1e3)]
        return np.sort(np.argsort(np.minimum(*rankings), kind="stable")[:_MOST_COLUMNS])

    def draft(self, rng: np.random.Generator, paths: int, stakes: np.ndarray | float = 1, effort: float = 1) -> Node:
        """For mistakes about each class that cost `stakes` times as much."""
        costs = self.costs * np.reshape(stakes, (-1, 1))
        wrong = self.costs[:, : len(costs)][~np.eye(len(costs), dtype=bool)]
        search = Search(self._questions, self._features, self._tariff, self._targets, costs, wrong.mean(), paths)
        return search.best(rng, effort * np.clip(_WORK_FOR_A_CELL * self._x.size, _LEAST_WORK, _MOST_WORK))

    def ends(self, root: Node) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each path: the mass of each class, the probabilities that the protocol gives, and the bill."""
        ends = [(node, probs) for node, probs in self._with_probs(root, None) if not node.branches]
        bills = [self._tariff.expected_bill(node.tests) for node, _ in ends]
        return np.array([node.cohort.mass for node, _ in ends]), np.array([probs for _, probs in ends]), np.array(bills)

    def _with_probs(self, node: Node, above: np.ndarray | None) -> Iterator[tuple[Node, np.ndarray]]:
        mass = np.exp(self._log_prior) if above is None else node.cohort.mass + _PARENT_ROWS * above
        probs = mass / mass.sum()
        yield node, probs
        for branch in node.branches:
            yield from self._with_probs(branch, probs)

    def policy(self, root: Node) -> FollowProtocol:
        nodes, probs = zip(*self._with_probs(root, None), strict=True)
        count = len(nodes)
        bins = self._questions.binned(self._x)
        route = np.zeros((count, count), np.int32)
        asks = np.zeros((count, self._problem.prices.features), bool)
        arrive = np.ones((count, len(bins)), bool)
        columns = np.full(count, -1, np.int32)
        thresholds = np.full(count, np.finfo(np.float32).max)
        low_codes = np.zeros((count, MOST_CATEGORIES + 1), bool)
        blank_is_low = np.zeros(count, bool)
        cuts: list[float | None] = [None] * count
        for i, node in enumerate(nodes):
            if (question := node.question) is None:
                continue
            middle, end = i + 2 * node.branches[0].paths, i + 2 * node.paths - 1
            route[i + 1 : middle, i], route[middle:end, i] = 1, -1
            is_low = np.array(question.low)[bins[:, question.place]]
            arrive[i + 1 : middle] &= is_low
            arrive[middle:end] &= ~is_low
            used = {self._features[each.question.place] for each in node.nodes() if each.question}
            asks[i:end, list(used & node.tests)] = True
            columns[i], blank_is_low[i] = self._columns[question.place], question.low[-1]
            column, choices = self._schema.columns[columns[i]], self._questions.cuts[question.place]
            if choices is None or not isinstance(column, NumberColumn):
                low_codes[i, : len(question.low)] = question.low
            elif (low := sum(question.low[:-1])) <= len(choices):  # Or else it only asks whether there is a value.
                cuts[i] = float(choices[low - 1])
                thresholds[i] = column.edges(choices)[low - 1]
        log_probs = np.log(np.array(probs) + 1e-30).astype(np.float32)
        arrays = route, asks, columns, thresholds, low_codes, blank_is_low, log_probs, arrive.sum(1, np.int32)
        return FollowProtocol(*jax.device_put((*arrays,)), cuts=tuple(cuts))  # type: ignore[misc]
