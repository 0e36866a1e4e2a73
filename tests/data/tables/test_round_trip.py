"""A table that is written in any supported form, or put in any container, reads back as the same table."""

import csv
import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rafa_jax._src.data.tables import layout
from rafa_jax._src.data.tables.files import read_parts, read_table
from rafa_jax._src.data.tables.kinds import fit_schema
from tests.data.tables.reading import values

NAMES = ["age", "dose, mg", "Größe", "T3 (µg/L)", "a;b", 'say "ah"', "x|y", "2031"]
WORDS = ["north", "Malmö", "a, b", "x;y", "5'11\"", "it's", "two\nlines", "=1+1", "back\\slash", "€ 5 fee", "None"]
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
NUMBERS = st.integers(-(10**7), 10**7).map(lambda n: n / 100) | st.integers(0, 9).map(float)


@st.composite
def tables(draw):
    """Each row has a first cell, and comes six times, so that every category is kept and no number is out of range."""
    rows = draw(st.integers(2, 8))
    columns = {}
    for name in draw(st.lists(st.sampled_from(NAMES), min_size=2, max_size=5, unique=True)):
        cell = draw(st.sampled_from([NUMBERS, st.sampled_from(WORDS)]))
        rest = st.lists(cell | st.none() if columns else cell, min_size=rows - 1, max_size=rows - 1)
        cells = [draw(cell), *draw(rest)]
        columns[name] = (cells + cells[::-1]) * 3
    return pd.DataFrame(columns)


@st.composite
def texts(draw, table):
    delimiter = draw(st.sampled_from(",;\t|"))
    notation = str.maketrans(",.", draw(st.sampled_from([",.", ".,", " ,", "'."])))
    style = draw(st.sampled_from([".2f", ",.2f", ".9e"]))
    blank = draw(st.sampled_from(["", "NA", "n/a", "?", "NULL", "#N/A", "#DIV/0!"]))

    def written(cell):
        return blank if pd.isna(cell) else cell if isinstance(cell, str) else format(cell, style).translate(notation)

    text = io.StringIO()
    quoting = draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
    writer = csv.writer(
        text, delimiter=delimiter, quoting=quoting, lineterminator=draw(st.sampled_from(["\n", "\r\n"]))
    )
    writer.writerows(draw(st.sampled_from([[], [["Export"]], [["Export"], []]])))
    rows = [list(table), *(list(map(written, row)) for row in table.itertuples(index=False))]
    if draw(st.booleans()):
        rows.insert(draw(st.integers(2, len(rows))), [])
    writer.writerows(rows)
    return text.getvalue().encode(draw(st.sampled_from(ENCODINGS)))


def assert_same(rows, table):
    """Both when the model is fitted on `rows`, and when it meets them later."""
    own = fit_schema(table, dict.fromkeys(table, 1), None)[0]
    schema = fit_schema(read_table(rows), dict.fromkeys(table, 1), None)[0] if hasattr(rows, "name") else own
    for found in (values(own, rows), values(schema, table)):
        pd.testing.assert_frame_equal(found, table, check_column_type=False, rtol=1e-5, atol=0.1)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("forms") / "table"


@given(tables(), st.data())
def test_delimited_text(path, table, data):
    path.write_bytes(data.draw(texts(table)))
    assert_same(path, table)


@settings(max_examples=20)
@given(tables(), st.integers(0, 40), st.integers(0, 3))
def test_a_workbook(path, table, top, left):
    table = table.replace("=1+1", "sum")
    with path.open("wb") as file:
        table.to_excel(file, index=False, startrow=top, startcol=left)
    assert_same(path, table)


@settings(max_examples=20)
@given(tables(), st.booleans(), st.booleans(), st.integers(1, 9))
def test_parquet(path, table, indexed, encoded, group):
    stored = table.set_index(table.columns[0]) if indexed else table.set_axis(table.index * 3 % 5)
    stored.to_parquet(path, use_dictionary=encoded, row_group_size=group)
    assert_same(path, table)


CONTAINERS = [
    pl.from_pandas,
    pa.Table.from_pandas,
    lambda table: table.to_dict("list"),
    lambda table: table.to_dict("records"),
    lambda table: table.to_records(index=False),
    lambda table: table.to_numpy(),
    lambda table: table.to_numpy().tolist(),
    lambda table: np.ma.masked_array(table.astype(object).fillna(7).to_numpy(), table.isna()),
    lambda table: table.convert_dtypes(),
    lambda table: table.convert_dtypes(dtype_backend="pyarrow"),
    lambda table: table.astype("category"),
    lambda table: table.astype(dict.fromkeys(table.select_dtypes(float), "f4")),
    lambda table: table.astype(dict.fromkeys(table.select_dtypes(float), "Sparse[float]")),
    lambda table: table.set_index(table.columns[0]),
    lambda table: table.iloc[:, ::-1].rename(columns=str.swapcase),
]


@settings(max_examples=8)
@given(tables())
def test_containers(table):
    for container in CONTAINERS:
        assert_same(container(table), table)


@settings(max_examples=20)
@given(tables(), st.integers(1, 5), st.data())
def test_the_parts_of_a_file_are_the_whole(path, table, size, data):
    path.write_bytes(data.draw(texts(table)))
    whole = read_table(path)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(layout, "_PART_ROWS", size)
        pd.testing.assert_frame_equal(pd.concat(read_parts(path)), whole)
