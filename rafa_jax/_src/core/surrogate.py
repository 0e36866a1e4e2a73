"""The interface of every surrogate."""

from collections.abc import Callable

import jax
import jax.numpy as jnp

from rafa_jax._src.core.masks import entropy
from rafa_jax._src.core.types import Array, Belief, Cells, Component, Evidence, Tree


class Surrogate(Component):
    """Turns evidence into a belief about the class. A subclass needs only `log_probs`.

    `start` and `update` let it carry a belief from step to step, so that a purchase costs less than starting over.
    """

    trial_values = (-1.0, 0.0, 1.0)  # The encoded values that the default `gains` try in each column.

    def start(self) -> Belief:
        """The belief before anything is seen."""
        return ()

    def update(self, belief: Belief, cells: Cells) -> Belief:
        """The belief after any number of new cells. Absent cells must leave it as it is."""
        return belief

    def log_probs(self, belief: Belief, evidence: Evidence) -> Array:
        """`log p(y | x_o)`, `(classes,)`."""
        raise NotImplementedError

    def log_likelihood(self, belief: Belief, evidence: Evidence) -> Array:
        """`log p(x_o)`. A surrogate with no density finds all evidence equally likely."""
        return jnp.zeros(())

    def gains(self, belief: Belief, evidence: Evidence) -> Array:
        """Eq. 4, `I(y; x_j | x_o)` in nats, `(columns,)`.

        By default a column is taken to hold each of `trial_values` equally often, which suits standardised numbers.
        """
        values = jnp.asarray(self.trial_values)
        chances = jnp.full(len(values), 1 / len(values))
        columns = jnp.arange(len(evidence.seen))
        gains = jax.lax.map(lambda j: self.probed_gain(belief, evidence, j, values, chances), columns, batch_size=16)
        return jnp.where(evidence.seen, 0.0, jnp.maximum(gains, 0.0))

    def feature_gains(self, belief: Belief, evidence: Evidence) -> Array | None:
        """The same for whole features, `(features,)`, if it knows them. With None, the columns' gains are joined."""
        return None

    def probed_gain(self, belief: Belief, evidence: Evidence, column: Array, values: Array, chances: Array) -> Array:
        """The information between the answer and a `column` that holds these `values` with these `chances`."""

        def shown(value: Array) -> Array:
            cells = Cells.holding(column[None], value[None])
            return self.log_probs(self.update(belief, cells), evidence.plus(cells))

        answers = jax.vmap(shown)(values)
        mean = (chances[:, None] * jnp.exp(answers)).sum(0)
        return entropy(jnp.log(mean + 1e-12)) - (chances * entropy(answers)).sum()

    def entropy(self, belief: Belief, evidence: Evidence) -> Array:
        """`H(y | x_o)` according to the model that `gains` come from, which bounds them."""
        return entropy(self.log_probs(belief, evidence))

    def impute(self, belief: Belief, evidence: Evidence) -> tuple[Array, Array]:
        """The mean and standard deviation of `p(x_j | x_o)`, each `(columns,)`."""
        raise NotImplementedError(f"{type(self).__name__} cannot impute; give it an `impute` method.")

    @property
    def imputes(self) -> bool:
        """Whether it has an `impute` of its own."""
        return type(self).impute is not Surrogate.impute

    def absorb(self, cells: Cells, columns: int) -> tuple[Belief, Evidence]:
        """The arguments of the methods above, for cells that arrive all at once."""
        return self.update(self.start(), cells), Evidence.of(cells, columns)


def at_prefixes(function: Callable[[Cells], Tree], trails: Cells, counts: Array) -> Tree:
    """`function` of each trail's first cells, for each of `counts`: `(rows, counts, ...)`, one count at a time."""
    found = jax.lax.map(lambda count: jax.vmap(lambda trail: function(trail.first(count)))(trails), counts)
    return jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), found)
