"""Image sets by name."""

import dataclasses
import functools
import hashlib
import zipfile
import zlib
from pathlib import Path

import numpy as np
from PIL import Image

from rafa_jax._src.data import idx
from rafa_jax._src.data.download import download
from rafa_jax._src.errors import InputError, suggestion

_OMNIGLOT_URL = "https://raw.githubusercontent.com/brendenlake/omniglot/master/python/images_background_small1.zip"
_OMNIGLOT_MD5 = "e704a628b5459e08445c13499850abc4"
_OMNIGLOT_DEVELOPMENT = 920
_DEBIAN_FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")


@dataclasses.dataclass(frozen=True)
class ImageSet:
    """`uint8` images `(n, height, width, channels)` with grey levels from 0 to `white`. An OOD set has no labels."""

    test: np.ndarray
    test_labels: np.ndarray | None = None
    train: np.ndarray | None = None
    train_labels: np.ndarray | None = None
    white: int = 255


def read_npz(path: Path, *names: str) -> list[np.ndarray]:
    if not path.exists():
        raise InputError(f"{path} is missing. Put a file with the arrays {', '.join(names)} there, or set --data_dir.")
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            return [archive[name] for name in names]
    except (OSError, EOFError, ValueError, KeyError, TypeError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is truncated, or lacks one of the arrays {', '.join(names)}; replace it.") from error


def _from_idx(source: idx.IdxSet, *folders: Path) -> ImageSet:
    train, train_labels, test, test_labels = idx.load_idx_set(source, *folders)
    return ImageSet(test[..., None], test_labels, train[..., None], train_labels)


def _digits(data_dir: Path) -> ImageSet:
    from sklearn.datasets import load_digits

    digits = load_digits()
    images, test = digits.images.astype(np.uint8)[..., None], np.arange(len(digits.target)) % 4 == 0
    return ImageSet(images[test], digits.target[test], images[~test], digits.target[~test], white=16)


def _photo_patches(data_dir: Path) -> ImageSet:
    """Patches of scikit-learn's sample photographs, each stretched to full contrast so that grey alone is no clue."""
    from sklearn.datasets import load_sample_images

    rng, patches = np.random.default_rng(0), []
    for photo in load_sample_images().images:
        for top, left in rng.integers((photo.shape[0] - 32, photo.shape[1] - 32), size=(225, 2)):
            patch = photo[top : top + 32, left : left + 32].mean(-1).reshape(8, 4, 8, 4).mean((1, 3))
            patches.append(16 * (patch - patch.min()) / max(np.ptp(patch), 1e-6))
    return ImageSet(np.round(patches).astype(np.uint8)[..., None], white=16)


def _read_omniglot_zip(path: Path) -> np.ndarray:
    """Resized bilinearly and inverted to white on black, as MNIST is; without the inversion detection is trivial."""
    if hashlib.md5(path.read_bytes(), usedforsecurity=False).hexdigest() != _OMNIGLOT_MD5:
        raise InputError(f"{path} fails its checksum. Delete it, or replace it with the published file.")
    with zipfile.ZipFile(path) as archive:
        names = sorted(name for name in archive.namelist() if name.endswith(".png") and not name.startswith("__"))
        images = [
            Image.open(archive.open(name)).convert("L").resize((28, 28), Image.Resampling.BILINEAR) for name in names
        ]
    return 255 - np.stack([np.asarray(image) for image in images])


def _omniglot(data_dir: Path, development: bool = False) -> ImageSet:
    """The first two alphabets are for choosing settings, and the other three for the reported figures."""
    prepared, published = data_dir / "omniglot/test.npz", data_dir / "omniglot/images_background_small1.zip"
    if not prepared.exists() and not published.exists():
        remedy = f"Put {published.name}, or test.npz with the images as x, in {published.parent}, or set --data_dir."
        download(_OMNIGLOT_URL, published, _read_omniglot_zip, remedy)
    images = read_npz(prepared, "x")[0] if prepared.exists() else _read_omniglot_zip(published)
    if images.dtype != np.uint8 or images.ndim != 3 or len(images) <= _OMNIGLOT_DEVELOPMENT:
        raise InputError(
            f"{prepared} must hold over {_OMNIGLOT_DEVELOPMENT} uint8 images, not {images.dtype} {images.shape}."
        )
    return ImageSet((images[:_OMNIGLOT_DEVELOPMENT] if development else images[_OMNIGLOT_DEVELOPMENT:])[..., None])


_LOADERS = {
    "digits": _digits,
    "photo_patches": _photo_patches,
    "mnist": lambda root: _from_idx(idx.MNIST, root / "mnist"),
    "fashion_mnist": lambda root: _from_idx(idx.FASHION_MNIST, root / "fashion_mnist", _DEBIAN_FASHION_MNIST),
    "omniglot": _omniglot,
    "omniglot_development": functools.partial(_omniglot, development=True),
}


def load_images(name: str, data_dir: Path) -> ImageSet:
    if name not in _LOADERS:
        raise InputError(f"There is no image set {name!r}. {suggestion(name, _LOADERS)}")
    return _LOADERS[name](data_dir)  # type: ignore[operator]


def resized(images: np.ndarray, side: int) -> np.ndarray:
    """Each channel resized bilinearly to `side` × `side`."""
    planes = images.transpose(0, 3, 1, 2).reshape(-1, *images.shape[1:3])
    small = [np.asarray(Image.fromarray(plane).resize((side, side), Image.Resampling.BILINEAR)) for plane in planes]
    return np.reshape(small, (len(images), images.shape[3], side, side)).transpose(0, 2, 3, 1)
