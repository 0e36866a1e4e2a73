"""Fits a table's encoding: decides whether each column holds numbers, categories or identifiers, and prices them."""

import collections
import dataclasses
import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from rafa_jax._src.core.prices import Prices
from rafa_jax._src.data.heads import Head
from rafa_jax._src.data.schema import Label, PriceList
from rafa_jax._src.data.tables.cells import PADDED, is_blank, name_key, plain
from rafa_jax._src.data.tables.columns import CategoryColumn, Column, NumberColumn
from rafa_jax._src.data.tables.frames import Counts, check_formulas, counted, is_numeric, listed, place
from rafa_jax._src.data.tables.inputs import NOTHING_DECLARED, Declarations
from rafa_jax._src.data.tables.nested import MOST_PLAIN_WIDTH, VectorColumn, find_mappings, first_filled, vector_width
from rafa_jax._src.data.tables.numerals import (
    Reading,
    bound_taken,
    decimal_mark,
    is_infinity,
    read_columns,
    read_number,
    unreadable,
)
from rafa_jax._src.data.tables.price_list import Item, find_features, prices_of, read_price_list, restricted
from rafa_jax._src.data.tables.schema import TableSchema
from rafa_jax._src.data.tables.spellings import (
    are_versions,
    case_matters,
    exact_key,
    filled_values,
    merged,
    notice_codes,
)
from rafa_jax._src.support.errors import InputError, notice

_MARKED_NUMBER = re.compile(r"[-+−(<>=≤≥~$€£¥\s]*[0-9][0-9.,]*[-)%*$€£¥\s]*|-?[0-9]+[.,][0-9]+ ?[^\W\d][\w/%]*")
_CODE = re.compile(r"[A-Z][^a-z]*[0-9]|[a-z][0-9]")
_SCREENED = 200
_FEW = 21
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|key|index|no|number|mrn|unnamed: 0))$|(?i:^id[\W_])|[a-z]I[dD]$")
_LEAST_DISTINCT = 20


class _Fitted(NamedTuple):
    """`encoded` holds the table's own rows, and `decimal` is the mark with which they were read, if they have one."""

    column: Column
    encoded: np.ndarray
    decimal: str | None = None


def fit_encoding(
    table: pd.DataFrame,
    costs: PriceList | None,
    target: Label,
    declared: Declarations,
    copies: Collection[Label] = (),
    outputs: int = 0,
) -> tuple[TableSchema, Prices, np.ndarray]:
    """The schema and prices for a table without its target, and its encoded rows. `copies` repeat the target.

    A wide vector gets an untrained head with so many `outputs`: one for each class, or one for a numeric target.
    """
    inputs = table.columns.tolist()
    if costs is None:
        items = [Item(name, 1.0, (name,)) for name in inputs if name not in declared.ignore]
        wanted = {name for name in inputs if name_key(name) in set(map(name_key, declared.known))}
    else:
        items = read_price_list(costs, inputs, declared)
        required = {name for item in items for name in item.requires}
        wanted = {name for item in items for name in item.columns if len(item.columns) == 1 or item.name in required}
    names = _without_copies([name for item in items for name in item.columns], copies, wanted)
    mappings = find_mappings(table, names, declared.blanks)
    for mapping in mappings:
        table = mapping.spread(table, mapping.name)
        wanted.update(mapping.columns if mapping.name in wanted and len(mapping.columns) == 1 else ())
    members = {mapping.name: mapping.columns for mapping in mappings}
    names = list(_spread(names, members))
    firsts = {name: first_filled(table[name], declared.blanks) for name in names if name not in declared.categorical}
    widths = {name: width for name, cell in firsts.items() if (width := vector_width(cell))}
    if not outputs and (nested := [*members, *widths]):
        raise InputError(f"Column {nested[0]!r} holds lists or mappings, which need a target; give one, or ignore it.")
    fitted = _fit_columns(table, [name for name in names if name not in widths], wanted, declared)
    if not fitted and not widths:
        raise InputError("The table has no usable feature column beside the target; add at least one.")
    places: dict[Label, tuple[int, ...]] = {name: (i,) for i, name in enumerate(fitted)}
    parts = list(fitted.values())
    vectors = []
    for name, width in widths.items():
        vector, elements = _vector(table[name], width, len(parts), outputs, declared)
        vectors.append(vector)
        parts += elements
        places[name] = vector.positions
    items = restricted([dataclasses.replace(item, columns=_spread(item.columns, members)) for item in items], places)
    positions = [tuple(sorted(i for name in item.columns for i in places[name])) for item in items]
    columns, encoded, marks = zip(*parts, strict=True)
    counts = collections.Counter(filter(None, marks))
    decimal = declared.decimal or max(counts, key=counts.__getitem__, default=None)
    blank = [np.all([np.isnan(encoded[i]) for i in where], 0) for where in positions if declared.informative_blanks]
    flagged = [feature for feature, rows in enumerate(blank) if 0 < rows.sum() < len(rows)]
    flags = [NumberColumn.fit(f"{items[feature].name} is blank", blank[feature] * 1.0) for feature in flagged]
    encoded += tuple(flag.scores[blank[f] * 1].astype(np.float32) for f, flag in zip(flagged, flags, strict=True))
    schema = TableSchema(
        (*columns, *flags),
        tuple((plain(item.name), where) for item, where in zip(items, positions, strict=True)),
        tuple(map(plain, inputs)),
        plain(target),
        tuple(declared.blanks) or None,
        decimal,
        table.attrs.get("delimiter") if decimal else None,
        tuple(flagged) or None,
        vectors=tuple(vectors) or None,
        mappings=tuple(mappings) or None,
    )
    for place_of_flag, feature in enumerate(flagged, len(columns)):
        positions[feature] += (place_of_flag,)
    prices = prices_of(items, positions, find_features(schema.features, declared.known))
    return schema, prices.replace(first_flag=len(columns) if flagged else None), np.stack(encoded).T


