"""Generated problems whose best policies are known."""

from typing import NamedTuple

import numpy as np


class Priced(NamedTuple):
    """A generated problem. A feature is one purchase, and reveals one or more adjacent columns.

    Attributes:
      x: The rows, `(rows, columns)`.
      y: Their classes, counted from 0.
      names: Each feature's name.
      costs: Each feature's price.
      widths: How many columns each feature reveals.
    """

    x: np.ndarray
    y: np.ndarray
    names: list[str]
    costs: list[float]
    widths: list[int]


def _bits(labels: np.ndarray) -> np.ndarray:
    return (labels[:, None] >> np.arange(3)) & 1


def _cube_block(rng: np.random.Generator, y: np.ndarray, width: int, noise: float) -> np.ndarray:
    means = np.full((len(y), width), 0.5)
    np.put_along_axis(means, y[:, None] + np.arange(3), _bits(y), axis=1)
    return rng.normal(means, noise)


def cube(rng: np.random.Generator, rows: int) -> Priced:
    """CUBE: eight classes. The three features from `y` on spell `y` in binary, and the other 17 are noise."""
    y = rng.integers(8, size=rows)
    return Priced(_cube_block(rng, y, 20, 0.3), y, [f"x{i}" for i in range(20)], [1.0] * 20, [1] * 20)


def cube_nm(rng: np.random.Generator, rows: int) -> Priced:
    """CUBE-NM, with no noise: a context says nothing of the label, but names the one block of five that does."""
    y = rng.integers(8, size=rows)
    context = rng.integers(5, size=rows)
    blocks = np.full((rows, 5, 10), 0.5)
    blocks[np.arange(rows), context] = _cube_block(rng, y, 10, 0.0)
    names = ["context", *(f"block{b}_{i}" for b in range(5) for i in range(10))]
    return Priced(np.hstack([np.eye(5)[context], blocks.reshape(rows, -1)]), y, names, [1.0] * 51, [5] + [1] * 50)


def orthants(rng: np.random.Generator, rows: int) -> Priced:
    """The budget paper's problem: the class is one of the eight orthants of a three-dimensional space.

    Three cheap features are noisy signs of the coordinates. Each orthant has a dear feature, which gives the label if
    at least two signs agree with that orthant, and noise otherwise.
    """
    y = rng.integers(8, size=rows)
    corners = 2 * _bits(np.arange(8)) - 1
    signs = np.sign(rng.normal(corners[y]))
    agrees = (signs[:, None] == corners).sum(-1) >= 2
    dear = np.where(agrees[..., None], np.eye(8)[y][:, None], rng.normal(0, 0.5, (rows, 8, 8)))
    names = [*(f"sign{d}" for d in range(3)), *(f"orthant{o}" for o in range(8))]
    return Priced(np.hstack([signs, dear.reshape(rows, -1)]), y, names, [1.0] * 3 + [10.0] * 8, [1] * 3 + [8] * 8)
