"""A product of two experts: the mixture, which is right early, and a network, which is right late."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from rafa_jax._src.core.masks import first_max
from rafa_jax._src.core.types import Array, Belief, Evidence
from rafa_jax._src.parts.mixture.levels import Levels
from rafa_jax._src.parts.mixture.model import Mixture
from rafa_jax._src.parts.stack.model import Stack

SOFT_FLOOR = -14.0
_NETWORK_SAY = 0.4
_SHARPENING_A_CELL = 0.03
_MOST_SHARPENING = 0.9


class ProductOfExperts(Stack):
    """A stack of the mixture and a network.

    Gains are the mixture's, for the stack's class probabilities: alone it grows too sure to tell what would help.
    """

    @property
    def mixture(self) -> Mixture:
        assert isinstance(self.members[0], Mixture)
        return self.members[0]

    def log_likelihood(self, belief: Belief, evidence: Evidence) -> Array:
        return self.mixture.log_likelihood(belief[0])

    def gains(self, belief: Belief, evidence: Evidence) -> Array:
        return self.mixture.gains(self._reweighted(belief, evidence), evidence)

    def impute(self, belief: Belief, evidence: Evidence) -> tuple[Array, Array]:
        return self.mixture.impute(self._reweighted(belief, evidence), evidence)

    def _reweighted(self, belief: Belief, evidence: Evidence, sharpness: Array | float = 1.0) -> Array:
        return jax.nn.log_softmax(sharpness * belief[0]) + self.log_probs(belief, evidence)[:, None]


class Probed(ProductOfExperts):
    """The mixture names the `shortlist` best columns, and the network is shown each value that they may hold.

    A gain is the weighted geometric mean of the mixture's and of how far those values would move the network.

    Attributes:
      probes: `(columns, coarse levels)`, the value that stands for each level.
    """

    probes: Array = dataclasses.field(kw_only=True)
    shortlist: int = struct.field(pytree_node=False, kw_only=True)

    @classmethod
    def of(cls, product: ProductOfExperts, levels: Levels, shortlist: int) -> "Probed":
        """Each probe is the median of its coarse level."""
        mixture = product.mixture
        mass = np.tensordot(np.exp(mixture.log_emissions), np.exp(mixture.log_weights), 2)
        below = np.cumsum(mass[..., None] * levels.merge, 1)
        probes = np.take_along_axis(levels.centres, (below >= below[:, -1:] / 2).argmax(1), 1)
        return cls(**vars(product), probes=jnp.asarray(probes), shortlist=min(shortlist, len(probes)))

    def gains(self, belief: Belief, evidence: Evidence) -> Array:
        # Tempered EM leaves components broad, so many cells single one out less than they should.
        sharpness = 1 + jnp.minimum(_SHARPENING_A_CELL * evidence.count, _MOST_SHARPENING)
        chances, _, gains = self.mixture.forecast(self._reweighted(belief, evidence, sharpness), evidence)
        best = _largest(gains, self.shortlist)

        def movement(column: Array, chances: Array) -> Array:
            chances = jnp.append(chances, jnp.maximum(1 - chances.sum(), 0.0))
            return self.members[1].probed_gain(belief[1], evidence, column, self.probes[column], chances)

        moved = jax.vmap(movement, (0, 1))(best, chances[:, best])
        factors = (jnp.maximum(moved, 1e-8) / jnp.maximum(gains[best], 1e-8)) ** _NETWORK_SAY
        return gains * jnp.full(gains.shape, factors.min()).at[best].set(factors)


def _largest(values: Array, count: int) -> Array:
    """The indices of `top_k`, which on a CPU sorts the whole row."""

    def take(left: Array, _: None) -> tuple[Array, Array]:
        index = first_max(left)
        return jnp.where(jnp.arange(len(left)) == index, -jnp.inf, left), index

    return jax.lax.scan(take, values, None, count)[1]
