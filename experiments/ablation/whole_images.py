"""MSMA and PO-MSMA for images that are seen whole."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core.types import Array, Cells, Layout, as_values
from rafa_jax._src.detector.fit import fit_msma
from rafa_jax._src.detector.msma import Msma, ScoreModel, score_matching_loss
from rafa_jax._src.detector.networks import NOISE_LEVELS, ConvScoreNetwork
from rafa_jax._src.support.settings import Count, Settings
from rafa_jax._src.train.descent import Schedule, descend
from rafa_jax._src.train.driver import Driver, Metrics


@dataclasses.dataclass(frozen=True)
class WholeImageSettings(Settings):
    """A convolutional score network of `width` channels, and a density of its norms on `rows` images.

    With `spikes`, the network can describe a pixel as exactly black or white. If `logarithmic`, the density is that of
    the norms' logarithms. A `local` network sees only the neighbours of each pixel, so it judges strokes, not shapes.
    """

    scores: Schedule = Schedule(6000, 30, 6e-3)
    density: Schedule = Schedule(1500, 128, 5e-3)
    width: Count = 32
    blocks: Count = 3
    rows: Count = 8000
    spikes: bool = True
    logarithmic: bool = True
    local: bool = False


def _masked(key: Array, x: Array, channels: int, whole_share: Array | float) -> Cells:
    """A `whole_share` of images keeps every pixel; each other keeps them at a uniformly drawn rate."""
    gate, rate, pixels = jax.random.split(key, 3)
    kept = jnp.where(jax.random.uniform(gate) < whole_share, 1.0, jax.random.uniform(rate))
    present = jnp.repeat(jax.random.uniform(pixels, (len(x) // channels,)) < kept, channels)
    return Cells.holding(jnp.arange(len(x)), as_values(x)).only(present)


def _loss(key: Array, model: ScoreModel, whole_share: Array, x: Array) -> tuple[Array, Metrics]:
    """One noise level for each image, since each level costs a pass of the network."""
    assert isinstance(model.network, ConvScoreNetwork)
    channels = model.network.shape[2]

    def one(key: Array, row: Array, level: Array) -> Array:
        mask, noise = jax.random.split(key)
        return score_matching_loss(noise, model, _masked(mask, row, channels, whole_share), level[None])

    return jax.vmap(one)(jax.random.split(key, len(x)), x, jnp.arange(len(x)) % len(NOISE_LEVELS)).mean(), {}


def fit_whole_image_msma(
    driver: Driver, name: str, settings: WholeImageSettings, x: np.ndarray, shape: tuple[int, ...], whole_share: float
) -> Callable[[np.ndarray], np.ndarray]:
    """Trains on encoded images `x` of `shape`, and returns a function from such images to scores of how unusual.

    A `whole_share` of the training images is seen whole, and the rest under random masks. At 1 this is MSMA.
    """
    layout = Layout(x.shape[1], pixels=True)
    network = ConvScoreNetwork(
        layout, settings.width, shape=shape, blocks=settings.blocks, spikes=settings.spikes, local=settings.local
    )
    untrained = ScoreModel.init(driver.key(name), network)
    scores = descend(driver, f"scores_{name}", settings.scores, _loss, untrained, np.float32(whole_share), x)
    x = x[: settings.rows]
    mask = jax.jit(jax.vmap(lambda key, row: _masked(key, row, shape[2], whole_share)))
    cells = jax.tree.map(np.asarray, mask(jax.random.split(driver.key(f"{name} masks"), len(x)), x))
    msma = fit_msma(
        driver, f"density_{name}", settings.density, scores, cells, whole=True, logarithmic=settings.logarithmic
    )
    return functools.partial(driver.devices.map_rows, _surprise, msma, chunk=8)


def _surprise(msma: Msma, x: Array) -> Array:
    return jax.vmap(lambda row: -msma.log_density(Cells.holding(jnp.arange(len(row)), as_values(row))))(x)
