"""The two networks of PO-MSMA: the masked score network, and the density of its norms."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core.types import Array, Cells, Layout, later
from rafa_jax._src.parts.convolutional import ImageToImage, PixelToPixel, planes

NOISE_LEVELS = np.geomspace(1.0, 0.01, 10).astype(np.float32)


class ScoreNetwork(nn.Module):
    """`σ s(x̃, m, σ)` for each cell of a noisy, partly seen row.

    The MLP reads the whole set and tilts a small Gaussian mixture for each cell; the output is the exact score of that
    mixture under the noise. A plain output layer cannot follow the steep scores of pixels at the low noise levels.
    """

    layout: Layout
    width: int = 128
    bumps: int = 8
    dtype: str = "float32"

    @nn.compact
    def __call__(self, cells: Cells, noisy: Array, levels: Array) -> Array:
        """For `noisy` `(n, cells)` at the noise `levels` `(n,)`, returns `(n, cells)`. Each may have its own blanks."""
        sigma = jnp.asarray(NOISE_LEVELS)[levels][:, None]
        middle, half = self._range
        inputs = jnp.where(cells.present, (noisy - middle) / jnp.sqrt(half**2 + sigma**2), 0.0)
        logits, means, variance = self._bumps(cells, inputs, levels)
        return _mixture_score(logits, means, variance + sigma**2, noisy, sigma, cells.present)

    @property
    def _range(self) -> tuple[float, float]:
        return (0.5, 0.5) if self.layout.pixels else (0.0, 2.0)

    def _bumps(self, cells: Cells, inputs: Array, levels: Array) -> tuple[Array, Array, Array]:
        """The logits, means and variances of each cell's mixture without the noise, `(bumps, n, cells)`."""
        normal = nn.initializers.normal
        zeros = nn.initializers.zeros
        width = self.width
        on = cells.present
        reads = self.param("reads", normal(0.2), (self.layout.columns, 2 * width))[cells.columns]
        writes = self.param("writes", normal(0.01), (self.layout.columns, 2 * width))[cells.columns]
        hidden = on @ reads[:, :width] + inputs @ reads[:, width:]
        hidden /= jnp.sqrt(jnp.maximum(on.sum(-1, keepdims=True), 1))
        for _ in range(2):
            hidden = nn.silu(hidden + nn.Embed(len(NOISE_LEVELS), width)(levels))
            hidden = nn.Dense(width, dtype=self.dtype)(hidden).astype(jnp.float32)
        hidden = nn.silu(hidden)
        tilt = hidden @ writes[:, :width].T
        bend = hidden @ writes[:, width:].T

        middle, half = self._range
        grid = jnp.linspace(-1.0, 1.0, self.bumps)[:, None, None]
        means = middle + half * grid + 0.1 * self.param("means", zeros, grid.shape)
        spread = half / (self.bumps - 1) * jnp.exp(5 * self.param("log_spread", zeros, grid.shape))
        prior = 5 * self.param("prior", zeros, (self.layout.columns, self.bumps))[cells.columns].T[:, None]
        return prior + tilt * grid + bend * grid**2, means, spread**2


class LocalScoreNetwork(ScoreNetwork):
    """For images of `shape`. Each cell also reads those seen within `radius` pixels of it, wherever it lies.

    They tilt its mixture further, and add a part to it that lies where they put the cell.
    """

    shape: tuple[int, ...] = ()
    radius: int = 2
    channels: int = 16

    def _bumps(self, cells: Cells, inputs: Array, levels: Array) -> tuple[Array, Array, Array]:
        logits, means, variance = super()._bumps(cells, inputs, levels)
        on = jnp.broadcast_to(cells.present, inputs.shape)
        slots = _neighbour_slots(self.shape, self.radius, cells.columns, on.any(0))
        # The cells lead, so that a look-up copies whole rows.
        near = jnp.pad(jnp.stack([inputs.T, on.T], 1), ((0, 1), (0, 0), (0, 0)))[slots]
        near = near.reshape(len(slots), -1, len(inputs)).transpose(2, 0, 1)
        hidden = (
            nn.Dense(self.channels, dtype=self.dtype)(near)
            + nn.Embed(len(NOISE_LEVELS), self.channels)(levels)[:, None]
        )
        outputs = nn.Dense(self.bumps + 3, kernel_init=nn.initializers.zeros)(nn.silu(hidden))
        tilts, weight, place, spread = jnp.split(jnp.moveaxis(outputs, -1, 0), self.bumps + np.arange(3))
        own = weight, 0.5 + 0.5 * place, 0.1 * nn.sigmoid(3 * spread - 2)
        return tuple(  # type: ignore[return-value]
            jnp.concatenate([jnp.broadcast_to(shared, tilts.shape), part])
            for shared, part in zip((jax.nn.log_softmax(logits + tilts, 0), means, variance), own, strict=True)
        )


