"""A table's encoding, and the prices of its features."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from rafa_jax._src.core.prices import Prices
from rafa_jax._src.core.types import Layout, later
from rafa_jax._src.data.schema import Label, Schema
from rafa_jax._src.data.tables import two_way
from rafa_jax._src.data.tables.cells import YES_NO, is_blank, name_key, plain
from rafa_jax._src.data.tables.columns import CategoryColumn, Column, NumberColumn
from rafa_jax._src.data.tables.declarations import NOTHING_DECLARED, Declarations
from rafa_jax._src.data.tables.frames import (
    check_formulas,
    counted,
    find_columns,
    listed,
    notice_once,
    place,
    with_levels,
    without_repeats,
)
from rafa_jax._src.data.tables.inputs import as_table, is_unnamed
from rafa_jax._src.data.tables.kinds import fit_columns
from rafa_jax._src.data.tables.leaks import without_copies
from rafa_jax._src.data.tables.numerals import Reading, bound_taken, read_cells, read_columns, read_number, unreadable
from rafa_jax._src.data.tables.price_list import Item, find_features, prices_of, read_price_list, restricted
from rafa_jax._src.support.errors import InputError, notice


@dataclasses.dataclass(frozen=True, eq=False)
class TableSchema(Schema):
    """Columns are matched by name, whatever their order, letter case or spacing. No other column is parsed.

    Attributes:
      purchases: Each feature's name and the positions of its columns.
      inputs: All the columns that were offered, which is what an array without names must hold.
      target: The name of the label's column, if it had one.
      blanks: The name keys of what the user declared blank.
      decimal: The decimal mark of the training table, if it was written with one.
      delimiter: That of the training file. A file with the same one is likely to have the same decimal mark.
      flagged: The features whose being blank is evidence. Each has one of the last `columns` to say so.
      optional: The positions of the columns that a table may lack, since their feature was withdrawn.
    """

    columns: tuple[Column, ...]
    purchases: tuple[tuple[Label, tuple[int, ...]], ...]
    inputs: tuple[Label, ...]
    target: Label | None = None
    blanks: tuple[str, ...] | None = later(None)
    decimal: str | None = later(None)
    delimiter: str | None = later(None)
    flagged: tuple[int, ...] | None = later(None)
    optional: tuple[int, ...] | None = later(None)

    @property
    def value_columns(self) -> tuple[Column, ...]:
        """Those that come from the user's table."""
        return self.columns[: len(self.columns) - len(self.flagged or ())]

    @property
    def features(self) -> tuple[Label, ...]:
        return tuple(name for name, _ in self.purchases)

    @property
    def layout(self) -> Layout:
        codes = tuple(len(c.categories) + 1 if isinstance(c, CategoryColumn) else 0 for c in self.columns)
        return Layout(len(codes), codes if any(codes) else ())

    def columns_of(self, feature: int) -> list[Column]:
        return [self.columns[i] for i in self.purchases[feature][1]]

    def _table(self, rows: Any) -> pd.DataFrame:
        return with_levels(as_table(rows, self.inputs), self.inputs)

    def encode(self, rows: Any) -> np.ndarray:
        table = self._table(rows)
        present = set(map(name_key, table.columns)) if self.optional else set()
        lacking = {i for i in self.optional or () if name_key(self.columns[i].name) not in present}
        columns = {i: column for i, column in enumerate(self.value_columns) if i not in lacking}
        names = find_columns(table, [column.name for column in columns.values()])
        check_formulas(table, names)
        attrs = table.attrs
        table = pd.DataFrame(table, copy=False)  # Without `attrs`, which each column would copy.
        encoded = np.empty((len(self.columns), len(table)), np.float32)
        encoded[list(lacking)] = np.nan
        numbers = []
        for (i, column), name in zip(columns.items(), names, strict=True):
            cells = table[name]
            if isinstance(column, CategoryColumn):
                encoded[i] = column.vocabulary.codes(cells, self.blanks or (), len(column.categories))
                if not column.open_ended and (new := encoded[i] == len(column.categories)).any():
                    examples = listed([repr(value) for value, _ in counted(cells[new])], 5)
                    message = f"The column {column.name!r} holds categories that the model does not know: {examples}."
                    notice_once(attrs, ("new", i), message)
            else:
                numbers.append((i, column, cells, *without_repeats(cells)))

        def marks(position: int, reading: Reading, shown: collections.Counter[str]) -> two_way.Marks:
            if (stream := attrs.get("stream")) is None:
                return reading.marks, "".join(shown)
            if stream.marks is None:
                stream.marks = two_way.surveyed(stream.parts(), [each[2].name for each in numbers], self.blanks or ())
            return stream.marks[position]

        for position, reading, shown in read_columns([each[3] for each in numbers], self.blanks or ()):
            i, column, cells, distinct, each = numbers[position]
            clues = functools.partial(marks, position, reading, shown)
            values, by_range = self._numbers(column, distinct.array, reading, clues, attrs.get("delimiter"))
            encoded[i] = column.encode(values)[each]
            for topic, found, remark in _remarks(column, distinct.array, reading, values, by_range):
                cells.attrs = attrs
                notice_once(attrs, (topic, i), f"{place(cells, int(found[each].argmax()))}: {remark}.")
        for i, feature in enumerate(self.flagged or (), len(self.value_columns)):
            encoded[i] = self._flag(feature, encoded[list(self.purchases[feature][1])])
        return np.ascontiguousarray(encoded.T)

    def _flag(self, feature: int, encoded: np.ndarray) -> np.ndarray:
        """The encoded flag of a feature whose columns are `encoded`, `(columns, rows)`."""
        assert self.flagged
        column = self.columns[len(self.value_columns) + self.flagged.index(feature)]
        assert isinstance(column, NumberColumn)
        return column.scores[np.isnan(encoded).all(0).astype(int)]

    def encode_cell(self, column: Column, cell: Any) -> float:
        if isinstance(column, CategoryColumn):
            return column.vocabulary.code(cell, self.blanks or (), len(column.categories))
        return column.encode(self._lone_number(column, cell)[1]).item()

    def _lone_number(self, column: NumberColumn, cell: Any) -> tuple[Reading, np.ndarray, np.ndarray]:
        reading = read_cells([cell], self.blanks or ())
        return reading, *self._numbers(column, [cell], reading, lambda: (reading.marks, ""), None)

    def _numbers(
        self,
        column: NumberColumn,
        cells: Sequence[Any],
        reading: Reading,
        marks: Callable[[], two_way.Marks],
        delimiter: str | None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The numbers, and where the training range settled one that reads two ways."""
        custom = "." if self.decimal != "," and delimiter != ";" else None
        trained = self.decimal if delimiter == self.delimiter else None
        numbers, by_range = two_way.settled(column, reading, marks, custom, trained)
        if column.is_flag and (words := np.flatnonzero(np.isinf(numbers))).size:
            numbers = numbers.copy()
            numbers[words] = [float(YES_NO.get(name_key(cells[row]), "inf")) for row in words.tolist()]
        return numbers, by_range

    def decode(self, x: Any) -> np.ndarray | pd.DataFrame:
        """Encoded rows in the user's units, with a column for each of `inputs`; the unused ones are blank."""
        x = np.asarray(x, float)
        decoded = {column.name: column.decode(x[:, i]) for i, column in enumerate(self.value_columns)}
        table = pd.DataFrame(decoded, dtype=object if self._is_numeric_array else None)
        table = table.reindex(columns=list(self.inputs))
        return table.to_numpy(float, na_value=np.nan) if self._is_numeric_array else table

    @property
    def _is_numeric_array(self) -> bool:
        categories = [column for column in self.columns if isinstance(column, CategoryColumn)]
        texts = any(c.exact or not np.isfinite(list(map(read_number, c.categories))).all() for c in categories)
        return is_unnamed(self.inputs) and not texts

    def encode_feature(self, feature: int, value: Any) -> np.ndarray:
        name = self.purchases[feature][0]
        columns = self.columns_of(feature)
        wanted = [column.name for column in columns]
        if isinstance(value, Mapping | pd.Series):
            given = {name_key(key): cell for key, cell in value.items()}
            if set(given) != set(map(name_key, wanted)):
                raise InputError(
                    f"{name!r} takes exactly the columns {wanted}, with None for a blank; got {list(value.keys())}."
                )
            cells = [plain(given[name_key(column)]) for column in wanted]
        elif np.ndim(value) == 0 and (len(columns) == 1 or is_blank(value, self.blanks or ())):
            cells = [plain(value)] * len(columns)
        else:
            raise InputError(
                f"{name!r} takes {'one value' if len(columns) == 1 else f'a mapping with the columns {wanted}'}."
            )
        encoded = np.array(list(map(self.encode_cell, columns, cells)), np.float32)
        if np.isinf(encoded).any():
            bad = int(np.isinf(encoded).argmax())
            raise InputError(f"{wanted[bad]!r} takes a finite number, and got {unreadable(cells[bad])}.")
        for column, cell in zip(columns, cells, strict=True):
            if isinstance(column, NumberColumn):
                for _, _, remark in _remarks(column, [cell], *self._lone_number(column, cell)):
                    notice(f"{column.name!r}: {remark}.")
        if feature in (self.flagged or ()):
            encoded = np.append(encoded, self._flag(feature, encoded[:, None])).astype(np.float32)
        return encoded

    def complaint(self, rows: Any, row: int, column: int) -> str:
        table = self._table(rows)
        cells = table[find_columns(table, [self.columns[column].name])[0]]
        return f"{place(cells, row)} holds {unreadable(cells.iloc[row])}."


def _remarks(
    column: NumberColumn, cells: Sequence[Any], reading: Reading, numbers: np.ndarray, by_range: np.ndarray
) -> Iterator[tuple[str, np.ndarray, str]]:
    """Each way in which cells were not plain numbers: its topic, those cells, and what was done with the first."""
    if by_range.any():
        row = int(by_range.argmax())
        yield "range", by_range, f"{cells[row]!r} reads two ways; took {numbers[row]:g}, which fits the training range"
    if (bounded := reading.bounded & np.isfinite(numbers)).any():
        yield "bound", bounded, bound_taken(cells[int(bounded.argmax())], numbers[bounded][0])
    if column.is_flag and (other := np.isfinite(numbers) & (numbers != 0) & (numbers != 1)).any():
        yield "flag", other, f"took {numbers[other][0]:g} as it is, though training had only 0 and 1 here"


def fit_encoding(
    table: pd.DataFrame, costs: Any, target: Label | None, declared: Declarations
) -> tuple[TableSchema, Prices, np.ndarray]:
    """The schema and prices for a table without its target, and its encoded rows."""
    inputs = table.columns.tolist()
    if costs is None:
        items = [Item(name, 1.0, (name,)) for name in inputs if name not in declared.ignore]
        wanted = {name for name in inputs if name_key(name) in set(map(name_key, declared.known))}
    else:
        items = read_price_list(costs, inputs, declared)
        required = {name for item in items for name in item.requires}
        wanted = {name for item in items for name in item.columns if len(item.columns) == 1 or item.name in required}
    names = without_copies([name for item in items for name in item.columns], table.attrs.get("copies", ()), wanted)
    fitted = fit_columns(table, names, wanted, declared)
    if not fitted:
        raise InputError("The table has no usable feature column beside the target; add at least one.")
    items = restricted(items, fitted)
    position = {name: i for i, name in enumerate(fitted)}
    positions = [tuple(position[name] for name in item.columns) for item in items]
    columns, encoded, marks = zip(*fitted.values(), strict=True)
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
        declared.blanks or None,
        decimal,
        table.attrs.get("delimiter") if decimal else None,
        tuple(flagged) or None,
    )
    for place_of_flag, feature in enumerate(flagged, len(columns)):
        positions[feature] += (place_of_flag,)
    prices = prices_of(items, positions, find_features(schema.features, declared.known))
    return schema, prices.replace(first_flag=len(columns) if flagged else None), np.stack(encoded).T


def fit_schema(table: pd.DataFrame, costs: Any, target: Label | None) -> tuple[TableSchema, Prices]:
    """`table` holds the feature columns only."""
    return fit_encoding(table, costs, target, NOTHING_DECLARED)[:2]
