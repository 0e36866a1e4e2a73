"""Text files whose cells are split by a comma, a semicolon, a tab or a bar."""

import csv
import functools
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

import chardet
import clevercsv
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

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
_NUL = "\0"  # No cell holds it.


def open_delimited(source: str, path: Path, ragged: bool) -> Parts:
    """Every cell as the text that was written, or missing if it is empty. `ragged` rows may lack their last cells."""
    sample, count = _scanned(path)
    lines = functools.partial(_lines, source, path, _encoding(source, sample))
    head = list(itertools.islice(filter(str.strip, lines()), layout.SAMPLE_ROWS))
    delimiter = _delimiter(source, head)
    # In prose a space follows a comma; between cells it does so only if it always does.
    between = re.escape(delimiter) + ("(?! )" if re.search(f"[{delimiter}]\\S", "".join(head)) else "")
    cells_of = functools.partial(_cells, source, delimiter, between)
    rest = lines()
    rows = ((number, cells_of(number, line, rest, 0)) for number, line in enumerate(rest, 1))
    top = dict(itertools.islice((row for row in rows if layout.filled(row[1])), layout.SAMPLE_ROWS))
    first = layout.header_row(source, top)
    width = max(i for i, name in enumerate(top[first], 1) if name.strip())
    check_shape(source, count - first, width)

    def tidy_rows() -> Iterator[tuple[int, str]]:
        """Arrow is fast but strict, so it gets a line as it is only if that is plain, and any other written anew."""
        rest = lines()
        is_plain = _plain_row(delimiter, width).fullmatch
        for number, line in enumerate(rest, 1):
            if number > first and is_plain(line):
                yield number, line
            elif layout.filled(cells := cells_of(number, line, rest, width)) and number > first:
                if layout.filled(cells[width:]) or (len(cells) < width and not ragged):
                    raise InputError(
                        f"{source}, row {number} has {len(cells)} cells where the header has {width}; "
                        "look for a cut-off line, a stray delimiter or quote, or an unquoted decimal comma."
                    )
                joined = _NUL.join(cells[:width] + [""] * (width - len(cells)))
                yield number, '"' + joined.replace('"', '""').replace(_NUL, f'"{delimiter}"') + '"\n'

    def parts(whole: bool) -> Iterator[pd.DataFrame]:
        blocks = (_parsed(block, delimiter, width) for block in layout.batched(tidy_rows(), layout.part_rows(width)))
        for part in layout.batched(blocks, None if whole else 1):
            numbers, tables = zip(*part, strict=True)
            columns = map(pd.arrays.ArrowExtensionArray, pa.concat_tables(tables).columns)
            table = layout.assembled(dict(enumerate(top[first][:width])), columns, np.concatenate(numbers))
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
        guess = f"{source}: took the encoding for Windows-1252."
        notice(f"{guess} If {word[0]!r} has wrong letters, save it as UTF-8.", kept=guess)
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
                if _NUL in line:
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


def _plain_row(delimiter: str, width: int) -> re.Pattern[str]:
    """A line of `width` cells that are not all empty. None begins with a space, or holds a quote or a line break."""
    length = f"{{0,{csv.field_size_limit()}}}+"
    cell = rf'(?:[^ "{delimiter}\r\n][^"{delimiter}\r\n]{length}|"[^"\r\n]{length}"|)'
    return re.compile(rf'(?=.*?[^\s"{delimiter}])(?:{cell}[{delimiter}]){{{width - 1}}}+{cell}\r?\n?')


def _cells(
    source: str, delimiter: str, between: str, number: int, line: str, rest: Iterator[str], width: int
) -> list[str]:
    """The row that begins with `line`. With a `width`, no cell may span lines that look like rows."""
    # While a quote is open the reader takes more lines, and at the end of the file a NUL.
    reader = csv.reader(itertools.chain([line], rest, [_NUL]), delimiter=delimiter, skipinitialspace=True)
    try:
        cells = next(reader)
    except csv.Error as error:
        raise InputError(
            f"{source}, row {number} has a cell above the limit of {csv.field_size_limit():,} letters; "
            "shorten it, or look for a quote that is not closed."
        ) from error
    if reader.line_num > 1 and any(_holds_rows(cell, between, width) for cell in cells):
        raise InputError(
            f"{source}, row {number}: a quote that is not closed swallows the rows below it; close it or remove it."
        )
    return cells


def _holds_rows(cell: str, between: str, width: int) -> bool:
    """A stray quote runs on to the end of the file, or to the next stray one."""
    breaks = len(re.findall(r"[\r\n]+", cell.strip())) if width else 0
    return cell.endswith(_NUL) or (breaks > 0 and len(re.findall(between, cell)) >= breaks * max(width - 1, 1))


def _parsed(rows: list[tuple[int, str]], delimiter: str, width: int) -> tuple[np.ndarray, pa.Table]:
    numbers, lines = zip(*rows, strict=True)
    text = "".join(lines).encode()
    names = list(map(str, range(width)))
    return np.array(numbers), pa.csv.read_csv(
        pa.BufferReader(text),
        pa.csv.ReadOptions(use_threads=False, block_size=min(len(text) + 1, 2**30), column_names=names),
        pa.csv.ParseOptions(delimiter=delimiter, newlines_in_values=True),
        pa.csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()), null_values=[""], strings_can_be_null=True
        ),
    )
