"""The features of a scene: functions from the paths of images to vectors, each of which reads the files itself."""

import functools
from collections.abc import Callable, Sequence

import numpy as np
import scipy.fft
from PIL import Image

from experiments.budget.dinov2 import Dinov2

Function = Callable[[Sequence[str]], np.ndarray]

_GIST_SIDE = 64
_DIRECTIONS = 9
_TOKENS_AT_ONCE = 400  # One shape for each size of the network, so that it compiles once.


def _grey(path: str, side: int) -> np.ndarray:
    with Image.open(path) as image:
        return np.asarray(image.convert("L").resize((side, side), Image.Resampling.BICUBIC), np.float32)


def _pooled(maps: np.ndarray, cells: int) -> np.ndarray:
    """The mean of each map `(..., side, side)` over a grid of cells."""
    side = maps.shape[-1] // cells
    return maps.reshape(*maps.shape[:-2], cells, side, cells, side).mean((-1, -3)).ravel()


def _histograms(codes: np.ndarray, bins: int, cells: int, weights: np.ndarray | None = None) -> np.ndarray:
    """The root of each code's share, in each cell of a grid."""
    band = np.arange(len(codes)) * cells // len(codes)
    places = (band[:, None] * cells + band) * bins + codes
    counts = np.bincount(places.ravel(), None if weights is None else weights.ravel(), cells**2 * bins)
    return np.sqrt(counts / (counts.sum() + 1e-9))


def gradients(path: str) -> np.ndarray:
    """Histograms of oriented gradients on a 4 × 4 grid."""
    down, across = np.gradient(_grey(path, 128))
    directions = np.rint(np.arctan2(down, across) / np.pi * _DIRECTIONS).astype(int) % _DIRECTIONS
    return _histograms(directions, _DIRECTIONS, 4, np.hypot(down, across))


def census(path: str) -> np.ndarray:
    """Local binary patterns: which of its eight neighbours each pixel outshines."""
    image = _grey(path, 256)
    windows = np.lib.stride_tricks.sliding_window_view(image, (254, 254)).reshape(9, 254, 254)
    outshone = np.delete(windows[4] > windows, 4, 0)
    return _histograms(np.packbits(outshone, 0)[0], 256, 1)


@functools.cache
def _gabor_bank() -> np.ndarray:
    down, across = np.meshgrid(*[np.fft.fftfreq(_GIST_SIDE)] * 2, indexing="ij")
    frequency = 0.35 / 2 ** np.arange(3)[:, None, None, None]
    angle = np.arange(8)[:, None, None] * np.pi / 8
    distance = (down - frequency * np.sin(angle)) ** 2 + (across - frequency * np.cos(angle)) ** 2
    return np.exp(-distance / (0.15 * frequency**2)).astype(np.float32)


def gist(path: str) -> np.ndarray:
    """The energy of Gabor filters on a 4 × 4 grid."""
    image = _grey(path, _GIST_SIDE)
    spectrum = scipy.fft.fft2((image - image.mean()) / (image.std() + 1))
    return np.sqrt(_pooled(np.abs(scipy.fft.ifft2(spectrum * _gabor_bank())), 4))


def _described(descriptor: Callable[[str], np.ndarray], paths: Sequence[str]) -> np.ndarray:
    return np.array([descriptor(path) for path in paths], np.float32)


def _embedded(network: Dinov2, side: int, paths: Sequence[str]) -> np.ndarray:
    size = int(np.clip(2 ** np.round(np.log2(_TOKENS_AT_ONCE / (side / 14) ** 2)), 1, 16))
    images = np.array([_grey(path, side) for path in paths])
    images = np.pad(images, [(0, -len(images) % size), (0, 0), (0, 0)])
    return np.concatenate([network(chunk) for chunk in images.reshape(-1, size, side, side)])[: len(paths)]


def scene_features(network: Dinov2, sides: Sequence[int]) -> dict[str, Function]:
    classical = {each.__name__: functools.partial(_described, each) for each in (gradients, census, gist)}
    return {**classical, **{f"dinov2_{side}": functools.partial(_embedded, network, side) for side in sides}}
