"""Fits nested panels by backward induction, on what held-out rows would have cost with each panel."""

import dataclasses
import functools
from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core.prices import Prices
from rafa_jax._src.methods.auto.rounds.panels import NestedPanels

_KNOTS = 6
_PRIOR_ROWS = 3.0  # Each knot is drawn towards the mean of all by as much doubt as so many of its rows have.
_FOLDS = 5
_MOST_PANELS = 20
_ROUNDS = 4, 8  # The fewest and the most that a table is made for.


def nested(prices: Prices, order: Sequence[int], units: float, steps: int) -> tuple[int, ...]:
    """The `order` as far as `units` and `steps` allow, with free features as early as can be."""
    free, requires = np.asarray(prices.free), np.asarray(prices.requires)
    waiting = sorted(order, key=lambda i: (i not in (prices.given or ()), i not in prices.first, not free[i]))
    listed: list[int] = []
    while len(listed) < steps:
        ready = (i for i in waiting if i not in listed and set(requires[i]) <= {-1, *listed})
        feature = next((i for i in ready if _price(prices, [*listed, i]) <= units), None)
        if feature is None:
            break
        listed.append(feature)
    return tuple(listed)


def panel_sizes(prices: Prices, order: Sequence[int]) -> list[int]:
    """No panel stops short of a free feature, and none but the first of a mandatory one."""
    free = np.asarray(prices.free)
    whole = [n for n in range(len(order) + 1) if n == len(order) or not free[order[n]]]
    sizes = [n for n in whole[1:] if set(prices.first) <= set(order[:n])]
    if len(sizes) > _MOST_PANELS:
        sizes = [sizes[i - 1] for i in np.unique(np.geomspace(1, len(sizes), _MOST_PANELS + 4).round().astype(int))]
    return [whole[0], *sizes]


def _price(prices: Prices, features: Sequence[int]) -> int:
    ordered = prices.mask(features)
    return int(ordered @ np.asarray(prices.cost) + (ordered @ np.asarray(prices.charges)) @ np.asarray(prices.fee))


@dataclasses.dataclass(frozen=True, eq=False)
class Induction:
    """`probs` `(panels, rows, classes)` and `bills` `(panels, rows)` are those with the first `sizes` of the `order`.

    `errors` `(rows, answers)` is what each answer would cost for a row, which stands for `weights` cases.
    """

    prices: Prices
    order: Sequence[int]
    sizes: list[int]
    probs: np.ndarray
    bills: np.ndarray
    errors: np.ndarray
    weights: np.ndarray
    error_cost: np.ndarray

    def policy(self, rounds: int, waits_again: bool) -> NestedPanels:
        """Unless it `waits_again`, it orders the best single round however many it may have."""
        savings = self._solved(int(np.clip(rounds, *_ROUNDS)), self.weights)[0]
        if not waits_again:
            savings[:, 0], savings[:, 1:] = savings[0, 0], 0
        rank = np.full(self.prices.features, self.prices.features, np.int32)
        rank[list(self.order)] = np.arange(len(self.order))
        tables = (jnp.asarray(np.float32(each)) for each in (self._knots, savings, self._billed))
        return NestedPanels(jnp.asarray(rank), jnp.asarray(np.array(self.sizes, np.int32)), *tables)

    def held_out(self, rounds: int) -> tuple[np.ndarray, np.ndarray]:
        """Each row's bill plus errors, and the size of its last panel, by tables that were fitted to other rows."""
        fold = np.arange(len(self.weights)) % _FOLDS
        found = [self._solved(min(rounds, _ROUNDS[1]), self.weights * (fold != k))[1] for k in range(_FOLDS)]
        last = np.choose(fold, found)
        return self._totals[last, np.arange(len(last))], np.array(self.sizes)[last]

    def _solved(self, rounds: int, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The savings, and the panel at which each row ends."""
        panels, rows = self.bills.shape
        each = np.arange(rows)
        ends = np.repeat(np.arange(panels)[:, None], rows, 1)
        stopping = self._totals - self.bills
        savings = np.zeros((rounds, panels, panels, _KNOTS))
        for left in range(rounds):
            after, ahead = ends.copy(), self._totals[ends, each] - self.bills
            for had in range(panels):
                near, doubt = self._nearness[had], self._doubts[had]
                saved = stopping[had] - ahead
                mass, prior = (weights * doubt) @ near, _PRIOR_ROWS * weights.mean() * doubt.mean() + 1e-9
                mean = saved @ weights / (doubt @ weights + 1e-9)
                savings[left, had] = shares = ((saved * weights) @ near + prior * mean[:, None]) / (mass + prior)
                net = doubt * (shares @ near.T) - (self._billed[had] * self._steps[had])[:, None]
                net[~self._possible[had]] = -np.inf
                buys = net.max(0) > (-np.inf if had == 0 and self.prices.mandatory else 0)
                ends[had] = np.where(buys, after[net.argmax(0), each], had)
        return savings, ends[0]

    @functools.cached_property
    def _totals(self) -> np.ndarray:
        return self.bills + self.errors[np.arange(len(self.errors)), (self.probs @ self.error_cost).argmin(-1)]

    @functools.cached_property
    def _doubts(self) -> np.ndarray:
        return (self.probs @ self.error_cost[:, : len(self.error_cost)]).min(-1)

    @functools.cached_property
    def _places(self) -> np.ndarray:
        return np.sqrt(self._doubts / (self.error_cost[:, : len(self.error_cost)].max() + 1e-9))

    @functools.cached_property
    def _knots(self) -> np.ndarray:
        return np.linspace(self._places.min(1), self._places.max(1) + 1e-3, _KNOTS, axis=1)

    @functools.cached_property
    def _nearness(self) -> np.ndarray:
        """`(panels, rows, knots)`, the weights of linear interpolation."""
        spacing = (self._knots[:, 1] - self._knots[:, 0])[:, None, None]
        return np.maximum(1 - np.abs(self._places[..., None] - self._knots[:, None]) / spacing, 0)

    @functools.cached_property
    def _steps(self) -> np.ndarray:
        """`(panels, panels)`, the price of going from one to another."""
        each = np.array([_price(self.prices, self.order[:size]) for size in self.sizes])
        return each - each[:, None]

    @functools.cached_property
    def _billed(self) -> np.ndarray:
        mean = np.average(self.bills, 1, self.weights)
        return np.clip((mean - mean[:, None]) / np.maximum(self._steps, 1), 0, 1)

    @functools.cached_property
    def _possible(self) -> np.ndarray:
        """`(panels, panels)` bool, whether one round leads from one to another."""
        masks = np.array([self.prices.mask(self.order[:size]) for size in self.sizes])
        return np.array([(masks * np.asarray(self.prices.waits_for(jnp.asarray(had)))).max(1) == 1 for had in masks])
