"""What surrounds the data in a file that a person laid out: titles, empty rows and totals."""

import collections
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

import numpy as np
import pandas as pd

from rafa_jax._src.data.tables.frames import check_shape, notice_once, source_of
from rafa_jax._src.data.tables.numerals import read_columns, read_number
from rafa_jax._src.support.errors import InputError, notice

SAMPLE_ROWS = 30
TOTAL = re.compile(r"(grand |sub-? ?)?(totals?|totale?|totaal|sum|summe|somme|suma|gesamt|mean|average)\b.{0,20}", re.I)

_MOST_TITLES = 10
_SUMMED_COLUMNS = 5
_LISTED_ROWS = 10
_PART_ROWS = 2**13
_PART_CELLS = 2**20

_Item = TypeVar("_Item")


def filled(row: Sequence[str]) -> int:
    return len(row) - list(map(str.strip, row)).count("")


def part_rows(width: int) -> int:
    """How many rows to read at a time."""
    return min(max(_PART_CELLS // max(width, 1), 64), _PART_ROWS)


def batched(items: Iterator[_Item], size: int | None) -> Iterator[list[_Item]]:
    return iter(lambda: list(itertools.islice(items, size)), [])


def header_row(source: str, top: Mapping[int, Sequence[str]]) -> int:
    """Skips titles: leading lines that are much narrower than the table, or that stand above a second line of names.

    Args:
      top: The first rows that are not empty, by their numbers.
    """
    widths = {i: width for i, row in top.items() if (width := filled(row))}
    if not widths:
        raise InputError(f"{source} is empty; it needs a header and rows.")
    lines = list(widths)
    usual = collections.Counter(len(top[i]) for i in lines).most_common(1)[0][0]
    header = next((i for i in lines if widths[i] > max(widths.values()) / 2 and len(top[i]) >= usual - 1), lines[0])
    check_shape(source, 0, widths[header])
    below = lines[lines.index(header) + 1 :][:_MOST_TITLES]
    for line, data in zip(below, below[1:], strict=False):
        # A line of names is wider than the titles above it, or as wide and set off by an empty line above only.
        apart = widths[line] + (line - 1 not in widths and line + 1 in widths) > max(
            widths[i] for i in lines if i < line
        )
        only_names = apart and all(np.isinf(read_number(cell)) for cell in top[line] if cell.strip())
        if only_names and any(np.isfinite(read_number(cell)) for cell in top[data]):
            header = line
            break
    if header > lines[0]:
        notice(f"{source}: took row {header} for the header, and skipped the lines above it.")
    return header


def assembled(header: Mapping[int, str], columns: Iterable[object], numbers: Iterable[int]) -> pd.DataFrame:
    """The columns under their names, which `header` has by position, and indexed by row number."""
    names = {i: " ".join(name.split()) for i, name in header.items()}
    table = pd.DataFrame(dict(enumerate(columns)), copy=False)
    table.columns = pd.Index([name or f"Unnamed: {i}" for i, name in names.items()], object)
    table.index = pd.Index(numbers)
    if nameless := [f"Unnamed: {i}" for i, name in names.items() if not name]:
        table.attrs["nameless"] = nameless
    return table


def without_spacers(table: pd.DataFrame) -> pd.DataFrame:
    """Leaves out the columns that have neither a name nor a cell."""
    nameless = table.attrs.pop("nameless", ())
    spacers = [name for name in nameless if not any(str(cell).strip() for cell in table[name].dropna())]
    return table.drop(columns=spacers) if spacers else table


def data_rows(parts: Callable[[], Iterable[pd.DataFrame]]) -> Iterator[pd.DataFrame]:
    """Leaves out a last row of totals. Says what was left out, since an answer for each row must line up."""
    pieces = iter(parts())
    part = next(pieces)
    previous = part.attrs.get("header_row", 0)
    empty: list[int] = []
    count = 0
    for following in itertools.chain(pieces, [None]):
        numbers = np.append(previous, part.index)
        previous = numbers[-1]
        count += numbers[-1] - numbers[0] - len(part)
        gaps = (range(numbers[i] + 1, numbers[i + 1]) for i in np.flatnonzero(np.diff(numbers) > 1))
        empty += itertools.islice(itertools.chain.from_iterable(gaps), _LISTED_ROWS - len(empty))
        if following is not None:
            yield part
            part = following
    if count:
        rows = ", ".join(map(str, empty)) + f" and {count - len(empty):,} more" * bool(count > len(empty))
        notice_once(part.attrs, "empty", f"{source_of(part)}: skipped the empty row{'s' * bool(count > 1)} {rows}.")
    if len(part := part.iloc[:-1] if _ends_in_totals(part, parts) else part):
        yield part


def _ends_in_totals(table: pd.DataFrame, parts: Callable[[], Iterable[pd.DataFrame]]) -> bool:
    """`table` is the last of the `parts`, which are read again only if its last row has a label or a gap."""
    last = [cells.array[-1] for _, cells in table.iloc[:, :50].items()]
    labels = {i: 0 for i, cell in enumerate(last) if isinstance(cell, str) and TOTAL.fullmatch(cell.strip())}
    if not labels and not any(cell is None or cell is pd.NA for cell in last):
        return False
    summed = [i for i, cell in enumerate(last) if np.isfinite(read_number(cell))][:_SUMMED_COLUMNS]
    sums, terms, ends = np.zeros((3, len(summed)))
    rows = 0
    for part in parts():
        rows += len(part)
        for i in labels:
            labels[i] += (part.iloc[:, i] == last[i]).sum()
        for k, reading, _ in read_columns([part.iloc[:, i] for i in summed]):
            numbers = np.nan_to_num(reading.values, posinf=0, neginf=0)
            sums[k] += numbers.sum()
            terms[k] += np.count_nonzero(numbers)
            ends[k] = numbers[-1]
    labelled = 1 in labels.values()
    matches = np.sum((terms - (ends != 0) > 1) & np.isclose(sums - ends, ends, rtol=1e-3))
    where = f"{source_of(table)}, row {table.index[-1]}"
    if matches > max(len(summed) / 2, 1 - labelled):
        notice_once(table.attrs, "totals", f"{where} holds the totals of the rows above, so it was left out.")
        return True
    if labelled and rows > 2:
        notice_once(table.attrs, "totals", f"{where} looks like a row of totals or averages; remove it if it is one.")
    return False
