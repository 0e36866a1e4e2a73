"""The surrogate of active instance recognition, where the answer is the row itself."""

import jax.numpy as jnp

from rafa_jax._src.core.surrogate import Surrogate
from rafa_jax._src.core.types import Array, Belief, Cells, Evidence
from rafa_jax._src.parts.flow.model import Flow

_PRECISION = 0.1


class Reconstructor(Surrogate):
    """Imputes with a `flow` of one class, or without one with `guide`, which also gives the likelihoods."""

    flow: Flow | None
    guide: Surrogate

    def start(self) -> Belief:
        return self.guide.start()

    def update(self, belief: Belief, cells: Cells) -> Belief:
        return self.guide.update(belief, cells)

    def log_probs(self, belief: Belief, evidence: Evidence) -> Array:
        return jnp.zeros(1)

    def log_likelihood(self, belief: Belief, evidence: Evidence) -> Array:
        return self.guide.log_likelihood(belief, evidence)

    def impute(self, belief: Belief, evidence: Evidence) -> tuple[Array, Array]:
        return self.guide.impute(belief, evidence) if self.flow is None else self.flow.impute((), evidence)

    def gains(self, belief: Belief, evidence: Evidence) -> Array:
        """The information in a Gaussian of each column's spread, read to a tenth."""
        return 0.5 * jnp.log1p((self.impute(belief, evidence)[1] / _PRECISION) ** 2)

    def entropy(self, belief: Belief, evidence: Evidence) -> Array:
        return self.gains(belief, evidence).sum()


def unseen_log_density(flow: Flow, x: Array, seen: Cells, dither: Array | float = 0.5) -> Array:
    """`log p(x_u | x_o) / |u|`, whose change at each purchase is the corrected eq. A.3."""
    unseen = Cells.holding(jnp.arange(len(x)), x).only(~Evidence.of(seen, len(x)).seen)
    return flow.log_density(unseen, seen, jnp.int32(0), dither) / jnp.maximum(unseen.present.sum(), 1)
