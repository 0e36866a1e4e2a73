"""A teacher compiled into a decision tree, with a small network for the cases that leave the tree."""

import functools

import jax
import jax.numpy as jnp

from rafa_jax._src.core.distributions import Ranked
from rafa_jax._src.core.masks import MASKED, first_max
from rafa_jax._src.core.policy import Policy, View
from rafa_jax._src.core.prices import Prices
from rafa_jax._src.core.types import STOP, Array, Cells, Component, Memory, Observation, Params, Tree, as_values, static
from rafa_jax._src.parts.mixture.model import levels_of
from rafa_jax._src.parts.mlp.network import SetNetwork, centred

OFF_TREE = -2
_OVERRULING = 1e3


class PurchaseTree(Component):
    """Node 0 is the root. The last node is `OFF_TREE`, and leads to itself.

    Attributes:
      features: `(nodes,)`, what each asks for, or `STOP`, or `OFF_TREE`.
      children: `(nodes, levels + 1)`, the next node for each level of the value, and last for a blank.
      cuts: `(features, levels - 1)`, the bounds between the levels of the mean of a feature's columns.
    """

    features: Array
    children: Array
    cuts: Array

    def follow(self, prices: Prices, observation: Observation) -> tuple[Array, Array]:
        """What the first node not yet answered asks for, and its depth."""

        def answered(place: tuple[Array, Array]) -> Array:
            feature = self.features[place[0]]
            return (feature >= 0) & (observation.known[feature] | observation.unavailable[feature])

        def descend(place: tuple[Array, Array]) -> tuple[Array, Array]:
            feature = self.features[place[0]]
            columns = prices.columns[feature]
            seen = (columns >= 0) & observation.seen[columns]
            mean = jnp.where(seen, observation.values[columns], 0.0).sum() / jnp.maximum(seen.sum(), 1)
            branch = jnp.where(observation.known[feature], levels_of(self.cuts[feature], mean), -1)
            return self.children[place[0], branch], place[1] + 1

        node, depth = jax.lax.while_loop(answered, descend, (jnp.int32(0), jnp.int32(0)))
        return self.features[node], depth


class CompiledPolicy(Policy):
    """Follows `tree` as far as it goes, and then the network's ranking.

    The network runs once `lead` cells are seen, and again after each `stride` more. In between, each cell seen adds a
    learnt row to the ranking, which keeps the purchases of one pass from repeating each other. That row is a polynomial
    in the cell's value.

    Attributes:
      params: The `network`'s weights, and the polynomials' coefficients as `overlap`, `(columns, terms * candidates)`.
      candidates: The features that the network ranks. Its outputs are their scores, the stop logit and class logits.
    """

    tree: PurchaseTree
    params: Params
    candidates: Array
    network: SetNetwork = static()
    lead: int = static(0)
    stride: int = static(1)
    stops: bool = static(False)

    learnt_money = True

    @property
    def anytime(self) -> bool:
        return True

    def last_pass(self, count: Array) -> Array:
        """How many of `count` cells the network has read."""
        return jnp.where(count < self.lead, 0, count - (count - self.lead) % self.stride)

    def replay(self, trail: Cells, counts: Array) -> tuple[Array, Array, Array]:
        """After each of `counts` cells of `trail`: the candidates' scores, the stop logit and the class logits."""
        read = self.last_pass(counts)
        outputs = self._outputs(self.network.apply(self.params["network"], trail, read, method="prefix_totals"), read)
        places = jnp.arange(len(trail.present))
        since = (places >= read[:, None]) & (places < counts[:, None]) & trail.present
        size = len(self.candidates)
        scores = outputs[:, :size] + since.astype(jnp.float32) @ self._overlaps(trail.columns, trail.values)
        return scores, outputs[:, size], outputs[:, size + 1 :]

    def choose(self, memory: Memory, view: View) -> Ranked:
        observation = view.observation
        scores, stop_logit, _ = (part[0] for part in self.replay(observation.trail, observation.count[None]))
        feature, _ = self.tree.follow(view.prices, observation)
        ranking = jnp.full(view.prices.features, -_OVERRULING).at[self.candidates].set(scores)
        ranking = jnp.where(jnp.arange(len(ranking)) == feature, _OVERRULING, ranking)
        if not self.stops or view.error_cost is None:
            return Ranked(ranking, observation.legal)
        on_tree = (feature >= 0) & observation.legal[feature]
        return Ranked(ranking, observation.legal, (feature == STOP) | (~on_tree & (stop_logit > 0)))

    @property
    def longest_shortcut(self) -> int:  # type: ignore[override]
        return len(self.candidates)

    def shortcut(self, prices: Prices, x: Array, steps: int) -> Array:
        """A look-up a step and a pass of the network for each stride, with nothing kept for the features not bought."""
        width = prices.columns.shape[1]
        tree = self.tree
        passes = [0, *(step for step in range(max(self.lead // width, 1), steps) if self._reads_at(step * width))]

        def buy(carry: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], tuple[Array, Array]]:
            node, scores = carry
            asked = tree.features[node]
            feature = jnp.where(asked >= 0, asked, self.candidates[first_max(scores)])
            columns = prices.columns[feature]
            values = as_values(x[columns])
            scores = jnp.where(self.candidates == feature, MASKED, scores + self._overlaps(columns, values).sum(0))
            return (tree.children[node, levels_of(tree.cuts[feature], values.mean())], scores), (feature, values)

        node = jnp.int32(0)
        total: Tree = jnp.zeros(self.network.memory)
        scores = jnp.zeros(len(self.candidates))
        order = []
        for first, last in zip(passes, [*passes[1:], steps], strict=True):
            fresh = self._outputs(total, jnp.int32(first * width))[: len(scores)]
            scores = jnp.where(scores < MASKED / 2, MASKED, fresh)
            (node, scores), (features, values) = jax.lax.scan(buy, (node, scores), None, last - first)
            cells = Cells(prices.columns[features].ravel(), values.ravel(), jnp.ones(values.size, bool))
            total += self.network.apply(self.params["network"], cells, method="total")
            order.append(features)
        return jnp.concatenate(order)

    def _overlaps(self, columns: Array, values: Array) -> Array:
        table = self.params["overlap"].reshape(-1, len(self.candidates))
        terms = len(table) // self.network.layout.columns
        value = centred(self.network.layout, values)[:, None]
        return functools.reduce(jnp.add, (value**i * table[terms * columns + i] for i in range(terms)))

    def _reads_at(self, count: int) -> bool:
        return (count - self.lead) % self.stride == 0

    def _outputs(self, total: Tree, count: Array) -> Array:
        return self.network.apply(self.params["network"], total, jnp.log1p(count)[..., None], method="decode")[0]
