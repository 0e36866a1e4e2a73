import numpy as np
import pandas as pd
import pytest

import rafa_jax as rafa
from rafa_jax._src.data.tables.numerals import read_cells, read_columns, read_number
from tests.data.tables.reading import prepared, saved, table_of, values

LONE = {
    "－１２．５": -12.5,
    "1,5": 1.5,
    "1.234": 1.234,
    "1,234.5": 1234.5,
    "1.234,5": 1234.5,
    "−1 200": -1200,
    "1.234e2": 123.4,
}


def test_lone_cells():
    assert {text: read_number(text) for text in LONE} == LONE
    assert np.isinf([read_number(text) for text in ("1,234", "1.2.3", "0x10", "1_000")]).all()


@pytest.mark.parametrize("odd", [[], ["NA", "", "<0,5", None, "x", "1,2,3", "1.234.567", " 2,500 ", "+1.250", *LONE]])
def test_a_column_reads_as_its_cells_do(odd):
    cells = ["1", "-1.250", "12,500", "0.125", "1234.567", "007", "00.5", "1.2e1", "1e999", "nan", "inf", ".5", *odd]
    ((_, reading, _),) = read_columns([pd.Series(cells, dtype="string")])
    for found, expected in zip(reading, read_cells(cells), strict=True):
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    ("delimiter", "cell", "beside", "options", "expected"),
    [
        (",", "1,250", "0.5", {}, 1250),
        (";", "1.250", "0,5", {}, 1250),
        (";", "1.250", "0.5", {}, 1.25),
        (";", "1,250", "7", {}, 1.25),
        (",", "1.250", "7", {}, 1.25),
        (",", "1.250", ["1,2", "1,2,3"], {}, 1.25),
        (",", "1,250", "7", {"decimal": ","}, 1.25),
        ("\t", ["1.250", "950"], "7", {"decimal": ","}, 1250),
        (",", "1,250", "7", {}, None),
        (";", "1.250", "7", {}, None),
        (",", "1.250", "1,2", {}, None),
        ("\t", ["1.250", "950"], "7", {}, None),
    ],
)
def test_fit_settles_a_two_way_cell_or_refuses_it(tmp_path, delimiter, cell, beside, options, expected):
    path = saved(tmp_path, table_of(x=cell, z=beside), sep=delimiter)
    if expected is None:
        with pytest.raises(rafa.InputError, match="row 2, column 'x' holds '1.250', which reads two ways.*decimal"):
            prepared(path, **options)
    else:
        assert values(prepared(path, **options).schema, path).x[0] == pytest.approx(expected)


def test_a_cell_against_the_declared_mark_is_refused(tmp_path):
    with pytest.raises(rafa.InputError, match="row 3, column 'x' holds '0.5', but decimal is ','"):
        prepared(saved(tmp_path, table_of(x=["1", "0.5"])), decimal=",")


@pytest.fixture(params=[{"sep": ","}, {"sep": ";", "decimal": ","}], ids=["points", "commas"])
def schema(request, tmp_path):
    table = table_of(small=[0.5, 2.5], large=[100_000, 400_000], wide=[0.5, 9000.5]).infer_objects()
    return prepared(saved(tmp_path, table, **request.param)).schema


@pytest.mark.parametrize(
    "text",
    [
        "small,large,wide\n1.125,250000,7",
        'small,large,wide\n1.125,"250,000",7',
        "small;large;wide\n1,125;250.000;7",
        "small;large;wide\n1.125;250,000;7",
        "small\tlarge\twide\n1,125\t250.000\t7,0",
        'small,large,wide\n1.125,250000,"7,0"',
    ],
)
def test_a_model_reads_either_notation(tmp_path, schema, text):
    np.testing.assert_allclose(values(schema, saved(tmp_path, text)).iloc[0], [1.125, 250_000, 7], rtol=1e-4)


def test_a_lone_value_is_settled_by_the_training_range_or_refused(tmp_path, schema):
    for text in ("1.125", "1,125"):
        assert schema.encode_feature(0, text) == schema.encode_feature(0, 1.125)
    assert schema.encode_feature(1, "250,000") == schema.encode_feature(1, 250_000)
    with pytest.raises(rafa.InputError, match="'1,200', which reads two ways.*write 1.2000 or 1200"):
        schema.encode_feature(2, "1,200")
    path = saved(tmp_path, "small|large|wide\n1|1|1,200")
    assert np.isinf(schema.encode(path)[0, 2]) and "row 2, column 'wide' holds '1,200'" in schema.complaint(path, 0, 2)


def test_a_column_of_mixed_marks_does_not_turn_a_fraction_into_thousands(tmp_path, schema):
    encoded = schema.encode(saved(tmp_path, "small;large;wide\n1.125;1;1\n1,5;1;1"))
    assert np.isinf(encoded[0, 0]) and np.isfinite(encoded[1, 0])
