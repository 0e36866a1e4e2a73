"""From a user's table to encoded rows that are split for training."""

import dataclasses
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from rafa_jax._src.core.prices import Prices
from rafa_jax._src.core.types import Rows
from rafa_jax._src.schemas.base import Label
from rafa_jax._src.support.errors import InputError, notice
from rafa_jax._src.tables import grouping, labels
from rafa_jax._src.tables.declarations import Declarations
from rafa_jax._src.tables.frames import as_pandas, check_formulas, find_columns, source_of
from rafa_jax._src.tables.identifiers import notice_repeated_identifiers
from rafa_jax._src.tables.inputs import as_table
from rafa_jax._src.tables.kinds import blank_words, notice_kinds
from rafa_jax._src.tables.schema import TableSchema, fit_encoding

_MOST_TRAINING_ROWS = 100_000
_MOST_TRAINING_CELLS = 20_000_000


@dataclasses.dataclass(frozen=True)
class PreparedTable:
    """With no target, `classes` is `[None]` and every label is 0. `groups` has a code for each training row."""

    schema: TableSchema
    prices: Prices
    classes: list[Label]
    train: Rows
    validation: Rows
    groups: np.ndarray | None


def prepare_table(
    rng: np.random.Generator,
    data: Any,
    target: Any,
    costs: Any,
    validation: Any,
    *,
    groups: Any = None,
    categorical: Any = (),
    numeric: Any = (),
    ignore: Any = (),
    blanks: Any = (),
    decimal: str | None = None,
) -> PreparedTable:
    """The arguments are those of `fit`."""
    whole = as_table(data)
    declared = Declarations.of(whole, blanks, decimal, categorical=categorical, numeric=numeric, ignore=ignore)
    table, column, name = split_target(whole, target)
    what = f"{source_of(table)}: the target" + ("" if name is None else f" {name!r}")
    classes = [None]
    if column is not None:
        classes = labels.find_classes(column, what, declared.blanks, name in declared.categorical)
    y = _class_indices(table, column, classes, what, declared.blanks)
    members = None
    group_name = None
    if groups is not None:
        _, members, group_name = _split_off(table, groups, "groups")
        members = members[y >= 0]
        declared = dataclasses.replace(declared, ignore=declared.ignore | {group_name})
    table, y = _labelled(table, y)
    labels.check_enough(y, what)
    labels.notice_lone_classes(y, classes, what)
    schema, prices, x = fit_encoding(table, costs, name, declared)
    notice_kinds(schema.columns, x, schema.decimal)
    codes = None if members is None else grouping.group_codes(members)
    if validation is None:
        if groups is None:
            notice_repeated_identifiers(table)
        train, held = labels.hold_out(rng, y, codes)
        held_out = Rows(x[held[:_MOST_TRAINING_ROWS]], y[held[:_MOST_TRAINING_ROWS]])
    else:
        held_table, held_y = _given_validation(schema, classes, validation)
        if members is not None and group_name is not None:
            grouping.check_apart(members, held_table, group_name)
        train = rng.permutation(len(y))
        held = rng.permutation(len(held_y))[:_MOST_TRAINING_ROWS]
        held_out = Rows(_readable(schema, held_table)[held], held_y[held])
    train = _sampled(train, y, len(schema.columns))
    return PreparedTable(
        schema, prices, classes, Rows(x[train], y[train]), held_out, None if codes is None else codes[train]
    )


def labelled_table(
    schema: TableSchema, classes: list[Label], data: Any, target: Any, what: str
) -> tuple[pd.DataFrame, np.ndarray]:
    """The rows of `data` that have a label, and their class indices. With no `target`, it is the column of training."""
    if target is None and classes != [None] and (target := schema.target) is None:
        raise InputError(f"{what} need labels, and the model does not know its target's name; give the target.")
    table, column, _ = split_target(data, target, schema.inputs)
    subject = f"{table.attrs.get('source', what)}: the target"
    table, y = _labelled(table, _class_indices(table, column, classes, subject, schema.blanks or ()))
    if not len(y):
        raise InputError(f"{what} have no labelled row; give some.")
    return table, y


def split_target(data: Any, target: Any, names: Any = None) -> tuple[pd.DataFrame, pd.Series | None, Label | None]:
    """The feature columns, the labels, and the name of the labels' column if they came from one."""
    table = as_table(data, names)
    return (table, None, None) if target is None else _split_off(table, target, "target")


def _split_off(table: pd.DataFrame, given: Any, role: str) -> tuple[pd.DataFrame, pd.Series, Label | None]:
    """The table without a column that is given by name or by its values, that column, and its name if it has one."""
    if np.ndim(given) == 0:
        (name,) = find_columns(table, [given], f"{role} column")
        check_formulas(table, [name])
        return table.drop(columns=[name]), table[name], name
    column = as_pandas(given)
    if np.shape(column) not in ((len(table),), (len(table), 1)):
        raise InputError(
            f"There are {len(table)} rows but {role} values of shape {np.shape(column)}; give one label for each row."
        )
    if not isinstance(column, pd.Series):
        column = pd.Series(np.asarray(column).ravel()).infer_objects()
    if isinstance(column.name, str) and column.name in table and table[column.name].equals(column):
        return table.drop(columns=[column.name]), column, column.name
    return table, column, column.name if isinstance(column.name, str) and column.name not in table else None


def _class_indices(
    table: pd.DataFrame, column: pd.Series | None, classes: list[Label], what: str, blanks: Collection[str]
) -> np.ndarray:
    if column is None:
        return np.zeros(len(table), np.int32)
    y = labels.encode_labels(column, classes, what, blanks)
    if (y < 0).any():
        words = blank_words(column, y < 0)
        notice(f"Left out {int((y < 0).sum()):,} rows whose target is blank{f', counting {words}' * bool(words)}.")
    return y


def _labelled(table: pd.DataFrame, y: np.ndarray) -> tuple[pd.DataFrame, np.ndarray]:
    return (table, y) if (y >= 0).all() else (table[y >= 0], y[y >= 0])


def _given_validation(schema: TableSchema, classes: list[Label], validation: Any) -> tuple[pd.DataFrame, np.ndarray]:
    if not isinstance(validation, tuple) and schema.target is None and classes != [None]:
        raise InputError("With labels given apart from the data, give validation as a pair (x, y).")
    rows, target = validation if isinstance(validation, tuple) else (validation, None)
    return labelled_table(schema, classes, rows, target, "The validation rows")


def _readable(schema: TableSchema, table: pd.DataFrame) -> np.ndarray:
    x = schema.encode(table)
    if np.isinf(x).any():
        raise InputError(schema.complaint(table, *np.argwhere(np.isinf(x))[0]))
    return x


def _sampled(train: np.ndarray, y: np.ndarray, columns: int) -> np.ndarray:
    most = int(np.clip(_MOST_TRAINING_CELLS // columns, 5000, _MOST_TRAINING_ROWS))
    if len(train) <= most:
        return train
    notice(f"Training on a random {most:,} of the {len(train):,} rows.")
    # Each class keeps its first row, so that none vanishes from the sample.
    return train[np.union1d(np.arange(most), np.unique(y[train], return_index=True)[1])]
