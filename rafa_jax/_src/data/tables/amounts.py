"""Sums of money as people write them."""

import collections
import re

import numpy as np
import pandas as pd

from rafa_jax._src.core import money
from rafa_jax._src.data.tables.frames import check_formulas
from rafa_jax._src.data.tables.numerals import decimal_mark, read_cells, unreadable
from rafa_jax._src.support.errors import InputError, notice

_CURRENCY = re.compile(r"[A-Z]{0,2}[$£¥€₹₩₽₺₪¢]|(?<![A-Za-z])(?!INF)[A-Z]{3}(?![A-Za-z])|kr\.?|zł")


def read_amounts(table: pd.DataFrame, source: str, decimal: str | None = None) -> np.ndarray:
    """A table of sums in one currency, with or without its sign; NaN for a blank.

    All the cells together settle the decimal mark, and `decimal` does if they cannot.
    """
    check_formulas(table, list(table))
    cells = [cell for _, column in table.items() for cell in column.array]
    written = {cell for cell in cells if isinstance(cell, str) and re.search(r"\d", cell)}
    signs = {sign for cell in written for sign in _CURRENCY.findall(cell)}
    if len(signs) > 1:
        raise InputError(f"{source} mixes the currencies {sorted(signs)}; convert the amounts to one.")
    bare = [_CURRENCY.sub("", cell).strip() if isinstance(cell, str) and cell in written else cell for cell in cells]
    reading = read_cells(money.decimal(cell) if isinstance(cell, np.floating) else cell for cell in bare)
    delimiter = table.attrs.get("delimiter")
    # Money seldom has three decimals, so custom alone settles it only for bare numbers between commas.
    is_plain = delimiter in (",", None) and not signs
    by_custom = decimal_mark(reading, collections.Counter(), delimiter) if is_plain else None
    amounts = reading.read(reading.marks if len(reading.marks) == 1 else decimal or by_custom)
    amounts = np.where(reading.bounded, np.inf, amounts)

    def place(position: int) -> str:
        column, row = divmod(position, len(table))
        return f"{source}, row {table.index[row]}, column {table.columns[column]!r}"

    if np.isinf(amounts).any():
        bad = int(np.isinf(amounts).argmax())
        cause = f"{cells[bad]!r}, which is not a finite amount; write it like 12.50"
        raise InputError(f"{place(bad)} holds {unreadable(bare[bad]) if reading.two_way[bad] else cause}.")
    if len(reading.marks) != 1 and reading.two_way.any():
        first = int(reading.two_way.argmax())
        notice(f"{place(first)}: {cells[first]!r} reads two ways, and was taken for {amounts[first]:g}.")
    return amounts.reshape(table.shape[::-1]).T
