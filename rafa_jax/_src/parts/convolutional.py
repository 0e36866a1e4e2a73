"""The paper's convolutional actor and masked ResNet. They have the methods of `SetNetwork`, on the whole image."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp

from rafa_jax._src.core.types import Array, Cells, Layout
from rafa_jax._src.parts.mlp.network import Trunk


def planes(cells: Cells, shape: tuple[int, ...]) -> Array:
    """The image with 0 where nothing was seen, then its mask: `(height, width, 2 * channels)`."""
    pairs = jnp.stack([jnp.where(cells.present, cells.values, 0.0), cells.present], -1)
    return jnp.zeros((math.prod(shape), 2)).at[cells.columns].add(pairs).reshape(*shape[:2], -1)


class ImageNetwork(nn.Module):
    """What it keeps up to date is its input: the masked image and the mask."""

    shape: tuple[int, ...]
    widths: tuple[int, ...]
    outputs: int
    dtype: str = "float32"

    @property
    def layout(self) -> Layout:
        return Layout(math.prod(self.shape), pixels=True)

    @property
    def memory(self) -> int:
        return 2 * math.prod(self.shape)

    def total(self, cells: Cells) -> Array:
        return planes(cells.replace(values=4 * cells.values - 2), self.shape).ravel()

    def prefix_totals(self, trail: Cells, counts: Array) -> Array:
        return jax.vmap(lambda count: self.total(trail.first(count)))(counts)

    def decode(self, total: Array, context: Array) -> tuple[Array, Array]:
        raise NotImplementedError

    def __call__(self, cells: Cells, context: Array) -> Array:
        return self.decode(self.total(cells), context)[0]

    def _image(self, total: Array) -> Array:
        return total.reshape(*total.shape[:-1], *self.shape[:2], -1)

    def _conv(self, width: int, size: int, stride: int = 1, zero: bool = False) -> nn.Conv:
        start = nn.initializers.zeros if zero else nn.initializers.he_normal()
        return nn.Conv(width, (size, size), stride, dtype=self.dtype, kernel_init=start)

    def _read_out(self, hidden: Array) -> tuple[Array, Array]:
        output = nn.Dense(self.outputs, dtype=self.dtype, kernel_init=nn.initializers.normal(0.01), name="output")
        return output(hidden).astype(jnp.float32), hidden.astype(jnp.float32)


class ConvNetwork(ImageNetwork):
    """Two convolutions with max pooling, then dense layers of `widths`."""

    channels: int = 32

    @nn.compact
    def decode(self, total: Array, context: Array) -> tuple[Array, Array]:
        hidden = self._image(total)
        for channels in (self.channels, 2 * self.channels):
            hidden = nn.max_pool(nn.relu(self._conv(channels, 3)(hidden)), (2, 2), (2, 2), "SAME")
        embedding = nn.Dense(self.widths[0], dtype=self.dtype)(hidden.reshape(*total.shape[:-1], -1))
        return self._read_out(Trunk(self.widths[1:], self.dtype, name="trunk")(embedding, context))


class ResNet(ImageNetwork):
    """A stage for each of `widths`, with that many `blocks`, at half the resolution of the one before.

    Each block starts as the identity. That stands in for batch normalisation, which would tie a row to its batch.

    Attributes:
      patch: The first layer's stride.
    """

    blocks: tuple[int, ...] = (1, 1)
    bottleneck: bool = False
    patch: int = 4

    @classmethod
    def fifty(cls, shape: tuple[int, ...], outputs: int, dtype: str = "float32") -> "ResNet":
        return cls(shape, (64, 128, 256, 512), outputs, dtype, (3, 4, 6, 3), bottleneck=True, patch=1)

    @nn.compact
    def decode(self, total: Array, context: Array) -> tuple[Array, Array]:
        hidden = self._conv(self.widths[0], max(self.patch, 3), self.patch)(self._image(total))
        hidden += self.param("position", nn.initializers.normal(0.05), hidden.shape[-3:])
        for stage, (width, blocks) in enumerate(zip(self.widths, self.blocks, strict=True)):
            for block in range(blocks):
                hidden = self._block(hidden, width, 2 if stage and not block else 1)
        return self._read_out(nn.LayerNorm()(nn.relu(hidden).mean((-3, -2))))

    def _block(self, hidden: Array, width: int, stride: int) -> Array:
        inner = nn.relu(hidden)
        out = 4 * width if self.bottleneck else width
        if stride > 1 or hidden.shape[-1] != out:
            hidden = self._conv(out, 1)(nn.avg_pool(inner, (stride, stride), (stride, stride), "SAME"))
        if self.bottleneck:
            inner = nn.relu(self._conv(width, 1)(inner))
        inner = nn.relu(self._conv(width, 3, stride)(inner))
        return hidden + self._conv(out, 1 if self.bottleneck else 3, zero=True)(inner)


class ImageToImage(nn.Module):
    """Residual convolutions at half resolution, each told the image's mean and an embedded `label`."""

    width: int
    blocks: int
    labels: int
    outputs: int
    dtype: str = "float32"

    @nn.compact
    def __call__(self, image: Array, label: Array) -> Array:
        """Maps `(..., height, width, inputs)` and `(...)` to `(..., height, width, outputs)`."""
        rows, columns = image.shape[-3:-1]
        told = nn.Embed(self.labels, self.width * (self.blocks + 1))(label)[..., None, None, :]
        told = told.reshape(*told.shape[:-1], self.blocks + 1, self.width)
        hidden = nn.Conv(self.width, (4, 4), 2, dtype=self.dtype)(image)
        hidden += self.param("position", nn.initializers.normal(0.05), hidden.shape[-3:])
        for block in range(self.blocks):
            inner = nn.silu(hidden + told[..., block, :])
            inner += nn.Dense(self.width, dtype=self.dtype)(inner.mean((-3, -2), keepdims=True))
            hidden += 0.5 * nn.Conv(self.width, (3, 3), dtype=self.dtype)(inner)
        start = nn.initializers.normal(0.01)
        out = nn.Dense(4 * self.outputs, dtype=self.dtype, kernel_init=start)(nn.silu(hidden + told[..., -1, :]))
        *batch, down, across, _ = out.shape
        out = out.reshape(*batch, down, across, 2, 2, -1).swapaxes(-4, -3).reshape(*batch, 2 * down, 2 * across, -1)
        return out[..., :rows, :columns, :].astype(jnp.float32)


class PixelToPixel(ImageToImage):
    """Each pixel's outputs depend on its eight neighbours and an embedded `label` alone, wherever it lies."""

    @nn.compact
    def __call__(self, image: Array, label: Array) -> Array:
        """As `ImageToImage`."""
        told = nn.Embed(self.labels, self.width * (self.blocks + 1))(label)[..., None, None, :]
        *inner, last = jnp.split(told, self.blocks + 1, -1)
        hidden = nn.Conv(self.width, (3, 3), dtype=self.dtype)(image)
        for shift in inner:
            hidden += nn.Dense(self.width, dtype=self.dtype)(nn.silu(hidden + shift))
        output = nn.Dense(self.outputs, dtype=self.dtype, kernel_init=nn.initializers.normal(0.01))
        return output(nn.silu(hidden + last)).astype(jnp.float32)
