"""The surrogate of active instance recognition, where the answer is the row itself."""

import jax.numpy as jnp

from rafa_jax._src.core.surrogate import Surrogate
from rafa_jax._src.core.types import Array, Cells, Evidence, Tree
from rafa_jax._src.surrogates.flow import Flow

_PRECISION = 0.1


class Reconstructor(Surrogate):
    """Imputes with a `flow` of one class, and takes likelihoods from `guide`."""

    flow: Flow
    guide: Surrogate

    def start(self) -> Tree:
        return self.guide.start()

    def update(self, belief: Tree, cells: Cells) -> Tree:
        return self.guide.update(belief, cells)

    def log_probs(self, belief: Tree, evidence: Evidence) -> Array:
        return jnp.zeros(1)

    def log_likelihood(self, belief: Tree, evidence: Evidence) -> Array:
        return self.guide.log_likelihood(belief, evidence)

    def impute(self, belief: Tree, evidence: Evidence) -> tuple[Array, Array]:
        return self.flow.impute((), evidence)

    def gains(self, belief: Tree, evidence: Evidence) -> Array:
        """The information in a Gaussian of each column's spread, read to a tenth."""
        return 0.5 * jnp.log1p((self.impute(belief, evidence)[1] / _PRECISION) ** 2)

    def entropy(self, belief: Tree, evidence: Evidence) -> Array:
        return self.gains(belief, evidence).sum()


def unseen_log_density(flow: Flow, x: Array, seen: Cells, dither: Array | float = 0.5) -> Array:
    """`log p(x_u | x_o) / |u|`, whose change at each purchase is the corrected eq. A.3."""
    unseen = Cells.holding(jnp.arange(len(x)), x).only(~Evidence.of(seen, len(x)).seen)
    return flow.log_density(unseen, seen, jnp.int32(0), dither) / jnp.maximum(unseen.present.sum(), 1)
