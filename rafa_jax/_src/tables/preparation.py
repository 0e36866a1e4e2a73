"""From a user's table to encoded rows that are split for training."""

import collections
import dataclasses
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from rafa_jax._src.core.bins import Bins
from rafa_jax._src.core.prices import Prices
from rafa_jax._src.core.types import Rows
from rafa_jax._src.schemas.base import Label
from rafa_jax._src.support.errors import InputError, notice
from rafa_jax._src.tables import grouping, labels
from rafa_jax._src.tables.declarations import Declarations, as_list
from rafa_jax._src.tables.frames import as_pandas, check_formulas, find_columns, source_of
from rafa_jax._src.tables.identifiers import notice_repeated_identifiers
from rafa_jax._src.tables.inputs import as_table
from rafa_jax._src.tables.kinds import blank_words, notice_kinds, settled_numbers
from rafa_jax._src.tables.numerals import read_columns
from rafa_jax._src.tables.schema import TableSchema, fit_encoding

_MOST_TRAINING_ROWS = 100_000
_MOST_TRAINING_CELLS = 20_000_000
_LARGEST_TARGET = 1e30


@dataclasses.dataclass(frozen=True)
class PreparedTable:
    """With no target, `classes` is `[None]` and every label is 0. `groups` has a code for each training row.

    The classes of a numeric target are its `bins`, and its exact values stand beside them.
    """

    schema: TableSchema
    prices: Prices
    classes: list[Label]
    train: Rows
    validation: Rows
    groups: np.ndarray | None
    bins: Bins | None = None
    train_values: np.ndarray | None = None
    validation_values: np.ndarray | None = None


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
    known: Any = (),
    informative_blanks: bool = False,
    regression: bool | None = None,
    coverage: float = 0.9,
) -> PreparedTable:
    """The arguments are those of `fit`."""
    whole = as_table(data)
    declared = Declarations.of(whole, blanks, decimal, categorical=categorical, numeric=numeric, ignore=ignore)
    declared = dataclasses.replace(
        declared, known=tuple(as_list(known, "known")), informative_blanks=informative_blanks
    )
    table, column, name = split_target(whole, target)
    what = f"{source_of(table)}: the target" + ("" if name is None else f" {name!r}")
    classes = _classes(column, what, declared, name, regression)
    y = _class_indices(table, column, classes, what, declared.blanks)
    kept = y >= 0
    members = None
    group_name = None
    if groups is not None:
        _, members, group_name = _split_off(table, groups, "groups")
        members = members[kept]
        declared = dataclasses.replace(declared, ignore=declared.ignore | {group_name})
    table, y = _labelled(table, y)
    labels.check_enough(y, what)
    if classes:
        labels.notice_lone_classes(y, classes, what)
    schema, prices, x = fit_encoding(table, costs, name, declared)
    notice_kinds(schema.value_columns, x[:, : len(schema.value_columns)], schema.decimal)
    bins = None
    truth = y
    if not classes:
        truth = _values(column, schema, declared)[kept]
        if np.float32(np.ptp(truth)) == 0:
            raise InputError(f"{what} is always {truth[0]:g}; it needs at least two different values.")
        bins = Bins.fit(truth, coverage)
        y = bins.index(truth)
    codes = None if members is None else grouping.group_codes(members)
    if validation is None:
        if groups is None:
            notice_repeated_identifiers(table)
        train, held = labels.hold_out(rng, y, codes)
        held = held[:_MOST_TRAINING_ROWS]
        held_x = x[held]
        held_truth = truth[held]
    else:
        held_table, held_truth = _given_validation(schema, classes, validation)
        if members is not None and group_name is not None:
            grouping.check_apart(members, held_table, group_name)
        train = rng.permutation(len(y))
        held = rng.permutation(len(held_truth))[:_MOST_TRAINING_ROWS]
        held_x = _readable(schema, held_table)[held]
        held_truth = held_truth[held]
    train = _sampled(train, y, len(schema.columns))
    prepared = PreparedTable(
        schema,
        prices,
        classes,
        Rows(x[train], y[train]),
        Rows(held_x, held_truth),
        None if codes is None else codes[train],
    )
    if bins is None:
        return prepared
    return dataclasses.replace(
        prepared,
        classes=bins.labels,
        validation=Rows(held_x, bins.index(held_truth)),
        bins=bins,
        train_values=truth[train],
        validation_values=held_truth,
    )


def _classes(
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


def _values(column: Any, schema: TableSchema, declared: Declarations) -> np.ndarray:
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
    indices = _class_indices(table, column, classes, subject, schema.blanks or ())
    table, y = _labelled(table, indices)
    if not len(y):
        raise InputError(f"{what} have no labelled row; give some.")
    return table, y if classes else _values(column, schema, Declarations(blanks=schema.blanks or ()))[indices >= 0]


def measured_table(schema: TableSchema, data: Any, target: Any, what: str) -> tuple[pd.DataFrame, np.ndarray]:
    """`labelled_table` for a numeric target."""
    return labelled_table(schema, [], data, target, what)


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
