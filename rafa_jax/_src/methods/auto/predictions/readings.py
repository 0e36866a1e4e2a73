"""Reads the features that are predictions back from their encoded columns, all in one form."""

import jax
import jax.numpy as jnp

from rafa_jax._src.core.types import Array, Component

CONFIDENCES = 2
_LEAST_PROBABILITY = 1e-9


class Readings(Component):
    """Each prediction has a slot for each class, and then `CONFIDENCES` more. A slot maps a column through a table.

    An answer is read as a probability of 1 for its class. A confidence is read as its rank, from -1 to 1.

    Attributes:
      features: `(predictions,)`.
      columns: `(predictions, slots)`, padded with -1.
      encoded: `(predictions, slots, knots)`, rising.
      meant: `(predictions, slots, knots)`, what those encoded values stand for.
      is_log: `(predictions,)` bool, whether the classes' slots hold logits and not probabilities.
    """

    features: Array
    columns: Array
    encoded: Array
    meant: Array
    is_log: Array

    def __call__(self, values: Array, seen: Array) -> tuple[Array, Array, Array]:
        """For each prediction in one row: whether it was seen, its probabilities, and the ranks of its confidences."""
        present = (self.columns >= 0) & seen[self.columns]
        meant = jax.vmap(jax.vmap(jnp.interp))(values[self.columns], self.encoded, self.meant)
        scores, scored = meant[:, :-CONFIDENCES], present[:, :-CONFIDENCES]
        odds = jnp.where(self.is_log[:, None], jax.nn.softmax(scores, where=scored), jnp.maximum(scores, 0))
        odds = jnp.where(scored, odds, 0.0) + _LEAST_PROBABILITY
        return scored.any(1), odds / odds.sum(1, keepdims=True), (meant * present)[:, -CONFIDENCES:]
