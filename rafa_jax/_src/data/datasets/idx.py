"""MNIST and Fashion-MNIST, as published in IDX files."""

import dataclasses
import functools
import gzip
import hashlib
import math
import zlib
from pathlib import Path

import numpy as np

from rafa_jax._src.data.datasets.download import download
from rafa_jax._src.support import files
from rafa_jax._src.support.errors import InputError

_NAMES = ("train-images-idx3-ubyte", "train-labels-idx1-ubyte", "t10k-images-idx3-ubyte", "t10k-labels-idx1-ubyte")


@dataclasses.dataclass(frozen=True)
class IdxSet:
    """A publisher's mirror, and the MD5 of each unpacked file: the packed ones differ from copy to copy."""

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


def read_idx(path: Path, checksum: str | None = None) -> np.ndarray:
    """An IDX file of bytes, gzipped or not."""
    remedy = "Delete it, or replace it with the published file."
    with files.reading(path):
        raw = path.read_bytes()
    try:
        raw = gzip.decompress(raw) if raw[:2] == b"\x1f\x8b" else raw
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} is truncated or damaged ({error}). {remedy}") from error
    if len(raw) < 4 or raw[:3] != b"\x00\x00\x08" or len(raw) < 4 + 4 * raw[3]:
        raise InputError(f"{path} is not an IDX file of bytes. {remedy}")
    shape = np.frombuffer(raw, ">u4", raw[3], 4).tolist()
    header = 4 + 4 * raw[3]
    if len(raw) - header != math.prod(shape):
        raise InputError(f"{path} is truncated or padded: {len(raw) - header} bytes for the shape {shape}. {remedy}")
    if checksum and hashlib.md5(raw, usedforsecurity=False).hexdigest() != checksum:
        raise InputError(f"{path} fails its checksum, so it is not the published file. {remedy}")
    return np.frombuffer(raw, np.uint8, offset=header).reshape(shape)


def load_idx_set(source: IdxSet, *folders: Path) -> list[np.ndarray]:
    """Training images and labels, then test images and labels. Missing files are downloaded into the first folder."""
    remedy = f"Put {', '.join(f'{name}.gz' for name in _NAMES)} in {folders[0]}, or set --data_dir."
    arrays = []
    for name, checksum in zip(_NAMES, source.checksums, strict=True):
        places = [folder / f"{name}{suffix}" for folder in folders for suffix in (".gz", "")]
        path = next((place for place in places if place.exists()), places[0])
        if not path.exists():
            download(f"{source.mirror}{name}.gz", path, functools.partial(read_idx, checksum=checksum), remedy)
        arrays.append(read_idx(path, checksum))
    return arrays
