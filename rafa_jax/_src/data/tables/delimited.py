"""Text files whose cells are split by a comma, a semicolon, a tab or a bar."""

import csv
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

import chardet
import clevercsv
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rafa_jax._src.data.tables import layout
from rafa_jax._src.data.tables.frames import Parts, check_shape
from rafa_jax._src.support.errors import InputError, notice

# A table holds too little prose to tell one legacy encoding from another, so only one of them is a candidate.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_NOT_WESTERN = re.compile(r"([^\0-\x7f])(?!\1)[^\0-\x7f]{3,20}|[ÂÃ][¡-¿]")  # Another script's word, or broken UTF-8.
_CELL = re.compile(r'"(?:[^"]|"")*+"|[^\t;,|"]{200,}')
_BLOCK = 2**15
_LONGEST_LINE = 2**22
_HEAD_LETTERS = 2**13
_END = "\0"  # No cell holds it. It follows the last line, where a quote that is still open takes it in.

Record = tuple[int, list[str]]


def open_delimited(source: str, path: Path, ragged: bool) -> Parts:
    """Every cell as the text that was written, or missing if it is empty. `ragged` rows may lack their last cells."""
    sample, lines = _scanned(path)
    encoding = _encoding(source, sample)
    head = list(itertools.islice(filter(str.strip, _lines(source, path, encoding)), layout.SAMPLE_ROWS))
    delimiter = _delimiter(source, head)
    # In prose a space follows a comma; between cells it does so only if it always does.
    between = re.escape(delimiter) + ("(?! )" if re.search(f"[{delimiter}]\\S", "".join(head)) else "")

    def records(width: int) -> Iterator[Record]:
        return _records(source, _lines(source, path, encoding), delimiter, between, width)

    top = dict(itertools.islice(records(0), layout.SAMPLE_ROWS))
    first = layout.header_row(source, top)
    header = top[first]
    while not header[-1].strip():
        header.pop()
    check_shape(source, lines - first, len(header))

    def parts(whole: bool) -> Iterator[pd.DataFrame]:
        rows = (_fitted(source, row, len(header), ragged) for row in records(len(header)) if row[0] > first)
        blocks = map(_transposed, layout.batched(rows, layout.part_rows(len(header))))
        for part in layout.batched(blocks, None if whole else 1):
            numbers, columns = zip(*part, strict=True)
            cells = [pd.arrays.ArrowExtensionArray(pa.chunked_array(chunks)) for chunks in zip(*columns, strict=True)]
            table = layout.assembled(dict(enumerate(header)), cells, np.concatenate(numbers))
            table.attrs |= {"delimiter": delimiter, "header_row": first}
            yield table

    return parts


def _scanned(path: Path) -> tuple[bytes, int]:
    """The first block that holds more than ASCII, or else the very first; and the number of lines."""
    sample = b""
    lines = 0
    with path.open("rb") as file:
        while block := file.read(_BLOCK):
            if not sample or (sample.isascii() and not block.isascii()):
                sample = block = block + file.read(4)  # Or its only such letter could be cut in two.
            lines += block.count(b"\n") or block.count(b"\r")
    return sample.rstrip(b"\x1a"), lines


def _encoding(source: str, sample: bytes) -> str:
    encoding = chardet.detect(sample, include_encodings=_ENCODINGS)["encoding"]
    if encoding is None:
        raise _not_text(source)
    text = sample.decode(encoding, "replace") if encoding == "Windows-1252" else ""
    if word := _NOT_WESTERN.search(text):
        raise _not_text(source, f", which would give the letters {word[0]!r}")
    if word := re.search(r"\w{0,20}[^\0-\x7f]\w{0,20}", text):
        notice(f"{source}: took the encoding for Windows-1252. If {word[0]!r} has wrong letters, save it as UTF-8.")
    return encoding


