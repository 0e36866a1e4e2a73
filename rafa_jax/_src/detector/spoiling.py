"""Spoilt copies of training rows: strangers made with no outside data, from which the background is learnt."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core.types import Array, Batch, Layout, as_values

_Change = Callable[[Array, Array, Array], Array]  # (key, image, another image), each `(height, width, channels)`.


def _resampled(image: Array, linear: Array, shift: Array) -> Array:
    """Nearest pixels keep the grey levels as they were, so that only the shape gives a copy away."""
    size = np.array(image.shape[:2])[:, None]
    grid = np.indices(image.shape[:2]).reshape(2, -1) - (size - 1) / 2
    moved = linear[:, :1] * grid[0] + linear[:, 1:] * grid[1] + shift[:, None] * size + (size - 1) / 2
    row, column = jnp.clip(jnp.round(moved), 0, size - 1).astype(jnp.int32)
    return image.reshape(-1, image.shape[2])[row * image.shape[1] + column].reshape(image.shape)


def _turned(key: Array, image: Array, other: Array) -> Array:
    """One of the seven symmetries of a square that move it."""
    which = jax.random.randint(key, (), 1, 8)
    signs = 1.0 - 2 * jnp.stack([which & 1, (which >> 1) & 1])
    return _resampled(image, jnp.where(which >= 4, 1 - jnp.eye(2), jnp.eye(2)) * signs, jnp.zeros(2))


def _distorted(key: Array, image: Array, other: Array) -> Array:
    noise = jax.random.normal(key, (4, 2))
    angle = 0.8 * noise[3, 0]
    turn = jnp.array([[jnp.cos(angle), -jnp.sin(angle)], [jnp.sin(angle), jnp.cos(angle)]])
    return _resampled(image, jnp.exp(0.25 * noise[3, 1]) * (turn + 0.25 * noise[:2]), 0.06 * noise[2])


def _overlaid(key: Array, image: Array, other: Array) -> Array:
    return jnp.where(jax.random.uniform(key) < 0.6, jnp.maximum(image, other), jnp.minimum(image, other))


def _spliced(key: Array, image: Array, other: Array) -> Array:
    """One side of a random line comes from the other image."""
    down, across, offset = jax.random.normal(key, (3,))
    row, column = np.indices(image.shape[:2]) / np.reshape(image.shape[:2], (2, 1, 1)) - 0.5
    return jnp.where((down * row + across * column > 0.1 * offset)[..., None], image, other)


def _filtered(key: Array, image: Array, other: Array) -> Array:
    """Eroded, dilated, blurred, or reduced to its edges."""
    padded = jnp.pad(image, ((1, 1), (1, 1), (0, 0)), mode="edge")
    near = jnp.stack([image, padded[2:, 1:-1], padded[1:-1, 2:], padded[:-2, 1:-1], padded[1:-1, :-2]])
    options = (near[:3].min(0), near.max(0), near.mean(0), near.max(0) - near.min(0))
    return jax.lax.select_n(jax.random.randint(key, (), 0, len(options)), *options)


def _recoloured(key: Array, image: Array, other: Array) -> Array:
    """Another contrast and gamma, and for colour another order of the channels."""
    tone, order = jax.random.split(key)
    gain, gamma = jnp.exp(0.6 * jax.random.normal(tone, (2,)))
    return jnp.minimum(gain * jnp.roll(image, jax.random.randint(order, (), 0, image.shape[2]), 2) ** gamma, 1.0)


_SHAPE_CHANGES: tuple[_Change, ...] = (_turned, _distorted, _overlaid, _spliced)
_TEXTURE_CHANGES: tuple[_Change, ...] = (_filtered, _recoloured)
_EXTRA_SHARE = 0.35


def spoilt_image(key: Array, image: Array, other: Array) -> Array:
    """`image` with one change of shape for certain, and each other change by chance."""
    changes = _SHAPE_CHANGES + _TEXTURE_CHANGES
    certain, extra, turn, *keys = jax.random.split(key, 3 + len(changes))
    wanted = jax.random.uniform(extra, (len(changes),)) < _EXTRA_SHARE
    wanted = wanted.at[jax.random.randint(certain, (), 0, len(_SHAPE_CHANGES))].set(True)
    other = _turned(turn, other, other)
    for change, own_key, applies in zip(changes, keys, wanted, strict=True):
        image = jnp.where(applies, change(own_key, image, other), image)
    return image


def spoilt_images(shape: tuple[int, ...], seed: Array, chunk: Batch) -> Array:
    """For a chunk of `(images, other images, row numbers)`, with flat images of `shape`, in their own type."""

    def one(image: Array, other: Array, number: Array) -> Array:
        images = (as_values(each).reshape(shape) for each in (image, other))
        spoilt = spoilt_image(jax.random.fold_in(jax.random.key(seed), number), *images).ravel()
        return jnp.round(255 * spoilt).astype(jnp.uint8) if image.dtype == jnp.uint8 else spoilt

    return jax.vmap(one)(*chunk)


def spoilt_table(rng: np.random.Generator, layout: Layout, x: np.ndarray) -> np.ndarray:
    """Each column shuffled between the rows; in half of the rows, the numbers are also rescaled and shifted."""
    x = rng.permuted(x, axis=0)
    numeric = layout.codes == 0
    moved = np.exp(rng.normal(0, 0.3, (len(x), 1))) * x + rng.normal(0, 0.5, (len(x), 1))
    return np.where(numeric & (rng.random((len(x), 1)) < 0.5), moved, x).astype(np.float32)
