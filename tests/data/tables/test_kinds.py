import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import rafa_jax as rafa
from rafa_jax._src.data.tables.kinds import fit_schema
from rafa_jax._src.data.tables.targets import labelled_table
from tests import clinic
from tests.data.tables.reading import ROWS, prepared, saved, table_of, values

MEASURED = [f"{i * 0.37:.2f}" for i in range(1, ROWS + 1)]


@pytest.mark.parametrize("word", ["ND", "not done", "-", "QNS1"])
@pytest.mark.parametrize("count", [1, 15, 50])
def test_a_word_among_measurements_is_refused_until_it_is_declared_blank(tmp_path, word, count):
    path = saved(tmp_path, table_of(x=[word] * count + MEASURED[count:]))
    with pytest.raises(rafa.InputError, match=f"row 2, column 'x' holds '{word}'.*blanks"):
        prepared(path)
    schema = prepared(path, blanks=word.upper()).schema
    np.testing.assert_allclose(values(schema, path).x, [np.nan] * count + list(map(float, MEASURED[count:])), 1e-5)
    assert np.isnan(schema.encode_feature(0, word)).all()


def test_a_declared_blank_holds_for_numbers_categories_and_the_target(tmp_path):
    table = table_of(
        x=[-999.0, 1.5, 2.5], ward=["unknown", "n", "s"], y=["a", "b", "a", "b", "unknown"]
    ).infer_objects()
    for data in (table, saved(tmp_path, table)):
        found = prepared(data, blanks=[-999, "unknown"])
        assert found.classes == ["a", "b"] and np.isnan(found.schema.encode(data)[0]).all()
        assert np.isnan(found.schema.encode_feature(0, -999)).all() and found.schema.columns[0].usual == (1.5, 2.5)
        assert len(labelled_table(found.schema, found.classes, data, None, "The rows")[1]) == ROWS * 4 // 5


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        (["TT", "Tt", "tt"], {}),
        (["GG", "Gg", "gg", "failed"], {}),
        (["mM", "MM"], {}),
        (["0412", "412", "0007"], {}),
        (["E11.9", "300.0", "300.00", *(f"{i}.1" for i in range(400, 412))], {}),
        (["NA", "EU", "eu", "1", "1.0", "?"], {"categorical": "X"}),
        (["10", "20", "30"], {"categorical": ["x"]}),
    ],
)
def test_categories_that_stay_as_written(tmp_path, cells, options):
    table = table_of(x=cells)
    for data in (table, saved(tmp_path, table)):
        schema = prepared(data, **options).schema
        assert values(schema, data).x.tolist() == table.x.tolist()
        assert len({schema.encode_feature(0, cell).item() for cell in cells}) == len(cells)


def test_a_code_is_not_its_number_unless_it_comes_as_a_number():
    schema = prepared(table_of(x=["0412", "0007"])).schema
    codes = [schema.encode_feature(0, value).item() for value in ("0007", 7, 7.0, "7", "007")]
    assert codes == [0, 0, 0, 2, 2]


def test_a_new_category_gets_a_notice_and_another_spelling_does_not(caplog):
    schema = prepared(table_of(x=["left", "right"])).schema
    assert schema.encode({"x": ["LEFT ", "ｒｉｇｈｔ", "left."]}).ravel().tolist() == [0, 1, 2]
    assert "'x' holds categories that the model does not know: 'left.'." in caplog.text


def test_measurements_padded_to_a_fixed_width_are_numbers():
    table = table_of(x=[text.zfill(6) for text in MEASURED])
    np.testing.assert_allclose(values(prepared(table).schema, table).x, list(map(float, MEASURED)), 1e-5)


def test_declared_numbers_may_be_padded_or_sorted():
    table = table_of(month=["01", "02", "12"], count=range(ROWS))
    assert values(prepared(table, numeric="month,count").schema, table).iloc[2].tolist() == pytest.approx([12, 2])


