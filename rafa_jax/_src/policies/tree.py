"""A decision tree as a policy: buy what the path needs, and stop at a leaf."""

import jax.numpy as jnp

from rafa_jax._src.core.bundles import Bundles
from rafa_jax._src.core.distributions import Ranked
from rafa_jax._src.core.policy import Policy, View
from rafa_jax._src.core.types import Array, Memory
from rafa_jax._src.surrogates.trees import DecisionTree


class FollowTree(Policy):
    """Past a test that cannot be had, both branches stay open, and it buys what most of their probability waits for.

    Attributes:
      owner: `(columns,)`, the feature that reveals each column.
    """

    tree: DecisionTree
    owner: Array

    def choose(self, memory: Memory, view: View) -> Ranked:
        observation = view.observation
        prices = view.prices
        tree = self.tree
        possible = observation.legal
        plans = None
        if prices.depth:
            plans = Bundles.of(prices, observation.known)
            possible = plans.offer(prices, observation)[1]
        waiting = tree.reach(observation, ~possible[self.owner]) * (tree.column >= 0)
        demand = jnp.zeros(prices.features).at[self.owner[tree.column]].add(waiting) * possible
        wanted = demand if plans is None else jnp.zeros_like(demand).at[plans.listed].add(demand[:, None] * plans.held)
        return Ranked(8 * jnp.log(wanted + 1e-6), observation.legal, demand.sum() < 0.1)
