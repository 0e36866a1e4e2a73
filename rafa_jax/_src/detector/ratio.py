"""The likelihood ratio of a background, learnt from spoilt rows, against the usual rows."""

import jax
import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core.masks import sum_over_cells
from rafa_jax._src.core.types import Array, Cells, Component, static
from rafa_jax._src.parts.mixture.model import Mixture, levels_of

_NATS = 0.05  # One step of a stored surprisal. Bytes take a quarter of the room, and add up exactly.


class DensityRatio(Component):
    """Two mixtures of independent categoricals, which are exact for any set of cells.

    A belief is `log p(component, x_o)` within each mixture, `(strata, components)`. The first `classes` strata are the
    usual rows, and the rest the background.

    Attributes:
      cuts: `(columns, levels - 1)`, the bounds between levels.
      log_weights: The belief before anything is seen.
      surprisals: `(columns, levels, strata * components)` bytes, minus the log probability of each level.
    """

    cuts: Array
    log_weights: Array
    surprisals: Array
    classes: int = static()

    @classmethod
    def of(cls, mixture: Mixture, classes: int) -> "DensityRatio":
        """From one mixture whose classes from `classes` on are the background."""
        weights = np.exp(np.asarray(mixture.log_weights))
        log_weights = np.log(np.concatenate([part / part.sum() for part in np.split(weights, [classes])]))
        steps = np.minimum(np.round(np.asarray(mixture.log_emissions) / -_NATS), 255).astype(np.uint8)
        return cls(
            mixture.cuts, jax.device_put(log_weights), jax.device_put(steps.reshape(*steps.shape[:2], -1)), classes
        )

    def update(self, belief: Array, cells: Cells) -> Array:
        def row(column: Array, level: Array, present: Array) -> Array:
            return present * self.surprisals[column, level].astype(jnp.int32)

        steps = sum_over_cells(row, cells.columns, levels_of(self.cuts[cells.columns], cells.values), cells.present)
        return belief - _NATS * steps.reshape(belief.shape)

    def log_densities(self, belief: Array) -> tuple[Array, Array]:
        """`log p(y, x_o)` for the usual rows, `(classes,)`, and the background's `log p(x_o)`."""
        strata = jax.nn.logsumexp(belief, -1)
        return strata[: self.classes], jax.nn.logsumexp(strata[self.classes :])
