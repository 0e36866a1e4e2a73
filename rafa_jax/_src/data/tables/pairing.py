"""Which of the values that are given beside a table belongs to which row."""

from typing import Any

import numpy as np
import pandas as pd

from rafa_jax._src.data.tables.frames import as_pandas
from rafa_jax._src.support.errors import InputError, notice


def paired(table: pd.DataFrame, given: Any, role: str) -> pd.Series:
    """One value for each row, in the table's order: by the index if both came with one, else by position."""
    column = as_pandas(given)
    if np.shape(column) not in ((len(table),), (len(table), 1)):
        raise InputError(
            f"There are {len(table)} rows but {role} values of shape {np.shape(column)}; give one label for each row."
        )
    if isinstance(column, pd.DataFrame):
        column = column.iloc[:, 0]
    elif not isinstance(column, pd.Series):
        column = pd.Series(np.asarray(column, object if isinstance(column, list | tuple) else None).ravel())
        column = column.infer_objects()
    if isinstance(given, pd.Series | pd.DataFrame) and not table.attrs.keys() & {"source", "unindexed"}:
        return column.iloc[_positions(table.index, column.index, role)]
    return column


def _positions(rows: pd.Index, values: pd.Index, role: str) -> np.ndarray | slice:
    if rows.equals(values):
        return slice(None)
    rows, values = rows.to_flat_index(), values.to_flat_index()
    shared = rows.isin(values)
    if shared.all() and rows.is_unique and values.is_unique:
        notice(f"The {role} values are in another order than the rows, so they were paired by the index.")
        return values.get_indexer(rows)
    # An index that only counts from 0 was never given, and one that shares nothing is about something else.
    if not shared.any() or any(index.equals(pd.RangeIndex(len(index))) for index in (rows, values)):
        return slice(None)
    cause = "repeats its labels" if shared.all() else f"lacks the row {rows[~shared].tolist()[0]!r}"
    raise InputError(
        f"The index of the {role} values differs from the table's, and {cause}; "
        "give both the same index, or use .to_numpy() to pair them by position."
    )
