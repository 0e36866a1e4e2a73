"""From a user's table to encoded rows that are split for training."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from rafa_jax._src.core.bins import Bins
from rafa_jax._src.core.prices import Prices
from rafa_jax._src.core.types import Rows
from rafa_jax._src.data import microaggregation as summaries
from rafa_jax._src.data.schema import Label
from rafa_jax._src.data.tables import grouping, labels, splitting, typos, unordered
from rafa_jax._src.data.tables.declarations import Declarations, as_list
from rafa_jax._src.data.tables.frames import listed, source_of
from rafa_jax._src.data.tables.inputs import as_table
from rafa_jax._src.data.tables.kinds import notice_kinds
from rafa_jax._src.data.tables.numerals import read_columns
from rafa_jax._src.data.tables.owners import Owner, find_owner
from rafa_jax._src.data.tables.price_list import find_features
from rafa_jax._src.data.tables.schema import TableSchema, fit_encoding
from rafa_jax._src.data.tables.targets import (
    class_indices,
    labelled,
    labelled_table,
    split_off,
    split_target,
    target_classes,
    target_values,
)
from rafa_jax._src.support.errors import InputError, notice

_MOST_TRAINING_ROWS = 100_000
_MOST_TRAINING_CELLS = 20_000_000
_ENOUGH_COMMON_ROWS = 30_000
_COMMON_ROWS_FOR_A_RARE_ONE = 150


@dataclasses.dataclass(frozen=True)
class PreparedTable:
    """The fields are those of a `Problem`. With no target, `classes` is `[None]` and every label is 0."""

    schema: TableSchema
    prices: Prices
    classes: list[Label]
    train: Rows
    validation: Rows
    groups: np.ndarray | None
    validation_groups: np.ndarray | None
    bins: Bins | None
    train_values: np.ndarray | None
    validation_values: np.ndarray | None
    class_weights: np.ndarray | None
    gaps: np.ndarray | None
    group_column: Label | None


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
    unobtainable: Any = (),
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
    has_label = y >= 0
    members, group_column = None, None
    if groups is not None and groups is not False:
        _, members, group_column = split_off(table, groups, "groups")
        members = members[has_label]
        declared = dataclasses.replace(declared, ignore=declared.ignore | {group_column})
    table, y = labelled(table, y)
    labels.check_enough(y, what)
    if classes:
        labels.notice_lone_classes(y, classes, what)
    rough = y if classes else next(read_columns([column], declared.blanks))[1].values[has_label]
    features = {*declared.categorical, *declared.numeric, *declared.known}
    if groups is None and costs is None and (owner := _owner(table, rough, features)):
        group_column = owner.name
        declared = dataclasses.replace(declared, ignore=declared.ignore | (set() if owner.measures else {owner.name}))
    schema, prices, x = fit_encoding(table, costs, name, declared)
    if groups is None and costs is not None:  # What has no price is no feature already.
        owner = _owner(table, rough, features | {each.name for each in schema.columns})
        group_column = owner.name if owner else None
    if groups is None and group_column is not None:
        members = table[group_column]
    notice_kinds(schema.value_columns, x[:, : len(schema.value_columns)], schema.decimal)
    truth = y if classes else target_values(column, schema, declared)[has_label]
    if not classes and np.float32(np.ptp(truth)) == 0:
        raise InputError(f"{what} is always {truth[0]:g}; it needs at least two different values.")
    bins = None if classes else Bins.fit(truth, coverage)
    typos.blank_typos(schema.value_columns, x, truth, not classes, table)

    codes = None if members is None else grouping.group_codes(members)
    is_given = np.zeros(len(x), bool)
    if validation is not None:
        held_table, held_truth = _given_validation(schema, classes, validation)
        if members is not None:
            if groups is not None and group_column is not None:
                grouping.check_apart(members, held_table, group_column)
            codes = grouping.codes_with(members, held_table, group_column)
        x = np.concatenate([x, _readable(schema, held_table)])
        truth = np.concatenate([truth, held_truth])
        is_given = np.arange(len(x)) >= len(is_given)
    y = truth if bins is None else bins.index(truth)

    sample, class_weights = _sampled(rng, y, is_given, len(schema.columns), len(classes))
    x, y, truth, is_given = x[sample], y[sample], truth[sample], is_given[sample]
    codes = None if codes is None else codes[sample]
    if groups is not False:
        codes = grouping.with_copies(codes, x, schema.layout.categories)
    orderable = _orderable(schema, prices, unobtainable)
    prices = prices.replace(orderable=None if costs is None or informative_blanks else orderable or None)
    if (gaps := unordered.not_ordered(prices, x)) is not None:
        _notice_gaps(schema, prices, x, gaps)
        x = unordered.filled(rng, schema, prices, x, y, gaps)
    if len(classes) > 1:
        x = summaries.with_small_classes_blurred(schema.layout, x, y, codes)
    train, held = splitting.apart(rng, y, codes, is_given) if is_given.any() else splitting.hold_out(rng, y, codes)
    return PreparedTable(
        schema,
        prices,
        classes if bins is None else bins.labels,
        Rows(x[train], y[train]),
        Rows(x[held], y[held]),
        groups=None if codes is None else codes[train],
        validation_groups=None if codes is None else codes[held],
        bins=bins,
        train_values=None if bins is None else truth[train],
        validation_values=None if bins is None else truth[held],
        class_weights=class_weights,
        gaps=gaps,
        group_column=group_column,
    )


def _owner(table: pd.DataFrame, truth: np.ndarray, features: set[Label]) -> Owner | None:
    if owner := find_owner(table, truth, features):
        notice(
            f"The column {owner.name!r} looks like a repeated identifier, so rows that share a value stay on one side "
            f"of every split{', and it is no feature' * (not owner.measures)}. If that is wrong, declare it numeric "
            "or categorical."
        )
    return owner


def _orderable(schema: TableSchema, prices: Prices, unobtainable: Any) -> tuple[int, ...]:
    """The features in which a blank means that the test was not ordered."""
    if isinstance(unobtainable, bool | np.bool_):
        named = tuple(range(prices.features if unobtainable else 0))
    else:
        named = find_features(schema.features, as_list(unobtainable, "unobtainable"), "unobtainable")
    return tuple(sorted(set(unordered.priced_features(prices).tolist()) - set(named)))


def _notice_gaps(schema: TableSchema, prices: Prices, x: np.ndarray, missing: np.ndarray) -> None:
    names = [repr(schema.features[i]) for i in np.flatnonzero(missing.any(0))]
    notice(
        f"A blank in {listed(names)} is taken for a test that was not ordered, which in use can be had and is billed. "
        "If it cannot be had, declare it unobtainable."
    )
    for gap in unordered.untested(schema, prices, x, missing):
        notice(f"The records cannot tell what every test would show: {unordered.in_words(schema, gap)}.")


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


def _sampled(
    rng: np.random.Generator, y: np.ndarray, is_given: np.ndarray, columns: int, classes: int
) -> tuple[np.ndarray, np.ndarray | None]:
    """The rows to use and, if a rare class keeps more than its share, how many rows of the table each stands for."""
    own = y[~is_given]
    most = int(np.clip(_MOST_TRAINING_CELLS // columns, 5000, _MOST_TRAINING_ROWS))
    most += 0 if is_given.any() else splitting.validation_rows(len(y))
    strata = y if classes > 1 else np.zeros(len(y), int)
    if classes > 1:  # More common rows teach little, and would crowd the rare ones out of validation.
        most = min(most, max(_COMMON_ROWS_FOR_A_RARE_ONE * int(len(own) - np.bincount(own).max()), _ENOUGH_COMMON_ROWS))
    if len(own) <= most and is_given.sum() <= _MOST_TRAINING_ROWS:
        return np.arange(len(y)), None
    shares = np.ones(max(classes, 1))
    shares[: strata[~is_given].max() + 1] = splitting.shares_to_keep(strata[~is_given], most)
    rows, held = (rng.permutation(np.flatnonzero(side)) for side in (~is_given, is_given))
    rows = rows[splitting.first_rows(strata[rows], shares)]
    held = held[splitting.first_rows(strata[held], shares / shares.max())][:_MOST_TRAINING_ROWS] if len(held) else held
    enriched = bool(shares.max() > shares.min())
    if len(rows) < len(own):
        rare = ", with more than their share of the rare classes" * enriched
        notice(f"Training on a random {len(rows):,} of the {len(own):,} rows{rare}.")
    return np.sort(np.append(rows, held)), 1 / shares if enriched else None
