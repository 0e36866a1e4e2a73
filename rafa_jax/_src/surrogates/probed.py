"""Gains on which the network has a say: the mixture knows what a column may hold, and the network what that means."""

import jax
import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core.masks import entropy, first_max
from rafa_jax._src.core.types import Array, Belief, Cells, Evidence, static
from rafa_jax._src.surrogates.levels import Levels
from rafa_jax._src.surrogates.product import ProductOfExperts

_NETWORK_SAY = 0.4
_SHARPENING_A_CELL = 0.03
_MOST_SHARPENING = 0.9


class Probed(ProductOfExperts):
    """The mixture names the `shortlist` best columns, and the network is shown each value that they may hold.

    A gain is the weighted geometric mean of the mixture's and of how far those values would move the network.

    Attributes:
      probes: `(columns, coarse levels)`, the value that stands for each level.
    """

    probes: Array
    shortlist: int = static()

    @classmethod
    def of(cls, product: ProductOfExperts, levels: Levels, shortlist: int) -> "Probed":
        """Each probe is the median of its coarse level."""
        mixture = product.mixture
        mass = np.tensordot(np.exp(mixture.log_emissions), np.exp(mixture.log_weights), 2)
        below = np.cumsum(mass[..., None] * levels.merge, 1)
        probes = np.take_along_axis(levels.centres, (below >= below[:, -1:] / 2).argmax(1), 1)
        return cls(mixture, product.network, product.weights, jnp.asarray(probes), min(shortlist, len(probes)))

    def gains(self, belief: Belief, evidence: Evidence) -> Array:
        # Tempered EM leaves components broad, so many cells single one out less than they should.
        sharpness = 1 + jnp.minimum(_SHARPENING_A_CELL * evidence.count, _MOST_SHARPENING)
        joint = jax.nn.log_softmax(sharpness * belief[0]) + self.log_probs(belief, evidence)[:, None]
        chances, _, gains = self.mixture.forecast(joint, evidence)
        best = _largest(gains, self.shortlist)
        moved = jax.vmap(self._movement, (None, None, 0, 1))(belief[1], evidence, best, chances[:, best])
        factors = (jnp.maximum(moved, 1e-8) / jnp.maximum(gains[best], 1e-8)) ** _NETWORK_SAY
        return gains * jnp.full(gains.shape, factors.min()).at[best].set(factors)

    def _movement(self, belief: Belief, evidence: Evidence, column: Array, chances: Array) -> Array:
        """The information between a column's level and the network's answer once it has seen that."""

        def shown(value: Array) -> Array:
            after = self.network.update(belief, Cells.holding(column[None], value[None]))
            return self.network.log_probs(after, evidence.replace(count=evidence.count + 1))

        answers = jax.vmap(shown)(self.probes[column])
        chances = jnp.append(chances, jnp.maximum(1 - chances.sum(), 0.0))[:, None]
        return entropy(jnp.log((chances * jnp.exp(answers)).sum(0) + 1e-12)) - (chances[:, 0] * entropy(answers)).sum()


def _largest(values: Array, count: int) -> Array:
    """The indices of `top_k`, which on a CPU sorts the whole row."""

    def take(left: Array, _: None) -> tuple[Array, Array]:
        index = first_max(left)
        return jnp.where(jnp.arange(len(left)) == index, -jnp.inf, left), index

    return jax.lax.scan(take, values, None, count)[1]
