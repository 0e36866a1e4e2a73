"""Columns whose cells hold more than one value: a vector, or a mapping from column to value."""

import collections
import dataclasses
import json
import reprlib
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pandas as pd

from rafa_jax._src.data.heads import Head
from rafa_jax._src.data.schema import Label, Record
from rafa_jax._src.data.tables.cells import is_blank, name_key
from rafa_jax._src.data.tables.frames import check_shape, place
from rafa_jax._src.support.errors import InputError

MOST_PLAIN_WIDTH = 16
_BLOCK_CELLS = 2**20


def as_vector(cell: object) -> np.ndarray | None:
    """A flat array of numbers, also from JSON text such as `[0.1, 0.2]`; None if the cell is anything else."""
    try:
        if isinstance(cell, np.ma.MaskedArray):
            cell = np.ma.filled(cell.astype(float), np.nan)
        vector = np.asarray(json.loads(cell) if isinstance(cell, str) else cell)
        vector = vector.astype(float) if vector.dtype.kind in "OV" else vector
    except (TypeError, ValueError, OverflowError, RecursionError):
        return None
    return vector if vector.ndim == 1 and vector.dtype.kind in "biuf" else None


def is_empty(cell: object, blanks: Collection[str] = ()) -> bool:
    """`is_blank` for a cell that may be nested."""
    return not pd.api.types.is_list_like(cell) and is_blank(cell, blanks)


def in_brief(cell: object) -> str:
    vector = as_vector(cell)
    if vector is None:
        return f"an array of shape {cell.shape}" if getattr(cell, "ndim", 0) > 1 else reprlib.repr(cell)  # type: ignore[attr-defined]
    return f"a vector of {len(vector)}" + " with an infinite or vast number" * bool((np.abs(vector * 1.0) > 3e38).any())


def first_filled(cells: pd.Series, blanks: Collection[str]) -> object:
    """The cell that tells whether a column is nested."""
    return next((cell for cell in cells if not is_empty(cell, blanks)), None) if cells.dtype.kind in "OV" else None


def vector_width(cell: object) -> int:
    """0 if it is no vector. Text and a tuple of whole numbers are categories."""
    if isinstance(cell, str) or (isinstance(cell, tuple) and not any(isinstance(e, float | np.floating) for e in cell)):
        return 0
    return 0 if (vector := as_vector(cell)) is None else len(vector)


@dataclasses.dataclass(frozen=True, eq=False)
class VectorColumn(Record):
    """A column of vectors. The encoded columns at `positions` hold its `head`'s outputs, or else its elements."""

    name: Label
    width: int
    positions: tuple[int, ...]
    head: Head | None = None

    def read(self, cells: Sequence[object], blanks: Collection[str] = ()) -> np.ndarray:
        """`(rows, width)`, with NaN for a blank, and infinity for what is no such vector."""
        check_shape(f"The column {self.name!r}", len(cells) * self.width, 1)
        vectors = np.empty((len(cells), self.width), float if self.head is None else np.float32)
        with np.errstate(over="ignore"):
            for row, cell in enumerate(cells):
                if (vector := as_vector(cell)) is not None and len(vector) == self.width:
                    vectors[row] = vector
                else:
                    vectors[row] = np.nan if is_empty(cell, blanks) else np.inf
        return vectors

    def numbers(self, cells: Sequence[object], blanks: Collection[str] = ()) -> np.ndarray:
        """`(rows, positions)`, marked as in `read`."""
        numbers = np.empty((len(cells), len(self.positions)))
        size = max(_BLOCK_CELLS // self.width, 1)
        for first in range(0, len(cells), size):
            vectors = self.read(cells[first : first + size], blanks)
            block = numbers[first : first + size]
            block[:] = vectors if self.head is None else self.head(vectors)
            block[np.isnan(vectors).all(1)] = np.nan
            block[np.isinf(vectors).any(1)] = np.inf
        return numbers

    def describe(self) -> str:
        return f"a vector of {self.width} numbers"

    def complaint(self, cells: pd.Series, row: int) -> str:
        return f"{place(cells, row)} holds {in_brief(cells.iloc[row])}; give {self.describe()}, or a blank."


@dataclasses.dataclass(frozen=True, eq=False)
class MappingColumn(Record):
    """A column of mappings. The values of each of its `keys` become one of the `columns`."""

    name: Label
    keys: tuple[str, ...]
    columns: tuple[str, ...]

    def fits(self, cell: object) -> bool:
        return isinstance(cell, Mapping) and set(map(str, cell)) == set(self.keys)

    def misfits(self, cells: pd.Series, blanks: Collection[str]) -> np.ndarray:
        return np.array([not self.fits(cell) and not is_empty(cell, blanks) for cell in cells], bool)

    def spread(self, table: pd.DataFrame, name: Label) -> pd.DataFrame:
        """With the `columns` of its column `name` too. They are blank where a cell does not fit."""
        rows = [{str(key): value for key, value in cell.items()} if self.fits(cell) else {} for cell in table[name]]
        table = table.copy(deep=False)
        for key, column in zip(self.keys, self.columns, strict=True):
            table[column] = as_column([row.get(key) for row in rows]).array
        return table

    def complaint(self, cells: pd.Series, row: int) -> str:
        return f"{place(cells, row)} holds {in_brief(cells.iloc[row])}; give a mapping with the keys {list(self.keys)}."


def as_column(values: Sequence[object]) -> pd.Series:
    """One cell for each value, whatever it holds."""
    return pd.Series(np.fromiter(values, object, len(values))).infer_objects()


def find_mappings(table: pd.DataFrame, names: Sequence[Label], blanks: Collection[str]) -> list[MappingColumn]:
    """Among the columns `names`. A key names its new column, or `name.key` does if the key is taken."""
    firsts = {name: cell for name in names if isinstance(cell := first_filled(table[name], blanks), Mapping) and cell}
    uses = collections.Counter(map(name_key, [*table.columns, *(key for cell in firsts.values() for key in cell)]))
    found = []
    for name, cell in firsts.items():
        keys = tuple(map(str, cell))
        mapping = MappingColumn(name, keys, tuple(key if uses[name_key(key)] == 1 else f"{name}.{key}" for key in keys))
        for key, column in zip(keys, mapping.columns, strict=True):
            uses[name_key(column)] += column != key
            if uses[name_key(column)] > 1:
                raise InputError(f"The key {key!r} of {name!r} would make a second column {column!r}; rename one.")
        if (misfits := mapping.misfits(table[name], blanks)).any():
            raise InputError(mapping.complaint(table[name], int(misfits.argmax())))
        found.append(mapping)
    return found
