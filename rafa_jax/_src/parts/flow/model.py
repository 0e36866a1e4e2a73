"""The flow surrogate: conditional densities, samples, the Bayes posterior and side information."""

import jax
import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core.precision import full_precision
from rafa_jax._src.core.surrogate import Surrogate
from rafa_jax._src.core.types import Array, Belief, Cells, Evidence, Params, Tree, static
from rafa_jax._src.parts.flow.network import ConvFlowNetwork, FlowNetwork
from rafa_jax._src.parts.mlp.network import initial_params
from rafa_jax._src.support.errors import InputError

_MARGIN = 0.05
_LOGIT_SCALE = 3.0  # Brings the logits of black and white to about -1 and 1.


class Flow(Surrogate):
    """A class-conditional flow over any set of columns, given any other (ACFlow).

    Densities are those of `to_latent(values)`: dequantised logits for pixels, the values themselves otherwise.
    """

    params: Params
    log_prior: Array
    network: FlowNetwork = static()
    pixels: bool = static(False)

    @classmethod
    def create(
        cls,
        key: Array,
        columns: int,
        log_prior: Array,
        *,
        width: int = 128,
        couplings: int = 4,
        pixels: bool = False,
        image: tuple[int, ...] | None = None,
        dtype: str = "float32",
    ) -> "Flow":
        """An untrained flow over rows of `columns` values, with a class for each entry of `log_prior`.

        `couplings` must be even. With `pixels`, values are grey levels from 0 to 1. Given the `(height, width,
        channels)` of an `image`, the couplings are convolutional.

        >>> flow = rafa.Flow.create(jax.random.key(0), 3, np.log([0.5, 0.5]), width=8, couplings=2)
        >>> row = jax.numpy.array([0.1, 0.2, 0.3])
        >>> targets, given = rafa.Cells.of(row, np.array([0, 1])), rafa.Cells.of(row, np.array([2]))
        >>> round(float(flow.log_density(targets, given, 1)))  # It starts near a standard normal.
        -2
        """
        if couplings < 2 or couplings % 2:
            raise InputError(f"couplings is {couplings}; give an even number of 2 or more.")
        sizes = (columns, len(log_prior), width, couplings, dtype)
        network = ConvFlowNetwork(*sizes, image) if image else FlowNetwork(*sizes)
        return cls.init(key, network, jnp.asarray(log_prior, jnp.float32), pixels)

    @classmethod
    def init(cls, key: Array, network: FlowNetwork, log_prior: Array, pixels: bool = False) -> "Flow":
        return cls(initial_params(network, key, Cells.empty(1), Cells.empty(1), 0), log_prior, network, pixels)

    def to_latent(self, cells: Cells, dither: Array | float = 0.5) -> Cells:
        if not self.pixels:
            return cells
        squeezed = _MARGIN + (1 - 2 * _MARGIN) * (255 * jnp.clip(cells.values, 0, 1) + dither) / 256
        latent = jax.scipy.special.logit(squeezed) / _LOGIT_SCALE
        return cells.replace(values=jnp.where(cells.present, latent, 0.0))

    def from_latent(self, latent: Array) -> Array:
        if not self.pixels:
            return latent
        return jnp.clip(((jax.nn.sigmoid(latent * _LOGIT_SCALE) - _MARGIN) / (1 - 2 * _MARGIN) * 256 - 0.5) / 255, 0, 1)

    @full_precision
    def log_density(self, targets: Cells, given: Cells, label: Array, dither: Array | float = 0.5) -> Tree:
        """`log p(x_u | x_o, y)` for any two disjoint sets of cells."""
        return self.network.apply(self.params, self.to_latent(targets, dither), self.to_latent(given), label)

    @full_precision
    def sample(self, key: Array, columns: Array, given: Cells, label: Array) -> Array:
        """One joint draw of `columns` from `p(x_u | x_o, y)`."""
        latent: Tree = self.network.apply(self.params, key, columns, self.to_latent(given), label, method="sample")
        return self.from_latent(latent)

    def log_joint(self, cells: Cells) -> Array:
        """`log p(x_o | y) + log p(y)` for every class."""
        labels = jnp.arange(self.network.classes)
        return jax.vmap(lambda label: self.log_density(cells, Cells.empty(1), label))(labels) + self.log_prior

    def log_probs(self, belief: Belief, evidence: Evidence) -> Array:
        """Eq. A.1."""
        return jax.nn.log_softmax(self.log_joint(evidence.trail))

    def log_likelihood(self, belief: Belief, evidence: Evidence) -> Array:
        return jax.nn.logsumexp(self.log_joint(evidence.trail))

    @full_precision
    def gains(self, belief: Belief, evidence: Evidence) -> Array:
        """Eq. 4 as `Σ_y p(y) E[log p(x_j | y) - log p(x_j)]`, by Gauss-Hermite quadrature."""
        log_probs = self.log_probs(belief, evidence)
        mean, log_std = self._marginals(evidence)
        points, weights = self._quadrature(mean, log_std)
        standard = (points[:, :, None] - mean) * jnp.exp(-log_std)
        log_density = -0.5 * standard**2 - log_std
        marginal = jax.nn.logsumexp(log_density + log_probs[:, None], axis=2)
        gain = jnp.exp(log_probs) @ (-0.5 - log_std - jnp.tensordot(weights, marginal, 1))
        return jnp.where(evidence.seen, 0.0, jnp.maximum(gain, 0.0))

    @full_precision
    def impute(self, belief: Belief, evidence: Evidence) -> tuple[Array, Array]:
        points, weights = self._quadrature(*self._marginals(evidence))
        values = self.from_latent(points)
        weights = weights[:, None] * jnp.exp(self.log_probs(belief, evidence))
        mean = jnp.tensordot(weights, values, 2)
        spread = jnp.sqrt(jnp.tensordot(weights, (values - mean) ** 2, 2) + 1e-12)
        return evidence.filled_in(mean, spread)

    def _marginals(self, evidence: Evidence) -> Tree:
        given = self.to_latent(evidence.trail)
        labels = jnp.arange(self.network.classes)
        return jax.vmap(lambda label: self.network.apply(self.params, given, label, method="marginals"))(labels)

    @staticmethod
    def _quadrature(mean: Array, log_std: Array) -> tuple[Array, Array]:
        nodes, weights = np.polynomial.hermite_e.hermegauss(7)
        return mean + jnp.asarray(nodes)[:, None, None] * jnp.exp(log_std), jnp.asarray(weights / weights.sum())
