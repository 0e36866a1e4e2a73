"""Tables as people save them: delimited text, xlsx and Parquet."""

import io
import zipfile
from pathlib import Path

import pandas as pd
import pyarrow
import pyarrow.parquet

from rafa_jax._src.support import files
from rafa_jax._src.support.errors import InputError
from rafa_jax._src.tables.delimited import read_delimited
from rafa_jax._src.tables.frames import check_columns, check_shape
from rafa_jax._src.tables.layout import data_rows

MOST_BYTES = 2 * 2**30


def read_table(path: files.PathLike) -> pd.DataFrame:
    """A table of cases, indexed by row number. Text stays as it was written, for a schema to read."""
    table = _read(Path(path), ragged=False)
    check_columns(table)
    return data_rows(table)


def read_list(path: files.PathLike) -> pd.DataFrame:
    """A small table typed by hand, whose rows may leave out their last cells. An empty cell is `""`.

    Its header may hold classes such as `AA` and `Aa`, so the caller checks for duplicate names.
    """
    table = _read(Path(path), ragged=True).astype(object)
    return table.where(table.notna(), "")


def _read(path: Path, ragged: bool) -> pd.DataFrame:
    """The kind of file is told from its content."""
    try:
        _check_size(path, path.stat().st_size)
        raw = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    if raw[:4] == b"PAR1":
        table = _read_parquet(path, raw)
    elif raw[:4] == b"PK\x03\x04":
        table = _read_xlsx(path, raw)
    else:
        table = read_delimited(path, raw, ragged)
    table.attrs["source"] = str(path)
    return table


def _check_size(path: Path, size: int) -> None:
    if size > MOST_BYTES:
        raise InputError(
            f"{path} holds {size / 2**30:.1f} GiB, above the limit of {MOST_BYTES / 2**30:g} GiB; "
            "use a sample of its rows."
        )


def _read_xlsx(path: Path, raw: bytes) -> pd.DataFrame:
    from rafa_jax._src.tables.workbooks import read_workbook  # openpyxl is slow to import.

    try:
        with zipfile.ZipFile(io.BytesIO(raw)) as archive:
            _check_size(path, sum(item.file_size for item in archive.infolist()))
        return read_workbook(path, raw)
    except InputError:
        raise
    except Exception as error:  # openpyxl lets zip, XML and lookup errors through as they come.
        raise InputError(f"{path} is not a readable xlsx workbook ({type(error).__name__}); save it as CSV.") from error


def _read_parquet(path: Path, raw: bytes) -> pd.DataFrame:
    try:
        file = pyarrow.parquet.ParquetFile(io.BytesIO(raw))
        check_shape(path, file.metadata.num_rows, file.metadata.num_columns)
        table = file.read().to_pandas()
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{path} is not a readable Parquet file ({str(error)[:80]}); save it again.") from error
    table = table.reset_index(drop=not any(table.index.names))
    return table.set_axis(range(1, len(table) + 1)).rename(columns=lambda name: str(name).strip())
