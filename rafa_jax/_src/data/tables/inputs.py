"""What the user gives: rows in any container, a target or groups beside them, and what is said of the columns."""

import dataclasses
import operator
import os
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow

from rafa_jax._src.data.schema import Label, Table, Target
from rafa_jax._src.data.tables.cells import as_text, is_blank, name_key
from rafa_jax._src.data.tables.files import read_table
from rafa_jax._src.data.tables.frames import (
    check_columns,
    check_formulas,
    check_shape,
    find_columns,
    source_of,
    split_names,
)
from rafa_jax._src.support.errors import InputError, notice


def as_table(rows: Table, names: Sequence[Label] | None = None) -> pd.DataFrame:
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
        if isinstance(table, pd.Series) or (isinstance(table, Mapping) and not any(map(_is_column, table.values()))):
            table = pd.DataFrame([dict(table)])
        elif isinstance(table, Mapping):
            table = pd.DataFrame({name: _cells(column) for name, column in table.items()})
        elif isinstance(table, list) and table and isinstance(table[0], Mapping):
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


def _is_column(value: object) -> bool:
    return isinstance(value, list | tuple) or np.ndim(value) > 0  # type: ignore[arg-type]


def _cells(column: Any) -> object:
    """A matrix is a column of vectors."""
    return list(np.asanyarray(column)) if getattr(column, "ndim", 1) == 2 else column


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


def as_pandas(data: object) -> Any:
    """Another library's data frame or series, or a record array, with its names. What is masked becomes blank.

    Anything else is left as it is.
    """
    if hasattr(data, "collect_schema") and hasattr(data, "collect"):  # A lazy Polars frame.
        data = data.collect()
    if isinstance(data, pd.DataFrame | pd.Series):
        return data
    if isinstance(data, np.ma.MaskedArray):
        return _unmasked(data)
    if hasattr(data, "to_pandas"):
        return data.to_pandas()
    if hasattr(data, "__arrow_c_stream__"):
        return pyarrow.table(data).to_pandas()
    return pd.DataFrame(data) if isinstance(data, np.ndarray) and data.dtype.names else data


def _unmasked(data: np.ma.MaskedArray) -> np.ndarray | pd.DataFrame:
    if data.dtype.names:
        return pd.DataFrame({name: _unmasked(data[name]) for name in data.dtype.names})
    if not np.ma.is_masked(data):
        return data.data
    if data.dtype.kind in "iufmM":
        return np.where(data.mask, data.dtype.type("NaT") if data.dtype.kind in "mM" else np.nan, data.data)
    return np.where(data.mask, np.array(None), data.data.astype(object))


def with_levels(table: pd.DataFrame, names: Sequence[Label]) -> pd.DataFrame:
    """With a column for each of these `names` that only a level of its index has."""
    levels = {name_key(level): level for level in table.index.names if level is not None}
    asked = levels.keys() & set(map(name_key, names)) - set(map(name_key, table.columns)) if levels else set()
    if asked:
        table = table.copy(deep=False)
    for key in sorted(asked):
        table[levels[key]] = table.index.get_level_values(levels[key])
    return table


def split_off(table: pd.DataFrame, given: Target, role: str) -> tuple[pd.DataFrame, pd.Series | None, Label]:
    """The table without a column that is given by name or by its values, that column, and its name if it has one."""
    if given is None:
        return table, None, None
    if (isinstance(given, tuple) and name_key(given) in map(name_key, table.columns)) or np.ndim(given) == 0:  # type: ignore[arg-type]
        table = with_levels(table, [given])
        (name,) = find_columns(table, [given], f"{role} column")
        check_formulas(table, [name])
        return table.drop(columns=[name]), table[name], name
    column = paired(table, given, role)
    if isinstance(column.name, str) and column.name in table and table[column.name].equals(column):
        return table.drop(columns=[column.name]), column, column.name
    return table, column, column.name if isinstance(column.name, str) and column.name not in table else None


def paired(table: pd.DataFrame, given: Target, role: str) -> pd.Series:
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


@dataclasses.dataclass(frozen=True)
class Declarations:
    """The options of `fit` of the same names."""

    categorical: Collection[Label] = ()
    numeric: Collection[Label] = ()
    ignore: Collection[Label] = ()
    blanks: Collection[str] = ()
    decimal: str | None = None
    known: Collection[Label] = ()
    informative_blanks: bool = False

    def matched_to(self, table: pd.DataFrame) -> Self:
        """With columns in the table's own spelling, and `blanks` as name keys."""
        if self.decimal not in (None, ".", ","):
            raise InputError(f"decimal is {self.decimal!r}; give '.' or ','.")
        found: dict[str, Any] = {}
        kinds: dict[Label, str] = {}
        for kind in ("categorical", "numeric", "ignore"):
            found[kind] = frozenset(find_columns(table, split_names(table, as_list(getattr(self, kind), kind))))
            for name in found[kind]:
                if kinds.setdefault(name, kind) != kind:
                    raise InputError(f"The column {name!r} is in both {kinds[name]} and {kind}; keep it in one.")
        blanks = sorted(set(map(name_key, as_list(self.blanks, "blanks"))))
        return dataclasses.replace(self, **found, blanks=blanks, known=as_list(self.known, "known"))

    def ignoring(self, name: Label) -> Self:
        return dataclasses.replace(self, ignore={*self.ignore, name})


NOTHING_DECLARED = Declarations()


def as_list(items: Any, option: str) -> list[Label]:
    if isinstance(items, Mapping):
        raise InputError(f"{option} is a mapping; give a list.")
    return [] if items is None else list(items) if pd.api.types.is_list_like(items) else [items]
