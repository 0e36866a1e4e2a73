"""From a user's table to encoded rows that are split for training."""

import dataclasses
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
from rafa_jax._src.tables.frames import source_of
from rafa_jax._src.tables.identifiers import notice_repeated_identifiers
from rafa_jax._src.tables.inputs import as_table
from rafa_jax._src.tables.kinds import notice_kinds
from rafa_jax._src.tables.schema import TableSchema, fit_encoding
from rafa_jax._src.tables.splitting import hold_out
from rafa_jax._src.tables.targets import (
    class_indices,
    labelled,
    labelled_table,
    split_off,
    split_target,
    target_classes,
    target_values,
)

_MOST_TRAINING_ROWS = 100_000
_MOST_TRAINING_CELLS = 20_000_000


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
    classes = target_classes(column, what, declared, name, regression)
    y = class_indices(table, column, classes, what, declared.blanks)
    kept = y >= 0
    members = None
    group_name = None
    if groups is not None:
        _, members, group_name = split_off(table, groups, "groups")
        members = members[kept]
        declared = dataclasses.replace(declared, ignore=declared.ignore | {group_name})
    table, y = labelled(table, y)
    labels.check_enough(y, what)
    if classes:
        labels.notice_lone_classes(y, classes, what)
    schema, prices, x = fit_encoding(table, costs, name, declared)
    notice_kinds(schema.value_columns, x[:, : len(schema.value_columns)], schema.decimal)
    bins = None
    truth = y
    if not classes:
        truth = target_values(column, schema, declared)[kept]
        if np.float32(np.ptp(truth)) == 0:
            raise InputError(f"{what} is always {truth[0]:g}; it needs at least two different values.")
        bins = Bins.fit(truth, coverage)
        y = bins.index(truth)
    codes = None if members is None else grouping.group_codes(members)
    if validation is None:
        if groups is None:
            notice_repeated_identifiers(table)
        train, held = hold_out(rng, y, codes)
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
