"""The classifier, the actor and the critic."""

import flax.linen as nn
import jax.numpy as jnp

from rafa_jax._src.core.masks import prefix_sums
from rafa_jax._src.core.types import Array, Cells, Layout, later
from rafa_jax._src.networks.encoder import CellEncoder, Network, Trunk, dense


class SetNetwork(Network):
    """An MLP on a set of cells. Its first layer is a sum over them, which callers can keep up to date."""

    layout: Layout
    widths: tuple[int, ...]
    outputs: int
    dtype: str = "float32"
    greys: bool = later(False)

    @property
    def memory(self) -> int:
        return self.widths[0]

    def setup(self) -> None:
        self.encoder = CellEncoder(self.layout, self.widths[0], greys=self.greys)
        self.trunk = Trunk(self.widths[1:], self.dtype)
        self.output = dense(self.outputs, self.dtype, nn.initializers.normal(0.01))

    def total(self, cells: Cells) -> Array:
        return self.encoder(cells, summed=True)

    def prefix_totals(self, trail: Cells, counts: Array) -> Array:
        return prefix_sums(self.encoder(trail), counts)

    def decode(self, total: Array, context: Array) -> tuple[Array, Array]:
        """The outputs and the last hidden layer, from the sum of the encoded cells."""
        hidden = self.trunk(total, context)
        return self.output(hidden), hidden

    def __call__(self, cells: Cells, context: Array) -> Array:
        return self.decode(self.total(cells), context)[0]


class Critic(nn.Module):
    """The value of a state from the actor's last hidden layer and a few numbers that only training knows."""

    width: int = 64

    @nn.compact
    def __call__(self, hidden: Array, privileged: Array) -> Array:
        layer = nn.relu(nn.Dense(self.width)(privileged) + 0.3 * nn.Dense(self.width)(hidden))
        layer = nn.relu(nn.Dense(self.width)(layer))
        return nn.Dense(1, kernel_init=nn.initializers.zeros)(jnp.concatenate([layer, privileged], -1))[..., 0]
