"""EDDI's partial VAE as a surrogate, with EDDI's utility as its gains."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from rafa_jax._src.core.surrogate import Surrogate
from rafa_jax._src.core.types import Array, Cells, Evidence, Layout, Params, Tree, static
from rafa_jax._src.parts.mlp.network import centred, initial_params


class PartialVaeNetwork(nn.Module):
    """Each cell is its value times its column's embedding; one shared layer maps those, and they are summed."""

    layout: Layout
    classes: int
    width: int = 64
    latent: int = 10

    def setup(self) -> None:
        self.embedding = nn.Embed(self.layout.columns, 2 * self.width, embedding_init=nn.initializers.normal(1.0))
        self.cell = nn.Dense(self.width)
        self.encoder = nn.Sequential([nn.Dense(self.width), nn.relu, nn.Dense(2 * self.latent)])
        self.decoder = nn.Sequential([nn.Dense(2 * self.width), nn.relu, nn.Dense(2 * self.layout.columns)])
        self.classifier = nn.Sequential([nn.Dense(self.width // 2), nn.relu, nn.Dense(self.classes)])

    def encode(self, cells: Cells) -> Array:
        """`(..., cells, width)`, 0 for an absent cell."""
        slope, bias = jnp.split(self.embedding(cells.columns), 2, -1)
        hidden = nn.relu(self.cell(centred(self.layout, cells.values)[..., None] * slope + bias))
        return 0.2 * hidden * cells.present[..., None]

    def posterior(self, total: Array) -> tuple[Array, Array]:
        """The mean and standard deviation of `q(z | x_o)`."""
        mean, spread = jnp.split(self.encoder(total), 2, -1)
        return mean, nn.softplus(spread) + 1e-3

    def columns(self, latent: Array) -> tuple[Array, Array]:
        """The mean and standard deviation of `p(x_j | z)`."""
        mean, spread = jnp.split(self.decoder(latent), 2, -1)
        return mean, 0.1 + 0.3 * nn.softplus(spread)

    def labels(self, latent: Array) -> Array:
        return nn.log_softmax(self.classifier(latent))

    def __call__(self, cells: Cells) -> tuple[tuple[Array, Array], Array]:
        latent = self.posterior(self.encode(cells).sum(-2))[0]
        return self.columns(latent), self.labels(latent)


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
        return evidence.filled_in(mean, spread)

    def _latents(self, belief: Array) -> Array:
        mean, spread = self.call("posterior", belief)
        return mean[..., None, :] + spread[..., None, :] * self.latent_draws