def fit_schema(table: pd.DataFrame, costs: PriceList | None, target: Label) -> tuple[TableSchema, Prices]:
    """`table` holds the feature columns only."""
    return fit_encoding(table, costs, target, NOTHING_DECLARED)[:2]


def _spread(names: Sequence[Label], members: Mapping[Label, Sequence[Label]]) -> tuple[Label, ...]:
    return tuple(column for name in names for column in members.get(name, [name]))


def _vector(
    cells: pd.Series, width: int, first: int, outputs: int, declared: Declarations
) -> tuple[VectorColumn, list[_Fitted]]:
    """A column of vectors, and the encoded columns from `first` on that stand for it."""
    head = Head.untrained(width, outputs) if width > max(MOST_PLAIN_WIDTH, outputs) else None
    vector = VectorColumn(plain(cells.name), width, tuple(range(first, first + (outputs if head else width))), head)
    numbers = vector.numbers(cells.tolist(), declared.blanks)
    if np.isinf(numbers).any():
        raise InputError(vector.complaint(cells, int(np.isinf(numbers[:, 0]).argmax())))
    notice(f"Read {cells.name!r} as {vector.describe()}{', which a linear head summarises' * bool(head)}.")
    columns = [NumberColumn.fit(f"{cells.name}[{j}]", values) for j, values in enumerate(numbers.T)]
    return vector, [_Fitted(column, column.encode(numbers[:, j]).astype("f")) for j, column in enumerate(columns)]


def _without_copies(names: list[Label], copies: Collection[Label], wanted: Collection[Label]) -> list[Label]:
    """A copy that is `wanted` is a test that is never wrong."""
    for name in filter(copies.__contains__, names):
        if name in wanted:
            notice(f"The column {name!r} is a copy of the target. If it is no test that can be bought, ignore it.")
        else:
            notice(f"Left out the column {name!r}: it is a copy of the target. To keep it, give it a price.")
    return [name for name in names if name in wanted or name not in copies]


