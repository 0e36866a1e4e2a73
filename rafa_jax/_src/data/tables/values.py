"""The values of one feature as they arrive, from a live case or from a function: one value for each case."""

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from rafa_jax._src.data.tables.cells import name_key, plain
from rafa_jax._src.data.tables.columns import CategoryColumn
from rafa_jax._src.data.tables.nested import VectorColumn, in_brief, is_empty
from rafa_jax._src.data.tables.numerals import read_cells, unreadable
from rafa_jax._src.support.errors import InputError

if TYPE_CHECKING:
    from rafa_jax._src.data.tables.schema import TableSchema

_BARE = (float, int, str, np.ndarray)
Say = Callable[[Hashable, str], None]  # Takes a topic, and a notice about it.


def cells_of(schema: "TableSchema", feature: int, values: Sequence[object]) -> list[Sequence[object]]:
    """The cells of each of the feature's `given_columns`. Raises `InputError` for a value of another form."""
    name = schema.purchases[feature][0]
    columns = schema.given_columns(feature)
    wanted = [column.name for column in columns]
    orders: dict[tuple[Hashable, ...], list[Hashable]] = {}

    def keys_in_order(keys: tuple[Hashable, ...]) -> list[Hashable]:
        given = {name_key(key): key for key in keys}
        given |= {name_key(f"{name}.{key}"): key for key in keys if name_key(key) not in map(name_key, wanted)}
        if len(keys) != len(wanted) or not given.keys() >= set(map(name_key, wanted)):
            raise InputError(f"{name!r} takes exactly the columns {wanted}, with None for a blank; got {list(keys)}.")
        return [given[name_key(column)] for column in wanted]

    rows = []
    for value in values:
        if type(value) not in _BARE and isinstance(value, Mapping | pd.Series):
            if (keys := tuple(value.keys())) not in orders:
                orders[keys] = keys_in_order(keys)
            rows.append([value[key] for key in orders[keys]])
        elif len(columns) == 1 or is_empty(value, schema.blanks or ()):
            rows.append([value] * len(columns))
        else:
            raise InputError(f"{name!r} takes a mapping with the columns {wanted}.")
    found: list[Sequence[object]] = [[row[i] for row in rows] for i in range(len(columns))]
    for column, cells in zip(columns, found, strict=True):
        if not isinstance(column, VectorColumn) and any(map(pd.api.types.is_list_like, cells)):
            raise InputError(f"{_whose(name, column.name)} takes one value.")
    return found


def _whose(feature: object, column: object) -> str:
    return repr(column) if column == feature else f"In {feature!r}, {column!r}"


def encode_values(schema: "TableSchema", feature: int, values: Sequence[object], say: Say) -> np.ndarray:
    """`(values, columns of the purchase)`. Raises `InputError`, which names the feature, if one cannot be read."""
    blanks = schema.blanks or ()
    parts = []
    for column, cells in zip(schema.given_columns(feature), cells_of(schema, feature, values), strict=True):
        whose = _whose(schema.purchases[feature][0], column.name)
        if isinstance(column, VectorColumn):
            encoded = schema.encode_vectors(column, cells)
            if np.isinf(encoded).any():
                bad = cells[np.isinf(encoded[0]).argmax()]
                raise InputError(f"{whose} takes {column.describe()}, and got {in_brief(bad)}.")
            parts.append(encoded)
            continue
        cells = [cell if type(cell) in (float, int, str) else plain(cell) for cell in cells]
        if isinstance(column, CategoryColumn):
            code = functools.lru_cache(None, typed=True)(column.vocabulary.code)
            parts.append(np.array([[code(cell, blanks, len(column.categories)) for cell in cells]]))
            continue
        reading = read_cells(cells, blanks)
        encoded, remarks = schema.encode_numbers(column, cells, reading, lambda r=reading: (r.marks, ""), None)  # type: ignore[misc]
        if np.isinf(encoded).any():
            raise InputError(f"{whose} takes a finite number, and got {unreadable(cells[np.isinf(encoded).argmax()])}.")
        for topic, _, remark in remarks:
            say((topic, column.name), f"{column.name!r}: {remark}.")
        parts.append(encoded[None])
    encoded = np.concatenate(parts)
    if feature in (schema.flagged or ()):
        encoded = np.vstack([encoded, schema.flag(feature, encoded)])
    return encoded.T.astype(np.float32)
