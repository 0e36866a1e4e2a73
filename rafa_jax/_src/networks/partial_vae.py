"""EDDI's partial VAE: a set encoder, and a decoder of every column and the label."""

import flax.linen as nn
import jax.numpy as jnp

from rafa_jax._src.core.types import Array, Cells, Layout
from rafa_jax._src.networks.encoder import Network, centred


class PartialVaeNetwork(Network):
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
