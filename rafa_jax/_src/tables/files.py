"""Tables as people save them: delimited text, xlsx and Parquet."""

import codecs
import collections
import csv
import io
import itertools
import zipfile
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from rafa_jax._src.support import files
from rafa_jax._src.support.errors import InputError
from rafa_jax._src.tables.cells import as_text, name_key, read_number, read_numbers, tidy

MOST_BYTES = 2 * 2**30
MOST_COLUMNS = 20_000
MOST_CELLS = 500_000_000
_SAMPLE_ROWS = 200

Line = tuple[int, list[str]]


def read_table(path: files.PathLike, *, as_written: Collection[str] | bool = (), ragged: bool = False) -> pd.DataFrame:
    """Reads a table, indexed by line number. Columns of numbers become floats, and blanks NaN.

    Args:
      path: The kind of file is told from its content.
      as_written: Columns that stay text, or True for all.
      ragged: Whether a row may leave out its last cells, as in a list typed by hand.
    """
    path = Path(path)
    try:
        _check_size(path, path.stat().st_size)
        raw = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if raw[:4] == b"PAR1":
        table = _read_parquet(path, raw)
    elif raw[:4] == b"PK\x03\x04":
        table = _assemble(path, _xlsx_lines(path, raw), ragged=True)
    else:
        text = _decoded(path, raw)
        delimiter = _delimiter(text)
        table = _assemble(path, _csv_lines(path, text, delimiter), ragged)
        table.attrs["delimiter"] = delimiter
    table.attrs["source"] = str(path)
    check_columns(table)
    if as_written is not True:
        kept = {name_key(name) for name in as_written or ()}
        parse_numbers(table, [name for name in table if name_key(name) not in kept])
    return table


def place(table: pd.DataFrame, row: int, column: object) -> str:
    """Where a cell is, in the user's terms."""
    source = table.attrs.get("source")
    return (
        f"{source}, row {table.index[row]}, column {column!r}"
        if source
        else f"Row {table.index[row]}, column {column!r}"
    )


def check_columns(table: pd.DataFrame) -> None:
    source = table.attrs.get("source", "The table")
    _check_shape(source, *table.shape)
    counts = collections.Counter(map(name_key, table.columns))
    for name in table.columns:
        if counts[name_key(name)] > 1:
            raise InputError(f"{source} has duplicate columns named {name!r}; rename or remove one.")


def parse_numbers(table: pd.DataFrame, names: Iterable[object]) -> None:
    """Converts, in place, text columns that hold only numbers. Clear columns settle the decimal mark of the rest."""
    marks = set()
    doubtful = {}
    for name in names:
        if not isinstance(table[name].dtype, pd.StringDtype):
            continue
        codes, distinct = pd.factorize(table[name])
        text = tidy(pd.Series(distinct))
        readings = {mark: read_numbers(text, mark) for mark in ".,"}
        readings = {mark: v for mark, v in readings.items() if np.array_equal(np.isnan(v), text.isna())}
        columns = {mark: np.append(values, np.nan)[codes] for mark, values in readings.items()}
        if len(readings) == 2 and not np.array_equal(readings["."], readings[","], equal_nan=True):
            doubtful[name] = columns, text[readings["."] != readings[","]].dropna().iloc[0]
        elif readings:
            table[name] = next(iter(columns.values()))
            marks |= set(readings) if len(readings) == 1 else set()
    for name, (columns, example) in doubtful.items():
        if len(marks) == 1:
            table[name] = columns[next(iter(marks))]
        elif "." in example or table.attrs.get("delimiter") == ";":
            table[name] = columns["." if "." in example else ","]
        else:
            raise InputError(
                f"{table.attrs.get('source', 'The table')}, column {name!r}: the comma in {example!r} could mark "
                "decimals or thousands; write the numbers with decimal points and no separators."
            )


def _check_size(path: Path, size: int) -> None:
    if size > MOST_BYTES:
        raise InputError(f"{path} holds {size / 2**30:.1f} GiB, above the limit of 2 GiB; use a sample of its rows.")


def _check_shape(source: object, rows: int, columns: int) -> None:
    if columns > MOST_COLUMNS:
        raise InputError(f"{source} has {columns:,} columns, above the limit of {MOST_COLUMNS:,}; keep fewer.")
    if rows * columns > MOST_CELLS:
        raise InputError(f"{source} has more than the limit of {MOST_CELLS:,} cells; use a sample of its rows.")


def _decoded(path: Path, raw: bytes) -> str:
    head = raw[:2000]
    encodings = ["utf-8-sig", "cp1252"]
    if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        encodings = ["utf-32"]
    elif head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encodings = ["utf-16"]
    elif head.count(0) > len(head) / 3:
        encodings = ["utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"]
    for encoding in encodings:
        try:
            text = raw.decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            return text.rstrip("\x1a")
    raise InputError(
        f"{path} is not text in UTF-8, UTF-16 or Windows-1252, nor xlsx or Parquet; save it as one of those."
    )


