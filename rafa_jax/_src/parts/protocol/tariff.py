"""What sets of tests cost and how many waits they take, for a search that asks about the same sets again and again."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence

import numpy as np

from rafa_jax._src.core.prices import Prices

Tests = frozenset[int]

_MOST_ORDERS = 8


class Tariff:
    """For a budget of `units`. `obtained` is how often each feature gives a result; `features` are those of interest.

    Attributes:
      given: What every case has at hand.
      opening: That, and what every case must buy.
    """

    def __init__(
        self, prices: Prices, units: int, rounds: int | None, obtained: np.ndarray, features: Sequence[int]
    ) -> None:
        self._cost, self._fee, self._charges = map(np.asarray, (prices.cost, prices.fee, prices.charges))
        self._requires = [row[row >= 0].tolist() for row in np.asarray(prices.requires)]
        self._billed = np.ones(prices.features) if prices.charges_blanks else obtained
        self._units = units
        self._features = features
        self.rounds = rounds or math.inf
        self.plus = functools.cache(self._plus)
        self.bill = functools.cache(self._bill)
        self.expected_bill = functools.cache(self._expected_bill)
        self.prices_after = functools.cache(self._prices_after)
        self.waits = functools.cache(self._waits)
        self.given = frozenset(prices.given or ())
        self.opening = functools.reduce(self.plus, prices.mandatory or (), self.given)
        self.usual_price = float(np.mean([self.bill(self.plus(self.given, each)) for each in features])) or 1.0

    def _plus(self, tests: Tests, feature: int) -> Tests:
        """With a feature and its prerequisites."""
        return tests if feature in tests else functools.reduce(self.plus, self._requires[feature], tests | {feature})

    def _bill(self, tests: Tests) -> int:
        """If every test gives a result."""
        return int(self._cost[list(tests)].sum() + self._fee[self._charges[list(tests)].any(0)].sum())

    def _expected_bill(self, tests: Tests) -> float:
        billed = self._billed[list(tests)]
        due = (self._charges[list(tests)] * billed[:, None]).max(0, initial=0)
        return float(self._cost[list(tests)] @ billed + self._fee @ due)

    def _prices_after(self, had: Tests) -> np.ndarray:
        """What each of the features of interest would add; infinity if the budget does not allow it."""
        bills = np.array([self.bill(self.plus(had, feature)) for feature in self._features])
        return np.where(bills <= self._units, bills - self.bill(had), np.inf)

    def _waits(self, new: Tests) -> int:
        """A test is ordered once its prerequisites are in, and a free one takes no time."""

        def ready(feature: int) -> int:
            before = max((ready(other) for other in self._requires[feature] if other in new), default=0)
            return before + (self.bill(frozenset({feature})) > 0)

        return max(map(ready, new), default=0)

    def orders(self, had: Tests, wanted: Iterator[int], waits: float) -> Iterator[tuple[Tests, float]]:
        """The ways to get the first of `wanted`, each with the waits then left. Under rounds, the next may come too."""
        tests = had | self.opening
        for _ in range(_MOST_ORDERS):
            tests = self.plus(tests, next(wanted))
            needed = self.waits(tests - had)
            if self.bill(tests) > max(self._units, self.bill(self.opening)) or needed > waits:
                return
            yield tests, waits - needed
            if not needed or waits == math.inf or (more := next((f for f in wanted if f not in tests), None)) is None:
                return
            wanted = itertools.chain([more], wanted)
