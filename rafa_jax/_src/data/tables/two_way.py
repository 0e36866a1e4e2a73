"""How a fitted model reads a cell like `1.200`, whose mark could be for decimals or for thousands."""

from collections.abc import Callable, Collection, Iterable, Sequence

import numpy as np
import pandas as pd

from rafa_jax._src.data.schema import Label
from rafa_jax._src.data.tables.columns import NumberColumn
from rafa_jax._src.data.tables.numerals import Reading, read_columns

Marks = tuple[str, str]  # The decimal marks that a column's clear cells show, and those that all number columns do.


def surveyed(parts: Iterable[pd.DataFrame], names: Sequence[Label], blanks: Collection[str]) -> list[Marks]:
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


def settled(
    column: NumberColumn, reading: Reading, marks: Callable[[], Marks], custom: str | None, trained: str | None
) -> tuple[np.ndarray, np.ndarray]:
    """The numbers by the table's marks and the training range, or else unreadable; and where the range decided.

    Args:
      marks: Called only if they can matter, since it may read a whole file.
      custom: `.` if nothing about the file or the training table suggests commas.
      trained: The training table's mark, if it had the same delimiter.
    """
    plain = reading.values, np.zeros(len(reading.values), bool)
    if not reading.two_way.any() or (custom and "." in reading.marks and not (reading.two_way > reading.point).any()):
        return plain
    own, shown = marks()
    mark = (own or shown) if len(own or shown) == 1 else None
    usual = mark or custom
    doubtful = reading.two_way > reading.needing(usual) if usual else reading.two_way
    if not doubtful.any():
        return plain
    by_mark = reading.read(mark or trained)
    smaller_fits = column.is_plausible(reading.values)
    by_size = np.where(smaller_fits, reading.values, reading.larger)
    overruled = doubtful & (smaller_fits != column.is_plausible(reading.larger)) & (by_size != by_mark)
    if mark and own:
        by_size[:] = np.inf  # The column's own cells say one thing and the training range another.
    numbers = np.where(overruled, by_size, np.where(doubtful, by_mark, reading.values))
    return numbers, overruled & np.isfinite(numbers)
