import numpy as np
import pandas as pd
import polars as pl
import pytest

import rafa_jax as rafa
from rafa_jax._src.data.rules import Rules
from rafa_jax._src.data.tables.inputs import Declarations
from rafa_jax._src.data.tables.price_list import Item, read_price_list
from tests.data.tables.reading import saved

COLUMNS = ["age", "T3", "ecg_1", "ecg_2", "notes"]
ITEMS = [
    Item("age", 1.0, ("age",)),
    Item("T3", 9.31, ("T3",), ("age",), (("draw", 2.1),)),
    Item("ECG", 1200.5, ("ecg_1", "ecg_2"), ("age", "T3")),
]


@pytest.mark.parametrize(
    "text",
    [
        "feature,cost,fee_name,fee,requires,columns\nage,1\nT3,9.31,draw,2.10,age\nECG,1200.5,,,age & T3,ecg_*\n",
        "Feature , COST,Fee name,Fee,Requires,Columns\n"
        'ECG,"$1,200.50",,,AGE&t3,ecg_2 & ecg_1\n Age,$1.00,n/a,,,\nt3,$9.31,Draw,$2.10,age,\n',
        "Prices\ncolumns;cost;feature;fee;fee_name;requires\n"
        ";1 €;age;;;\n;9,31 €;T3;2,10 €;draw;age\necg*;1.200,50 €;ECG;;;age & T3\n",
    ],
)
def test_price_lists_as_people_write_them(tmp_path, caplog, text):
    (tmp_path / "costs.csv").write_text(text, encoding="utf-8")
    assert read_price_list(tmp_path / "costs.csv", COLUMNS) == ITEMS
    assert "does not mention them: notes" in caplog.text


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("agee,1", "matches no feature column. Did you mean 'age'"),
        ("age,-1", "0 or more"),
        ("age,inf", "finite"),
        ("age,", "no cost"),
        ("age,cheap", "row 2, column 'cost' holds 'cheap'"),
        ("age,$1\nT3,€2", "currencies"),
        ("age,1\nAge,2", "twice"),
        ("age,1,,,T3\nT3,1,,,age", "cycle"),
        ("age,1,,,T4", "not listed"),
        ("age,1,draw,2\nT3,1,draw,3", "two amounts"),
        ("age,1,,2", "no fee_name"),
        ("age,1,draw", "no amount"),
        ("age,1,draw,2\nTotal,1,,2", "row 3: 'Total' .* looks like a row of totals"),
        ("age,1\nSUBTOTAL:,1\nT3,2", "row 3: 'SUBTOTAL:' .* looks like a row of totals"),
        ("age,1,,,#REF!", "row 2, column 'requires' holds the spreadsheet error"),
        ("age,<5", "row 2, column 'cost' holds '<5'"),
        ("age,1\nall,1,,,,*", "both 'age' and 'all'"),
    ],
)
def test_bad_price_lists_are_refused(tmp_path, rows, message):
    (tmp_path / "costs.csv").write_text(f"feature,cost,fee_name,fee,requires,columns\n{rows}\n", encoding="utf-8")
    with pytest.raises(rafa.InputError, match=message):
        read_price_list(tmp_path / "costs.csv", COLUMNS)


@pytest.mark.parametrize(
    ("text", "price"),
    [
        ("feature;cost\nage;0,50 €\nT3;2.400 €", 2400),
        ('feature,cost\nage,$0.50\nT3,"$2,400"', 2400),
        ("feature;cost\nage;1\nT3;2 400 kr", 2400),
        ("feature;cost\nage;1\nT3;CHF 2'400", 2400),
        ("feature,cost\nage,1\nT3,2.125", 2.125),
        ("feature;cost\nage;1\nT3;2.400 €", None),
        ("feature;cost\nage;1\nT3;2,400", None),
        ("feature\tcost\nT3\t2.400", None),
        ("feature,cost\nT3,2.400 €", None),
        ("feature,cost\nage,30\nT3,2.400", None),
        ('feature,cost\nT3,"£2,400"', None),
    ],
)
def test_a_price_is_read_rightly_or_said_to_read_two_ways(tmp_path, text, price):
    if price is None:
        with pytest.raises(rafa.InputError, match="column 'cost' holds '2.400', which reads two ways"):
            read_price_list(saved(tmp_path, text), COLUMNS)
    else:
        assert read_price_list(saved(tmp_path, text), COLUMNS)[-1].cost == price


def test_the_declared_mark_settles_a_price(tmp_path):
    path = saved(tmp_path, "feature;cost\nT3;2.400 €")
    assert read_price_list(path, COLUMNS, Declarations(decimal=","))[0].cost == 2400


def test_price_lists_in_memory():
    prices = {"feature": ["T3", "age"], "cost": np.array([0.1, 2], np.float32)}
    for costs in (pd.DataFrame(prices), pl.DataFrame(prices), pl.DataFrame(prices).to_arrow(), {"T3": 0.1, "age": 2}):
        assert read_price_list(costs, COLUMNS) == [Item("age", 2, ("age",)), Item("T3", 0.1, ("T3",))]


@pytest.mark.parametrize(
    "text",
    [
        "truth;ok;sick\nok;0;30,25\nsick;7.000;0",
        "sick,truth,ok\n30.25,ok,0\n0,sick,7000",
        'truth,ok,sick\nok,0,$30.25\nsick,"$7,000",0',
        "Costs of errors\n\n;SICK;Ok\nsick;;7.000 €\nok;30,25 €;\n",
    ],
)
def test_all_cells_of_an_error_cost_table_settle_its_decimal_mark(tmp_path, text):
    assert Rules.of(["ok", "sick"], 1, saved(tmp_path, text)).error_cost == ((0, 30.25), (7000, 0))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("truth;ok;sick\nok;0;30\nsick;7.000;0", "row sick, column 'ok' holds '7.000', which reads two ways"),
        ("truth,ok,sick\nok,0,$30\nsick,€70,0", "currencies"),
        ("truth,ok,sick\nok,0,30\nOK,70,0", "more than one row"),
        ("truth,ok,sick\nok,0\nsick,70,0", "answering 'sick' for 'ok'"),
    ],
)
def test_bad_error_cost_tables_are_refused(tmp_path, text, message):
    with pytest.raises(rafa.InputError, match=message):
        Rules.of(["ok", "sick"], 1, saved(tmp_path, text))


@pytest.mark.parametrize("classes", [["BB", "Bb"], ["07", "7"], [0, 1]])
def test_error_costs_are_matched_by_class_in_every_kind_of_table(tmp_path, classes):
    first, second = map(str, classes)
    columns = {"truth": [second, first], second: [0, 3], first: [8, 0]}
    for table in (saved(tmp_path, pd.DataFrame(columns)), pd.DataFrame(columns), pl.DataFrame(columns)):
        assert Rules.of(classes, 1, table).error_cost == ((0, 3), (8, 0))


def test_tests_may_be_named_like_a_total_or_a_blank(tmp_path):
    path = saved(tmp_path, "feature,cost,requires,columns\nNa,1\nTotal protein,2,Na\nTotal panel,3,NA,ecg*\n")
    items = read_price_list(path, ["Na", "total protein", "ecg_1"])
    assert [(item.cost, item.requires) for item in items] == [(1, ()), (2, ("Na",)), (3, ())]
