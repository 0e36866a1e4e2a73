"""Image sets by name."""

import dataclasses
import functools
import io
import zipfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from rafa_jax._src.data.datasets.formats import FASHION_MNIST, MNIST, IdxSet, load_idx_set, read_cifar10, read_svhn
from rafa_jax._src.data.datasets.sources import default_data_dir, download, read_npz, read_published
from rafa_jax._src.data.datasets.tfds import Split, read_tfds
from rafa_jax._src.support import files
from rafa_jax._src.support.errors import InputError, suggestion

_OMNIGLOT_URL = "https://raw.githubusercontent.com/brendenlake/omniglot/master/python/images_background_small1.zip"
_OMNIGLOT_MD5 = "e704a628b5459e08445c13499850abc4"
_OMNIGLOT_DEVELOPMENT = 920
_CIFAR10_ROWS = 60_000
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_DEBIAN_FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")


@dataclasses.dataclass(frozen=True)
class ImageSet:
    """`uint8` images `(n, height, width, channels)`, and their labels, counted from 0.

    A set that serves only as out-of-distribution (OOD) input has `test` alone.

    Attributes:
      white: The highest grey level.
      note: A caveat to print beside results, such as that the files are a subset.
    """

    test: np.ndarray
    test_labels: np.ndarray | None = None
    train: np.ndarray | None = None
    train_labels: np.ndarray | None = None
    white: int = 255
    note: str = ""


def _from_idx(source: IdxSet, *folders: Path) -> ImageSet:
    train, train_labels, test, test_labels = load_idx_set(source, *folders)
    return ImageSet(test[..., None], test_labels, train[..., None], train_labels)


def _digits(data_dir: Path) -> ImageSet:
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = digits.images.astype(np.uint8)[..., None]
    test = np.arange(len(digits.target)) % 4 == 0
    return ImageSet(images[test], digits.target[test], images[~test], digits.target[~test], white=16)


def _photo_patches(data_dir: Path) -> ImageSet:
    """Patches of scikit-learn's sample photographs, each stretched to full contrast so that grey alone is no clue."""
    from sklearn.datasets import load_sample_images

    rng = np.random.default_rng(0)
    patches = []
    for photo in load_sample_images().images:
        for top, left in rng.integers((photo.shape[0] - 32, photo.shape[1] - 32), size=(225, 2)):
            patch = photo[top : top + 32, left : left + 32].mean(-1).reshape(8, 4, 8, 4).mean((1, 3))
            patches.append(16 * (patch - patch.min()) / max(np.ptp(patch), 1e-6))
    return ImageSet(np.round(patches).astype(np.uint8)[..., None], white=16)


def _read_omniglot_zip(path: Path) -> np.ndarray:
    """Resized bilinearly and inverted to white on black, as MNIST is; without the inversion detection is trivial."""
    with zipfile.ZipFile(io.BytesIO(read_published(path, _OMNIGLOT_MD5, "Omniglot"))) as archive:
        names = sorted(name for name in archive.namelist() if name.endswith(".png") and not name.startswith("__"))
        images = [
            Image.open(archive.open(name)).convert("L").resize((28, 28), Image.Resampling.BILINEAR) for name in names
        ]
    return 255 - np.stack([np.asarray(image) for image in images])


def _omniglot(data_dir: Path, development: bool = False) -> ImageSet:
    """The first two alphabets are for choosing settings, and the other three for the reported figures."""
    prepared = data_dir / "omniglot/test.npz"
    published = data_dir / "omniglot/images_background_small1.zip"
    if not prepared.exists() and not published.exists():
        remedy = f"Put {published.name}, or test.npz with the images as x, in {published.parent}, or set --data_dir."
        download(_OMNIGLOT_URL, published, _OMNIGLOT_MD5, remedy)
    images = read_npz(prepared, "x")[0] if prepared.exists() else _read_omniglot_zip(published)
    if images.dtype != np.uint8 or images.ndim != 3 or len(images) <= _OMNIGLOT_DEVELOPMENT:
        raise InputError(
            f"{prepared} must hold over {_OMNIGLOT_DEVELOPMENT} uint8 images, not {images.dtype} {images.shape}."
        )
    return ImageSet((images[:_OMNIGLOT_DEVELOPMENT] if development else images[_OMNIGLOT_DEVELOPMENT:])[..., None])


def _notmnist(data_dir: Path) -> ImageSet:
    path = data_dir / "notmnist/test.npz"
    (images,) = read_npz(path, "x")
    if images.dtype != np.uint8 or images.ndim != 3 or not images.size:
        raise InputError(f"{path} must hold uint8 images as x, not {images.dtype} {images.shape}.")
    return ImageSet(images[..., None])


def _labelled(where: object, train: Split, test: Split, note: str = "") -> ImageSet:
    """Checks images that come from a user's files. Grey ones may lack their channel axis."""
    arrays = []
    for images, labels in (test, train):
        shapes = {image.shape for image in images} | {train[0][0].shape} if len(train[0]) else set()
        if len(shapes) > 1:
            raise InputError(f"The images of {where} differ in size; set data.side to resize them.")
        if not len(images) or not shapes or images[0].dtype != np.uint8 or images[0].ndim not in (2, 3):
            raise InputError(f"{where} must hold uint8 images, one for each label; replace it.")
        if labels.shape != (len(images),) or labels.dtype.kind not in "iu" or labels.min() < 0:
            raise InputError(f"{where} needs one label for each image, counted from 0; replace it.")
        arrays += [np.reshape(images, (len(images), *images[0].shape[:2], -1)), labels]
    return ImageSet(arrays[0], arrays[1], arrays[2], arrays[3], note=note)


