"""Greedy policies: the most information for the money."""

from collections.abc import Callable

import jax.numpy as jnp

from rafa_jax._src.core.distributions import Ranked
from rafa_jax._src.core.policy import Policy, View
from rafa_jax._src.core.types import Array, Cells, Memory
from rafa_jax._src.parts.mixture.model import Mixture
from rafa_jax._src.parts.policies.bundles import Bundles

SHARPNESS = 8.0  # A score is this many times the log of the gain for each unit of price.


def offers(view: View, gains: Array) -> tuple[Array, Array]:
    """For each feature, the gain and the price of the best plan that starts with it.

    A plan is a feature with its missing prerequisites, so a dull test gets credit for what it unlocks.
    """
    observation = view.observation
    prices = view.prices
    if not prices.requires.size:
        return gains, observation.price
    plans = Bundles.of(prices, observation.known)
    price, possible = plans.offer(prices, observation)
    gain = view.joint_gain(gains[plans.listed], plans.held)
    best = plans.which_best(jnp.where(possible, rate_of(gain, price), 0.0))
    return gain[best], price[best]


def rate_of(gain: Array, price: Array) -> Array:
    return (gain + 1e-9) / jnp.maximum(price, 1e-6)


def _worth_buying(view: View, scores: Array, gain: Array, price: Array) -> Ranked:
    legal = view.observation.legal
    if view.error_cost is None:
        return Ranked(scores, legal)
    worth = legal & (view.risk() * gain / view.entropy() >= price)
    return Ranked(scores, worth, ~worth.any())


class Greedy(Policy):
    """Buys the highest expected gain (eq. 4) per unit of price.

    With an error cost, a purchase is taken to remove the same share of the risk as of the entropy, and only those
    that save more than they cost are considered.
    """

    @property
    def anytime(self) -> bool:
        return True

    def choose(self, memory: Memory, view: View) -> Ranked:
        gain, price = offers(view, view.gains())
        return _worth_buying(view, SHARPNESS * jnp.log(rate_of(gain, price)), gain, price)


class Decorrelated(Policy):
    """A greedy `policy` that discounts a feature by its largest squared correlation with a cell already seen.

    A mixture takes columns to be independent within a component, so it overrates one that nearly repeats another.

    Attributes:
      overlap: `(columns, features)`, how much a seen column lowers the log of a feature's gain.
    """

    policy: Policy
    overlap: Array

    @property
    def anytime(self) -> bool:
        return self.policy.anytime

    def start(self) -> Memory:
        return self.policy.start(), jnp.zeros(self.overlap.shape[1])

    def update(self, memory: Memory, cells: Cells) -> Memory:
        overlaps = jnp.where(cells.present[:, None], self.overlap[cells.columns], 0.0)
        return self.policy.update(memory[0], cells), jnp.maximum(memory[1], overlaps.max(0))

    def choose(self, memory: Memory, view: View) -> Ranked:
        ranked = self.policy.choose(memory[0], view)
        assert isinstance(ranked, Ranked)
        return ranked.replace(scores=ranked.scores - SHARPNESS * memory[1])


def with_core(policy: Policy, change: Callable[[Policy], Policy]) -> Policy:
    """`change(policy)`, under any discount that `policy` has."""
    return policy.replace(policy=change(policy.policy)) if isinstance(policy, Decorrelated) else change(policy)


class Thrifty(Greedy):
    """Greedy, but it stops once no feature gives `least_rate` nats for each unit of the user's currency."""

    least_rate: Array

    def choose(self, memory: Memory, view: View) -> Ranked:
        ranked = super().choose(memory, view)
        gain, price = offers(view, view.gains())
        worth = ranked.legal & (gain >= self.least_rate * view.prices.unit * price)
        return Ranked(ranked.scores, worth, ~worth.any())


class EntropyPenalised(Policy):
    """A teacher that is greedy for the detector's reward too: eq. 4, less `weight` times the feature's own entropy.

    The mixture's expected log likelihood stands in for the detector's log density. Once the class is settled, this
    buys what is predictable, which PPO alone would never sample after a warm start that buys only information.
    """

    weight: Array

    def choose(self, memory: Memory, view: View) -> Ranked:
        if not isinstance(view.surrogate, Mixture):
            return Greedy().choose(memory, view)
        _, entropies, gains = view.surrogate.forecast(view.belief, view.observation)
        gain, price = offers(view, view._by_feature(gains))
        penalty = self.weight * view.prices.by_feature(entropies).sum(-1)
        return _worth_buying(view, SHARPNESS * jnp.log(rate_of(gain + penalty.max() - penalty, price)), gain, price)


class MostUncertain(Policy):
    """Buys the feature of highest imputed variance, unless it mostly repeats the cells seen.

    Attributes:
      overlap: `(columns, columns)`, how much a seen column lowers the log of another's worth.
      bonus: `(columns,)`, added to the variance. It keeps a column in play once the surrogate is sure of it, and only
        such a column can show the surrogate to be wrong.
    """

    overlap: Array
    bonus: Array

    @property
    def anytime(self) -> bool:
        return True

    def choose(self, memory: Memory, view: View) -> Ranked:
        observation = view.observation
        _, spread = view.imputations()
        by_column = jnp.maximum(spread**2 + self.bonus, 0.0) * jnp.exp(-(observation.seen @ self.overlap))
        worth = view.prices.by_feature(by_column).sum(-1)
        return Ranked(SHARPNESS * jnp.log(rate_of(worth, observation.price)), observation.legal)