def _neighbour_slots(shape: tuple[int, ...], radius: int, columns: Array, present: Array) -> Array:
    """`(cells, neighbours)`, where each other cell of a cell's window is among `columns`; past their end if unseen."""
    height, width, depth = shape
    across = width + 2 * radius
    row, column, channel = jnp.unravel_index(columns, shape)
    places = ((row + radius) * across + column + radius) * depth + channel
    size = (height + 2 * radius) * across * depth
    slots = jnp.full(size, len(columns)).at[jnp.where(present, places, size)].set(jnp.arange(len(columns)), mode="drop")
    window = np.arange(-radius, radius + 1)
    pixels, turns = (part.ravel() for part in np.meshgrid(np.add.outer(across * window, window), np.arange(depth)))
    others = (pixels != 0) | (turns != 0)
    return slots[(places - channel)[:, None] + depth * pixels[others] + (channel[:, None] + turns[others]) % depth]


def _mixture_score(logits: Array, means: Array, variance: Array, noisy: Array, sigma: Array, on: Array) -> Array:
    """`σ` times the score of a Gaussian mixture, whose parts lie along the first axis."""
    logits -= 0.5 * ((noisy - means) ** 2 / variance + jnp.log(variance))
    return jnp.where(on, sigma * (jax.nn.softmax(logits, 0) * (means - noisy) / variance).sum(0), 0.0)


class ConvScoreNetwork(ScoreNetwork):
    """The paper's form: convolutions of `width` channels on the masked image and its mask.

    They describe each pixel as black, white or a Gaussian of grey, and the output is the score of that mixture.
    Without `spikes` there is only the Gaussian. A `local` network sees only the neighbours of each pixel.
    """

    shape: tuple[int, ...] = ()
    blocks: int = 3
    spikes: bool = True
    local: bool = later(False)

    @nn.compact
    def __call__(self, cells: Cells, noisy: Array, levels: Array) -> Array:
        sigma = jnp.asarray(NOISE_LEVELS)[levels][:, None]
        inputs = (noisy - 0.3) / jnp.sqrt(0.1 + sigma**2)
        images = jax.vmap(lambda row: planes(cells.replace(values=row), self.shape))(inputs)
        kind = PixelToPixel if self.local else ImageToImage
        body = kind(self.width, self.blocks, len(NOISE_LEVELS), 4 * self.shape[2], self.dtype)
        outputs = body(images, levels).reshape(len(levels), -1, 4)[:, cells.columns]
        black, white, mean, spread = jnp.moveaxis(outputs, -1, 0)
        if not self.spikes:
            variance = 0.1 * jnp.exp(jnp.minimum(3 * spread, 2.3)) + sigma**2
            return jnp.where(cells.present, sigma * (0.3 + mean - noisy) / variance, 0.0)
        zero = jnp.zeros_like(mean)
        means = jnp.stack([zero, zero + 1, 0.5 + 0.5 * mean])
        variance = jnp.stack([zero, zero + 1e-4, 0.1 * nn.sigmoid(3 * spread)]) + sigma**2
        return _mixture_score(5 * jnp.stack([black, white, zero]), means, variance, noisy, sigma, cells.present)


class NormDensity(nn.Module):
    """Eq. A.2: a MADE over the norms, conditioned on the mask, with a Gaussian mixture for each."""

    columns: int
    width: int = 100
    gaussians: int = 20

    @nn.compact
    def __call__(self, norms: Array, cells: Cells) -> Array:
        size = norms.shape[-1]
        degrees = np.arange(self.width) % size  # A hidden unit of degree d reads the first d norms.
        count = jnp.maximum(cells.present.sum(), 1)
        mask = cells.present @ nn.Embed(self.columns, 16)(cells.columns) / jnp.sqrt(count)
        context = jnp.concatenate([mask, jnp.stack([jnp.log(count) - 2, 2 / count])])
        hidden = self._masked("first", norms, np.arange(size)[:, None] < degrees)
        hidden = nn.silu(hidden + nn.Dense(self.width)(context))
        hidden += nn.silu(self._masked("second", hidden, degrees[:, None] <= degrees) + nn.Dense(self.width)(context))
        owner = np.repeat(np.arange(size), 3 * self.gaussians)
        outputs = 0.3 * self._masked("output", hidden, degrees[:, None] <= owner)
        logits, means, log_scales = outputs.reshape(size, 3, self.gaussians).swapaxes(0, 1)
        # The floor keeps the spikes of all-black observations from dominating the density and the reward.
        scales = 0.03 + nn.softplus(log_scales - 1)
        standard = (norms[:, None] - (means + jnp.linspace(-2, 2, self.gaussians))) / scales
        parts = -0.5 * standard**2 - (0.5 * np.log(2 * np.pi) + jnp.log(scales))
        return jax.nn.logsumexp(jax.nn.log_softmax(logits) + parts, -1).sum()

    def _masked(self, name: str, inputs: Array, mask: np.ndarray) -> Array:
        kernel = self.param(name, nn.initializers.lecun_normal(), mask.shape)
        return inputs @ (kernel * mask) + self.param(f"{name}_bias", nn.initializers.zeros, mask.shape[1:])