def _delimiter(text: str) -> str:
    """The one that splits the most lines into the same number of cells. A comma loses a tie: it may be decimal."""

    def regularity(delimiter: str) -> int:
        reader = csv.reader(io.StringIO(text[: 2**22], newline=""), delimiter=delimiter, skipinitialspace=True)
        try:
            widths = collections.Counter(len(row) for row in itertools.islice(reader, _SAMPLE_ROWS) if len(row) > 1)
        except csv.Error:
            return 0
        return max(widths.values(), default=0) + sum(widths.values())

    best = max("\t;,|", key=regularity)
    return best if regularity(best) else ","


def _csv_lines(path: Path, text: str, delimiter: str) -> Iterator[Line]:
    stream = io.TextIOWrapper(io.BytesIO(text.encode()), encoding="utf-8", newline="")
    reader = csv.reader(stream, delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            yield reader.line_num, row
    except csv.Error as error:
        raise InputError(f"{path}, row {reader.line_num}: {error}; look for a quote that is not closed.") from error


def _xlsx_lines(path: Path, raw: bytes) -> Iterator[Line]:
    import openpyxl

    try:
        with zipfile.ZipFile(io.BytesIO(raw)) as archive:
            _check_size(path, sum(item.file_size for item in archive.infolist()))
        book = openpyxl.load_workbook(io.BytesIO(raw), read_only=True, data_only=True)
        filled = [
            s for s in book.worksheets if any(any(c is not None for c in row) for row in s.iter_rows(values_only=True))
        ]
        filled = [sheet for sheet in filled if sheet.sheet_state == "visible"]
        if len(filled) > 1:
            raise InputError(
                f"{path} has several sheets, {[s.title for s in filled]}; save the one you mean by itself."
            )
        for sheet in filled:
            sheet.reset_dimensions()  # Some writers record a wrong size.
            for number, row in enumerate(sheet.iter_rows(values_only=True), 1):
                yield number, [as_text(cell) for cell in row]
    except InputError:
        raise
    except Exception as error:  # openpyxl lets zip, XML and lookup errors through as they come.
        raise InputError(f"{path} is not a readable xlsx workbook ({type(error).__name__}); save it as CSV.") from error


def _read_parquet(path: Path, raw: bytes) -> pd.DataFrame:
    import pyarrow
    import pyarrow.parquet

    try:
        file = pyarrow.parquet.ParquetFile(io.BytesIO(raw))
        _check_shape(path, file.metadata.num_rows, file.metadata.num_columns)
        table = file.read().to_pandas()
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{path} is not a readable Parquet file ({str(error)[:80]}); save it again.") from error
    table = table.reset_index(drop=not any(table.index.names))
    return table.set_axis(range(1, len(table) + 1)).rename(columns=lambda name: str(name).strip())


def _filled(row: list[str]) -> int:
    return sum(1 for cell in row if cell.strip())


def _header_position(sample: list[Line]) -> int:
    """Skips titles: leading lines that are much narrower than the table, or that stand above a second line of names."""
    widest = max(_filled(row) for _, row in sample)
    usual = collections.Counter(len(row) for _, row in sample).most_common(1)[0][0]
    wide = (i for i, (_, row) in enumerate(sample) if _filled(row) > widest / 2 and len(row) >= usual - 1)
    first = next(wide, 0)
    if len(sample) > first + 2:
        (line, above), (next_line, below), (_, data) = sample[first : first + 3]
        only_names = all(np.isinf(read_number(cell)) for cell in below if cell.strip())
        apart = _filled(below) > _filled(above) or (next_line > line + 1 and _filled(below) == _filled(above))
        if only_names and apart and any(np.isfinite(read_number(cell)) for cell in data):
            return first + 1
    return first


def _assemble(path: Path, lines: Iterator[Line], ragged: bool) -> pd.DataFrame:
    lines = (line for line in lines if any(map(str.strip, line[1])))
    sample = list(itertools.islice(lines, _SAMPLE_ROWS))
    if not sample:
        raise InputError(f"{path} is empty; it needs a header and rows.")
    position = _header_position(sample)
    header = [" ".join(name.split()) for name in sample[position][1]]
    while not header[-1]:
        header.pop()
    width = len(header)
    numbers = []
    parts = []
    _check_shape(path, 0, width)
    lines = itertools.chain(sample[position + 1 :], lines)
    while block := list(itertools.islice(lines, max(1, 10**6 // width))):
        for number, row in block:
            if len(row) != width:
                if _filled(row[width:]) or (len(row) < width and not ragged):
                    raise InputError(
                        f"{path}, row {number} has {len(row)} cells where the header has {width}; "
                        "look for a cut-off line, a stray delimiter or an unquoted decimal comma."
                    )
                row[:] = row[:width] + [""] * (width - len(row))
        numbers += [number for number, _ in block]
        parts.append(pd.DataFrame([row for _, row in block], dtype="string[pyarrow]"))
        _check_shape(path, len(numbers), width)
    if not parts:
        raise InputError(f"{path} has a header but no rows; add some.")
    table = pd.concat(parts).set_axis(numbers)
    named = [i for i, name in enumerate(header) if name or (table[i].str.strip() != "").any()]
    return table[named].set_axis([header[i] or f"Unnamed: {i}" for i in named], axis=1)
