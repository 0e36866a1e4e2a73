"""The masked MLP. Its first layer is a sum over the cells seen, or a dense layer on a whole masked row."""

import functools
import itertools
from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core.masks import prefix_sums, sum_over_cells
from rafa_jax._src.core.precision import full_precision
from rafa_jax._src.core.types import Array, Cells, Layout, Params, Tree, later


@functools.partial(jax.jit, static_argnums=0)
def _initial_params(network: nn.Module, key: Array, *inputs: Tree) -> Params:
    return network.init(key, *inputs)


@full_precision
def initial_params(network: nn.Module, key: Array, *inputs: Tree) -> Params:
    """The `rbg` generator compiles several times faster than the default, which takes seconds for a network."""
    words = jnp.resize(jax.random.key_data(key), (4,))
    return _initial_params(network, jax.random.wrap_key_data(words, impl="rbg"), *inputs)


def centred(layout: Layout, values: Array) -> Array:
    return 2 * values - 1 if layout.pixels else jnp.clip(values, -6, 6)


def _product(
    dtype: str, inputs: Array, kernel: Array, dimensions: jax.lax.DotDimensionNumbers, precision: jax.lax.PrecisionLike
) -> Array:
    precision = precision if dtype == "float32" else "default"
    return jax.lax.dot_general(inputs.astype(dtype), kernel.astype(dtype), dimensions, precision, jnp.float32)


def dense(width: int, dtype: str, kernel_init: nn.initializers.Initializer) -> nn.Dense:
    """Multiplies in `dtype` and sums in float32, the only form of bfloat16 that is fast on a CPU too."""
    return nn.Dense(width, kernel_init=kernel_init, dot_general=functools.partial(_product, dtype))


class CellEncoder(nn.Module):
    """Maps cells to `(cells, width)`. Their sum equals a dense layer on `[values * mask, mask]`, categories one-hot.

    With `greys`, a third input says how far a pixel is from both black and white, which marks an edge.
    """

    layout: Layout
    width: int
    scale: float = 0.1
    greys: bool = False

    @nn.compact
    def __call__(self, cells: Cells, summed: bool = False) -> Array:
        index = cells.columns
        slope = centred(self.layout, cells.values)
        size = self.layout.columns
        if any(self.layout.categories):
            sizes = np.maximum(self.layout.categories, 1)
            codes = jnp.asarray(self.layout.categories)[index]
            code = jnp.clip(cells.values.astype(jnp.int32), 0, jnp.maximum(codes - 1, 0))
            index = jnp.asarray(np.cumsum(sizes) - sizes)[index] + code
            slope = jnp.where(codes > 0, 0.0, slope)
            size = int(sizes.sum())
        table = self.param("table", nn.initializers.normal(self.scale), (size, (2 + self.greys) * self.width))
        inputs = [jnp.ones(()), slope, jnp.sqrt(jnp.maximum(1 - slope**2, 0))][: 2 + self.greys]
        weights = [cells.present * each for each in inputs]

        def encoded(index: Array, weights: list[Array]) -> Array:
            # A look-up for each input fuses with the sum; one look-up that is then split is written out four times.
            rows = (jnp.take(table.reshape(-1, self.width), len(inputs) * index + i, 0, mode="clip") for i in range(3))
            return functools.reduce(jnp.add, (w[..., None] * row for w, row in zip(weights, rows, strict=False)))

        return sum_over_cells(encoded, index, weights) if summed else encoded(index, weights)


class Trunk(nn.Module):
    """Hidden layers above a sum of encoded cells, which is normalised because it grows with every purchase."""

    widths: tuple[int, ...]
    dtype: str = "float32"

    @nn.compact
    def __call__(self, total: Array, context: Array) -> Array:
        mixing = self.param("context", nn.initializers.zeros, (context.shape[-1], total.shape[-1]))
        bias = self.param("bias", nn.initializers.normal(0.1), total.shape[-1:])
        total = total + bias + context @ mixing
        first = total / jnp.sqrt((total**2).mean(-1, keepdims=True) + 1e-6)
        return _hidden(first, [dense(width, self.dtype, nn.initializers.he_normal()) for width in self.widths])


def _hidden(first: Array, layers: Sequence[nn.Dense], residual: bool = False) -> Array:
    """The last hidden layer, from the first before its ReLU."""
    hidden = nn.relu(first)
    for layer in layers:
        hidden = hidden + nn.relu(layer(hidden)) if residual else nn.relu(layer(hidden))
    return hidden


class Mlp(nn.Module):
    """For any batch of dense inputs. `sizes` are the widths of its layers, the output last."""

    sizes: tuple[int, ...]
    residual: bool = False

    @nn.compact
    def __call__(self, inputs: Array) -> Array:
        first, *others = (nn.Dense(size, kernel_init=nn.initializers.zeros) for size in self.sizes)
        # XLA's CPU backend multiplies matrices quickly, but not stacks of them.
        outputs = first(inputs.reshape(-1, inputs.shape[-1]))
        if others:
            outputs = others[-1](_hidden(outputs, others[:-1], self.residual))
        return outputs.reshape(*inputs.shape[:-1], -1)

    @nn.nowrap
    def drawn(self, rng: np.random.Generator, inputs: int, scales: Sequence[float]) -> Params:
        """Weights with these standard deviations in each layer. NumPy draws them, which needs no compilation."""
        shapes = itertools.pairwise((inputs, *self.sizes))
        kernels = [rng.normal(0, scale, shape).astype(np.float32) for scale, shape in zip(scales, shapes, strict=True)]
        return self.params_of([(kernel, np.zeros(kernel.shape[1], np.float32)) for kernel in kernels])

    @nn.nowrap
    def he_normal(self, rng: np.random.Generator, inputs: int, active: int) -> Params:
        """For inputs of which about `active` are not 0. The outputs start small."""
        scales = np.sqrt(2 / np.array([active, *self.sizes[:-1]]))
        return self.drawn(rng, inputs, [*scales[:-1], scales[-1] / 10])

    @nn.nowrap
    def output_bias(self, params: Params) -> np.ndarray:
        return params["params"][f"Dense_{len(self.sizes) - 1}"]["bias"]

    @staticmethod
    def params_of(layers: Sequence[tuple[Tree, Tree]]) -> Params:
        return {"params": {f"Dense_{i}": {"kernel": kernel, "bias": bias} for i, (kernel, bias) in enumerate(layers)}}


class SetNetwork(nn.Module):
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
