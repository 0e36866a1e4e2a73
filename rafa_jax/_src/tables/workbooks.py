"""Excel workbooks with one filled sheet."""

import io
import re
from pathlib import Path
from typing import Any

import numpy as np
import openpyxl
import pandas as pd

from rafa_jax._src.support.errors import InputError
from rafa_jax._src.tables import layout
from rafa_jax._src.tables.cells import as_text

_NO_VALUE = "=?"  # Stands for a formula that was saved without its value.


def read_workbook(path: Path, raw: bytes) -> pd.DataFrame:
    """Numbers stay numbers, so that none reads two ways. `attrs` has each column's first formula without a value."""
    rows = _rows(path, raw)
    sample = [list(map(as_text, row)) for row in rows[: layout.SAMPLE_ROWS]]
    position = layout.header_position(path, sample)
    cells = pd.DataFrame(rows[position:], dtype=object).to_numpy()
    header = ["" if pd.isna(name) else as_text(name) for name in cells[0]]
    columns = [pd.Series(column, dtype=object) for column in cells[1:].T]
    table = layout.assembled(path, header, columns, np.arange(position + 2, len(rows) + 1))
    missing = table == _NO_VALUE
    table.attrs["formula_rows"] = {name: found.idxmax() for name, found in missing.items() if found.any()}
    return table


def _rows(path: Path, raw: bytes) -> list[list[Any]]:
    book = openpyxl.load_workbook(io.BytesIO(raw), read_only=True)
    sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible" and _is_filled(sheet)]
    if len(sheets) > 1:
        raise InputError(f"{path} has several sheets, {[s.title for s in sheets]}; save the one you mean by itself.")
    rows: list[list[Any]] = []
    formulas = []
    for row in sheets[0].iter_rows() if sheets else ():
        formulas += [(len(rows), i) for i, cell in enumerate(row) if cell.data_type == "f"]
        rows.append(list(map(_value, row)))
    if formulas:
        # A workbook opens with either its formulas or their saved values.
        sheet = openpyxl.load_workbook(io.BytesIO(raw), read_only=True, data_only=True)[sheets[0].title]
        sheet.reset_dimensions()
        saved = list(sheet.iter_rows())
        for number, i in formulas:
            cell = saved[number][i]
            rows[number][i] = _NO_VALUE if cell.value is None and cell.data_type == "n" else _value(cell)
    return rows


def _is_filled(sheet: Any) -> bool:
    sheet.reset_dimensions()  # Some writers record a wrong size.
    return any(cell is not None for row in sheet.iter_rows(values_only=True) for cell in row)


def _value(cell: Any) -> Any:
    if type(cell.value) is int and re.fullmatch("00+", cell.number_format):  # A code shown with its leading zeros.
        return str(cell.value).zfill(len(cell.number_format))
    return cell.value if cell.value is None or type(cell.value) in (int, float) else as_text(cell.value)
