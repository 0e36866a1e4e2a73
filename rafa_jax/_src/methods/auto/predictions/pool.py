"""Pools predictions with a few weights each, which treat every class alike."""

import jax
import jax.numpy as jnp

from rafa_jax._src.core.surrogate import Surrogate
from rafa_jax._src.core.types import Array, Belief, Evidence
from rafa_jax._src.methods.auto.linear import LinearGaussian
from rafa_jax._src.methods.auto.predictions.readings import Readings


class Pool(Surrogate):
    """Each voter has a calibrated opinion, a log likelihood ratio. It counts for less beside others that overlap it.

    The voters are the predictions, and then some ordinary features, which vote as naive Bayes does.

    Attributes:
      ordinary: The classes' means and spreads in each column.
      ordinary_columns: `(ordinary voters, columns)` bool.
      log_prior: `(classes,)`.
      weights: `(voters, terms)`.
      biases: `(voters, classes)`.
      overlap: `(voters, voters)`. An opinion is divided by 1 plus its overlap with each other that was seen.
    """

    readings: Readings
    ordinary: LinearGaussian
    ordinary_columns: Array
    log_prior: Array
    weights: Array
    biases: Array
    overlap: Array

    def terms(self, values: Array, seen: Array) -> tuple[Array, Array]:
        """Whether each voter was seen, and the terms of its opinion, `(voters, terms, classes)`."""
        voted, probs, ranks = self.readings(values, seen)
        logs = jnp.log(probs)
        sure = jnp.concatenate([ranks, ranks**2], 1)[..., None] * probs[:, None]
        prior = jnp.broadcast_to(self.log_prior, probs.shape)
        terms = jnp.concatenate([jnp.stack([logs / 8, -jnp.log1p(-logs) / 2, probs, prior], 1), sure], 1)
        if len(self.ordinary_columns):
            shown = self.ordinary_columns & seen
            ratios = shown @ self.ordinary.column_log_densities(values)
            terms = jnp.concatenate([terms, jnp.pad(ratios[:, None], [(0, 0), (0, terms.shape[1] - 1), (0, 0)])])
            voted = jnp.append(voted, shown.any(1))
        return voted, terms - terms.mean(-1, keepdims=True)

    def log_probs(self, belief: Belief, evidence: Evidence) -> Array:
        voted, terms = self.terms(evidence.values, evidence.seen)
        opinions = (self.weights[..., None] * terms).sum(1) + self.biases
        shares = voted / (1 + (self.overlap * voted).sum(1))
        return jax.nn.log_softmax(self.log_prior + (shares[:, None] * opinions).sum(0))