def test_every_decision_and_change_gets_a_notice(caplog):
    table = table_of(
        sex=["male", "male", "Male", "female"], region=["NA", "north", "south"], dose=MEASURED, same=3, none=None
    )
    schema = prepared(table.assign(y=["rare", *table.y[1:]])).schema
    assert schema.columns[0].categories == ("male", "female")
    for said in (
        "Read as numbers: 'dose', 'same', 'none'.",
        "Read as categories: 'sex' (2), 'region' (2).",
        "'sex': merged the spellings 'male' = 'Male'",
        "Taken for blanks: 'NA' in 'region'",
        "Constant, so of no use: 'same'",
        "Empty, so of no use: 'none'",
        "only one row of the class 'rare'",
    ):
        assert said in caplog.text


@pytest.mark.parametrize(
    ("written", "options", "classes"),
    [
        (["01", "02", "10"], {}, ["01", "02", "10"]),
        (["01", "1"], {}, ["01", "1"]),
        (["1", "2.0", "10"], {}, [1, 2, 10]),
        (["TT", "Tt", "tt"], {}, ["TT", "Tt", "tt"]),
        (["1", "NA"], {"categorical": "y"}, ["1", "NA"]),
    ],
)
def test_classes_from_a_file(tmp_path, written, options, classes):
    path = saved(tmp_path, table_of(x=MEASURED, y=written))
    found = prepared(path, **options)
    y = labelled_table(found.schema, found.classes, path, None, "The rows")[1]
    assert found.classes == classes and y.tolist() == np.resize(range(len(classes)), ROWS).tolist()


def test_a_price_keeps_what_looks_like_an_identifier_and_ignore_drops_anything():
    table = table_of(rank=range(ROWS), x=MEASURED, lists=None).assign(lists=[[1]] * ROWS)
    assert prepared(table, ignore="lists").schema.features == ("x",)
    assert prepared(table, costs={"rank": 1, "x": 2}).schema.features == ("rank", "x")
    assert prepared(table, costs=[1, 2, 3], ignore=["lists", "x"]).schema.features == ("rank",)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"categorical": ["wart"]}, "no column 'wart'. Did you mean 'ward'"),
        ({"categorical": "age", "numeric": "Age"}, "both categorical and numeric"),
        ({"numeric": "ward"}, "column 'ward' holds"),
        ({"decimal": ";"}, "give '.' or ','"),
        ({"blanks": {"age": 0}}, "give a list"),
        ({"ignore": "age", "costs": clinic.COSTS}, "'scan' requires 'age', which is ignored"),
        ({"groups": [1, 2]}, "for each row"),
    ],
)
def test_bad_declarations_are_refused(options, message):
    with pytest.raises(rafa.InputError, match=message):
        prepared(*clinic.patients(ROWS), **options)


FRAMES = {
    "arrow": lambda table: pa.Table.from_pandas(table, preserve_index=False),
    "arrow batch": lambda table: pa.RecordBatch.from_pandas(table, preserve_index=False),
    "polars": pl.from_pandas,
    "polars categories": lambda table: pl.from_pandas(table).cast({"ward": pl.Categorical}),
    "lazy polars": lambda table: pl.from_pandas(table).lazy(),
    "record array": lambda table: table.to_records(index=False),
    "arrow in pandas": lambda table: table.convert_dtypes(dtype_backend="pyarrow"),
}


@pytest.mark.parametrize("kind", FRAMES)
def test_every_kind_of_data_frame_is_matched_by_name(kind):
    table, y = clinic.patients(ROWS)
    expected = prepared(table, y)
    found = prepared(FRAMES[kind](table.assign(y=y)))
    np.testing.assert_array_equal(found.train.x, expected.train.x)
    np.testing.assert_array_equal(found.schema.encode(FRAMES[kind](table.iloc[:, ::-1])), expected.schema.encode(table))
    with pytest.raises(rafa.InputError, match="no column 'salt'"):
        found.schema.encode(FRAMES[kind](table.rename(columns={"salt": "sugar"})))


