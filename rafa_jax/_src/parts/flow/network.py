"""A class-conditional flow over any set of columns, given any other (ACFlow)."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core.types import Array, Cells, Params
from rafa_jax._src.parts.convolutional import ImageToImage, planes

if TYPE_CHECKING:
    import distrax

Conditioner = Callable[[int, Array, Array], tuple[Array, Array]]


class FlowNetwork(nn.Module):
    """Affine couplings on a gathered list of target columns, above a standard normal.

    Which half of a coupling a column is in depends on the column alone, so the density does not depend on the order
    of the list. A conditioner reads the class, the given cells and the fixed half only. A lone target therefore has a
    Gaussian density, and one pass gives it for every column.
    """

    columns: int
    classes: int
    width: int = 128
    couplings: int = 4
    dtype: str = "float32"

    def setup(self) -> None:
        normal = nn.initializers.normal
        width = self.width
        depth = self.couplings
        self.reads = [self.param(f"read_{i}", normal(0.1), (self.columns, 2 * width)) for i in range(depth // 2)]
        self.writes = [self.param(f"write_{i}", normal(0.003), (self.columns, 2 * width)) for i in range(depth // 2)]
        self.given = self.param("given", normal(0.1), (self.columns, 2 * width))
        self.labels = self.param("labels", normal(0.5), (depth, self.classes, width))
        self.hidden = self.param("hidden", normal(width**-0.5), (depth, width, width))
        self.hidden_labels = self.param("hidden_labels", normal(0.1), (depth, self.classes, width))
        self.offsets = self.param("offsets", nn.initializers.zeros, (self.columns, self.classes, 2))

    def _halves(self) -> Array:
        """`(couplings, columns)` bool, true where fixed. Couplings come in complementary pairs, which share tables."""
        rng = np.random.RandomState(0)  # The legacy generator's stream is frozen, and saved models depend on it.
        splits = [rng.permutation(self.columns) % 2 == 0 for _ in range(self.couplings // 2)]
        return jnp.asarray([half for split in splits for half in (split, ~split)])

    def _pairs(self, table: Array, columns: Array | slice) -> Array:
        """Two rows for each column, stacked so that one product serves both."""
        return table[columns].reshape(-1, self.width)

    def context(self, given: Cells) -> Array:
        total = jnp.stack([given.present, given.values], -1).ravel() @ self._pairs(self.given, given.columns)
        return total / jnp.sqrt(jnp.maximum(given.present.sum(), 1))

    def _hidden(self, layer: int, total: Array, label: Array) -> Array:
        first = nn.relu(total + self.labels[layer, label]).astype(self.dtype)
        second = (first @ self.hidden[layer].astype(self.dtype)).astype(jnp.float32)
        return nn.relu(second + self.hidden_labels[layer, label])

    def _affine(self, layer: int, hidden: Array, writes: Array, offsets: Array) -> tuple[Array, Array]:
        shift, log_scale = ((writes @ hidden).reshape(-1, 2) + (offsets if layer < 2 else 0.0)).T
        return shift, 2 * jnp.tanh(log_scale / 2)

    def _conditioner(self, columns: Array, present: Array, context: Array, label: Array) -> Conditioner:
        """From a layer, its fixed slots and all slots' values to each slot's shift and log scale."""
        reads, writes = ([self._pairs(table, columns) for table in tables] for tables in (self.reads, self.writes))
        offsets = self.offsets[columns][:, label]

        def conditioner(layer: int, fixed: Array, values: Array) -> tuple[Array, Array]:
            heard = fixed & present
            inputs = jnp.stack([heard, jnp.where(heard, values / jnp.sqrt(1 + values**2 / 9), 0.0)], -1).ravel()
            total = inputs @ reads[layer // 2] / jnp.sqrt(1 + heard.sum() / 8)
            return self._affine(layer, self._hidden(layer, total + context, label), writes[layer // 2], offsets)

        return conditioner

    def _lone(self, layer: int, context: Array, label: Array) -> tuple[Array, Array]:
        """Every column's shift and log scale when it is the only target."""
        writes = self._pairs(self.writes[layer // 2], slice(None))
        return self._affine(layer, self._hidden(layer, context, label), writes, self.offsets[:, label])

    def bijector(self, columns: Array, present: Array, context: Array, label: Array) -> "distrax.Bijector":
        """Maps target values `(slots,)` to standard normal noise; absent slots pass through."""
        import distrax  # Slow to import, and most models have no flow.

        conditioner = self._conditioner(columns, present, context, label)

        def affine(params: Params) -> distrax.Bijector:
            shift, log_scale = params
            return distrax.ScalarAffine(-shift * jnp.exp(-log_scale), log_scale=-log_scale)

        fixed = self._halves()[:, columns] | ~present
        layers = [
            distrax.MaskedCoupling(fixed[i], functools.partial(conditioner, i, fixed[i]), affine, event_ndims=1)
            for i in range(self.couplings)
        ]
        return distrax.Chain(layers[::-1])

    def __call__(self, targets: Cells, given: Cells, label: Array) -> Array:
        """`log p(targets | given, label)`."""
        import distrax

        flow = self.bijector(targets.columns, targets.present, self.context(given), label)
        noise, log_det = flow.forward_and_log_det(targets.values)
        return jnp.where(targets.present, distrax.Normal(0.0, 1.0).log_prob(noise), 0.0).sum() + log_det

    def sample(self, key: Array, columns: Array, given: Cells, label: Array) -> Array:
        flow = self.bijector(columns, jnp.ones(columns.shape, bool), self.context(given), label)
        return flow.inverse(jax.random.normal(key, columns.shape))

    def marginals(self, given: Cells, label: Array) -> tuple[Array, Array]:
        """The mean and log standard deviation of `p(x_j | given, label)` for every column taken alone."""
        context = self.context(given)
        halves = self._halves()
        mean = log_std = jnp.zeros(self.columns)
        for layer in reversed(range(self.couplings)):
            shift, log_scale = self._lone(layer, context, label)
            mean = jnp.where(halves[layer], mean, mean * jnp.exp(log_scale) + shift)
            log_std = jnp.where(halves[layer], log_std, log_std + log_scale)
        return mean, log_std


class ConvFlowNetwork(FlowNetwork):
    """The paper's form: chequerboard couplings whose conditioners are convolutional, with `width` channels."""

    shape: tuple[int, ...] = ()
    blocks: int = 4

    def setup(self) -> None:
        sizes = (self.width, self.blocks, self.classes, 2 * self.shape[2], self.dtype)
        self.conditioners = [ImageToImage(*sizes) for _ in range(self.couplings)]

    def _halves(self) -> Array:
        black = np.indices(self.shape).sum(0).ravel() % 2 == 0
        return jnp.asarray([black, ~black] * (self.couplings // 2))

    def context(self, given: Cells) -> Array:
        return planes(given, self.shape)

    def _every_column(self, layer: int, heard: Cells, context: Array, label: Array) -> Array:
        image = jnp.concatenate([planes(heard, self.shape), context], -1)
        shift, log_scale = self.conditioners[layer](image, jnp.asarray(label)).reshape(-1, 2).T
        return jnp.stack([shift, 2 * jnp.tanh(log_scale / 2)])

    def _conditioner(self, columns: Array, present: Array, context: Array, label: Array) -> Conditioner:
        def conditioner(layer: int, fixed: Array, values: Array) -> tuple[Array, Array]:
            heard = Cells(columns, values / jnp.sqrt(1 + values**2 / 9), fixed & present)
            shift, log_scale = self._every_column(layer, heard, context, label)[:, columns]
            return shift, log_scale

        return conditioner

    def _lone(self, layer: int, context: Array, label: Array) -> tuple[Array, Array]:
        shift, log_scale = self._every_column(layer, Cells.empty(1), context, label)
        return shift, log_scale