def _svhn(data_dir: Path) -> ImageSet:
    (x, y), (test_x, test_y) = (read_svhn(data_dir / f"svhn/{split}_32x32.mat") for split in ("train", "test"))
    return ImageSet(test_x, test_y, x, y)


def _cifar10(data_dir: Path) -> ImageSet:
    folder = data_dir / "cifar10"
    if (folder / "train.npz").exists():
        x, y, test_x, test_y = (a for split in ("train", "test") for a in read_npz(folder / f"{split}.npz", "x", "y"))
    else:
        x, y, test_x, test_y = read_cifar10(folder)
    rows = y.size + test_y.size
    note = f"A subset of CIFAR-10: {rows:,} of its {_CIFAR10_ROWS:,} images." if rows < _CIFAR10_ROWS else ""
    return _labelled(folder, (list(np.atleast_1d(x)), y), (list(np.atleast_1d(test_x)), test_y), note)


def _tfds(name: str, data_dir: Path, side: int | None) -> ImageSet:
    """Without a labelled test split, every fifth training image is held out."""

    def sized(image: np.ndarray) -> np.ndarray:
        return resized(np.atleast_3d(image)[None], side)[0] if side and image.dtype == np.uint8 else image

    splits = [split for split in read_tfds(name, data_dir, sized) if split and (split[1] >= 0).any()]
    if not splits:
        raise InputError(f"The TFDS set {name!r} has no labelled train, test or validation split.")
    if len(splits) == 2:
        return _labelled(f"tfds:{name}", splits[0], splits[1])
    images, labels = splits[0]
    train = [image for i, image in enumerate(images) if i % 5], labels[np.arange(len(labels)) % 5 > 0]
    return _labelled(f"tfds:{name}", train, (images[::5], labels[::5]), f"Every fifth image of {name} is the test set.")


_LOADERS: dict[str, Callable[[Path], ImageSet]] = {
    "digits": _digits,
    "photo_patches": _photo_patches,
    "mnist": lambda root: _from_idx(MNIST, root / "mnist"),
    "mnist_development": lambda root: ImageSet(load_idx_set(MNIST, root / "mnist")[0][:2000, ..., None]),
    "fashion_mnist": lambda root: _from_idx(FASHION_MNIST, root / "fashion_mnist", _DEBIAN_FASHION_MNIST),
    "svhn": _svhn,
    "cifar10": _cifar10,
    "notmnist": _notmnist,
    "omniglot": _omniglot,
    "omniglot_development": functools.partial(_omniglot, development=True),
}


def load_images(name: str, data_dir: files.PathLike | None = None, side: int | None = None) -> ImageSet:
    """An image set by name. MNIST, Fashion-MNIST and Omniglot are downloaded if they are missing.

    Args:
      name: `digits`, `mnist`, `fashion_mnist`, `svhn` or `cifar10`; `tfds:NAME` for a set that TensorFlow Datasets has
        prepared; or one with no labels: `photo_patches`, `notmnist`, `omniglot`, `omniglot_development` or
        `mnist_development`.
      data_dir: Holds one folder for each set; by default `default_data_dir()`.
      side: Resizes the images of a `tfds:` set, which may differ in size, to this height and width.
    """
    data_dir = Path(data_dir or default_data_dir())
    if name.startswith("tfds:"):
        return _tfds(name.removeprefix("tfds:"), data_dir, side)
    if name not in _LOADERS:
        raise InputError(f"There is no image set {name!r}. {suggestion(name, _LOADERS)} A TFDS set is tfds:NAME.")
    return _LOADERS[name](data_dir)


def resized(images: np.ndarray, height: int, width: int | None = None) -> np.ndarray:
    """`uint8` images `(n, height, width, channels)`, resized bilinearly; to a square if there is no `width`."""
    size = width or height, height
    planes = images.transpose(0, 3, 1, 2).reshape(-1, *images.shape[1:3])
    small = [np.asarray(Image.fromarray(plane).resize(size, Image.Resampling.BILINEAR)) for plane in planes]
    return np.reshape(small, (len(images), images.shape[3], *size[::-1])).transpose(0, 2, 3, 1)


def converted(name: str, images: np.ndarray, white: int, like: ImageSet) -> np.ndarray:
    """`images` in the form of `like`: grey is repeated or colour made luma, then they are resized and rescaled.

    Args:
      name: What to call the images in an error.
      images: `uint8`, `(n, height, width, channels)`.
      white: Their highest grey level.
      like: The set whose size, channels and `white` they take.
    """
    height, width, channels = like.test.shape[1:]
    if images.shape[3] != channels:
        if {images.shape[3], channels} != {1, 3}:
            raise InputError(
                f"{name} has {images.shape[3]} channels, and the training set {channels}; only 1 and 3 are converted."
            )
        images = images.repeat(3, -1) if channels == 3 else np.round(images @ _LUMA).astype(np.uint8)[..., None]
    if images.shape[1:3] != (height, width):
        images = resized(images, height, width)
    return images if white == like.white else np.round(images * (like.white / white)).astype(np.uint8)
