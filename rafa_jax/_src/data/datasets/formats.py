"""Image sets as they are published: MNIST and Fashion-MNIST in IDX, CIFAR-10 in three forms, and SVHN for MATLAB."""

import dataclasses
import io
import os
import pickle
from collections.abc import Callable
from pathlib import Path

import numpy as np
import scipy.io

from rafa_jax._src.data.datasets.sources import download, read_members, read_published, read_required
from rafa_jax._src.support import files
from rafa_jax._src.support.errors import InputError

_IDX_NAMES = ("train-images-idx3-ubyte", "train-labels-idx1-ubyte", "t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte")
_CIFAR_PIXELS = 3 * 32 * 32
_CIFAR_BATCHES = (*(f"data_batch_{i}" for i in range(1, 6)), "test_batch")
_CIFAR_DOWNLOADS = (
    *(f"cifar-10-batches-{form}" for form in ("bin", "py", "mat")),
    *(f"cifar-10-{form}.tar.gz" for form in ("binary", "python", "matlab")),
)


@dataclasses.dataclass(frozen=True)
class IdxSet:
    """A publisher's mirror, and the MD5 of each unpacked file."""

    mirror: str
    checksums: tuple[str, str, str, str]


MNIST = IdxSet(
    "https://storage.googleapis.com/cvdf-datasets/mnist/",
    (
        "6bbc9ace898e44ae57da46a324031adb",
        "a25bea736e30d166cdddb491f175f624",
        "2646ac647ad5339dbf082846283269ea",
        "27ae3e4e09519cfbb04c329615203637",
    ),
)
FASHION_MNIST = IdxSet(
    "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
    (
        "f4a8712d7a061bf5bd6d2ca38dc4d50a",
        "9018921c3c673c538a1fc5bad174d6f9",
        "8181f5470baa50b63fa0f6fddb340f0a",
        "15d484375f8d13e6eb1aabb0c3f46965",
    ),
)


def read_idx(path: Path, checksum: str) -> np.ndarray:
    """The fourth byte counts the axes, whose lengths follow."""
    raw = read_published(path, checksum, "an IDX file of this set")
    return np.frombuffer(raw, np.uint8, offset=4 + 4 * raw[3]).reshape(np.frombuffer(raw, ">u4", raw[3], 4))


def load_idx_set(source: IdxSet, *folders: Path) -> list[np.ndarray]:
    """Training images and labels, then test images and labels. Missing files are downloaded into the first folder."""
    remedy = f"Put {', '.join(f'{name}.gz' for name in _IDX_NAMES)} in {folders[0]}, or set --data_dir."
    arrays = []
    for name, checksum in zip(_IDX_NAMES, source.checksums, strict=True):
        places = [folder / f"{name}{suffix}" for folder in folders for suffix in (".gz", "")]
        path = next((place for place in places if place.exists()), places[0])
        if not path.exists():
            download(f"{source.mirror}{name}.gz", path, checksum, remedy)
        arrays.append(read_idx(path, checksum))
    return arrays


class _Inert:
    """Stands in for whatever a pickle asks to call, and only keeps what it is given."""

    def __init__(self, *arguments: object) -> None:
        self.given = arguments

    def __setstate__(self, state: tuple[object, ...]) -> None:
        self.given = state


class _InertUnpickler(pickle.Unpickler):
    """Imports nothing and calls nothing that the file names."""

    def find_class(self, module: str, name: str) -> Callable[..., object]:
        if (module, name) == ("_codecs", "encode"):  # How old protocols spell bytes.
            return lambda text, encoding: text.encode("latin-1")
        if module.partition(".")[0] != "numpy":
            raise ValueError(f"it asks to run {module}.{name}")
        return _Inert


def _parsed(suffix: str, raw: bytes) -> tuple[np.ndarray, np.ndarray]:
    """One batch's rows of pixels, and its labels."""
    if suffix == ".bin":
        records = np.frombuffer(raw, np.uint8).reshape(-1, 1 + _CIFAR_PIXELS)
        return records[:, 1:], records[:, 0]
    if suffix == ".mat":
        batch = scipy.io.loadmat(io.BytesIO(raw), variable_names=("data", "labels"))
        return batch["data"], batch["labels"].ravel()
    batch = _InertUnpickler(io.BytesIO(raw), encoding="bytes").load()
    batch = {os.fsdecode(key): value for key, value in batch.items()}
    (pixels,) = (part for part in batch["data"].given if isinstance(part, bytes | bytearray))
    return np.frombuffer(pixels, np.uint8).reshape(-1, _CIFAR_PIXELS), np.array(batch["labels"])


def _read_batch(source: Path, name: str, suffix: str, raw: bytes) -> tuple[np.ndarray, np.ndarray]:
    with files.parsing(f"{name}{suffix} in {source} is not a CIFAR-10 batch", "download it again"):
        rows, labels = _parsed(suffix, raw)
        if (
            rows.dtype != np.uint8
            or rows.shape != (len(labels), _CIFAR_PIXELS)
            or not 0 <= min(labels) <= max(labels) < 10
        ):
            raise ValueError("it needs 3,072 bytes and a label from 0 to 9 for each image")
    return rows.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), labels.astype(np.int32)


def read_cifar10(folder: Path) -> list[np.ndarray]:
    """Training images `(n, 32, 32, 3)` and labels, then test images and labels."""
    # Other tools leave the download beside `folder`, and some users unpack the batches straight into it.
    places = [parent / name for parent in (folder, folder.parent) for name in _CIFAR_DOWNLOADS]
    source = next((place for place in places if place.exists()), folder)
    members = read_members(source, r"(data_batch_\d|test_batch)(\.bin|\.mat)?") if source.exists() else {}
    found = {path.stem: (path.suffix, raw) for path, raw in members.items()}
    if missing := [name for name in _CIFAR_BATCHES if name not in found]:
        raise InputError(
            f"CIFAR-10's {missing[0]} is missing from {source}. Put cifar-10-python.tar.gz (or the binary or MATLAB "
            f"version) from www.cs.toronto.edu/~kriz/cifar.html in {folder}, or set --data_dir."
        )
    *train, test = (_read_batch(source, name, *found[name]) for name in _CIFAR_BATCHES)
    return [*(np.concatenate(parts) for parts in zip(*train, strict=True)), *test]


def read_svhn(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Images `(n, 32, 32, 3)` and digits. The file counts images last, and calls the digit 0 label 10."""
    remedy = f"Put train_32x32.mat and test_32x32.mat from ufldl.stanford.edu/housenumbers in {path.parent}"
    with files.parsing(f"{path} is truncated, or lacks X or y", "replace it with the published file"):
        content = scipy.io.loadmat(read_required(path, remedy), variable_names=("X", "y"))
        x, y = content["X"], content["y"].ravel()
    if x.dtype != np.uint8 or x.shape != (32, 32, 3, len(y)) or not np.isin(y, range(1, 11)).all():
        raise InputError(f"{path} must hold 32 × 32 × 3 × N bytes and N labels from 1 to 10; replace it.")
    return np.ascontiguousarray(x.transpose(3, 0, 1, 2)), y.astype(np.int32) % 10
