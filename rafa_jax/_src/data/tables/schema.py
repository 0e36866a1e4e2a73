"""A fitted table's encoding, which reads new rows and single answers as it read those of training."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

import numpy as np
import numpy.typing as npt
import pandas as pd

from rafa_jax._src.core.types import Layout, later
from rafa_jax._src.data.schema import Label, Schema, Table
from rafa_jax._src.data.tables.cells import YES_NO, name_key
from rafa_jax._src.data.tables.columns import CategoryColumn, Column, NumberColumn
from rafa_jax._src.data.tables.frames import (
    check_formulas,
    counted,
    find_columns,
    listed,
    notice_once,
    place,
    without_repeats,
)
from rafa_jax._src.data.tables.inputs import as_table, is_unnamed, with_levels
from rafa_jax._src.data.tables.nested import MappingColumn, VectorColumn, vector_width
from rafa_jax._src.data.tables.numerals import Reading, bound_taken, read_cells, read_columns, read_number, unreadable
from rafa_jax._src.data.tables.values import encode_values
from rafa_jax._src.support.errors import notice

Marks = tuple[str, str]  # The decimal marks that a column's clear cells show, and those that all number columns do.
Remark = tuple[str, np.ndarray, str]  # A topic, the cells that are no plain numbers, and what was done with the first.
_LARGEST_PLAIN = 2**53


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
      vectors: The columns of vectors. What stands for them in `columns` comes after the `value_columns`.
      mappings: The columns of mappings. A table may hold their keys' columns in their place.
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
    vectors: tuple[VectorColumn, ...] | None = later(None)
    mappings: tuple[MappingColumn, ...] | None = later(None)

    @property
    def value_columns(self) -> tuple[Column, ...]:
        """Those that come from the user's table as they are."""
        return self.columns[: self._first_flag - len(self._vector_at)]

    @property
    def _first_flag(self) -> int:
        return len(self.columns) - len(self.flagged or ())

    @functools.cached_property
    def _vector_at(self) -> dict[int, VectorColumn]:
        return {position: vector for vector in self.vectors or () for position in vector.positions}

    @property
    def features(self) -> tuple[Label, ...]:
        return tuple(name for name, _ in self.purchases)

    @property
    def layout(self) -> Layout:
        codes = tuple(len(c.categories) + 1 if isinstance(c, CategoryColumn) else 0 for c in self.columns)
        return Layout(len(codes), codes if any(codes) else ())

    def columns_of(self, feature: int) -> list[Column]:
        return [self.columns[i] for i in self.purchases[feature][1]]

    def given_column(self, position: int) -> Column | VectorColumn:
        """What a user gives for an encoded column."""
        return self._vector_at.get(position) or self.columns[position]

    def given_columns(self, feature: int) -> list[Column | VectorColumn]:
        return list(dict.fromkeys(map(self.given_column, self.purchases[feature][1])))

    def inputs_of(self, feature: int) -> list[Label]:
        """The `inputs` that a purchase reveals."""
        owners = {column: mapping.name for mapping in self.mappings or () for column in mapping.columns}
        return list(dict.fromkeys(owners.get(column.name, column.name) for column in self.given_columns(feature)))

    def as_table(self, rows: Table) -> pd.DataFrame:
        """With a column for each key of its mappings."""
        if isinstance(rows, Mapping) and any(vector_width(rows.get(v.name)) == v.width for v in self.vectors or ()):
            rows = [rows]
        table = with_levels(as_table(rows, self.inputs), self.inputs)
        for mapping, cells in self._mapping_cells(table):
            table = mapping.spread(table, cells.name)
        return table

    def _mapping_cells(self, table: pd.DataFrame) -> list[tuple[MappingColumn, pd.Series]]:
        own = {name_key(name): name for name in table.columns} if self.mappings else {}
        return [(each, table[own[name_key(each.name)]]) for each in self.mappings or () if name_key(each.name) in own]

    def encode(self, rows: Table) -> np.ndarray:
        table = given = self.as_table(rows)
        present = set(map(name_key, table.columns)) if self.optional else set()
        lacking = {i for i in self.optional or () if name_key(self.given_column(i).name) not in present}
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
                    message = f"The column {column.name!r} holds categories that the model does not know"
                    notice_once(attrs, ("new", i), f"{message}: {examples}.", kept=f"{message}.")
            else:
                numbers.append((i, column, cells, *without_repeats(cells)))

        def marks(position: int, reading: Reading, shown: collections.Counter[str]) -> Marks:
            if (stream := attrs.get("stream")) is None:
                return reading.marks, "".join(shown)
            if stream.marks is None:
                stream.marks = _surveyed(stream.parts(), [each[2].name for each in numbers], self.blanks or ())
            return stream.marks[position]

        for position, reading, shown in read_columns([each[3] for each in numbers], self.blanks or ()):
            i, column, cells, distinct, each = numbers[position]
            clues = functools.partial(marks, position, reading, shown)
            values, remarks = self.encode_numbers(column, distinct.array, reading, clues, attrs.get("delimiter"))
            encoded[i] = values[each]
            for topic, found, remark in remarks:
                cells.attrs = attrs
                kept = f"The column {column.name!r} holds cells that are no plain numbers of its kind."
                notice_once(attrs, (topic, i), f"{place(cells, int(found[each].argmax()))}: {remark}.", kept)
        for vector in self.vectors or ():
            if vector.positions[0] not in lacking:
                vectors = table[find_columns(given, [vector.name])[0]].tolist()
                encoded[list(vector.positions)] = self.encode_vectors(vector, vectors)
        for mapping, cells in self._mapping_cells(table):
            positions = [i for i in range(self._first_flag) if self.given_column(i).name in mapping.columns]
            encoded[np.ix_(np.array(positions, int), mapping.misfits(cells, self.blanks or ()))] = np.inf
        for i, feature in enumerate(self.flagged or (), self._first_flag):
            encoded[i] = self.flag(feature, encoded[list(self.purchases[feature][1])])
        return np.ascontiguousarray(encoded.T)

    def encode_vectors(self, vector: VectorColumn, cells: Sequence[object]) -> np.ndarray:
        """`(positions, cells)`."""
        numbers = vector.numbers(cells, self.blanks or ()).T
        return np.array([self.columns[i].encode(each) for i, each in zip(vector.positions, numbers, strict=True)])  # type: ignore[union-attr]

    def flag(self, feature: int, encoded: np.ndarray) -> np.ndarray:
        """The encoded flag of a feature whose columns are `encoded`, `(columns, rows)`."""
        assert self.flagged
        column = self.columns[self._first_flag + self.flagged.index(feature)]
        assert isinstance(column, NumberColumn)
        return column.scores[np.isnan(encoded).all(0).astype(int)]

    def encode_cell(self, column: Column | VectorColumn, cell: object) -> float:
        """Of a vector it gives the first column, which tells whether it is blank or unreadable."""
        if isinstance(column, VectorColumn):
            return self.encode_vectors(column, [cell])[0].item()
        if isinstance(column, CategoryColumn):
            return column.vocabulary.code(cell, self.blanks or (), len(column.categories))
        reading = read_cells([cell], self.blanks or ())
        return self.encode_numbers(column, [cell], reading, lambda: (reading.marks, ""), None)[0].item()

    def encode_numbers(
        self,
        column: NumberColumn,
        cells: Sequence[object],
        reading: Reading,
        marks: Callable[[], Marks],
        delimiter: str | None,
    ) -> tuple[np.ndarray, list[Remark]]:
        """The encoded cells. `marks` is called only if they can matter, since it may read a whole file."""
        numbers, remarks = reading.values, []
        custom = "." if self.decimal != "," and delimiter != ";" else None
        has_points = custom and "." in reading.marks and not (reading.two_way > reading.point).any()
        if reading.two_way.any() and not has_points:
            trained = self.decimal if delimiter == self.delimiter else None
            numbers, by_range = _two_way_numbers(column, reading, marks(), custom, trained)
            if by_range.any():
                row = int(by_range.argmax())
                remark = f"{cells[row]!r} reads two ways; took {numbers[row]:g}, which fits the training range"
                remarks.append(("range", by_range, remark))
        if (bounded := reading.bounded & np.isfinite(numbers)).any():
            remarks.append(("bound", bounded, bound_taken(cells[int(bounded.argmax())], numbers[bounded][0])))
        if column.is_flag:
            words = np.flatnonzero(np.isinf(numbers))
            numbers = numbers.copy()
            numbers[words] = [float(YES_NO.get(name_key(cells[row]), "inf")) for row in words.tolist()]
            if (other := np.isfinite(numbers) & (numbers != 0) & (numbers != 1)).any():
                remark = f"took {numbers[other][0]:g} as it is, though training had only 0 and 1 here"
                remarks.append(("flag", other, remark))
        # A lone cell has lost its type.
        single = isinstance(cells, list) or getattr(getattr(cells, "dtype", None), "itemsize", None) == 4
        return column.parted(numbers, single), remarks

    def decode(self, x: npt.ArrayLike) -> np.ndarray | pd.DataFrame:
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

    def is_plain(self, column: Column | VectorColumn, cell: object) -> bool:
        """Whether a cell is a number that needs no reading, and calls for no remark."""
        if not isinstance(column, NumberColumn) or self.blanks or type(cell) not in (int, float):
            return False
        return cell in (0, 1) if column.is_flag else -_LARGEST_PLAIN < cell < _LARGEST_PLAIN  # type: ignore[operator]

    def encode_feature(self, feature: int, value: object) -> np.ndarray:
        first, *others = self.purchases[feature][1]
        if not others and not self.flagged and self.is_plain(column := self.given_column(first), value):
            return column.parted(np.array([value], float), single=True).astype(np.float32)  # type: ignore[union-attr]
        return encode_values(self, feature, [value], lambda _, message: notice(message))[0]

    def complaint(self, rows: Table, row: int, column: int) -> str:
        table = self.as_table(rows)
        vector = self._vector_at.get(column)
        name = (vector or self.columns[column]).name
        for mapping, cells in self._mapping_cells(table):
            if name in mapping.columns and mapping.misfits(cells.iloc[[row]], self.blanks or ()).any():
                return mapping.complaint(cells, row)
        cells = table[find_columns(table, [name])[0]]
        return vector.complaint(cells, row) if vector else f"{place(cells, row)} holds {unreadable(cells.iloc[row])}."