def _fit_columns(
    table: pd.DataFrame, names: Sequence[Label], wanted: Collection[Label], declared: Declarations
) -> dict[Label, _Fitted]:
    """Leaves out the columns that look like identifiers, unless they are `wanted`."""
    check_formulas(table, names)
    fitted = {}
    taken_for_blank = []
    for name in names:
        if name in declared.categorical:
            fitted[name] = _category(table[name], declared, keep=True)
    columns = [table[name] for name in names if name not in fitted]
    for position, reading, shown in read_columns(columns, declared.blanks):
        cells = columns[position]
        keep = cells.name in wanted or cells.name in declared.numeric
        if cells.name not in declared.numeric and _holds_categories(cells, reading, declared):
            fitted[cells.name] = _category(cells, declared, keep)
        elif keep or cells.dtype.kind == "m" or not _numbers_identify(cells.name, reading.values):
            fitted[cells.name] = _number(cells, reading, shown, declared)
        if (found := fitted.get(cells.name)) and (words := blank_words(cells, np.isnan(found.encoded))):
            taken_for_blank.append(f"{words} in {cells.name!r}")
    if taken_for_blank:
        notice(f"Taken for blanks: {listed(taken_for_blank)}. A column declared categorical keeps such text.")
    for name in names:
        if not fitted.get(name):
            notice(
                f"Left out the column {name!r}: it looks like an identifier. "
                "To keep it, give it a price, or declare it numeric or categorical."
            )
    return {name: found for name in names if (found := fitted.get(name))}


def blank_words(cells: pd.Series, blank: np.ndarray) -> str:
    """The usual spellings of a blank that occur among the `blank` cells, for a notice."""
    if is_numeric(cells) or not blank.any():
        return ""
    words = {exact_key(value) for value, _ in counted(cells[blank]) if is_blank(value)} - {""}
    return " and ".join(map(repr, sorted(words)))


def _holds_categories(cells: pd.Series, reading: Reading, declared: Declarations) -> bool:
    if is_numeric(cells) or cells.dtype.kind == "m":
        return False
    if isinstance(cells.dtype, pd.CategoricalDtype) or cells.dtype.kind == "b":
        return True
    if cells.dtype == object and pd.api.types.infer_dtype(cells) == "boolean":
        return True
    # Among a few whole numbers, `>3` is a grade of its own.
    graded = reading.bounded.any() and not ((reading.point | reading.comma) > reading.bounded).any()
    if not np.isinf(reading.values).any() and not graded:
        few = reading.point.any() and len(np.unique(reading.values[:_SCREENED])) <= _FEW
        return (bool(reading.padded.any()) and not _are_measured(reading)) or bool(few and _are_versions(cells))
    values = filled_values(cells, declared.blanks)
    if all(np.isfinite(read_number(value)) or is_infinity(value) for value, _ in values):
        return False
    return not _meant_as_numbers(values) or (_are_codes(values) and not _are_measured(reading))


def _are_measured(reading: Reading) -> bool:
    """Fractions that hardly repeat are no codes, even if they are padded with zeros."""
    numbers = reading.values[np.isfinite(reading.values)]
    return bool((reading.point | reading.comma).any()) and len(np.unique(numbers)) > len(numbers) / 2


def _are_versions(cells: pd.Series) -> bool:
    """Each must repeat, since a measurement that was typed by hand has a last zero now and then."""
    values = filled_values(cells, ())
    return are_versions(values) and values[-1][1] > 1


def _are_codes(values: Counts) -> bool:
    """Whether the likes of `V58.61` or `0389` are too common to be slips of the hand."""
    codes = sum(count for value, count in values if _CODE.match(text := exact_key(value)) or PADDED.match(text))
    return codes >= max(2, 0.01 * sum(count for _, count in values))


def _is_numeral(value: object) -> bool:
    return bool(np.isfinite(read_number(value)) or _MARKED_NUMBER.fullmatch(exact_key(value)))


def _meant_as_numbers(values: Counts) -> bool:
    """Whether numbers, counting `(1.5)`, `<0.1` and `12%`, are too varied to be grades, however common `ND` is."""
    numbers = [count for value, count in values if _is_numeral(value)]
    varied = len(numbers) > 10 or len(numbers) > max(3, sum(numbers) / 2)
    return varied and (len(numbers) >= len(values) / 2 or sum(numbers) >= 0.8 * sum(count for _, count in values))


def _category(cells: pd.Series, declared: Declarations, keep: bool) -> _Fitted | None:
    is_declared = cells.name in declared.categorical
    values = filled_values(cells, declared.blanks, is_declared)
    if not keep and len(values) >= max(_LEAST_DISTINCT, sum(count for _, count in values) / 2):
        return None  # An identifier.
    written = any(isinstance(value, str) for value, _ in values)
    # Among codes, `250.0` is not `250.00`.
    numeric_codes = _are_codes(values) and any(_is_numeral(value) for value, _ in values)
    exact = written and (is_declared or numeric_codes or case_matters(values) or are_versions(values))
    if not is_declared:
        notice_codes(values, f"The column {cells.name!r}")
    counts = merged(values, f"The column {cells.name!r}", exact, yes_no=True)
    column = CategoryColumn.fit(plain(cells.name), counts, len(cells), exact).spelt_as(values)
    encoded = column.vocabulary.codes(cells, declared.blanks, len(column.categories))
    return _Fitted(column, encoded.astype(np.float32))


