"""Text files whose cells are split by a comma, a semicolon, a tab or a bar."""

import collections
import csv
import io
import itertools
import re
from pathlib import Path
from typing import Any

import charset_normalizer
import clevercsv
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from rafa_jax._src.support.errors import InputError
from rafa_jax._src.tables import layout
from rafa_jax._src.tables.frames import check_shape

_BLOCK_BYTES = 2**20
_HEAD_BYTES = 2**13
_LONGEST_HEAD = 2**22


def read_delimited(path: Path, raw: bytes, ragged: bool) -> pd.DataFrame:
    """Every cell as the text that was written, or missing if it is empty."""
    data = _as_utf8(path, raw)
    lines = data[:_LONGEST_HEAD].splitlines()[: layout.SAMPLE_ROWS]
    # The library is slow, so it gets a few whole lines; always one more, since a wide header alone may fill them.
    lines = lines[: np.searchsorted(np.cumsum(list(map(len, lines))), _HEAD_BYTES) + 2]
    head = b"\n".join(lines).decode("utf-8-sig", "ignore")
    dialect = clevercsv.Detector().detect(head, delimiters=list("\t;,|"), method="consistency")
    if dialect is None:
        raise InputError(f"{path} could be split into cells in several ways; save it with commas between cells.")
    delimiter = dialect.delimiter or ","  # A single column has none.
    if f"{delimiter} ".encode() in data and b' "' in data:
        # Arrow takes a quote for one only at the very start of a cell.
        data = re.sub(rb'(?<![^\r\n%b]) *("(?:[^"]|"")*+")' % delimiter.encode(), rb"\1", data)
    reader = csv.reader(io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", newline=""), delimiter=delimiter)
    try:
        sample = [(row, reader.line_num) for row in itertools.islice(reader, layout.SAMPLE_ROWS)]
    except csv.Error as error:
        raise InputError(f"{path}, row {reader.line_num}: {error}; look for a quote that is not closed.") from error
    position = layout.header_position(path, [row for row, _ in sample])
    header, skipped = sample[position]
    while not header[-1].strip():
        header.pop()
    # Arrow needs rows of one width, and rows may end in more delimiters than the header does.
    widths = collections.Counter(len(row) for row, _ in sample[position + 1 :] if len(row) >= len(header))
    width = max(widths, key=widths.__getitem__, default=len(header))
    cells, irregular = _parsed(path, data, delimiter, skipped, width) if sample[position + 1 :] else (None, {})
    if cells is None:
        raise InputError(f"{path} has a header but no rows; add some, or close a quote in the header.")
    numbers = np.arange(len(cells) + len(irregular)) + position + 2
    if irregular:
        cells = _with_irregular(cells, irregular)
    if b'"' in data:
        _check_quotes(path, cells, numbers, delimiter, header, closed=data[-100:].rstrip().endswith(b'"'))
    for row, found in irregular.items():
        if layout.filled(found[len(header) :]) or (0 < layout.filled(found) <= len(found) < len(header) and not ragged):
            raise _wrong_width(path, numbers[row], len(found), len(header))
    for i in range(len(header), width):
        if (row := pc.index(pc.match_substring_regex(cells[i], r"\S"), True).as_py()) >= 0:
            raise _wrong_width(path, numbers[row], i + 1, len(header))
    table = layout.assembled(path, header, list(map(pd.arrays.ArrowExtensionArray, cells.columns)), numbers)
    table.attrs["delimiter"] = delimiter
    return table


def _as_utf8(path: Path, raw: bytes) -> bytes:
    # The library ranks encodings by how much the text looks like prose, which a table does not. So it gets only the
    # candidates that can fit, and for the narrow ones too short a sample to prefer any but the first that decodes.
    wide = b"\0" in raw
    matches = charset_normalizer.from_bytes(
        raw,
        cp_isolation=["utf_16", "utf_32", "utf_16_le", "utf_16_be"] if wide else ["utf_8", "cp1252"],
        steps=1,
        chunk_size=4096 if wide else 1,
        threshold=np.inf,
        preemptive_behaviour=False,
    )
    # The wrong byte order leaves no line end.
    match = next((match for match in matches if not wide or re.search("[\r\n]", str(match))), None)
    if match is None or "\0" in str(match):
        raise InputError(
            f"{path} is not text in UTF-8, UTF-16 or Windows-1252, nor xlsx or Parquet; "
            "save it as one of those, with no NUL character."
        )
    return (raw if match.encoding == "utf_8" else str(match).encode()).rstrip(b"\x1a")


def _parsed(path: Path, data: bytes, delimiter: str, skip: int, width: int) -> tuple[pa.Table, dict[int, list[str]]]:
    """The rows of `width` cells below the first `skip` lines, and the other rows by their position among all."""
    irregular = {}

    def set_aside(row: Any) -> str:
        irregular[row.number - skip - 1] = row.text
        return "skip"

    names = list(map(str, range(width)))
    batches: list[pa.RecordBatch] = []
    rows = 0
    try:
        reader = pyarrow.csv.open_csv(
            pa.BufferReader(data),
            # Only a single thread knows row numbers. Wide rows need long blocks, or each holds too few of them.
            pyarrow.csv.ReadOptions(
                use_threads=False, skip_rows=skip, column_names=names, block_size=_BLOCK_BYTES * (1 + width // 200)
            ),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=set_aside
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
        for batch in reader:
            batches.append(batch)
            rows += len(batch)
            check_shape(path, rows, width)
        split = {row: next(csv.reader([text], delimiter=delimiter)) for row, text in irregular.items()}
    except (pa.ArrowInvalid, csv.Error) as error:
        row = skip + 1 + (max(irregular) if isinstance(error, csv.Error) else rows + len(irregular))
        raise InputError(f"{path}, near row {row}: a row does not end; look for a quote that is not closed.") from error
    return pa.Table.from_batches(batches, reader.schema), split


def _with_irregular(cells: pa.Table, irregular: dict[int, list[str]]) -> pa.Table:
    """Puts the rows of another width back in their places, cut or padded."""
    padded = [[cell or None for cell in row] + [None] * cells.num_columns for row in irregular.values()]
    columns = [pa.array([row[i] for row in padded], pa.string()) for i in range(cells.num_columns)]
    order = np.insert(
        np.arange(len(cells)), list(irregular) - np.arange(len(irregular)), len(cells) + np.arange(len(irregular))
    )
    return pa.concat_tables([cells, pa.table(columns, cells.column_names)]).take(order)


def _check_quotes(
    path: Path, cells: pa.Table, numbers: np.ndarray, delimiter: str, header: list[str], closed: bool
) -> None:
    """Refuses a cell that has swallowed rows. A stray quote runs on to the end of the file, or to the next stray one.

    Args:
      closed: Whether the file ends in a quote.
    """
    # In prose a space follows a comma; between cells it does so only if it does in the header.
    separator = re.compile(re.escape(delimiter) + ("" if header[-1].startswith(" ") else "(?! )"))
    for i, column in enumerate(cells.columns):
        broken = pc.or_(pc.match_substring(column, "\n"), pc.match_substring(column, "\r"))
        for row in pc.indices_nonzero(broken.combine_chunks()).to_pylist():
            text = column[row].as_py()
            breaks = len(re.findall(r"[\r\n]+", text.strip()))
            to_the_end = row == len(cells) - 1 and i == cells.num_columns - 1 and not closed
            if breaks and (to_the_end or len(separator.findall(text)) >= breaks * max(len(header) - 1, 1)):
                raise InputError(
                    f"{path}, row {numbers[row]}: a quote that is not closed swallows the rows below it; "
                    "close it or remove it."
                )


def _wrong_width(path: Path, number: int, cells: int, width: int) -> InputError:
    return InputError(
        f"{path}, row {number} has {cells} cells where the header has {width}; "
        "look for a cut-off line, a stray delimiter or quote, or an unquoted decimal comma."
    )
