"""From a user's table to encoded rows that are split for training."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from rafa_jax._src.core.prices import Prices
from rafa_jax._src.core.types import Rows
from rafa_jax._src.schemas.base import Label
from rafa_jax._src.support.errors import InputError, notice
from rafa_jax._src.tables import labels
from rafa_jax._src.tables.schema import TableSchema, as_table, find_column, fit_schema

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
    __slots__ = ("groups", "__dict__")  # Keeps `groups` out of `vars`, which `fit` unpacks.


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
    table, column, name = split_target(data, target)
    what = f"{table.attrs.get('source', 'The table')}: the target" + ("" if name is None else f" {name!r}")
    classes = [None] if column is None else labels.find_classes(column, what)
    if groups is not None:
        table, members, _ = split_target(table, groups)
        groups = pd.factorize(np.asarray(members), use_na_sentinel=False)[0]
        groups = groups if column is None else groups[labels.encode_labels(column, classes, what) >= 0]
    table, y = _labelled(table, column, classes, what)
    labels.check_enough(y, what)
    schema, prices = fit_schema(table, costs, name)
    return PreparedTable(schema, prices, classes, *_split(rng, schema, classes, table, y, validation, groups))


def labelled_table(
    schema: TableSchema, classes: list[Label], data: Any, target: Any, what: str
) -> tuple[pd.DataFrame, np.ndarray]:
    """The rows of `data` that have a label, and their class indices. With no `target`, it is the column of training."""
    if target is None and classes != [None] and (target := schema.target) is None:
        raise InputError(f"{what} need labels, and the model does not know its target's name; give the target.")
    table, column, _ = split_target(data, target, schema.inputs)
    table, y = _labelled(table, column, classes, f"{table.attrs.get('source', what)}: the target")
    if not len(y):
        raise InputError(f"{what} have no labelled row; give some.")
    return table, y


def _labelled(
    table: pd.DataFrame, column: pd.Series | None, classes: list[Label], what: str
) -> tuple[pd.DataFrame, np.ndarray]:
    y = np.zeros(len(table), np.int32) if column is None else labels.encode_labels(column, classes, what)
    if (y >= 0).all():
        return table, y
    notice(f"Left out {int((y < 0).sum()):,} rows whose target is blank.")
    return table[y >= 0], y[y >= 0]


def _split(
    rng: np.random.Generator,
    schema: TableSchema,
    classes: list[Label],
    table: pd.DataFrame,
    y: np.ndarray,
    validation: Any,
    groups: np.ndarray | None,
) -> tuple[Rows, Rows, np.ndarray | None]:
    if validation is None:
        train, held = labels.hold_out(rng, y, groups)
        held_table = table.iloc[held]
        held_y = y[held]
    else:
        if not isinstance(validation, tuple) and schema.target is None and classes != [None]:
            raise InputError("With labels given apart from the data, give validation as a pair (x, y).")
        rows, target = validation if isinstance(validation, tuple) else (validation, None)
        held_table, held_y = labelled_table(schema, classes, rows, target, "The validation rows")
        train = rng.permutation(len(y))
        held = rng.permutation(len(held_y))[:_MOST_TRAINING_ROWS]
        held_table = held_table.iloc[held]
        held_y = held_y[held]
    most = int(np.clip(_MOST_TRAINING_CELLS // len(schema.columns), 5000, _MOST_TRAINING_ROWS))
    if len(train) > most:
        notice(f"Training on a random {most:,} of the {len(train):,} rows.")
        # Each class keeps its first row, so that none vanishes from the sample.
        train = train[np.union1d(np.arange(most), np.unique(y[train], return_index=True)[1])]
    held_x = schema.encode(held_table)
    if np.isinf(held_x).any():
        raise InputError(schema.complaint(held_table, *np.argwhere(np.isinf(held_x))[0]))
    return (
        Rows(schema.encode(table.iloc[train]), y[train]),
        Rows(held_x, held_y),
        None if groups is None else groups[train],
    )


def split_target(data: Any, target: Any, names: Any = None) -> tuple[pd.DataFrame, pd.Series | None, Label | None]:
    """The feature columns, the labels, and the name of the labels' column if they came from one."""
    table = as_table(data, names)
    if target is None:
        return table, None, None
    if np.ndim(target) == 0:
        name = find_column(table, target, "target column")
        return table.drop(columns=[name]), table[name], name
    values = np.asarray(target)
    if values.shape not in ((len(table),), (len(table), 1)):
        raise InputError(
            f"There are {len(table)} rows but labels of shape {values.shape}; give one label for each row."
        )
    column = target if isinstance(target, pd.Series) else pd.Series(values.ravel()).infer_objects()
    if isinstance(column.name, str) and column.name in table and table[column.name].equals(column):
        return table.drop(columns=[column.name]), column, column.name
    return table, column, column.name if isinstance(column.name, str) and column.name not in table else None
