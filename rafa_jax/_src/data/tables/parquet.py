"""Parquet files, which may expand to far more than their size."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rafa_jax._src.data.tables import layout
from rafa_jax._src.data.tables.frames import Parts, check_bytes, check_shape
from rafa_jax._src.support import files

_BUFFER = 2**16
_GROWTH = 2**21
_PART_BYTES = 2**25
_WHOLE_NUMBERS = {
    pa.type_for_alias(f"{sign.lower()}int{bits}"): pd.api.types.pandas_dtype(f"{sign}Int{bits}")
    for sign in ("", "U")
    for bits in (8, 16, 32, 64)
}


def open_parquet(source: str, path: Path) -> Parts:
    """An index that pandas saved under a name is a column."""
    with _reading(source, path) as file:
        rows = file.metadata.num_rows
        check_shape(source, rows, file.metadata.num_columns)
        size = _checked_size(source, path, file.metadata)
        described = file.schema_arrow.pandas_metadata or {}
        names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
    indices = described.get("index_columns", [])
    # Arrow restores a category only if it is text.
    categories = {
        each.get("field_name") for each in described.get("columns", []) if each["pandas_type"] == "categorical"
    }
    names.sort(key=lambda name: name not in indices)
    ranges = [index for index in indices if isinstance(index, dict) and index["name"] not in (None, *names)]
    part_rows = min(layout.part_rows(len(names)), max(_PART_BYTES * rows // (size + 1), 1))

    def parts(whole: bool) -> Iterator[pd.DataFrame]:
        done = 0
        with _reading(source, path) as file:
            for batch in filter(len, [file.read()] if whole else file.iter_batches(part_rows, use_threads=False)):
                find = batch.schema.get_all_field_indices
                batch = batch.select([i for name in dict.fromkeys(names) for i in find(name)])
                table = batch.to_pandas(ignore_metadata=True, types_mapper=_WHOLE_NUMBERS.get)
                for name in categories.intersection(names):
                    table[name] = table[name].astype("category")
                table.index = pd.RangeIndex(done + 1, done + len(table) + 1)
                for index in ranges:
                    table.insert(0, index["name"], index["start"] + index["step"] * (table.index - 1))
                done += len(table)
                yield table.rename(columns=lambda name: str(name).strip())

    return parts


@contextlib.contextmanager
def _reading(source: str, path: Path, encoded: list[str] | None = None) -> Iterator[pq.ParquetFile]:
    with (
        files.parsing(f"{source} is not a readable Parquet file", "save it again"),
        pq.ParquetFile(path, read_dictionary=encoded, buffer_size=_BUFFER, pre_buffer=False) as file,
    ):
        yield file


def _checked_size(source: str, path: Path, metadata: pq.FileMetaData) -> int:
    """About the bytes of all its text, counted without writing out a value that the file holds only once."""
    groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
    chunks = [(number, i, group.column(i)) for number, group in enumerate(groups) for i in range(group.num_columns)]
    check_shape(source, sum(chunk.num_values for _, _, chunk in chunks), 1)  # A cell may hold a list.
    size = sum(chunk.num_values * max(metadata.schema.column(i).length, 0) for _, i, chunk in chunks)
    texts = [(number, chunk) for number, _, chunk in chunks if chunk.physical_type == "BYTE_ARRAY"]
    check_bytes(source, size + sum(chunk.total_uncompressed_size for _, chunk in texts))
    # Arrow cannot keep these as a dictionary, so they are written out a few rows at a time.
    deltas = {chunk.path_in_schema for _, chunk in texts if "DELTA" in str(chunk.encodings)}
    with _reading(source, path, list({chunk.path_in_schema for _, chunk in texts} - deltas)) as file:
        for number, chunk in texts:
            is_delta = chunk.path_in_schema in deltas
            first = 0
            for batch in file.iter_batches(2**6 if is_delta else 2**13, [number], [chunk.path_in_schema], False):
                check_bytes(source, size := size + sum(map(_expanded, batch.columns)))
                first = first or batch.nbytes
                # The dictionary grows where the file gave it up, so the remaining values are stored in full.
                if not is_delta and batch.nbytes > first + _GROWTH:
                    size += chunk.total_uncompressed_size
                    break
    check_bytes(source, size)
    return size


def _expanded(cells: pa.Array) -> int:
    if isinstance(cells, pa.DictionaryArray):
        return pc.sum(pc.binary_length(cells.dictionary).take(cells.indices), min_count=0).as_py()
    if isinstance(cells, pa.StructArray):
        return sum(map(_expanded, cells.flatten()))
    return _expanded(cells.values) if hasattr(cells, "values") else cells.nbytes
