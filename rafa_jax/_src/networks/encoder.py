"""The first layer of every network: a sum of one row for each cell seen."""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core.masks import sum_over_cells
from rafa_jax._src.core.precision import full_precision
from rafa_jax._src.core.types import Array, Cells, Layout, Params, Tree


class Network(nn.Module):
    """A module that a model folder can hold."""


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
    dtype: str, inputs: Array, kernel: Array, dimensions: jax.lax.DotDimensionNumbers, precision: Any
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
        hidden = nn.relu(total / jnp.sqrt((total**2).mean(-1, keepdims=True) + 1e-6))
        for width in self.widths:
            hidden = nn.relu(dense(width, self.dtype, nn.initializers.he_normal())(hidden))
        return hidden
