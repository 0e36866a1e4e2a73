"""The schema of stored models that read small images as twelve descriptors. They need the `scenes` extra.

Each purchase reveals the class probabilities of one descriptor's own classifier.
"""

import dataclasses
from collections.abc import Callable
from types import ModuleType

import numpy as np
import scipy

from rafa_jax._src.data.schema import Schema, Table
from rafa_jax._src.support.errors import InputError

_SIDE = 64


def _skimage() -> ModuleType:
    try:
        import skimage
    except ImportError as error:
        raise InputError(
            "The scene descriptors need scikit-image; install this package with its 'scenes' extra."
        ) from error
    return skimage


def _pooled(maps: np.ndarray, cells: int) -> np.ndarray:
    """The mean of each map `(..., side, side)` over a grid of cells."""
    side = maps.shape[-1] // cells
    return maps.reshape(*maps.shape[:-2], cells, side, cells, side).mean((-1, -3)).ravel()


def _shares(codes: np.ndarray, bins: int) -> np.ndarray:
    return np.sqrt(np.bincount(codes.astype(int).ravel(), minlength=bins) / codes.size)


def _edge_directions(image: np.ndarray) -> np.ndarray:
    down, across = np.gradient(image.astype(float))
    direction = (np.arctan2(down, across) % np.pi / np.pi * 12 + 0.5).astype(int) % 12
    return np.sqrt(np.bincount(direction.ravel(), np.hypot(down, across).ravel(), 12) / image.size)


def _cooccurrence(image: np.ndarray) -> np.ndarray:
    feature = _skimage().feature
    matrix = feature.graycomatrix(image // 16, [1, 3], np.arange(4) * np.pi / 4, levels=16, normed=True)
    return np.ravel(
        [feature.graycoprops(matrix, name) for name in ("dissimilarity", "homogeneity", "energy", "correlation")]
    )


def _binary_patterns(image: np.ndarray, radii: tuple[int, ...]) -> np.ndarray:
    codes = [_skimage().feature.local_binary_pattern(image, 8, radius, "nri_uniform") for radius in radii]
    return np.concatenate([_shares(half, 59) for code in codes for half in np.split(code, 2)])


def _gabor(image: np.ndarray) -> np.ndarray:
    """The energy of a bank of Gabor filters on a 4 × 4 grid, in the manner of GIST."""
    down, across = np.meshgrid(np.fft.fftfreq(64), np.fft.fftfreq(64), indexing="ij")
    frequency = 0.35 / 1.9 ** np.arange(4)[:, None, None, None]
    angle = np.arange(8)[:, None, None] * np.pi / 8
    distance = (down - frequency * np.sin(angle)) ** 2 + (across - frequency * np.cos(angle)) ** 2
    spectrum = np.fft.fft2((image - image.mean()) / (image.std() + 1))
    return np.sqrt(_pooled(np.abs(np.fft.ifft2(spectrum * np.exp(-distance / (0.15 * frequency**2)))), 4))


def _curvature(image: np.ndarray) -> np.ndarray:
    maps = [scipy.ndimage.gaussian_filter(image / 255, s, order=o) for s in (1, 2) for o in ((2, 0), (1, 1), (0, 2))]
    return np.sqrt(_pooled(np.abs(maps), 4))


DESCRIPTORS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "histogram": lambda image: _shares(image // 16, 16),
    "profiles": lambda image: np.concatenate([image.mean(0)[::4], image.mean(1)[::4]]),
    "tiny_image": lambda image: _pooled(image, 8),
    "spectrum": lambda image: _pooled(np.log1p(np.abs(np.fft.fft2(image))), 8),
    "edge_directions": _edge_directions,
    "curvature": _curvature,
    "canny": lambda image: _pooled(_skimage().feature.canny(image), 4),
    "cooccurrence": _cooccurrence,
    "binary_patterns": lambda image: _binary_patterns(image, (1, 2)),
    "hog": lambda image: _skimage().feature.hog(image, pixels_per_cell=(16, 16), cells_per_block=(2, 2)),
    "gabor": _gabor,
    "daisy": lambda image: _skimage().feature.daisy(image, step=14, radius=10, rings=1, histograms=4).ravel(),
}


def describe(name: str, images: np.ndarray) -> np.ndarray:
    """One descriptor of 64 × 64 `uint8` images."""
    return np.array([DESCRIPTORS[name](image) for image in images], np.float32)


@dataclasses.dataclass(frozen=True, eq=False)
class DescriptorSchema(Schema):
    """Rows are 64 × 64 `uint8` images. A live case takes the image as each feature's value, and computes only that one.

    Attributes:
      heads: For each descriptor, its classifier's weights `(size + 1, classes)`, the bias last.
    """

    names: tuple[str, ...]
    heads: tuple[np.ndarray, ...]

    @property
    def features(self) -> tuple[str, ...]:
        return self.names

    def encode(self, rows: Table) -> np.ndarray:
        return np.hstack([self._probabilities(i, checked_images(rows)) for i in range(len(self.names))])

    def encode_feature(self, feature: int, value: object) -> np.ndarray:
        return self._probabilities(feature, checked_images([value]))[0]

    def _probabilities(self, feature: int, images: np.ndarray) -> np.ndarray:
        head = self.heads[feature]
        return scipy.special.softmax(describe(self.names[feature], images) @ head[:-1] + head[-1], 1).astype(np.float32)


def checked_images(rows: object) -> np.ndarray:
    images = np.asarray(rows)
    if (
        images.shape[1:] != (_SIDE, _SIDE)
        or images.dtype.kind not in "ui"
        or not images.size
        or images.min() < 0
        or images.max() > 255
    ):
        raise InputError(
            f"Expected {_SIDE} × {_SIDE} images of whole grey levels from 0 to 255; got {images.dtype} {images.shape}."
        )
    return images.astype(np.uint8)
