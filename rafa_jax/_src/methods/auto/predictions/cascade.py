"""A policy for a few voters, by dynamic programming over the set that was asked and the doubt that is left."""

import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core.distributions import Ranked
from rafa_jax._src.core.policy import Policy, View
from rafa_jax._src.core.prices import Prices
from rafa_jax._src.core.types import Array, Memory

KNOTS = np.linspace(0, 1, 12, dtype=np.float32)  # Roots of the doubt, since a small one may be worth a purchase.
_BUDGETS = 12
_STAKES_IN_BUDGETS = 20.0  # With no error cost, prices only decide among plans that are about as accurate.
_BEST = 30.0
_NEVER = 1e30


def all_sets(voters: int) -> np.ndarray:
    """`(sets, voters)` bool. A set's number has a bit for each voter."""
    return np.arange(2**voters)[:, None] >> np.arange(voters) & 1 > 0


class Cascade(Policy):
    """Asks the voter whose best plan saves the most, and stops when none would save its price.

    The doubt is the risk as a share of the stakes, which are the most that the safest answer can cost. The tables hold
    no money: the plans are made from the prices, the error cost and the budget of the view.

    Attributes:
      features: `(voters,)`.
      removed: `(sets, voters, knots)`, the doubt that asking a voter removes.
      moves: `(sets, voters, knots, knots)`, the weight of each knot in the doubt after that.
      budget: That of training, less what is mandatory, in price units. It gets plans of its own.
      rank: `(features,)`, the order in which the rest of a budget is spent when no error cost says to stop.
    """

    features: Array
    removed: Array
    moves: Array
    budget: Array
    rank: Array

    def in_units(self, old: Prices, new: Prices) -> "Cascade":
        return self.replace(budget=jnp.asarray(np.float32(np.asarray(self.budget) * old.unit / new.unit)))

    def choose(self, memory: Memory, view: View) -> Ranked:
        seen = view.observation
        bills = self._bills(view.prices)
        cheapest = jnp.where(bills > 0, bills, _NEVER).min()
        dearest = jnp.where(bills < _NEVER, bills, 0).max() + 1
        budgets = jnp.minimum(cheapest, dearest) ** np.linspace(1, 0, _BUDGETS) * dearest ** np.linspace(0, 1, _BUDGETS)
        budgets = jnp.sort(jnp.append(budgets, self.budget))
        if view.error_cost is None:
            stakes = _STAKES_IN_BUDGETS * budgets
            doubt = 1 - jnp.exp(view.log_probs.max())
        else:
            stakes = jnp.full_like(budgets, view.error_cost.max(0).min())
            doubt = view.risk() / (stakes[0] + 1e-20)
        later = self._savings(bills, budgets, stakes)

        bits = 2 ** np.arange(len(self.features), dtype=np.int32)
        asked = (seen.known[self.features] * bits).sum()
        # The plans are those for the largest budget that the case can still keep to.
        level = jnp.maximum((budgets <= seen.budget - seen.spent + self._bills(view.prices, False)[asked]).sum() - 1, 0)
        passed = jnp.clip((doubt - KNOTS[:-1] ** 2) / np.diff(KNOTS**2), 0, 1)
        near = -jnp.diff(passed, prepend=1.0, append=0.0)
        ahead = (self.moves[asked] * later[asked | bits, :, level][:, None]).sum(-1)
        savings = ((stakes[level] * self.removed[asked] + ahead) * near).sum(-1) - seen.price[self.features]
        savings = jnp.where(seen.legal[self.features], savings, -_NEVER)
        pays = savings.max() > 0
        best = pays & (jnp.arange(len(self.rank)) == self.features[savings.argmax()])
        return Ranked(_BEST * jnp.where(best, 1, -self.rank), seen.legal, view.error_cost is not None and ~pays)

    def _bills(self, prices: Prices, only_possible: bool = True) -> Array:
        """Of each set. One that lacks a prerequisite, or holds a withdrawn feature, is not possible."""
        sets = all_sets(len(self.features))
        fees = ((sets[..., None] & prices.charges[self.features]).any(1) * prices.fee).sum(1)
        bills = ((sets * prices.cost[self.features]).sum(1) + fees).astype(jnp.float32)
        if not only_possible:
            return bills
        needed = prices.requires[self.features]
        at_hand = (needed < 0) | jnp.asarray(prices.mask(prices.first))[needed]
        held = (sets[:, None, None] & (needed[..., None] == self.features)).any(-1)
        possible = (at_hand | held).all(-1) & ~jnp.asarray(prices.mask(prices.withdrawn))[self.features]
        return jnp.where((possible | ~sets).all(1), bills, _NEVER)

    def _savings(self, bills: Array, budgets: Array, stakes: Array) -> Array:
        """`(sets, knots, budgets)`: what the best plan saves over stopping, from the largest sets down."""
        voters = len(self.features)
        sets = all_sets(voters)
        savings = jnp.zeros((len(sets), len(KNOTS), len(budgets)))
        for size in range(voters - 1, 0, -1):
            own = np.flatnonzero(sets.sum(1) == size)[:, None]
            others = np.nonzero(~sets[own[:, 0]])[1].reshape(len(own), -1)
            after = own | 1 << others
            each = self.removed[own, others][..., None] * stakes + self.moves[own, others] @ savings[after]
            each -= (bills[after] - bills[own])[..., None, None]
            best = jnp.where(bills[after][..., None, None] <= budgets, each, 0.0).max(1)
            savings = savings.at[own[:, 0]].set(jnp.maximum(best, 0))
        return savings
