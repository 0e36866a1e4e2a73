"""A table's encoding, and the prices of its features."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from rafa_jax._src.core.prices import Prices, make_prices
from rafa_jax._src.core.types import Layout
from rafa_jax._src.schemas.base import Label, Schema
from rafa_jax._src.support.errors import InputError, notice, suggestion
from rafa_jax._src.tables.cells import is_blank, name_key, plain
from rafa_jax._src.tables.columns import CategoryColumn, Column, fit_column, looks_like_identifier, unreadable_cell
from rafa_jax._src.tables.files import check_columns, read_table
from rafa_jax._src.tables.price_list import Item, read_price_list


def as_table(rows: Any, names: Sequence[Label] | None = None) -> pd.DataFrame:
    """A DataFrame from one, a file, records, a mapping of columns, or an array whose columns are `names`."""
    if isinstance(rows, str | os.PathLike):
        return read_table(rows)
    try:
        if isinstance(rows, pd.Series) or (isinstance(rows, Mapping) and all(np.ndim(v) == 0 for v in rows.values())):
            rows = pd.DataFrame([dict(rows)])
        elif isinstance(rows, Mapping) or (isinstance(rows, list) and rows and isinstance(rows[0], Mapping)):
            rows = pd.DataFrame(rows)
        elif not isinstance(rows, pd.DataFrame):
            rows = (
                rows.toarray()
                if hasattr(rows, "toarray")
                else np.asarray(rows, object if isinstance(rows, list) else None)
            )
    except ValueError as error:
        raise InputError(f"The rows do not form a table ({error}); give columns of equal length.") from error
    if isinstance(rows, np.ndarray):
        if rows.ndim < 2:
            raise InputError(f"Expected a table with one row for each case; got an array of shape {rows.shape}.")
        flat = rows.reshape(len(rows), int(np.prod(rows.shape[1:])))
        if names is not None and flat.shape[1] != len(names):
            raise InputError(f"The array has {flat.shape[1]} columns; the model was fitted on {len(names)}.")
        rows = pd.DataFrame(flat, columns=names).infer_objects()
    check_columns(rows)
    return rows


def find_column(table: pd.DataFrame, name: Label, role: str = "column") -> Label:
    for column in table.columns:
        if name_key(column) == name_key(name):
            return column
    raise InputError(
        f"{table.attrs.get('source', 'The table')} has no {role} {name!r}. {suggestion(name, table.columns)}"
    )


@dataclasses.dataclass(frozen=True, eq=False)
class TableSchema(Schema):
    """Columns are matched by name, whatever their order, letter case or spacing.

    Attributes:
      purchases: Each feature's name and the positions of its columns.
      inputs: All the columns that were offered, which is what an array without names must hold.
      target: The name of the label's column, if it had one.
    """

    columns: tuple[Column, ...]
    purchases: tuple[tuple[Label, tuple[int, ...]], ...]
    inputs: tuple[Label, ...]
    target: Label | None = None

    @property
    def features(self) -> tuple[Label, ...]:
        return tuple(name for name, _ in self.purchases)

    @property
    def layout(self) -> Layout:
        codes = tuple(len(c.categories) + 1 if isinstance(c, CategoryColumn) else 0 for c in self.columns)
        return Layout(len(codes), codes if any(codes) else ())

    def columns_of(self, feature: int) -> list[Column]:
        return [self.columns[i] for i in self.purchases[feature][1]]

    def encode(self, rows: Any) -> np.ndarray:
        table = as_table(rows, self.inputs)
        names = {name_key(name): name for name in table.columns}
        encoded = np.empty((len(table), len(self.columns)), np.float32)
        for i, column in enumerate(self.columns):
            key = name_key(column.name)
            encoded[:, i] = column.encode(table[names[key] if key in names else find_column(table, column.name)])
        return encoded

    def decode(self, x: Any) -> np.ndarray | pd.DataFrame:
        """Encoded rows in the user's units, with a column for each of `inputs`; the unused ones are blank."""
        x = np.asarray(x, float)
        decoded = {column.name: column.decode(x[:, i]) for i, column in enumerate(self.columns)}
        table = pd.DataFrame(decoded).reindex(columns=list(self.inputs))
        unnamed = self.inputs == tuple(range(len(self.inputs)))
        return table.to_numpy(float) if unnamed and not self.layout.categories else table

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
            cells = [given[name_key(column)] for column in wanted]
        elif np.ndim(value) == 0 and (len(columns) == 1 or is_blank(value)):
            cells = [plain(value)] * len(columns)
        else:
            raise InputError(
                f"{name!r} takes {'one value' if len(columns) == 1 else f'a mapping with the columns {wanted}'}."
            )
        encoded = np.array([column.encode_cell(cell) for column, cell in zip(columns, cells, strict=True)], np.float32)
        if np.isinf(encoded).any():
            bad = int(np.isinf(encoded).argmax())
            raise InputError(f"{wanted[bad]!r} takes a finite number such as 1234.5, not {cells[bad]!r}.")
        return encoded

    def complaint(self, rows: Any, row: int, column: int) -> str:
        table = as_table(rows, self.inputs)
        return unreadable_cell(table, row, find_column(table, self.columns[column].name))


def fit_schema(table: pd.DataFrame, costs: Any, target: Label | None) -> tuple[TableSchema, Prices]:
    """`table` holds the feature columns only."""
    inputs = list(table.columns)
    items = [Item(name, 1.0, (name,)) for name in inputs] if costs is None else read_price_list(costs, inputs)
    items = _without_identifiers(table, items)
    if not items:
        raise InputError("The table has no usable feature column beside the target; add at least one.")
    columns = tuple(fit_column(table, name) for item in items for name in item.columns)
    columns = tuple(dataclasses.replace(column, name=plain(column.name)) for column in columns)
    ends = np.cumsum([len(item.columns) for item in items]).tolist()
    positions = [tuple(range(end - len(item.columns), end)) for item, end in zip(items, ends, strict=True)]
    index = {item.name: i for i, item in enumerate(items)}
    fees = sorted({fee for item in items for fee in item.fees})
    prices = make_prices(
        [item.cost for item in items],
        columns=positions,
        fees=[(fee[1], [i for i, item in enumerate(items) if fee in item.fees]) for fee in fees],
        requires=[sorted({index[name] for name in item.requires}) for item in items],
    )
    purchases = tuple((plain(item.name), where) for item, where in zip(items, positions, strict=True))
    return TableSchema(columns, purchases, tuple(map(plain, inputs)), plain(target)), prices


def _without_identifiers(table: pd.DataFrame, items: list[Item]) -> list[Item]:
    required = {name for item in items for name in item.requires}
    kept = []
    for item in items:
        dropped = [] if item.name in required else [c for c in item.columns if looks_like_identifier(c, table[c])]
        for name in dropped:
            notice(f"Left out the column {name!r}: it looks like an identifier.")
        if len(dropped) < len(item.columns):
            kept.append(dataclasses.replace(item, columns=tuple(c for c in item.columns if c not in dropped)))
    return kept