def _not_text(source: str, detail: str = "") -> InputError:
    return InputError(
        f"{source} is not text in the encoding UTF-8, UTF-16 or Windows-1252{detail}; "
        "save it as UTF-8 with no NUL character, as xlsx or as Parquet."
    )


def _lines(source: str, path: Path, encoding: str) -> Iterator[str]:
    with path.open(encoding=encoding, newline="") as file:
        try:
            while line := file.readline(_LONGEST_LINE):
                if _END in line:
                    raise _not_text(source)
                if len(line) == _LONGEST_LINE:
                    raise InputError(f"{source} has a line above the limit of {_LONGEST_LINE:,} letters; shorten it.")
                yield line.rstrip("\x1a")
        except UnicodeError as error:
            raise _not_text(source, " throughout") from error


def _delimiter(source: str, head: list[str]) -> str:
    # The library is slow, and quadratic in a cell's length. So it gets short cells, in a few whole lines; always one
    # line more, since a wide header alone may fill them.
    lines = [_CELL.sub(lambda cell: cell[0] if len(cell[0]) < 200 else "text", line.rstrip("\r\n")) for line in head]
    lines = lines[: np.searchsorted(np.cumsum(list(map(len, lines))), _HEAD_LETTERS) + 2]
    dialect = clevercsv.Detector().detect("\n".join(lines), delimiters=list("\t;,|"), method="consistency")
    if dialect is None:
        raise InputError(f"{source} could be split into cells in several ways; save it with commas between cells.")
    return dialect.delimiter or ","  # A single column has none.


def _records(source: str, lines: Iterator[str], delimiter: str, between: str, width: int) -> Iterator[Record]:
    """The rows that are not empty, with their numbers. With a `width`, no cell may span lines that look like rows."""
    reader = csv.reader(itertools.chain(lines, [_END]), delimiter=delimiter, skipinitialspace=True)
    number = line = 0
    try:
        for number, row in enumerate(reader, 1):
            if reader.line_num > line + 1 and any(_holds_rows(cell, between, width) for cell in row):
                raise InputError(
                    f"{source}, row {number}: a quote that is not closed swallows the rows below it; "
                    "close it or remove it."
                )
            line = reader.line_num
            if row and (row[0].strip(f" \t\xa0{_END}") or "".join(row[1:]).strip()):
                yield number, row
    except csv.Error as error:
        raise InputError(
            f"{source}, row {number + 1} has a cell above the limit of {csv.field_size_limit():,} letters; "
            "shorten it, or look for a quote that is not closed."
        ) from error


def _holds_rows(cell: str, between: str, width: int) -> bool:
    """A stray quote runs on to the end of the file, or to the next stray one."""
    breaks = len(re.findall(r"[\r\n]+", cell.strip())) if width else 0
    return cell.endswith(_END) or (breaks > 0 and len(re.findall(between, cell)) >= breaks * max(width - 1, 1))


def _fitted(source: str, record: Record, width: int, ragged: bool) -> tuple[int, str]:
    """The row at the header's width, as one text, which Arrow takes in far faster than its cells."""
    number, row = record
    if len(row) == width:
        return number, _END.join(row)
    if layout.filled(row[width:]) or (len(row) < width and not ragged):
        raise InputError(
            f"{source}, row {number} has {len(row)} cells where the header has {width}; "
            "look for a cut-off line, a stray delimiter or quote, or an unquoted decimal comma."
        )
    return number, _END.join(row[:width] + [""] * (width - len(row)))


def _transposed(records: list[tuple[int, str]]) -> tuple[np.ndarray, list[pa.Array]]:
    numbers, rows = zip(*records, strict=True)
    cells = pc.split_pattern(pa.array(rows, pa.string()), _END).flatten()
    cells = cells.take(np.arange(len(cells)).reshape(len(rows), -1).T.ravel())
    cells = pc.if_else(pc.equal(pc.binary_length(cells), 0), None, cells)
    return np.array(numbers), [cells[start : start + len(rows)] for start in range(0, len(cells), len(rows))]
