"""Tables as people save them: delimited text, xlsx and Parquet."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from rafa_jax._src.data.tables import layout
from rafa_jax._src.data.tables.cells import is_error
from rafa_jax._src.data.tables.delimited import open_delimited
from rafa_jax._src.data.tables.frames import Parts, Stream, check_bytes, check_columns, place
from rafa_jax._src.data.tables.parquet import open_parquet
from rafa_jax._src.support import files
from rafa_jax._src.support.errors import InputError


def read_table(path: files.PathLike) -> pd.DataFrame:
    """A table of cases, indexed by row number. Text stays as it was written, for a schema to read."""
    table = _whole(path, ragged=False)
    check_columns(table)
    return next(layout.data_rows(lambda: [table]))


def read_parts(path: files.PathLike) -> Iterator[pd.DataFrame]:
    """The rows of `read_table`, some thousands at a time. A schema reads each part as it would the whole."""
    with _opened(path, ragged=False) as parts:
        stream = Stream(lambda: layout.data_rows(lambda: _named(path, parts(False), stream=stream)))
        for position, part in enumerate(stream.parts()):
            if not position:
                check_columns(part)
            yield part


def read_list(path: files.PathLike) -> pd.DataFrame:
    """A small table typed by hand, whose rows may leave out their last cells. An empty cell is `""`.

    Its header may hold classes such as `AA` and `Aa`, so the caller checks for duplicate names.
    """
    table = _whole(path, ragged=True).astype(object)
    for _, cells in table.items():
        for row, cell in enumerate(cells):
            if is_error(cell):
                raise InputError(f"{place(cells, row)} holds the spreadsheet error {cell}; mend its formula.")
    return table.where(table.notna(), "")


def _whole(path: files.PathLike, ragged: bool) -> pd.DataFrame:
    with _opened(path, ragged) as parts:
        (table,) = _named(path, parts(True))
    return layout.without_spacers(table)


def _named(path: files.PathLike, parts: Iterator[pd.DataFrame], **shared: Stream) -> Iterator[pd.DataFrame]:
    part = None
    for part in parts:
        part.attrs |= {"source": str(path), **shared}
        yield part
    if part is None:
        raise InputError(f"{path} has a header but no rows; add some.")


@contextlib.contextmanager
def _opened(path: files.PathLike, ragged: bool) -> Iterator[Parts]:
    """The kind of file is told from its content."""
    source = str(path)
    try:
        with _on_disk(Path(path)) as stored:
            check_bytes(source, stored.stat().st_size)
            with stored.open("rb") as file:
                start = file.read(4)
            if start == b"PAR1":
                yield open_parquet(source, stored)
            elif start == b"PK\x03\x04":
                from rafa_jax._src.data.tables.workbooks import open_workbook

                yield open_workbook(source, stored)
            else:
                yield open_delimited(source, stored, ragged)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error


@contextlib.contextmanager
def _on_disk(path: Path) -> Iterator[Path]:
    """A pipe is copied, since a file is read more than once."""
    if path.is_file():
        yield path
        return
    with path.open("rb") as pipe, tempfile.NamedTemporaryFile() as copy:
        while block := pipe.read(2**20):
            copy.write(block)
            check_bytes(path, copy.tell())
        copy.flush()
        yield Path(copy.name)
