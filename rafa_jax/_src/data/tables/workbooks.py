"""Excel workbooks with one table."""

import contextlib
import dataclasses
import functools
import itertools
import re
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, NamedTuple

import pandas as pd
from openpyxl.cell.read_only import EMPTY_CELL, ReadOnlyCell
from openpyxl.reader.excel import ExcelReader
from openpyxl.utils import get_column_letter, range_boundaries

from rafa_jax._src.data.tables import layout
from rafa_jax._src.data.tables.cells import as_text, unescaped
from rafa_jax._src.data.tables.frames import Parts, check_bytes, check_shape
from rafa_jax._src.support import files
from rafa_jax._src.support.errors import InputError, notice

_NO_VALUE = "=?"  # Stands for a formula that was saved without its value.
_LAST_ROW = 2**20
_MERGE = re.compile(rb"""mergeCell\s+ref=["']([A-Z]+[0-9]+:[A-Z]+[0-9]+)""")
_FORMULA = re.compile(rb"<(?:\w+:)?f[ />]")

Cells = dict[int, object]  # The filled cells of a row by their position, so that one far away takes no room.


class _Merge(NamedTuple):
    top: int
    bottom: int
    left: int
    right: int


@dataclasses.dataclass
class _Sheet:
    """What must be known before the first row. openpyxl tells it only by loading every cell."""

    title: str
    rows: int = 0
    has_formulas: bool = False
    merges: list[_Merge] = dataclasses.field(default_factory=list)


def open_workbook(source: str, path: Path) -> Parts:
    """Numbers stay numbers, so that none reads two ways. `attrs` has each column's first formula without a value."""
    parsing = functools.partial(files.parsing, f"{source} is not a readable xlsx workbook", "save it as CSV")
    with parsing():
        with zipfile.ZipFile(path) as archive:
            check_bytes(source, sum(item.file_size for item in archive.infolist()))
        sheet = _only_sheet(source, path)
        top = dict(itertools.islice(_rows(source, path, sheet, _LAST_ROW), layout.SAMPLE_ROWS)) if sheet else {}
    texts = {number: [as_text(row.get(i)) for i in range(max(row) + 1)] for number, row in top.items()}
    first = layout.header_row(source, texts)
    assert sheet
    used = sorted({i for number, row in top.items() if number >= first for i in row})
    header = {i: as_text(top[first].get(i)) for i in used}
    check_shape(source, sheet.rows - first, len(header))
    strays: list[str] = []

    def records() -> Iterator[tuple[int, list[object]]]:
        for number, row in _rows(source, path, sheet, first):
            if number <= first:
                continue
            if (outside := row.keys() - header.keys()) and not strays:
                strays.append(f"{get_column_letter(min(outside) + 1)}{number}")
                notice(f"{source}: skipped the cells that stand outside the table's columns, such as {strays[0]}.")
            if len(outside) < len(row):
                yield number, list(map(row.get, header))

    def parts(whole: bool) -> Iterator[pd.DataFrame]:
        with parsing():
            for part in layout.batched(records(), None if whole else layout.part_rows(len(header))):
                numbers, rows = zip(*part, strict=True)
                table = layout.assembled(header, [pd.Series(c, dtype=object) for c in zip(*rows, strict=True)], numbers)
                missing = table == _NO_VALUE
                table.attrs["formula_rows"] = {name: found.idxmax() for name, found in missing.items() if found.any()}
                table.attrs["header_row"] = first
                yield table

    return parts


@contextlib.contextmanager
def _loaded(path: Path, formulas: bool = False) -> Iterator[ExcelReader]:
    """A workbook opens with either its formulas or their saved values."""
    with path.open("rb") as file:
        reader = ExcelReader(file, read_only=True, data_only=not formulas, keep_links=False)
        reader.read()
        for sheet in reader.wb.worksheets:
            sheet.reset_dimensions()  # Some writers record a wrong size.
        yield reader


