"""Looks for the flowchart with the least bill plus errors, by growing, retuning and pruning its branches in turn."""

import dataclasses
import heapq
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rafa_jax._src.data.microaggregation import LEAST_SUMMARY_ROWS
from rafa_jax._src.parts.protocol.questions import Lineup, Question, Questions, Splits
from rafa_jax._src.parts.protocol.tariff import Tariff, Tests

# A question must save this many mistakes, and this many for each standard deviation of the mistakes among its rows.
_PENALTY = 1.0
_PENALTY_FOR_CHANCE = 0.15
_PENALTY_FOR_A_DIGIT = 0.2
_SPARE_PATHS = 4
_RETUNED_SHARE = 0.3
_STEP_WORK = 20_000  # In cells read, for a step of Python.


class Offers(NamedTuple):
    """For each column: what its best question `gains`, and its position in the `lineup`."""

    gains: np.ndarray
    positions: np.ndarray
    lineup: Lineup


@dataclasses.dataclass(eq=False)
class Cohort:
    """The rows that arrive at a node, with all that has been worked out for them."""

    rows: np.ndarray
    mass: np.ndarray
    risks: np.ndarray
    parts: dict[Question, tuple["Cohort", "Cohort"]] = dataclasses.field(default_factory=dict)
    offers: list["Offers"] = dataclasses.field(default_factory=list)

    def __post_init__(self) -> None:
        self.weight = float(self.mass.sum())
        self.risk = float(self.risks.min())


class Node(NamedTuple):
    """`tests` are all that have been ordered once a case is here."""

    cohort: Cohort
    tests: Tests = frozenset()
    question: Question | None = None
    branches: tuple["Node", ...] = ()

    def nodes(self) -> Iterator["Node"]:
        """Each before those below it."""
        yield self
        for branch in self.branches:
            yield from branch.nodes()

    @property
    def paths(self) -> int:
        return sum(branch.paths for branch in self.branches) or 1

    def swapping(self, old: "Node", new: "Node") -> "Node":
        return new if self is old else self._replace(branches=tuple(b.swapping(old, new) for b in self.branches))


