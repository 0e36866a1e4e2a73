"""What surrounds the data in a file that a person laid out: titles, empty rows and totals."""

import collections
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rafa_jax._src.support.errors import InputError, notice
from rafa_jax._src.tables.frames import check_shape, listed, source_of
from rafa_jax._src.tables.numerals import read_columns, read_number

SAMPLE_ROWS = 30
_MOST_TITLES = 10
_SUMMED_COLUMNS = 5
_TOTAL = re.compile(r"(grand |sub)?(totals?|totale?|totaal|sum|summe|somme|suma|gesamt|mean|average)\b.{0,20}", re.I)


def filled(row: Sequence[str]) -> int:
    return len(row) - list(map(str.strip, row)).count("")


def header_position(path: Path, sample: Sequence[Sequence[str]]) -> int:
    """Skips titles: leading lines that are much narrower than the table, or that stand above a second line of names."""
    widths = {i: width for i, row in enumerate(sample) if (width := filled(row))}
    if not widths:
        raise InputError(f"{path} is empty; it needs a header and rows.")
    lines = list(widths)
    usual = collections.Counter(len(sample[i]) for i in lines).most_common(1)[0][0]
    header = next((i for i in lines if widths[i] > max(widths.values()) / 2 and len(sample[i]) >= usual - 1), lines[0])
    below = lines[lines.index(header) + 1 :][:_MOST_TITLES]
    for line, data in zip(below, below[1:], strict=False):
        # A line of names is wider than the titles above it, or as wide and set off by an empty line above only.
        apart = widths[line] + (line - 1 not in widths and line + 1 in widths) > max(
            widths[i] for i in lines if i < line
        )
        only_names = apart and all(np.isinf(read_number(cell)) for cell in sample[line] if cell.strip())
        if only_names and any(np.isfinite(read_number(cell)) for cell in sample[data]):
            header = line
            break
    if header > lines[0]:
        notice(f"{path}: took row {header + 1} for the header, and skipped the lines above it.")
    check_shape(path, 0, widths[header])
    return header


def _is_empty(cells: Any) -> np.ndarray:
    return (pd.Series(cells).astype("string").str.strip().fillna("") == "").to_numpy(bool)


def assembled(path: Path, header: Sequence[str], columns: Sequence[Any], numbers: np.ndarray) -> pd.DataFrame:
    """The columns under their names and indexed by row number, without empty rows and nameless empty columns."""
    names = [" ".join(name.split()) for name in header]
    kept = [i for i, name in enumerate(names) if name or not _is_empty(columns[i]).all()]
    table = pd.DataFrame({i: columns[i] for i in kept}, copy=False)
    table.columns = pd.Index([names[i] or f"Unnamed: {i}" for i in kept], object)
    table.index = pd.Index(numbers)
    empty = np.arange(len(table))
    for i in kept:
        if len(empty):
            empty = empty[_is_empty(columns[i][empty])]
    if len(empty) == len(table):
        raise InputError(f"{path} has a header but no rows; add some, or close a quote in the header.")
    if not len(empty):
        return table
    table = table.drop(numbers[empty])
    table.attrs["empty_rows"] = [row for row in numbers[empty].tolist() if row < table.index[-1]]
    return table


def data_rows(table: pd.DataFrame) -> pd.DataFrame:
    """Leaves out a last row of totals. Says what was left out, since an answer for each row must line up."""
    if empty := table.attrs.pop("empty_rows", None):
        notice(f"{source_of(table)}: skipped the empty row{'s' * (len(empty) > 1)} {listed(empty, 10)}.")
    if len(table) < 3:
        return table
    last = [cells.array[-1] for _, cells in table.iloc[:, :50].items()]
    labelled = any(
        isinstance(cell, str) and _TOTAL.fullmatch(cell.strip()) and (table.iloc[:, i] == cell).sum() == 1
        for i, cell in enumerate(last)
    )
    if not labelled and not any(cell is None or cell is pd.NA for cell in last):
        return table
    columns = [table.iloc[:, i] for i, cell in enumerate(last) if np.isfinite(read_number(cell))][:_SUMMED_COLUMNS]
    sums = sum(_ends_in_sum(reading.values) for _, reading, _ in read_columns(columns))
    where = f"{source_of(table)}, row {table.index[-1]}"
    if sums > max(len(columns) / 2, 1 - labelled):
        notice(f"{where} holds the totals of the rows above, so it was left out.")
        return table.iloc[:-1]
    if labelled:
        notice(f"{where} looks like a row of totals or averages; remove it if it is one.")
    return table


def _ends_in_sum(numbers: np.ndarray) -> bool:
    above = numbers[:-1][np.isfinite(numbers[:-1])]
    return bool(np.count_nonzero(above) > 1 and np.isclose(above.sum(), numbers[-1], rtol=1e-3))
