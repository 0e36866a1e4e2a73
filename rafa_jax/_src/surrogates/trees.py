"""Decision trees as arrays: one tree that averages over what is unseen, and boosted trees that route it."""

import jax
import jax.numpy as jnp

from rafa_jax._src.core.surrogate import Surrogate
from rafa_jax._src.core.types import Array, Belief, Evidence, static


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
        edge = jnp.where(evidence.seen[tested], agrees, unseen).at[0].set(1.0)
        return jax.lax.fori_loop(0, self.depth, lambda _, reach: reach[self.parent] * edge, edge)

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

    def log_probs(self, belief: Belief, evidence: Evidence) -> Array:
        values = jnp.where(evidence.seen, evidence.values, jnp.nan)

        def descend(_: int, at: Array) -> Array:
            column, low, high, unseen = jnp.moveaxis(self.nodes[at], -1, 0)
            return jnp.where(
                jnp.isnan(values[column]), unseen, jnp.where(values[column] <= self.threshold[at], low, high)
            )

        leaves = jax.lax.fori_loop(0, self.depth, descend, self.roots)
        return jax.nn.log_softmax((self.baseline + self.value[leaves].sum(0)) @ self.outputs + self.offset)
