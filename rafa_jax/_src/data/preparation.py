"""From a user's table or images to encoded rows that are split for training. The arguments are those of `fit`."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Generic, TypeVar

import numpy as np

from rafa_jax._src.core.bins import Bins
from rafa_jax._src.core.prices import Prices
from rafa_jax._src.core.types import Rows
from rafa_jax._src.data import grouping, splitting
from rafa_jax._src.data import microaggregation as summaries
from rafa_jax._src.data.schema import ImageSchema, Label, PriceList, Table, Target, Validation
from rafa_jax._src.data.sketch import Sketch, sketch_of
from rafa_jax._src.data.tables import targets, unordered, wide
from rafa_jax._src.data.tables.columns import blank_typos
from rafa_jax._src.data.tables.frames import listed, source_of
from rafa_jax._src.data.tables.inputs import NOTHING_DECLARED, Declarations, as_list, as_table, split_off
from rafa_jax._src.data.tables.kinds import fit_encoding, notice_kinds
from rafa_jax._src.data.tables.price_list import find_features
from rafa_jax._src.data.tables.schema import TableSchema
from rafa_jax._src.support.errors import InputError, notice

_MOST_CHANNELS = 4

_Schema = TypeVar("_Schema", TableSchema, ImageSchema)
_Labelled = tuple[np.ndarray, np.ndarray]  # Encoded rows, and their class indices or the numbers of their target.


@dataclasses.dataclass(frozen=True)
class Prepared(Generic[_Schema]):
    """The fields are those of a `Problem`. With no target, `classes` is `[None]` and every label is 0."""

    schema: _Schema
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
    sketch: Sketch
    group_column: Label = None


def prepare_table(
    rng: np.random.Generator,
    data: Table,
    target: Target,
    costs: PriceList | None,
    validation: Validation | None,
    groups: Target = None,
    declared: Declarations = NOTHING_DECLARED,
    unobtainable: bool | Sequence[Label] = (),
    regression: bool | None = None,
    coverage: float = 0.9,
) -> Prepared[TableSchema]:
    table = as_table(data)
    declared = declared.matched_to(table)
    table, column, name = split_off(table, target, "target")
    what = f"{source_of(table)}: the target" + ("" if name is None else f" {name!r}")
    classes, copies = [None], []
    if column is not None:
        copies = targets.copies_of_target(table, column)
        classes = targets.find_classes(column, what, declared.blanks, name in declared.categorical, regression)
    kept, truth = targets.read_labels(column, len(table), classes, what, declared.blanks)
    _, members, group_column = split_off(table, None if groups is False else groups, "groups")
    if members is not None:
        members, declared = members[kept], declared.ignoring(group_column)
    table = table if kept.all() else table[kept]
    targets.check_enough(truth, what)
    if classes and (lone := [repr(classes[k]) for k in np.flatnonzero(np.bincount(truth) == 1).tolist()]):
        notice(f"{what} has only one row of the class {listed(lone)}, too few to learn from; check for a typo.")

    features = {*declared.categorical, *declared.numeric, *declared.known}
    owner = grouping.find_owner(table, truth, features) if groups is None and costs is None else None
    if owner and not owner.measures:
        declared = declared.ignoring(owner.name)
    outputs = 0 if column is None else len(classes) or 1
    schema, prices, x = fit_encoding(table, costs, name, declared, copies, outputs)
    if groups is None and costs is not None:  # What has no price is no feature already.
        owner = grouping.find_owner(table, truth, features | {each.name for each in schema.columns})
    if owner:
        members, group_column = table[owner.name], owner.name
    notice_kinds(schema.value_columns, x[:, : len(schema.value_columns)], schema.decimal)

    bins = None
    if not classes:
        truth = targets.target_values(column, schema, declared)[kept]
        if np.float32(np.ptp(truth)) == 0:
            raise InputError(f"{what} is always {truth[0]:g}; it needs at least two different values.")
        bins = Bins.fit(truth, coverage)
    blank_typos(schema.value_columns, x, truth, not classes, schema.as_table(table))

    codes = None if members is None else grouping.group_codes(members)
    given = None
    tables = [table]
    if validation is not None:
        if not isinstance(validation, tuple) and schema.target is None and classes != [None]:
            raise InputError("With labels given apart from the data, give validation as a pair (x, y).")
        held, held_truth = targets.labelled_table(schema, classes, *_as_pair(validation), "The validation rows")
        if group_column is not None and (theirs := grouping.named_members(held, group_column)) is not None:
            codes = grouping.codes_with(members, theirs, must_differ=not owner)
        given = schema.encode_whole(held), held_truth
        tables.append(held)
    orderable = _orderable(schema, prices, unobtainable)
    prices = prices.replace(orderable=None if costs is None or declared.informative_blanks else orderable or None)
    vectors = wide.read_wide(schema, tables)
    prepared = _split(rng, schema, prices, classes, (x, truth), given, codes, groups is False, bins, vectors)
    return dataclasses.replace(prepared, group_column=group_column)


def are_images(data: Table) -> bool:
    """Whether `data` is an array `(rows, height, width)`, with or without channels, of values from 0 to 255."""
    shape = getattr(data, "shape", ())
    if len(shape) not in (3, 4) or 0 in shape or math.prod(shape[3:]) > _MOST_CHANNELS:
        return False
    values = np.asanyarray(data)
    return values.dtype.kind in "buif" and bool(np.nanmin(values) >= 0 and np.nanmax(values) <= 255)


def prepare_images(
    rng: np.random.Generator,
    data: Table,
    target: Target,
    costs: PriceList | None,
    validation: Validation | None,
    groups: Target,
    patch: int = 1,
) -> Prepared[ImageSchema]:
    images = np.asarray(data)
    brightest = math.ceil(np.nanmax(images))
    white = max(brightest, 1) if brightest < 128 else 255
    if white < 255:
        notice(f"The brightest value is {white}, so the model takes grey levels from 0 to {white}.")
    schema = ImageSchema((*images.shape[1:], 1)[:3], white, patch)
    classes = [None]
    if target is not None:
        classes = targets.find_classes(targets.one_each(target, len(images), "labels"), "The target")

    def labelled(images: Table, target: Target) -> tuple[np.ndarray, _Labelled]:
        x = schema.encode_whole(images)
        column = None if classes == [None] else targets.one_each(target, len(x), "labels")
        kept, y = targets.read_labels(column, len(x), classes, "The target")
        return kept, (x if kept.all() else x[kept], y)

    kept, own = labelled(images, target)
    targets.check_enough(own[1], "The target")
    codes = None
    if groups is not None and groups is not False:
        codes = grouping.group_codes(targets.one_each(groups, len(images), "groups"))[kept]
    given = None if validation is None else labelled(*_as_pair(validation))[1]
    if given and not len(given[1]):
        raise InputError("validation has no labelled image; give some, or leave it out.")
    return _split(rng, schema, schema.prices(costs), classes, own, given, codes, groups is False)


def _as_pair(validation: Validation) -> tuple[Table, Target]:
    rows, target = validation if isinstance(validation, tuple) else (validation, None)
    return rows, target


def _split(
    rng: np.random.Generator,
    schema: _Schema,
    prices: Prices,
    classes: list[Label],
    own: _Labelled,
    given: _Labelled | None,
    codes: np.ndarray | None,
    independent: bool,
    bins: Bins | None = None,
    vectors: wide.Wide | None = None,
) -> Prepared[_Schema]:
    """Holds out the `given` validation rows, or else some of the `own`.

    Args:
      codes: The groups of the `own` rows, and then of the `given` ones if they have any.
      independent: Whether to look for no copies.
      vectors: Those of the `own` rows and then of the `given` ones, whose heads are still to be trained.
    """
    x, truth = own
    if given:
        held_x, held_truth = given
        if held_x.dtype != x.dtype:  # Images are bytes, unless they came as fractions.
            x, held_x = summaries.as_numbers(x), summaries.as_numbers(held_x)
        x, truth = np.concatenate([x, held_x]), np.append(truth, held_truth)
    is_given = np.arange(len(x)) >= len(own[0])
    y = truth if bins is None else bins.index(truth)
    if codes is not None:
        codes = np.append(codes, codes.max() + 1 + np.arange(len(x) - len(codes)))
    class_weights = gaps = None
    if isinstance(schema, TableSchema):
        sample, class_weights = splitting.sampled(rng, y, is_given, len(schema.columns), len(classes))
        x, y, truth, is_given = x[sample], y[sample], truth[sample], is_given[sample]
        codes = None if codes is None else codes[sample]
        vectors = {vector: rows[sample] for vector, rows in (vectors or {}).items()}
    if not independent:
        points = np.hstack([x, *wide.projections(vectors or {})]) if vectors else x
        kinds = schema.layout.categories
        codes = grouping.with_copies(codes, points, kinds and kinds + (0,) * (points.shape[1] - len(kinds)))

    @functools.cache
    def sides() -> tuple[np.ndarray, np.ndarray]:
        return splitting.apart(rng, y, codes, is_given) if is_given.any() else splitting.hold_out(rng, y, codes)

    in_use = x
    if isinstance(schema, TableSchema) and vectors:
        schema, in_use = wide.with_heads(rng, schema, vectors, x, truth, codes, sides()[0])  # type: ignore[assignment]
    sketch = sketch_of(in_use, codes)
    if isinstance(schema, TableSchema) and (gaps := unordered.not_ordered(prices, x)) is not None:
        _notice_gaps(schema, prices, x, gaps)
        x = unordered.filled(rng, schema, prices, x, y, gaps)
    if len(classes) > 1:
        x = summaries.with_small_classes_blurred(schema.layout, x, y, codes)
    train, held = sides()
    return Prepared(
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
        sketch=sketch,
    )


def _orderable(schema: TableSchema, prices: Prices, unobtainable: bool | Sequence[Label]) -> tuple[int, ...]:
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
