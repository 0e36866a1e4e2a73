"""A bundle is a feature with everything that must still be bought before it."""

from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core.prices import Prices, bundle_prices
from rafa_jax._src.core.types import Array, Observation


class Bundles(NamedTuple):
    """One for each feature. They are short lists where they can be, so that a step is not quadratic in the features.

    Attributes:
      listed: `(features, size)`, the features that each may hold.
      held: `(features, size)` bool, which of those it does, each once.
    """

    listed: Array
    held: Array

    @classmethod
    def of(cls, prices: Prices, known: Array) -> Self:
        count, most = prices.requires.shape
        missing = (prices.requires >= 0) & ~known[prices.requires]
        own = jnp.arange(count)[:, None]
        size = sum(most**links for links in range(prices.depth + 1))
        if size**2 > count:
            held = own == own.T
            for _ in range(prices.depth):
                held |= (missing[:, :, None] & held[prices.requires]).any(1)
            return cls(jnp.broadcast_to(own.T, held.shape), held)
        listed, held = own, own >= 0
        for _ in range(prices.depth):
            listed = jnp.hstack([own, listed[prices.requires].reshape(count, -1)])
            held = jnp.hstack([own >= 0, (missing[:, :, None] & held[prices.requires]).reshape(count, -1)])
        earlier = (listed[:, :, None] == listed[:, None]) & held[:, None] & np.tri(size, k=-1, dtype=bool)
        return cls(listed, held & ~earlier.any(-1))

    def offer(self, prices: Prices, seen: Observation) -> tuple[Array, Array]:
        """The price of each, and whether it can still be had."""
        price = bundle_prices(prices, self.held, seen.price, self.listed)
        blocked = seen.known | (self.held & seen.unavailable[self.listed]).any(-1)
        return price, ~blocked & (price <= seen.budget - seen.spent)

    def best_holding(self, scores: Array, least: float) -> Array:
        """For each feature, the highest of `least` and the `scores` of the bundles that hold it."""
        return jnp.full_like(scores, least).at[self.listed].max(jnp.where(self.held, scores[:, None], least))

    def which_best(self, rates: Array) -> Array:
        """For each feature, the first of the bundles that hold it with the highest of `rates`, which are at least 0."""
        top = self.best_holding(rates, 0.0)[self.listed]
        count = len(rates)
        # XLA may compute the rates twice, and round them differently.
        wins = self.held & (rates[:, None] >= (1 - 1e-6) * top)
        return jnp.full(count, count - 1).at[self.listed].min(jnp.where(wins, jnp.arange(count)[:, None], count - 1))

    def members(self, which: Array) -> Array:
        """`(len(which), features)` bool, for the bundles of these features."""
        places = self.listed[which, :, None] == jnp.arange(len(self.listed))
        return (places & self.held[which, :, None]).any(1)
