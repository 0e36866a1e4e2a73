"""A table in memory means what pandas or NumPy would show: its index, mask, dtypes and names."""

import datetime
import json

import numpy as np
import pandas as pd
import polars as pl
import pytest

import rafa_jax as rafa
from rafa_jax._src.data.tables.cells import plain
from rafa_jax._src.data.tables.targets import labelled_table
from tests import clinic
from tests.data.tables.reading import ROWS, prepared, saved, values

X, LABELS = clinic.patients(ROWS, blank=0)
Y = pd.Series(LABELS, name="status")
SORTED = X.sort_values("age")
ORDER = SORTED.index.to_numpy()


def assert_same(found, expected):
    for a, b in zip((*found.train, *found.validation), (*expected.train, *expected.validation), strict=True):
        np.testing.assert_array_equal(a, b)
    np.testing.assert_array_equal(found.groups, expected.groups)


@pytest.mark.parametrize(
    "index",
    [X.index, pd.Index([f"p{i}" for i in range(ROWS)]), pd.MultiIndex.from_product([range(ROWS // 2), ["a", "b"]])],
    ids=["count", "text", "levels"],
)
def test_labels_groups_and_validation_are_paired_by_the_index(index):
    groups = np.arange(ROWS) // 3
    x, y = X.set_axis(index).iloc[ORDER], Y.set_axis(index)
    expected = prepared(SORTED, LABELS[ORDER], groups=groups[ORDER])
    assert_same(prepared(x, y.to_frame(), groups=pd.Series(groups, index)), expected)
    assert_same(prepared(X, Y, validation=(x, y)), prepared(X, Y, validation=(SORTED, LABELS[ORDER])))
    found = labelled_table(expected.schema, expected.classes, x, y, "The rows")[1]
    assert [expected.classes[k] for k in found] == LABELS[ORDER].tolist()


def test_rows_or_labels_with_no_index_of_their_own_are_paired_by_position(tmp_path):
    expected = prepared(SORTED, LABELS[ORDER]).train.y
    for x in (SORTED.to_numpy(), pl.from_pandas(SORTED), saved(tmp_path, SORTED)):
        np.testing.assert_array_equal(prepared(x, Y[ORDER]).train.y, expected)
    for y in (pl.Series(LABELS[ORDER]), pd.Series(LABELS[ORDER])):
        np.testing.assert_array_equal(prepared(SORTED.set_axis(ORDER + 5), y).train.y, expected)


@pytest.mark.parametrize(
    ("rows", "labels", "message"), [(ORDER + 1, ORDER + 2, "lacks the row 1"), (ORDER // 2, X.index // 2, "repeats")]
)
def test_indices_that_cannot_be_paired_are_refused(rows, labels, message):
    with pytest.raises(rafa.InputError, match=message):
        prepared(X.set_axis(rows), Y.set_axis(labels))


def test_a_level_of_the_index_is_found_by_its_name():
    table = X.assign(status=Y, patient=np.arange(ROWS) // 3)
    expected = prepared(table, "status", groups="patient")
    assert_same(prepared(table.set_index(["patient", "status"]), "status", groups="patient"), expected)
    np.testing.assert_array_equal(expected.schema.encode(X.set_index("age")), expected.schema.encode(X))


def test_what_is_masked_is_blank():
    x = np.ma.masked_greater(X.drop(columns="ward").to_numpy(), 55)
    y = np.ma.masked_equal(LABELS, "gout")
    found = prepared(x, y)
    assert_same(found, prepared(x.filled(np.nan), np.where(y.mask, None, LABELS)))
    assert found.classes == ["fine", "flu"] and np.isnan(found.schema.encode_feature(0, np.ma.masked)).all()


@pytest.mark.parametrize(("fitted", "later"), [("f8", "f4"), ("f4", "f8"), ("f8", "Float32")])
def test_float32_changes_no_blank_and_no_category(fitted, later):
    table = pd.DataFrame({"x": X.age.where(X.age < 55, -999.9), "dose": np.resize([0.1, 0.3, -999.9], ROWS)})
    schema = prepared(table.astype(fitted), Y, blanks=["-999.9"], categorical="dose").schema
    encoded = schema.encode(table.astype(later))
    np.testing.assert_array_equal(np.isnan(encoded), table == -999.9)
    np.testing.assert_allclose(encoded, schema.encode(table.astype(fitted)), atol=1e-3)
    assert np.isnan(schema.encode_feature(0, np.float32(-999.9))).all()


def test_a_duration_is_its_seconds_in_any_unit_file_or_saved_case(tmp_path):
    seconds = np.arange(ROWS) * 5000.0
    table = pd.DataFrame({"wait": pd.to_timedelta(seconds, "s")}).mask(np.arange(ROWS)[:, None] == 5)
    seconds[5] = np.nan
    schema = prepared(table, Y).schema
    arrow = table.convert_dtypes(dtype_backend="pyarrow")
    for rows in (
        table.astype("m8[ms]"),
        table.astype(object),
        arrow,
        pl.from_pandas(table),
        saved(tmp_path, table.assign(n=1)),
    ):
        np.testing.assert_allclose(values(schema, rows).wait, seconds, atol=0.1)
    for value in (datetime.timedelta(hours=2), np.timedelta64(7200 * 10**9, "ns")):
        assert schema.encode_feature(0, json.loads(json.dumps(plain(value)))) == schema.encode_feature(0, 7200)


@pytest.mark.parametrize(
    "names",
    [
        pd.MultiIndex.from_product([["a", "b"], [1, 2]]),
        pd.date_range("2031-01-01", periods=4),
        pd.interval_range(0, 4),
        [30, 10, 0.5, "y"],
        [True, b"b", datetime.date(2031, 1, 1), datetime.time(8)],
    ],
    ids=range(5),
)
def test_names_of_any_type(names):
    table = X[["age", "iron", "salt"]].assign(y=Y).set_axis(names, axis=1)
    found = prepared(table, names[3], {names[1]: 2, names[0]: 1}, known=[names[0]])
    assert len(set(json.loads(json.dumps(found.schema.features)))) == 2
    np.testing.assert_allclose(values(found.schema, table.iloc[:, ::-1]).iloc[:, :2], X[["age", "iron"]], 1e-4)


@pytest.mark.parametrize(
    ("table", "target", "options", "kept", "said"),
    [
        (X.assign(c=Y), LABELS, {}, False, "Left out the column 'c': it is a copy"),
        (X.assign(c=Y.str.upper()), Y[ORDER], {}, False, "it is a copy"),
        (X.assign(c=(Y == "flu") * 1.0), LABELS == "flu", {}, False, "it is a copy"),
        (X.assign(c=X.age**2), (X.age**2).to_numpy("f4"), {}, False, "it is a copy"),
        (X.assign(status=Y, status_code=Y.factorize()[0]), "status", {}, False, "it is a copy"),
        (X.assign(c=Y.factorize()[0]), Y, {}, True, "matches the target one to one"),
        (X.assign(c=Y), LABELS, {"costs": {"age": 1, "c": 90}}, True, "is a copy of the target. If"),
        (X.assign(c=["x", *LABELS[1:]]), LABELS, {}, True, ""),
    ],
    ids=range(8),
)
def test_a_copy_of_the_target_is_left_out(caplog, table, target, options, kept, said):
    schema = prepared(table, target, **options).schema
    assert (table.columns[-1] in schema.features) == kept and said in caplog.text
