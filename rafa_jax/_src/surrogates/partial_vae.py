"""The partial VAE as a surrogate, with EDDI's utility as its gains."""

import jax
import jax.numpy as jnp

from rafa_jax._src.core.surrogate import Surrogate
from rafa_jax._src.core.types import Array, Cells, Evidence, Params, Tree, static
from rafa_jax._src.networks.encoder import initial_params
from rafa_jax._src.networks.partial_vae import PartialVaeNetwork


class PartialVae(Surrogate):
    """The belief is the encoder's sum. Expectations use fixed draws, so that a row always gets the same answer.

    Attributes:
      latent_draws: `(draws, latent)` standard normals.
      value_draws: `(draws,)`.
    """

    params: Params
    latent_draws: Array
    value_draws: Array
    network: PartialVaeNetwork = static()

    @classmethod
    def init(cls, key: Array, network: PartialVaeNetwork, draws: int) -> "PartialVae":
        half = jax.random.normal(key, (-(-draws // 2), network.latent + 1))
        noise = jnp.concatenate([half, -half])
        return cls(initial_params(network, key, Cells.empty(1)), noise[:, 1:], noise[:, 0], network)

    def call(self, method: str, *inputs: Tree) -> Tree:
        return self.network.apply(self.params, *inputs, method=method)

    def start(self) -> Array:
        return jnp.zeros(self.network.width)

    def update(self, belief: Array, cells: Cells) -> Array:
        return belief + self.call("encode", cells).sum(0)

    def log_probs(self, belief: Array, evidence: Evidence | None = None) -> Array:
        """`log E_q(z | x_o) p(y | z)`; `belief` may have leading axes."""
        return jax.nn.logsumexp(self.call("labels", self._latents(belief)), -2) - jnp.log(len(self.latent_draws))

    def gains(self, belief: Array, evidence: Evidence) -> Array:
        """Eq. 2, `E_p(x_j | x_o) KL[p(y | x_o, x_j) ‖ p(y | x_o)]`, with `p(y | x_o)` as the mean over the draws."""
        mean, spread = self.call("columns", self._latents(belief))
        values = mean + spread * self.value_draws[:, None]
        values = jnp.clip(values, 0, 1) if self.network.layout.pixels else values
        cells = Cells(jnp.arange(values.shape[1]), values, jnp.ones(values.shape, bool))
        after = self.log_probs(belief + self.call("encode", cells))
        before = jax.nn.logsumexp(after, 0) - jnp.log(len(after))
        return jnp.where(evidence.seen, 0.0, jnp.maximum((jnp.exp(after) * (after - before)).sum(-1).mean(0), 0.0))

    def impute(self, belief: Array, evidence: Evidence) -> tuple[Array, Array]:
        means, spreads = self.call("columns", self._latents(belief))
        mean = means.mean(0)
        spread = jnp.sqrt(means.var(0) + (spreads**2).mean(0))
        return jnp.where(evidence.seen, evidence.values, mean), jnp.where(evidence.seen, 0.0, spread)

    def _latents(self, belief: Array) -> Array:
        mean, spread = self.call("posterior", belief)
        return mean[..., None, :] + spread[..., None, :] * self.latent_draws
