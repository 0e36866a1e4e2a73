"""Parts a table from its target, and reads the target as classes or as numbers."""

import collections
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from rafa_jax._src.data.schema import Label
from rafa_jax._src.data.tables import labels
from rafa_jax._src.data.tables.cells import name_key
from rafa_jax._src.data.tables.declarations import Declarations
from rafa_jax._src.data.tables.frames import check_formulas, find_columns, with_levels
from rafa_jax._src.data.tables.inputs import as_table
from rafa_jax._src.data.tables.kinds import blank_words, settled_numbers
from rafa_jax._src.data.tables.leaks import copies_of_target
from rafa_jax._src.data.tables.numerals import read_columns
from rafa_jax._src.data.tables.pairing import paired
from rafa_jax._src.data.tables.schema import TableSchema
from rafa_jax._src.support.errors import InputError, notice

_LARGEST_TARGET = 1e30


def target_classes(
    column: pd.Series | None, what: str, declared: Declarations, name: Label, regression: bool | None
) -> list[Label]:
    """A numeric target has none."""
    if column is None:
        return [None]
    if regression:
        if name in declared.categorical:
            raise InputError(f"{what} is declared categorical; leave that out, or leave out regression.")
        return []
    try:
        return labels.find_classes(column, what, declared.blanks, name in declared.categorical)
    except labels.ContinuousTarget:
        if regression is not None or name in declared.categorical:
            raise
    notice(f"{what} looks continuous, so the model predicts a number (regression).")
    return []


def target_values(column: Any, schema: TableSchema, declared: Declarations) -> np.ndarray:
    """A numeric target, with NaN for a blank. The features' decimal mark settles a cell that reads two ways."""
    ((_, reading, _),) = read_columns([column], declared.blanks)
    same_source = schema.decimal and column.attrs.get("delimiter") == schema.delimiter
    shown = collections.Counter(2 * (schema.decimal or "") if same_source else "")
    values = settled_numbers(column.rename("target") if column.name is None else column, reading, shown, declared)[0]
    if np.nanmax(np.abs(values), initial=0) > _LARGEST_TARGET:
        raise InputError(f"The target holds numbers above {_LARGEST_TARGET:g}; give it in larger units.")
    return values


def labelled_table(
    schema: TableSchema, classes: list[Label], data: Any, target: Any, what: str
) -> tuple[pd.DataFrame, np.ndarray]:
    """The rows of `data` that have a label, and their class indices; with no `classes`, the target's values.

    With no `target`, it is the column of training.
    """
    if target is None and classes != [None] and (target := schema.target) is None:
        raise InputError(f"{what} need labels, and the model does not know its target's name; give the target.")
    table, column, _ = split_target(data, target, schema.inputs)
    subject = f"{table.attrs.get('source', what)}: the target"
    indices = class_indices(table, column, classes, subject, schema.blanks or ())
    table, y = labelled(table, indices)
    if not len(y):
        raise InputError(f"{what} have no labelled row; give some.")
    return table, y if classes else target_values(column, schema, Declarations(blanks=schema.blanks or ()))[
        indices >= 0
    ]


def measured_table(schema: TableSchema, data: Any, target: Any, what: str) -> tuple[pd.DataFrame, np.ndarray]:
    """`labelled_table` for a numeric target."""
    return labelled_table(schema, [], data, target, what)


def split_target(data: Any, target: Any, names: Any = None) -> tuple[pd.DataFrame, pd.Series | None, Label | None]:
    """The feature columns, the labels, and the name of the labels' column if they came from one.

    `names` are a fitted model's. Without them, `attrs` tells `fit_encoding` which columns are `copies` of the target.
    """
    table = as_table(data, names)
    if target is None:
        return table, None, None
    table, column, name = split_off(table, target, "target")
    if names is None:
        table = table.copy(deep=False)
        table.attrs["copies"] = copies_of_target(table, column)
    return table, column, name


def split_off(table: pd.DataFrame, given: Any, role: str) -> tuple[pd.DataFrame, pd.Series, Label | None]:
    """The table without a column that is given by name or by its values, that column, and its name if it has one."""
    if (isinstance(given, tuple) and name_key(given) in map(name_key, table.columns)) or np.ndim(given) == 0:
        table = with_levels(table, [given])
        (name,) = find_columns(table, [given], f"{role} column")
        check_formulas(table, [name])
        return table.drop(columns=[name]), table[name], name
    column = paired(table, given, role)
    if isinstance(column.name, str) and column.name in table and table[column.name].equals(column):
        return table.drop(columns=[column.name]), column, column.name
    return table, column, column.name if isinstance(column.name, str) and column.name not in table else None


def class_indices(
    table: pd.DataFrame, column: pd.Series | None, classes: list[Label], what: str, blanks: Collection[str]
) -> np.ndarray:
    """-1 for a blank. A numeric target is 0 wherever it has a value."""
    if column is None:
        return np.zeros(len(table), np.int32)
    if classes:
        y = labels.encode_labels(column, classes, what, blanks)
    else:
        y = -np.isnan(next(read_columns([column], blanks))[1].values).astype(np.int32)
    if (y < 0).any():
        words = blank_words(column, y < 0)
        notice(f"Left out {int((y < 0).sum()):,} rows whose target is blank{f', counting {words}' * bool(words)}.")
    return y


def labelled(table: pd.DataFrame, y: np.ndarray) -> tuple[pd.DataFrame, np.ndarray]:
    return (table, y) if (y >= 0).all() else (table[y >= 0], y[y >= 0])
