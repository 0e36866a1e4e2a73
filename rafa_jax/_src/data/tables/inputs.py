"""A DataFrame from whatever the user gives as rows."""

import operator
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from rafa_jax._src.data.schema import Label
from rafa_jax._src.data.tables.cells import as_text, is_blank
from rafa_jax._src.data.tables.files import read_table
from rafa_jax._src.data.tables.frames import as_pandas, check_columns, check_shape, source_of
from rafa_jax._src.support.errors import InputError, notice


def as_table(rows: Any, names: Sequence[Label] | None = None) -> pd.DataFrame:
    """From a data frame of any library, a file, records, a mapping of columns, or an array of the columns `names`.

    One whose index the user never saw is `unindexed` in its `attrs`.
    """
    if isinstance(rows, str | os.PathLike):
        return read_table(rows)
    table = as_pandas(rows)
    if table is not rows and isinstance(table, pd.DataFrame) and is_unnamed(names) and "0" not in table:
        notice("The model was fitted on columns without names, so these are matched by position.")
        table = table.to_numpy()
    try:
        if isinstance(table, pd.Series) or (isinstance(table, Mapping) and not any(map(np.ndim, table.values()))):
            table = pd.DataFrame([dict(table)])
        elif isinstance(table, Mapping) or (isinstance(table, list) and table and isinstance(table[0], Mapping)):
            table = pd.DataFrame(table)
        elif hasattr(table, "toarray") and not isinstance(table, pd.DataFrame):
            table = table.toarray()
        elif not isinstance(table, pd.DataFrame):
            table = np.asarray(table, object if isinstance(table, list | tuple) else None)
    except ValueError as error:
        raise InputError(f"The rows do not form a table ({error}); give columns of equal length.") from error
    if isinstance(table, np.ndarray):
        if table.ndim < 2:
            raise InputError(f"Expected a table with one row for each case; got an array of shape {table.shape}.")
        flat = table.reshape(len(table), int(np.prod(table.shape[1:])))
        if names is not None and flat.shape[1] != len(names):
            raise InputError(f"The array has {flat.shape[1]} columns; the model was fitted on {len(names)}.")
        table = pd.DataFrame(flat, columns=names).infer_objects()
    check_shape(source_of(table), 0, table.shape[1])
    if not isinstance(rows, pd.DataFrame):
        table = table.copy(deep=False)
        table.attrs["unindexed"] = True
    table = with_plain_names(table)
    check_columns(table)
    return table


def with_plain_names(table: pd.DataFrame) -> pd.DataFrame:
    """A name that a saved model could not hold, such as a date or a tuple, becomes its text."""
    names = table.columns.tolist()
    plain = [name if isinstance(name, str | int) else _plain_name(name, i) for i, name in enumerate(names)]
    return table if all(map(operator.is_, plain, names)) else table.set_axis(pd.Index(plain, object), axis=1)


def _plain_name(name: object, position: int) -> Label:
    if not isinstance(name, tuple) and is_blank(name):
        return f"Unnamed: {position}"
    return name if isinstance(name, float | np.number) and not isinstance(name, np.timedelta64) else as_text(name)


def is_unnamed(names: Sequence[Label] | None) -> bool:
    """Whether these are the positions that stand for names in an array."""
    return names is not None and list(names) == list(range(len(names)))
