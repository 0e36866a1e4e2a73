"""Decision trees as arrays: one tree that predicts and buys, and boosted trees."""

import jax
import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core.distributions import Ranked
from rafa_jax._src.core.policy import Policy, View
from rafa_jax._src.core.regressor import leaves_of
from rafa_jax._src.core.surrogate import Surrogate
from rafa_jax._src.core.types import Array, Belief, Evidence, Memory, static
from rafa_jax._src.parts.policies.bundles import Bundles
from rafa_jax._src.parts.policies.greedy import SHARPNESS


class DecisionTree(Surrogate):
    """Every array has one entry for each node, the root first.

    Attributes:
      column: The column that a node tests, or -1 at a leaf.
      threshold: Values up to it go left.
      parent: The root is its own.
      is_left: Which child a node is.
      share: Of its parent's training rows.
      probs: `(nodes, classes)`.
    """

    column: Array
    threshold: Array
    parent: Array
    is_left: Array
    share: Array
    probs: Array
    depth: int = static()

    def reach(self, evidence: Evidence, passable: Array | bool = True) -> Array:
        """The probability of arriving at each node. An unseen column that is `passable` splits it as training did."""
        tested = self.column[self.parent]
        agrees = (evidence.values[tested] <= self.threshold[self.parent]) == self.is_left
        unseen = self.share * jnp.broadcast_to(passable, evidence.seen.shape)[tested]
        reach = jnp.where(jnp.arange(len(tested)) == 0, 1.0, jnp.where(evidence.seen[tested], agrees, unseen))

        def doubled(_: int, span: tuple[Array, Array]) -> tuple[Array, Array]:
            """From the product over the edges up to an ancestor, to that over twice as many."""
            reach, ancestor = span
            return reach * reach[ancestor], ancestor[ancestor]

        return jax.lax.fori_loop(0, self.depth.bit_length(), doubled, (reach, self.parent))[0]

    def log_probs(self, belief: Belief, evidence: Evidence) -> Array:
        return jnp.log((self.reach(evidence) * (self.column < 0)) @ self.probs)


class BoostedTrees(Surrogate):
    """Gradient-boosted trees trained with NaN for what was not bought.

    Attributes:
      nodes: `(all nodes, 4)`: the column, and the next node if the value is low, high or unseen. A leaf loops.
      threshold: `(all nodes,)`, the highest value that counts as low.
      value: `(all nodes,)`, what a leaf adds to its class's logit.
      roots: `(rounds, outputs)`.
      baseline: `(outputs,)`.
      outputs: `(outputs, classes)`, which class each output serves.
      offset: `(classes,)`, very low for a class that training did not see.
    """

    nodes: Array
    threshold: Array
    value: Array
    roots: Array
    baseline: Array
    outputs: Array
    offset: Array
    depth: int = static()

    def reweighted(self, weights: np.ndarray) -> "BoostedTrees":
        """For rows in which each class is so many times as common as in training."""
        return self.replace(offset=jnp.asarray(np.float32(np.asarray(self.offset) + np.log(weights / weights.min()))))

    def shaped_like(self, larger: "BoostedTrees") -> "BoostedTrees":
        """With nodes that are never reached, so that both share a compilation."""

        def padded(array: Array) -> Array:
            spare = max(len(larger.value) - len(array), 0)
            return jnp.asarray(np.pad(np.asarray(array), [(0, spare)] + [(0, 0)] * (array.ndim - 1)))

        depth = max(self.depth, larger.depth)
        return self.replace(
            nodes=padded(self.nodes), threshold=padded(self.threshold), value=padded(self.value), depth=depth
        )

    def log_probs(self, belief: Belief, evidence: Evidence) -> Array:
        values = jnp.where(evidence.seen, evidence.values, jnp.nan)
        leaves = leaves_of(self.nodes, self.threshold, self.roots, self.depth, values)
        return jax.nn.log_softmax((self.baseline + self.value[leaves].sum(0)) @ self.outputs + self.offset)


class FollowTree(Policy):
    """Past a test that cannot be had, both branches stay open, and it buys what most of their probability waits for.

    Attributes:
      owner: `(columns,)`, the feature that reveals each column.
    """

    tree: DecisionTree
    owner: Array

    learnt_money = True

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
        return Ranked(SHARPNESS * jnp.log(wanted + 1e-6), observation.legal, demand.sum() < 0.1)