class Search:
    """A local search, which stops after a fixed amount of work so that it gives the same on every machine.

    Args:
      features: The feature that reveals each column of `questions`.
      targets: `(rows, classes)`, each row's probabilities times its weight.
      costs: `(classes, answers)`, in price units.
      mistake: What a usual one costs.
    """

    def __init__(
        self,
        questions: Questions,
        features: list[int],
        tariff: Tariff,
        targets: np.ndarray,
        costs: np.ndarray,
        mistake: float,
        paths: int,
    ) -> None:
        self._questions = questions
        self._features = features
        self._tariff = tariff
        self._targets = targets
        self._costs = costs
        self._losses = targets @ costs
        self._stakes = np.ptp(costs, axis=1) + 1e-9
        self._mistake = mistake
        self._paths = paths
        self._work = 0
        self._root = self._cohort(np.arange(len(targets)))

    def best(self, rng: np.random.Generator, work: float) -> Node:
        """The first third of the work goes to fresh starts."""
        value, best = self._pruned(Node(self._root))
        while self._work < work:
            self._work += _STEP_WORK
            nodes = list(best.nodes())
            node = best if self._work < work / 3 else nodes[rng.integers(len(nodes))]
            if node.branches and self._work >= work / 3 and rng.random() < _RETUNED_SHARE:
                other = self._retuned(node)
            else:
                above = [each.tests for each in nodes if any(branch is node for branch in each.branches)]
                had = node.tests if above and rng.random() < 0.5 else [*above, self._tariff.opening][0]
                other = self._grown(rng, node.cohort, had, self._paths - best.paths + node.paths + _SPARE_PATHS)
            if (found := self._pruned(best.swapping(node, other)))[0] < value:
                value, best = found
        return self._with_detours(best)

    def _cohort(self, rows: np.ndarray) -> Cohort:
        mass = self._targets[rows].sum(0)
        return Cohort(rows, mass, mass @ self._costs)

    def _parts(self, cohort: Cohort, question: Question) -> tuple[Cohort, Cohort]:
        if question not in cohort.parts:
            low = self._questions.is_low(question, cohort.rows)
            cohort.parts[question] = self._cohort(cohort.rows[low]), self._cohort(cohort.rows[~low])
            self._work += len(low) * self._targets.shape[1]
        return cohort.parts[question]

    def _splits(self, cohort: Cohort, quantities: np.ndarray) -> Splits:
        questions = self._questions
        cells = len(cohort.rows) * len(self._features) + 10 * len(questions.place)
        self._work += _STEP_WORK + cells * (2 + quantities.shape[1]) // 5
        return questions.splits(cohort.rows, quantities)

    def _offers(self, cohort: Cohort) -> list[Offers]:
        """By entropy, and by cost."""
        if not cohort.offers:
            first, second = np.argsort(cohort.risks)[:2]
            regret = self._losses[cohort.rows, first] - self._losses[cohort.rows, second]
            splits = self._splits(cohort, np.column_stack([self._targets[cohort.rows], regret]))
            sides = splits.low[:, :-1], splits.high[:, :-1]
            before = _entropy(cohort.mass * self._stakes) + 1e-9
            learnt = cohort.risk * (1 - sum(_entropy(side * self._stakes) for side in sides) / before)
            saved = cohort.risk - sum((side @ self._costs).min(1) for side in sides)
            starts = self._questions.starts[:-1]
            for gains in (learnt, saved + 0.05 * learnt):
                gains = gains - _PENALTY_FOR_A_DIGIT * self._mistake * self._questions.fuss * (gains > self._mistake)
                gains = np.where(splits.allowed, gains, -1.0)
                most = np.maximum.reduceat(gains, starts)
                tops = np.where(gains == most[self._questions.place], np.arange(len(gains)), len(gains))
                cohort.offers.append(Offers(most, np.minimum.reduceat(tops, starts), splits.lineup))
        return cohort.offers

    def _grown(self, rng: np.random.Generator, cohort: Cohort, had: Tests, paths: int) -> Node:
        """Best first, by gain for the price. Each call has its own tastes in features, and its own thrift."""
        tastes = np.exp(rng.normal(0, rng.choice([0.1, 0.5, 1.0]), len(self._features)))
        slack = self._tariff.usual_price * math.exp(rng.uniform(-3, 3))
        by_cost = rng.choice([0, 0.3])
        asked: dict[Cohort, Question] = {}
        turns = itertools.count()
        waiting = [(0.0, next(turns), cohort, had)]
        while waiting and len(asked) + 1 < paths:
            _, _, here, had = heapq.heappop(waiting)
            if here.risk <= self._penalty(here, 0) or len(here.rows) < 2 * LEAST_SUMMARY_ROWS:
                continue
            gains, positions, lineup = self._offers(here)[int(rng.random() < by_cost)]
            prices = self._tariff.prices_after(had)
            scores = gains * tastes / (prices + slack) * (prices * here.weight < here.risk)
            if scores[place := int(scores.argmax())] > 0:
                asked[here] = self._questions.question(lineup, positions[place])
                had = self._tariff.plus(had, self._features[place])
                for part in self._parts(here, asked[here]):
                    heapq.heappush(waiting, (-part.risk, next(turns), part, had))
            self._work += _STEP_WORK // 4

        def built(here: Cohort) -> Node:
            if here not in asked:
                return Node(here)
            return Node(here, question=asked[here], branches=tuple(map(built, self._parts(here, asked[here]))))

        return built(cohort)

    def _row_losses(self, node: Node, rows: np.ndarray) -> np.ndarray:
        """The bill plus errors of these rows, if they were sent to `node`."""
        if node.question is None:
            bills = self._targets[rows].sum(1) * self._tariff.expected_bill(node.tests)
            return bills + self._losses[rows, node.cohort.risks.argmin()]
        losses = np.empty(len(rows))
        low = self._questions.is_low(node.question, rows)
        for branch, side in zip(node.branches, (low, ~low), strict=True):
            losses[side] = self._row_losses(branch, rows[side])
        self._work += _STEP_WORK // 8 + len(rows)
        return losses

    def _retuned(self, node: Node) -> Node:
        """With the question that makes the most of its two branches as they are, among those of the tests at hand."""
        low, high = (self._row_losses(branch, node.cohort.rows) for branch in node.branches)
        splits = self._splits(node.cohort, (low - high)[:, None])
        at_hand = np.isin(self._features, list(node.tests))[self._questions.place]
        losses = np.column_stack([splits.low, splits.high])
        losses += _PENALTY_FOR_A_DIGIT * self._mistake * self._questions.fuss[:, None]
        position, flipped = divmod(int(np.where((splits.allowed & at_hand)[:, None], losses, np.inf).argmin()), 2)
        if not (splits.allowed & at_hand)[position]:
            return node
        question = self._questions.question(splits.lineup, position)
        return self._filled(node._replace(question=question, branches=node.branches[:: 1 - 2 * flipped]), node.cohort)

    def _filled(self, node: Node, cohort: Cohort) -> Node:
        """The same questions for other rows, but for those that too few of them would answer either way."""
        if node.question is None:
            return Node(cohort)
        parts = self._parts(cohort, node.question)
        for part, other in zip(parts, node.branches[::-1], strict=True):
            if len(part.rows) < LEAST_SUMMARY_ROWS:
                return self._filled(other, cohort)
        return node._replace(cohort=cohort, branches=tuple(map(self._filled, node.branches, parts)))

    def _penalty(self, cohort: Cohort, fuss: int) -> float:
        chance = math.sqrt(max(cohort.risk, 0) * self._mistake)
        return (_PENALTY + _PENALTY_FOR_A_DIGIT * fuss) * self._mistake + _PENALTY_FOR_CHANCE * chance

    def _pruned(self, root: Node) -> tuple[float, Node]:
        """Its penalised cost at best, once it is settled where paths end and which tests are ordered together."""
        tariff = self._tariff
        solved: dict[tuple[Cohort, Tests, float], tuple[float, Node]] = {}

        def solve(node: Node, had: Tests, waits: float) -> tuple[float, Node]:
            cohort = node.cohort
            if (cohort, had, waits) not in solved:
                self._work += _STEP_WORK // 20
                tests = had | tariff.opening
                best = cohort.risk + cohort.weight * tariff.expected_bill(tests), Node(cohort, tests)
                fuss = node.question.fuss if node.question else 0
                for tests, left in tariff.orders(had, self._wanted(node), waits) if node.question else ():
                    if cohort.weight * tariff.expected_bill(tests) < best[0]:
                        values, branches = zip(*(solve(each, tests, left) for each in node.branches), strict=True)
                        if (value := sum(values) + self._penalty(cohort, fuss)) < best[0]:
                            best = value, Node(cohort, tests, node.question, branches)
                solved[cohort, had, waits] = best
            return solved[cohort, had, waits]

        value, root = solve(root, tariff.given, tariff.rounds)
        if root.paths <= self._paths:
            return value, root
        while root.paths > self._paths:
            twigs = (node for node in root.nodes() if node.paths == 2)
            weakest = min(twigs, key=lambda node: node.cohort.risk - sum(each.cohort.risk for each in node.branches))
            root = root.swapping(weakest, Node(weakest.cohort))
        return self._pruned(root)

    def _wanted(self, node: Node) -> Iterator[int]:
        """The feature of its question, and then those below it by how many cases come to them."""
        assert node.question is not None
        yield self._features[node.question.place]
        for each in sorted(node.nodes(), key=lambda each: -each.cohort.weight):
            if each.question is not None:
                yield self._features[each.question.place]

    def _with_detours(self, node: Node) -> Node:
        """Where no row was blank, a case whose test cannot be had takes the branch that serves all of them best."""
        if (question := node.question) is None:
            return node
        node = node._replace(branches=tuple(map(self._with_detours, node.branches)))
        rows = node.cohort.rows
        if self._questions.bins[rows, question.place].max() < len(question.low) - 1:
            low, high = (self._unaided(branch, node) for branch in node.branches)
            question = question._replace(low=(*question.low[:-1], low <= high))
        return node._replace(question=question)

    def _unaided(self, branch: Node, node: Node) -> float:
        """What all the rows of `node` would cost in `branch`, without the column that `node` asks about."""
        assert node.question is not None
        place = node.question.place

        def blind(each: Node) -> Node:
            if each.question is not None and each.question.place == place:
                return blind(each.branches[not each.question.low[-1]])
            return each._replace(branches=tuple(map(blind, each.branches)))

        return float(self._row_losses(blind(branch), node.cohort.rows).sum())


def _entropy(mass: np.ndarray) -> np.ndarray:
    """Times the total mass."""
    mass = np.maximum(mass, 1e-12)
    total = mass.sum(-1)
    return total * np.log(total) - (mass * np.log(mass)).sum(-1)