def _surveyed(parts: Iterable[pd.DataFrame], names: Sequence[Label], blanks: Collection[str]) -> list[Marks]:
    """The marks of each of these columns, over all the parts of a file."""
    own: list[set[str]] = [set() for _ in names]
    witnesses = set(range(len(names)))
    for part in parts:
        for i, reading, _ in read_columns([part[name] for name in names], blanks):
            own[i].update(reading.marks)
            if np.isinf(reading.values).any():
                witnesses.discard(i)
    shown = "".join({mark for i in witnesses for mark in own[i]})
    return [("".join(marks), shown) for marks in own]


def _two_way_numbers(
    column: NumberColumn, reading: Reading, marks: Marks, custom: str | None, trained: str | None
) -> tuple[np.ndarray, np.ndarray]:
    """Reads the likes of `1.200` by the table's marks and the training range; also says where the range decided.

    Args:
      custom: `.` if nothing about the file or the training table suggests commas.
      trained: The training table's mark, if it had the same delimiter.
    """
    own, shown = marks
    mark = (own or shown) if len(own or shown) == 1 else None
    usual = mark or custom
    doubtful = reading.two_way > reading.needing(usual) if usual else reading.two_way
    if not doubtful.any():
        return reading.values, doubtful
    by_mark = reading.read(mark or trained)
    smaller_fits = column.is_plausible(reading.values)
    by_size = np.where(smaller_fits, reading.values, reading.larger)
    overruled = doubtful & (smaller_fits != column.is_plausible(reading.larger)) & (by_size != by_mark)
    if mark and own:
        by_size[:] = np.inf  # The column's own cells say one thing and the training range another.
    numbers = np.where(overruled, by_size, np.where(doubtful, by_mark, reading.values))
    return numbers, overruled & np.isfinite(numbers)
