"""The two image problems of the budget paper, as `prepare` stores them."""

from pathlib import Path

import numpy as np

from rafa_jax._src.data.datasets.images import read_npz
from rafa_jax._src.support import files
from rafa_jax._src.support.errors import InputError


def _prepared(path: Path, download: str, *names: str) -> list[np.ndarray]:
    if not path.exists():
        raise InputError(
            f"{path} is missing. Make it with `python -m experiments.prepare {path.parent.name} {download}`, "
            "or set --data_dir."
        )
    return read_npz(path, *names)


def load_ilsvrc65(data_dir: files.PathLike) -> tuple[np.ndarray, np.ndarray]:
    """ILSVRC-65 from `data_dir/ilsvrc65`: `(rows, 57)` probabilities of the leaves, and the true leaves."""
    path = Path(data_dir, "ilsvrc65/val.npz")
    x, y = _prepared(path, "ilsvrc65_clf_outputs_val.mat", "x", "y")
    if x.ndim != 2 or y.shape != x.shape[:1] or y.max() + 1 != x.shape[1]:
        raise InputError(f"{path} must hold one probability for each class as x, and the labels as y; replace it.")
    return x, y.astype(int)


def load_scenes15(data_dir: files.PathLike) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, list[str]]:
    """Scenes-15 from `data_dir/scenes15`: training images and labels, test images and labels, and the class names.

    The images are `(rows, 64, 64)` `uint8`, and a label is an index into the names.
    """
    images, y, classes = _prepared(Path(data_dir, "scenes15/train.npz"), "scene_categories.zip", "x", "y", "classes")
    test_images, test_y = _prepared(Path(data_dir, "scenes15/test.npz"), "scene_categories.zip", "x", "y")
    return images, y, test_images, test_y, classes.tolist()
