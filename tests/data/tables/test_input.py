import numpy as np
import pandas as pd
import pytest

import rafa_jax as rafa
from rafa_jax._src.data.splitting import hold_out
from rafa_jax._src.data.tables.kinds import fit_schema
from rafa_jax._src.train.driver import Driver
from tests import clinic

ROWS, Y = clinic.patients(150)
TABLE = ROWS.assign(illness=Y)


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (TABLE, {"target": "ilness"}, "Did you mean 'illness'"),
        (TABLE.assign(illness="flu"), {}, "only one class"),
        (TABLE, {"target": "iron", "regression": False}, "continuous"),
        (TABLE, {"regression": True}, "in a column of numbers"),
        (TABLE.assign(illness=2.5), {"regression": True}, "always 2.5"),
        (TABLE, {"target": "iron", "confidence": 0.9}, "give tolerance"),
        (TABLE, {"target": "iron", "error_cost": [[0, 1], [1, 0]]}, "one unit of the target"),
        (TABLE, {"target": "iron", "coverage": 90}, "share between 0 and 1"),
        (TABLE, {"target": "iron", "sensitivity": {1: 0.9}}, "is for classes"),
        (TABLE, {"tolerance": 1}, "for a numeric target"),
        (TABLE, {"coverage": 0.8}, "for a numeric target"),
        (TABLE, {"sensitivity": {"pox": 0.9}}, "no class"),
        (TABLE, {"sensitivity": {"flu": 1}}, "share between 0 and 1"),
        (TABLE, {"sensitivity": 0.9}, "least recall"),
        (TABLE, {"known": ["agee"]}, "Did you mean 'age'"),
        (TABLE, {"charge_blanks": "no"}, "True or False"),
        (TABLE.assign(illness=[f"p{i}" for i in range(150)]), {}, "150 classes"),
        (TABLE.rename(columns={"salt": "Iron"}), {}, "duplicate columns"),
        (TABLE.assign(salt=[np.inf, *np.linspace(0, 1, 149)]), {}, "Row 0, column 'salt' holds an infinite"),
        (TABLE.assign(salt=["1..5", *map(str, np.linspace(0, 1, 149))]), {}, "'1..5', in a column of numbers"),
        (TABLE.assign(salt=[f"({i}.5)" if i % 2 else f"{i}.5" for i in range(150)]), {}, r"'\(1.5\)', in a column"),
        (TABLE.assign(salt=[f"{i / 2}%" for i in range(150)]), {}, "'0.0%', in a column of numbers"),
        (TABLE[:10], {}, "only 10 labelled rows"),
        (TABLE[["illness"]], {}, "no usable feature"),
        (TABLE, {"costs": {"zinc": 1}}, "matches no feature column"),
        (TABLE, {"costs": [1, 2]}, "one for each column"),
        (TABLE, {"budget": -1}, "0 or more"),
        (TABLE, {"error_cost": {"flu": {"flu": 0}}}, "no row for class 'fine'"),
        (TABLE, {"policy": "best"}, "policy cannot be 'best'.*'greedy'"),
        (TABLE, {"validation": TABLE.assign(illness="pox")}, "'pox'"),
        (ROWS, {"target": Y[:-1]}, "one label for each row"),
    ],
    ids=range(31),
)
def test_bad_input_is_refused_in_one_line_before_training(monkeypatch, table, options, message):
    monkeypatch.delattr(Driver, "run")
    with pytest.raises(rafa.InputError, match=message) as caught:
        rafa.fit(table, **({"target": "illness"} | options))
    assert "\n" not in str(caught.value)


def test_identifiers_are_left_out_and_measurements_are_not(caplog):
    rng = np.random.default_rng(0)
    ids = {
        "row": rng.permutation(150),
        "name": [f"P-{i}" for i in range(150)],
        "patient_id": rng.permutation(10**5)[:150],
    }
    schema, _ = fit_schema(ROWS.assign(**ids, income=rng.permutation(10**5)[:150]), None, None)
    assert schema.features == (*ROWS, "income") and caplog.text.count("identifier") == 3


def test_spellings_of_one_value_encode_alike_and_a_new_category_gets_its_own_code():
    table = pd.DataFrame({"smokes": ["Yes", "no", "yes ", "No"] * 5, "flag": [0, 1] * 10, "grade": ["1", "2b"] * 10})
    schema, _ = fit_schema(table, None, None)
    encoded = schema.encode(
        pd.DataFrame({" GRADE": [1.0, "1", "3"], "Smokes": [True, "Y", "maybe"], "flag": ["yes", 1, "?"]})
    )
    np.testing.assert_array_equal(encoded[0], encoded[1])
    np.testing.assert_array_equal(encoded[0], schema.encode(table.assign(flag=1))[0])
    np.testing.assert_array_equal(encoded[2], [2, np.nan, 2])


def test_skewed_sparse_huge_and_constant_numbers_encode_in_order_and_in_range():
    rng = np.random.default_rng(0)
    values = np.sort(rng.lognormal(0, 4, 500))
    table = pd.DataFrame({"skewed": values, "sparse": values * (values > 500), "huge": values * 1e290, "constant": 3.0})
    encoded = fit_schema(table, None, None)[0].encode(table)
    assert (np.diff(encoded, axis=0) >= 0).all() and encoded[:, 0].std() > 0.5
    # The five greatest lie around the last knot, which is their mean.
    assert np.abs(encoded[:-5]).max() < 4 and encoded.max() < 4 + 2 * 4


def test_a_rare_class_stays_in_training():
    y = np.array([0] * 100 + [1] * 48 + [2] * 2)
    train, held = hold_out(np.random.default_rng(0), y)
    assert np.bincount(y[held], minlength=3).tolist() == [20, 9, 0] and sorted([*train, *held]) == list(range(150))
