"""Policies that plan several purchases ahead, and buy on while some plan is worth its price."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core.distributions import Ranked
from rafa_jax._src.core.masks import MASKED, first_max
from rafa_jax._src.core.policy import Policy, View
from rafa_jax._src.core.prices import bundle_prices
from rafa_jax._src.core.types import Array, Memory, Observation, static
from rafa_jax._src.parts.policies.bundles import Bundles
from rafa_jax._src.parts.policies.greedy import SHARPNESS, rate_of
from rafa_jax._src.parts.policies.worth import worth

USUAL_OPTIMISM = 2.0  # Plans are short, and do not adapt, so they understate what buying on is worth.
_LONGEST_PLAN = 8
_FREE = 1e-6


class Plans(NamedTuple):
    """A few sets of further purchases: what each would tell of the `entropy`, and its price, infinite if impossible."""

    gain: Array
    price: Array
    entropy: Array

    def least_optimism(self, probs: Array, error_cost: Array, ordered: bool) -> Array:
        """The factor by which the best plan's worth falls short of its price. No plan can save more than the risk."""
        saving = worth(probs, error_cost, self.gain, self.entropy, ordered)
        return jnp.where(self.price <= (probs @ error_cost).min(), self.price / (saving + 1e-20), jnp.inf).min()


class Planner(Policy):
    """Buys the most information for the money, counting what a feature unlocks and the others that share its fee.

    With an error cost, it stops when neither the next few purchases nor the most telling one would save their price.
    It holds no money: prices and error costs come from the view.

    Attributes:
      preference: `(features,)`, added to the log of a feature's rate. It keeps the policy near a good fixed panel.
      optimism: Multiplies what a plan is expected to save.
      availability: `(features,)`, multiplies the gains: where asking is charged, the chance of getting a value.
      ordered: Whether the classes are the bins of a number.
    """

    preference: Array
    optimism: Array
    availability: Array
    ordered: bool = static()

    @classmethod
    def of(cls, preference: np.ndarray, availability: np.ndarray | float = 1.0, ordered: bool = False) -> "Planner":
        return cls(
            preference=jax.device_put(preference.astype(np.float32)),
            optimism=jax.device_put(np.float32(USUAL_OPTIMISM)),
            availability=jax.device_put(np.full(len(preference), availability, np.float32)),
            ordered=ordered,
        )

    @property
    def anytime(self) -> bool:
        return True

    def choose(self, memory: Memory, view: View) -> Ranked:
        scores, plans = self.survey(view)
        if view.error_cost is None:
            return Ranked(scores, view.observation.legal)
        needed = plans.least_optimism(jnp.exp(view.log_probs), view.error_cost, self.ordered)
        return Ranked(scores, view.observation.legal, needed > self.optimism)

    def survey(self, view: View) -> tuple[Array, Plans]:
        """Each feature's score as the next purchase, and the plans that decide whether to make one."""
        return self._surveyed(view, view.gains())

    def _surveyed(self, view: View, gains: Array) -> tuple[Array, Plans]:
        seen = view.observation
        prices = view.prices
        left = seen.budget - seen.spent
        gains *= self.availability
        gain = gains
        price = seen.price
        possible = seen.legal
        if prices.depth:
            needs = Bundles.of(prices, seen.known)
            gain = view.joint_gain(gains[needs.listed], needs.held)
            price, possible = needs.offer(prices, seen)
        rate = rate_of(gain, price)
        if prices.fee.size:
            rate = jnp.maximum(rate, _sharing_rates(view, gains) ** 0.8 * rate**0.2)
        scores = jnp.where(possible, jnp.log(rate) + self.preference, MASKED)

        best = jax.lax.top_k(scores, min(_LONGEST_PLAN, prices.features))[1]
        best = jnp.append(best, first_max(jnp.where(possible, gain, -1.0)))
        members = needs.members(best) if prices.depth else best[:, None] == jnp.arange(prices.features)
        members &= possible[best, None]
        growing = jnp.tri(len(best)).at[-1, :-1].set(0)
        members = growing @ members > 0
        bill = bundle_prices(prices, members, seen.price)
        bill = jnp.where(members.any(-1) & (bill <= left), bill, jnp.inf)
        if prices.depth:
            scores = 0.99 * needs.best_holding(scores, MASKED) + 0.01 * scores
        return SHARPNESS * scores, Plans(view.joint_gain(gains, members), bill, view.entropy())


def _sharing_rates(view: View, gains: Array) -> Array:
    """For each feature, the gain for the price of the best group that shares its fee, if it belongs to that group."""
    seen = view.observation
    prices = view.prices
    alone = gains / jnp.maximum(prices.cost, _FREE)
    rate = jnp.zeros(len(prices.fee))
    for _ in range(3):  # Dinkelbach's iteration: those who are below the group's rate leave it.
        members = prices.charges.T & seen.legal & (alone >= rate[:, None])
        bill = bundle_prices(prices, members, seen.price)
        rate = view.joint_gain(gains, members) / jnp.maximum(bill, _FREE)
    return jnp.where(members & (bill <= seen.budget - seen.spent)[:, None], rate[:, None], 0.0).max(0)


def room_ahead(seen: Observation) -> Array:
    """From 0, if the budget pays for just one more purchase, towards 1 if it pays for many."""
    usual_price = jnp.maximum((seen.price * 1.0 * seen.legal).sum() / jnp.maximum(seen.legal.sum(), 1), _FREE)
    return 1 - 0.25 ** jnp.maximum((seen.budget - seen.spent) / usual_price - 1, 0)