def test_decoding_undoes_encoding_beyond_the_training_range_too():
    table = clinic.patients(200)[0]
    schema = fit_schema(table, {"age": 1, "ward": 1}, None)[0]
    rows = table.assign(age=table.age * 3 - 100)
    pd.testing.assert_frame_equal(values(schema, rows), rows[["age", "ward"]].reindex(columns=list(table)), atol=1e-3)
    assert schema.decode([[0, -3.0], [0, 0.9], [0, 9.0]]).ward.tolist() == list(schema.columns[1].categories)
    x = np.random.default_rng(0).integers(5, size=(ROWS, 3)).astype(float)
    decoded = values(prepared(x, None, categorical=[1], ignore=[2]).schema, x)
    np.testing.assert_allclose(decoded, x * [1, 1, np.nan], atol=1e-5)


@pytest.mark.parametrize("written", [["2.1", "2.10", "2.2"], ["1.10", "1.8", "1.9"], ["250.4", "250.40", "401.9"]])
def test_a_last_zero_may_tell_classes_apart(tmp_path, written):
    table = table_of(x=MEASURED, y=written)
    for data in (table, saved(tmp_path, table)):
        found = prepared(data)
        y = labelled_table(found.schema, found.classes, data, None, "The rows")[1]
        assert [found.classes[k] for k in y] == table.y.tolist()


def test_versions_are_categories_and_numbers_with_last_zeros_are_not(tmp_path, caplog):
    table = table_of(v=["2.1", "2.10", "2.2"], dose=["0.5", "0.50", "1.25"], y=["1", "1.0", "0", "0"])
    found = prepared(path := saved(tmp_path, table))
    assert values(found.schema, path).v.tolist() == table.v.tolist() and found.classes == [0, 1]
    assert "Read as numbers: 'dose'" in caplog.text


@pytest.mark.parametrize(
    ("cells", "options", "kept"),
    [
        (["NA", "EU", "APAC"], {}, True),
        (["Na", "K", "Cl"], {}, True),
        (["NA", "EU", "APAC"], {"blanks": "NA"}, False),
        (["NA", "EU", "APAC", None], {}, False),
        (["NA", "EU", "APAC", "n/a"], {}, False),
        (["NA", "M", "F"], {}, False),
        (["NA", "TRUE", "FALSE"], {}, False),
        (["NA", "POS", "NEG"], {}, False),
        (["NA", "north", "south"], {}, False),
    ],
)
def test_na_is_a_category_or_a_class_only_among_codes_like_it(tmp_path, cells, options, kept):
    path = saved(tmp_path, table_of(x=cells, z=MEASURED))
    assert np.isfinite(prepared(path, **options).schema.encode(path)[0, 0]) == kept
    assert (cells[0] in prepared(path, "x", **options).classes) == kept


def test_a_bound_is_read_as_that_bound_with_a_notice(tmp_path, caplog):
    cells = ["<0.1", "> 500", "≤2.5", ">=-3", *MEASURED[4:]]
    path = saved(tmp_path, table_of(x=cells, grade=["1", "2", "3", ">3"]))
    schema = prepared(path).schema
    assert "row 2, column 'x': took '<0.1' for its bound, 0.1" in caplog.text
    found = values(schema, path)[:4]
    assert found.x.tolist() == pytest.approx([0.1, 500, 2.5, -3], 1e-4)
    assert found.grade.tolist() == ["1", "2", "3", ">3"]
    assert schema.encode_feature(0, "<0,7") == schema.encode_feature(0, 0.7)
    assert "'x': took '<0,7' for its bound, 0.7" in caplog.text


def test_a_flag_that_is_neither_0_nor_1_gets_a_notice(caplog):
    schema = prepared(table_of(x=[0, 1, 1]).infer_objects()).schema
    schema.encode({"x": [0, 1, None, "yes"]})
    assert "only 0 and 1" not in caplog.text
    schema.encode({"x": [0, 0.5]})
    schema.encode_feature(0, "-0.4")
    assert "Row 1, column 'x': took 0.5 as it is" in caplog.text and "took -0.4 as it is" in caplog.text
