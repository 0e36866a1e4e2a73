"""A decision tree as a policy: buy what the path needs, and stop at a leaf."""

import jax.numpy as jnp

from rafa_jax._src import costs
from rafa_jax._src.policies.base import Policy, View
from rafa_jax._src.policies.distributions import Ranked
from rafa_jax._src.surrogates.trees import DecisionTree
from rafa_jax._src.types import Array, Tree


class FollowTree(Policy):
    """Past a test that cannot be had, both branches stay open, and it buys what most of their probability waits for.

    Attributes:
      owner: `(columns,)`, the feature that reveals each column.
    """

    tree: DecisionTree
    owner: Array

    def choose(self, memory: Tree, view: View) -> Ranked:
        observation, prices, tree = view.observation, view.prices, self.tree
        possible, plans = observation.legal, None
        if prices.depth:
            plans = costs.bundles(prices, observation.known)
            affordable = costs.bundle_prices(prices, plans, observation.price) <= observation.budget - observation.spent
            possible = affordable & ~observation.known & ~(plans & observation.unavailable).any(-1)
        waiting = tree.reach(observation, ~possible[self.owner]) * (tree.column >= 0)
        demand = jnp.zeros(prices.features).at[self.owner[tree.column]].add(waiting) * possible
        wanted = demand if plans is None else demand @ plans
        return Ranked(8 * jnp.log(wanted + 1e-6), observation.legal, demand.sum() < 0.1)