def _number(cells: pd.Series, reading: Reading, shown: collections.Counter[str], declared: Declarations) -> _Fitted:
    numbers, mark = settled_numbers(cells, reading, shown, declared)
    column = NumberColumn.fit(plain(cells.name), numbers)
    return _Fitted(column, column.encode(numbers).astype(np.float32), mark)


def settled_numbers(
    cells: pd.Series, reading: Reading, shown: collections.Counter[str], declared: Declarations
) -> tuple[np.ndarray, str | None]:
    """A column's numbers, with NaN for a blank, and the decimal mark that they were read with."""
    numbers = reading.values
    mark = None
    if reading.point.any() or reading.comma.any():
        mark = declared.decimal or decimal_mark(reading, shown, cells.attrs.get("delimiter"))
        numbers = reading.read(mark)
    if declared.decimal and reading.marks.strip(declared.decimal):
        row = int((reading.needing(reading.marks.strip(declared.decimal)) > reading.two_way).argmax())
        raise InputError(
            f"{place(cells, row)} holds {cells.iloc[row]!r}, but decimal is {declared.decimal!r}; correct one of them."
        )
    if np.isinf(numbers).any():
        row = int(np.isinf(numbers).argmax())
        options = "decimal" if reading.two_way[row] else "it in blanks, or the column categorical"
        raise InputError(f"{place(cells, row)} holds {unreadable(cells.iloc[row])}. Or declare {options}.")
    if not declared.decimal and mark != "." and not reading.marks and reading.two_way.any():
        row = int(reading.two_way.argmax())
        notice(
            f"{place(cells, row)}: took {cells.iloc[row]!r} for {numbers[row]:g}; declare decimal if that is wrong.",
            kept=f"The column {cells.name!r} holds numbers that read two ways, so its decimal mark is a guess.",
        )
    if reading.bounded.any():
        row = int(reading.bounded.argmax())
        notice(
            f"{place(cells, row)}: {bound_taken(cells.iloc[row], numbers[row])}, and any others like it.",
            kept=f"The column {cells.name!r} holds bounds, written with < or >, which were taken for numbers.",
        )
    if cells.dtype.kind == "m":
        notice(f"The column {cells.name!r} holds durations, which are read in seconds.")
    return numbers, mark


def notice_kinds(columns: Sequence[Column], x: np.ndarray, decimal: str | None) -> None:
    """Tells what was decided for each column of the encoded rows `x`, and which columns can tell nothing."""
    numbers = [repr(column.name) for column in columns if isinstance(column, NumberColumn)]
    categories = [
        f"{column.name!r} ({len(column.categories)}{' and others' * (len(column.categories) in codes)})"
        for column, codes in zip(columns, x.T, strict=True)
        if isinstance(column, CategoryColumn)
    ]
    low = np.fmin.reduce(x)
    high = np.fmax.reduce(x)
    for heading, names in (
        ("Read as numbers" + " with decimal commas" * (decimal == ","), numbers),
        ("Read as categories", categories),
        ("Empty, so of no use", [repr(columns[i].name) for i in np.flatnonzero(np.isnan(low)).tolist()]),
        ("Constant, so of no use", [repr(columns[i].name) for i in np.flatnonzero(low == high).tolist()]),
    ):
        if names:
            notice(f"{heading}: {listed(names, 40)}.")


def _numbers_identify(name: object, numbers: np.ndarray) -> bool:
    """Whole numbers that hardly ever repeat, and that count the rows or are named like an ID."""
    numbers = numbers[np.isfinite(numbers)]
    if (numbers != np.round(numbers)).any() or len(np.unique(numbers)) < max(_LEAST_DISTINCT, 0.95 * len(numbers)):
        return False
    counts_rows = np.ptp(numbers) < 2 * len(numbers) or bool((np.diff(numbers) > 0).all())
    return counts_rows or bool(_ID_NAME.search(str(name)))
