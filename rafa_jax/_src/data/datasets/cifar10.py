"""CIFAR-10 in any of its three published forms: for Python, for MATLAB, or binary."""

import io
import os
import pickle
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io

from rafa_jax._src.data.datasets.archives import read_members
from rafa_jax._src.support import files
from rafa_jax._src.support.errors import InputError

_PIXELS = 3 * 32 * 32
_BATCHES = (*(f"data_batch_{i}" for i in range(1, 6)), "test_batch")
_DOWNLOADS = (
    *(f"cifar-10-batches-{form}" for form in ("bin", "py", "mat")),
    *(f"cifar-10-{form}.tar.gz" for form in ("binary", "python", "matlab")),
)


class _Inert:
    """Stands in for whatever a pickle asks to call, and only keeps what it is given."""

    def __init__(self, *arguments: Any) -> None:
        self.given = arguments

    def __setstate__(self, state: Any) -> None:
        self.given = state


class _InertUnpickler(pickle.Unpickler):
    """Imports nothing and calls nothing that the file names."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("_codecs", "encode"):  # How old protocols spell bytes.
            return lambda text, encoding: text.encode("latin-1")
        if module.partition(".")[0] != "numpy":
            raise ValueError(f"it asks to run {module}.{name}")
        return _Inert


def _parsed(suffix: str, raw: bytes) -> tuple[np.ndarray, np.ndarray]:
    """One batch's rows of pixels, and its labels."""
    if suffix == ".bin":
        records = np.frombuffer(raw, np.uint8).reshape(-1, 1 + _PIXELS)
        return records[:, 1:], records[:, 0]
    if suffix == ".mat":
        batch = scipy.io.loadmat(io.BytesIO(raw), variable_names=("data", "labels"))
        return batch["data"], batch["labels"].ravel()
    batch = _InertUnpickler(io.BytesIO(raw), encoding="bytes").load()
    batch = {os.fsdecode(key): value for key, value in batch.items()}
    (pixels,) = (part for part in batch["data"].given if isinstance(part, bytes | bytearray))
    return np.frombuffer(pixels, np.uint8).reshape(-1, _PIXELS), np.array(batch["labels"])


def _read_batch(source: Path, name: str, suffix: str, raw: bytes) -> tuple[np.ndarray, np.ndarray]:
    try:
        rows, labels = _parsed(suffix, raw)
        if rows.dtype != np.uint8 or rows.shape != (len(labels), _PIXELS) or not 0 <= min(labels) <= max(labels) < 10:
            raise ValueError("it needs 3,072 bytes and a label from 0 to 9 for each image")
    except Exception as error:  # Damage surfaces as many types, from pickle's to SciPy's.
        raise InputError(
            f"{name}{suffix} in {source} is not a CIFAR-10 batch ({files.brief(error)}); download it again."
        ) from error
    return rows.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1), labels.astype(np.int32)


def read_cifar10(folder: Path) -> list[np.ndarray]:
    """Training images `(n, 32, 32, 3)` and labels, then test images and labels."""
    # Other tools leave the download beside `folder`, and some users unpack the batches straight into it.
    places = [parent / name for parent in (folder, folder.parent) for name in _DOWNLOADS]
    source = next((place for place in places if place.exists()), folder)
    members = read_members(source, r"(data_batch_\d|test_batch)(\.bin|\.mat)?") if source.exists() else {}
    found = {path.stem: (path.suffix, raw) for path, raw in members.items()}
    if missing := [name for name in _BATCHES if name not in found]:
        raise InputError(
            f"CIFAR-10's {missing[0]} is missing from {source}. Put cifar-10-python.tar.gz (or the binary or MATLAB "
            f"version) from www.cs.toronto.edu/~kriz/cifar.html in {folder}, or set --data_dir."
        )
    *train, test = (_read_batch(source, name, *found[name]) for name in _BATCHES)
    return [*(np.concatenate(parts) for parts in zip(*train, strict=True)), *test]