def _only_sheet(source: str, path: Path) -> _Sheet | None:
    with _loaded(path, formulas=True) as reader:
        widths = {
            sheet.title: _widest(sheet.values) for sheet in reader.wb.worksheets if sheet.sheet_state == "visible"
        }
        filled = [title for title, width in widths.items() if width]
        titles = [title for title in filled if widths[title] > 1] or filled
        if len(titles) > 1:
            raise InputError(f"{source} has several sheets, {titles}; save the one you mean by itself.")
        if len(filled) > 1:
            notice(f"{source}: read the sheet {titles[0]!r}, and took the others for notes, as each has one column.")
        for sheet, link in reader.parser.find_sheets():
            if sheet.name in titles:
                with reader.archive.open(link.target) as xml:
                    return _scanned(sheet.name, xml)
    return None


def _widest(rows: Iterator[tuple[object, ...]]) -> int:
    """The most cells in any of the first rows that are not empty."""
    widths = (len(row) - row.count(None) for row in itertools.islice(rows, _LAST_ROW))
    return max(itertools.islice(filter(None, widths), layout.SAMPLE_ROWS), default=0)


def _scanned(title: str, xml: IO[bytes]) -> _Sheet:
    sheet = _Sheet(title)
    rest = b""
    while block := xml.read(2**20):
        tags, _, rest = (rest[-(2**10) :] + block).rpartition(b">")
        tags += b">"
        sheet.rows += tags.count(b"row>")
        sheet.has_formulas = sheet.has_formulas or bool(_FORMULA.search(tags))
        for left, top, right, bottom in (range_boundaries(found.decode()) for found in _MERGE.findall(tags)):
            sheet.merges.append(_Merge(top, bottom, left - 1, right - 1))
    return sheet


def _rows(source: str, path: Path, sheet: _Sheet, header: int) -> Iterator[tuple[int, Cells]]:
    """The rows that are not empty, with their numbers. A merged cell holds its value in every row that it covers, and
    in every column too, unless it is a caption: alone in its row, or no lower than the `header`.
    """
    waiting = sorted(sheet.merges, reverse=True)
    merged: dict[_Merge, object] = {}
    size = 0
    for number, row in _own_rows(path, sheet):
        while waiting and waiting[-1].top <= number:
            if (merge := waiting.pop()).top == number and merge.left in row:
                merged[merge] = row[merge.left]
        merged = {merge: value for merge, value in merged.items() if merge.bottom >= number}
        row |= {merge.left: value for merge, value in merged.items()}
        if number > header and len(row) > 1:
            row |= {i: value for merge, value in merged.items() for i in range(merge.left, merge.right + 1)}
        # Cells may share one long text.
        check_bytes(source, size := size + sum(len(value) for value in row.values() if isinstance(value, str)))
        yield number, row


def _own_rows(path: Path, sheet: _Sheet) -> Iterator[tuple[int, Cells]]:
    with contextlib.ExitStack() as stack:
        views = [
            itertools.islice(stack.enter_context(_loaded(path, formulas)).wb[sheet.title].rows, _LAST_ROW)
            for formulas in ((False, True) if sheet.has_formulas else (False,))
        ]
        for number, rows in enumerate(zip(*views, strict=True), 1):
            cells = (cell for cell in rows[0] if cell is not EMPTY_CELL)
            values = ((cell.column - 1, _value(cell, rows[-1][cell.column - 1])) for cell in cells)
            if row := {i: value for i, value in values if value is not None}:
                yield number, row


def _value(cell: ReadOnlyCell, written: ReadOnlyCell) -> object:
    value = cell.value
    if value is None:
        return _NO_VALUE if written.data_type == "f" and cell.data_type == "n" else None
    if type(value) is int and re.fullmatch("00+", cell.number_format):  # A code shown with its leading zeros.
        return str(value).zfill(len(cell.number_format))
    if type(value) in (int, float):
        return value
    text = unescaped(as_text(value))
    return text if text.strip() else None
