"""Nested panels: each round widens the panel to whichever is expected to save the most, given the doubt so far."""

import jax
import jax.numpy as jnp

from rafa_jax._src.core.distributions import Ranked
from rafa_jax._src.core.policy import Policy, View
from rafa_jax._src.core.prices import bundle_prices
from rafa_jax._src.core.types import Array, Memory


class NestedPanels(Policy):
    """The doubt is the expected cost of answering with a class now. Its `knots` are roots of shares of the worst error.

    Attributes:
      rank: `(features,)`, the order in which they join the panels.
      sizes: `(panels,)`, rising. The first holds only what is free.
      knots: `(panels, knots)`, for a case that has had each panel.
      savings: `(rounds left, panels, panels, knots)`, the share of the doubt that going from one panel to another
        saves, after the bills of any later rounds.
      billed: `(panels, panels)`, the share of that step's price that is paid, since a blank may be free.
    """

    rank: Array
    sizes: Array
    knots: Array
    savings: Array
    billed: Array

    learnt_money = True

    def choose(self, memory: Memory, view: View) -> Ranked:
        wanted = self.choose_round(memory, view) & view.observation.legal
        return Ranked(-30.0 * self.rank, wanted, ~wanted.any())

    def choose_round(self, memory: Memory, view: View) -> Array:
        prices, seen = view.prices, view.observation
        if view.error_cost is None:
            return ~seen.known
        lost = seen.unavailable
        for _ in range(prices.depth):
            lost |= ~seen.known & (lost[prices.requires] & (prices.requires >= 0)).any(-1)
        lacking = (self.rank < self.sizes[:, None]) & ~seen.known & ~lost
        had = jnp.maximum((~lacking.any(1)).sum() - 1, 0)
        price = bundle_prices(prices, lacking, seen.price)
        waits = jnp.where(lacking, prices.waits_for(seen.known), 0).max(1)
        possible = (waits == 1) & (price <= seen.budget - seen.spent)

        costs = view.error_cost[:, : len(view.log_probs)]
        doubt = (jnp.exp(view.log_probs) @ costs).min()
        rounds = len(self.savings) if seen.waits_left is None else jnp.clip(seen.waits_left, 1, len(self.savings))
        place = jnp.sqrt(doubt / (costs.max() + 1e-9))
        shares = jax.vmap(jnp.interp, (None, None, 0))(place, self.knots[had], self.savings[rounds - 1, had])
        net = jnp.where(possible, doubt * shares - self.billed[had] * price, -jnp.inf)
        is_owed = (seen.legal & prices.mask(prices.mandatory)).any()
        buys = possible.any() & ((net.max() > 0) | is_owed)
        return (lacking[net.argmax()] & buys) | (lacking[-1] & prices.free & seen.legal)
