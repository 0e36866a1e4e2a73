"""A sketch of the training rows, which tells whether a set of rows is among them and gives none of them away.

It is a Bloom filter with one hash and half its bits set, so half of all conceivable rows match it. A tenth of the bits
are then flipped, so that it proves of no single row that it was, or was not, in training. Only a set of rows shows
itself, by matching more often than half the time.
"""

import zlib
from typing import TypedDict

import numpy as np
import scipy

from rafa_jax._src.data.microaggregation import as_numbers

_FLIPPED = 0.1
_CHUNK_CELLS = 2**20
_CHECKSUMS = 2**16
_LEVEL = 1e-4


class Sketch(TypedDict):
    """`repeats` counts the `rows` that equal an unrelated one, as rows of a few flags often do."""

    bits: np.ndarray
    rows: int
    repeats: int
    checksum: int


def _hashes(x: np.ndarray) -> np.ndarray:
    """At half precision, so that a table that was saved with fewer digits mostly gives the same."""
    chunks = (
        np.ascontiguousarray(np.nan_to_num(as_numbers(chunk), nan=1e4).clip(-1e4, 1e4) + 0.0, np.float16)
        for chunk in np.array_split(x, 1 + x.size // _CHUNK_CELLS)
    )
    return np.array([zlib.crc32(row) for chunk in chunks for row in chunk], np.int64)


def _places(hashes: np.ndarray, bits: int) -> np.ndarray:
    # A CRC is linear, so rows that differ by a pattern would share their places; this product scatters them.
    return (hashes.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) >> np.uint64(32)).astype(np.int64) % bits


def sketch_of(x: np.ndarray, groups: np.ndarray | None) -> Sketch:
    """Of encoded rows. Those of one of the `groups` are related."""
    hashes = _hashes(x)
    bits = np.zeros(8 * int(np.ceil(len(np.unique(hashes)) / np.log(2) / 8)), bool)
    bits[_places(hashes, len(bits))] = True
    # The seed follows from all the rows, so the same table gives the same sketch, and nobody else can undo the flips.
    bits ^= np.random.default_rng(np.sort(hashes)[:: 1 + len(x) // 256]).random(len(bits)) < _FLIPPED
    owned = np.unique(np.column_stack([hashes, np.arange(len(x)) if groups is None else groups]), axis=0)[:, 0]
    repeats = int(np.isin(hashes, owned[1:][np.diff(owned) == 0]).sum())
    return {"bits": np.packbits(bits), "rows": len(x), "repeats": repeats, "checksum": int(hashes.sum() % _CHECKSUMS)}


def share_in_training(sketch: Sketch, x: np.ndarray) -> float:
    """About what share of the encoded rows `x` were sketched; 0 unless more match than new rows would by chance."""
    hashes = _hashes(x)
    if (len(x), hashes.sum() % _CHECKSUMS) == (sketch["rows"], sketch["checksum"]):
        return 1.0
    bits = np.unpackbits(sketch["bits"]).astype(bool)
    matches = bits[_places(np.unique(hashes), len(bits))]
    # A new row equals a training row about as often as those equal each other (Good and Turing).
    alike = (sketch["repeats"] + 3 * np.sqrt(2 * sketch["repeats"])) / sketch["rows"]
    chance = bits.mean() + min(alike, 1) * (1 - bits.mean())
    if scipy.stats.binom.sf(matches.sum() - 1, len(matches), chance) > _LEVEL:
        return 0.0
    return float(min((matches.mean() - bits.mean()) / (1 - _FLIPPED - bits.mean()), 1))
