"""`rafa predict` reads a file in parts, and answers as if it had read it whole."""

import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rafa_jax as rafa
from rafa_jax._src.apps.cli.main import main
from rafa_jax._src.data.tables import layout
from rafa_jax._src.data.tables.files import read_parts
from tests import clinic
from tests.data.tables.reading import prepared, saved, table_of
from tests.helpers import Teacher

ROWS = clinic.patients(70, 1)[0].round(2).assign(id=range(70))
SCHEMA = prepared(table_of(a=[0.5, 9000.5, 3], b=[0.5, 2.5, 1]).infer_objects()).schema
CELLS = st.sampled_from(["1.200", "1,200", "2.125", "0.5", "0,5", "7", "", "x", "1.200,5"])


@pytest.fixture(autouse=True, scope="module")
def short_parts():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(layout, "_PART_ROWS", 10)
        yield


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("streaming")
    rafa.fit(*clinic.patients(200), budget=2, known=["age"], method=Teacher()).save(folder / "model")
    return folder


@pytest.fixture
def predict(folder, capsys):
    def predict(path, status=0):
        assert main(["predict", str(folder / "model"), str(path), "--keep", "id"]) == status
        return capsys.readouterr()

    return predict


@pytest.mark.parametrize("kind", ["csv", "parquet", "xlsx"])
def test_the_answers_are_those_of_the_whole_table_and_notices_come_once(folder, predict, caplog, kind):
    rows = ROWS.assign(ward=ROWS.ward.mask(ROWS.id % 7 == 0, "moon"))
    with_totals = pd.concat([rows, rows.sum(numeric_only=True).to_frame().T.assign(ward="Total")], ignore_index=True)
    path = folder / f"rows.{kind}"
    getattr(with_totals, f"to_{kind.replace('xlsx', 'excel')}")(path, index=False)
    output = pd.read_csv(io.StringIO(predict(path).out))
    assert caplog.text.count("'moon'") == caplog.text.count("holds the totals") == 1
    expected = rafa.load(folder / "model").acquire(rows)
    assert output.id.tolist() == rows.id.tolist() and output.prediction.tolist() == expected.prediction.tolist()
    np.testing.assert_allclose(output.probability, expected.probabilities.max(1), atol=1e-5)


@pytest.mark.parametrize(("line", "message"), [("old,,,,,,,1", "row 57, column 'age'"), ("1,2", "row 57 has 2 cells")])
def test_answers_come_before_the_end_is_read_and_an_error_names_its_row(folder, predict, line, message):
    lines = ROWS.to_csv(index=False).splitlines()
    output = predict(saved(folder, "\n".join([*lines[:5], "", *lines[5:55], line, *lines[55:]])), status=2)
    answers = output.out.count("\n") - 1
    assert answers >= 40 and message in output.err and f"only the first {answers} answers" in output.err


@given(st.lists(st.tuples(CELLS, CELLS), min_size=2, max_size=4), st.sampled_from(",;\t"))
def test_a_decimal_mark_is_settled_by_the_whole_file(folder, rows, delimiter):
    table = pd.DataFrame(np.repeat(rows, 10, 0), columns=["a", "b"]).assign(n=1)
    path = saved(folder, table, sep=delimiter)
    np.testing.assert_array_equal(np.concatenate(list(map(SCHEMA.encode, read_parts(path)))), SCHEMA.encode(path))
