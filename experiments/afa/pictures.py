"""Images with the pixels that were bought."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rafa_jax._src.evaluation.figures import COLOURS, panels


def draw_image(axis: Axes, image: np.ndarray) -> None:
    axis.imshow(np.clip(image, 0, 1).squeeze(), cmap="gray", vmin=0, vmax=1)
    axis.set_axis_off()


def _purchases(images: np.ndarray, orders: np.ndarray) -> tuple[Figure, np.ndarray]:
    """Each image with the pixels bought at each budget, and the empty axes `(images, budgets)` below those."""
    drawing, axes = panels(orders.shape[1], 2 * len(images), size=(1.5, 1.15))
    grid = np.array(axes).reshape(len(images), 2, -1)
    for (row, column), axis in np.ndenumerate(grid[:, 0]):
        order = orders[row, column][orders[row, column] >= 0]
        draw_image(axis, images[row])
        down, across = np.divmod(order, images.shape[2])
        axis.scatter(across, down, s=9, marker="s", facecolors="none", edgecolors="#ff4d4d", linewidths=0.9)
        axis.set_title(f"{len(order)} pixels" if row == 0 else "", fontsize=9)
    return drawing, grid[:, 1]


def episode_figure(images: np.ndarray, orders: np.ndarray, probs: np.ndarray, labels: Sequence[int | None]) -> Figure:
    """`images` are `(rows, height, width, channels)`; `orders` and `probs` are by row, then by budget."""
    drawing, below = _purchases(images, orders)
    classes = np.arange(probs.shape[-1])
    for (row, column), axis in np.ndenumerate(below):
        axis.bar(classes, probs[row, column], color=[COLOURS[2] if k == labels[row] else COLOURS[4] for k in classes])
        axis.set(ylim=(0, 1), xticks=classes[:20], yticks=[0, 1] if column == 0 else [])
        axis.tick_params(labelsize=7)
    return drawing


def reconstruction_figure(images: np.ndarray, orders: np.ndarray, reconstructions: np.ndarray) -> Figure:
    drawing, below = _purchases(images, orders)
    for (row, column), axis in np.ndenumerate(below):
        draw_image(axis, reconstructions[row, column].reshape(images.shape[1:]))
    return drawing
