"""A product of two experts: the mixture, which is right early, and a network, which is right late."""

import jax
import jax.numpy as jnp

from rafa_jax._src.core.surrogate import Surrogate
from rafa_jax._src.core.types import Array, Belief, Cells, Evidence
from rafa_jax._src.surrogates.mixture import Mixture

_FLOOR = 14.0


class ProductOfExperts(Surrogate):
    """Gains are the mixture's, for the product's class probabilities: alone it grows too sure to tell what would help.

    Attributes:
      weights: `(counts, 2)`, each expert's exponent for the number of cells seen; the last row serves all above.
    """

    mixture: Mixture
    network: Surrogate
    weights: Array

    def start(self) -> Belief:
        return self.mixture.start(), self.network.start()

    def update(self, belief: Belief, cells: Cells) -> Belief:
        return self.mixture.update(belief[0], cells), self.network.update(belief[1], cells)

    def opinions(self, belief: Belief, evidence: Evidence) -> Array:
        """`(2, classes)` log probabilities, softly bounded so that neither expert has a veto."""
        each = jnp.stack([self.mixture.log_probs(belief[0]), self.network.log_probs(belief[1], evidence)])
        return -_FLOOR * jnp.log1p(-each / _FLOOR)

    def log_probs(self, belief: Belief, evidence: Evidence) -> Array:
        weights = self.weights[jnp.minimum(evidence.count, len(self.weights) - 1)]
        return jax.nn.log_softmax(weights @ self.opinions(belief, evidence))

    def log_likelihood(self, belief: Belief, evidence: Evidence) -> Array:
        return self.mixture.log_likelihood(belief[0])

    def gains(self, belief: Belief, evidence: Evidence) -> Array:
        return self.mixture.gains(self._reweighted(belief, evidence), evidence)

    def impute(self, belief: Belief, evidence: Evidence) -> tuple[Array, Array]:
        return self.mixture.impute(self._reweighted(belief, evidence), evidence)

    def _reweighted(self, belief: Belief, evidence: Evidence) -> Array:
        return jax.nn.log_softmax(belief[0]) + self.log_probs(belief, evidence)[:, None]
