"""Past records, in which tests were not ordered and numbers were mistyped."""

import re

import numpy as np
import pandas as pd
import pytest

import rafa_jax as rafa
from tests.data.tables.reading import prepared

COSTS = pd.DataFrame(
    [("age", 0, None), ("screen", 1, None), ("assay", 5, None), ("index", 0, "assay")],
    columns=["feature", "cost", "requires"],
)


def records(rows, seed):
    """Whole rows, and the same with the assay mostly ordered after a high screen. Age is sometimes just unknown."""
    rng = np.random.default_rng(seed)
    y = rng.random(rows) < 0.3
    screen = rng.normal(y)
    assay = rng.normal(screen + 2 * y)
    whole = pd.DataFrame(
        {"age": rng.uniform(20, 80, rows), "screen": screen, "assay": assay, "index": 2 * assay, "y": y}
    )
    whole.loc[rng.random(rows) < 0.1, "age"] = np.nan
    recorded = whole.copy()
    recorded.loc[rng.random(rows) > np.where(screen > 0.5, 0.9, 0.25), ["assay", "index"]] = np.nan
    return whole, recorded


def training_table(found):
    return found.schema.decode(found.train.x).assign(y=found.train.y)


def test_drawn_results_are_spread_as_the_true_ones_in_each_class():
    whole, recorded = records(4000, 0)
    table = training_table(prepared(recorded, costs=COSTS))
    assert table.assay.notna().all() and table.age.isna().mean() == pytest.approx(0.1, abs=0.02)
    np.testing.assert_allclose(table["index"], 2 * table.assay, atol=1e-3)
    ours, true, seen = (each.groupby("y").assay.agg(["mean", "std"]).to_numpy() for each in (table, whole, recorded))
    np.testing.assert_allclose(ours, true, atol=0.1)
    assert np.abs(seen - true).max() > 0.25


@pytest.mark.parametrize(
    "options",
    [
        {"costs": None},
        {"costs": COSTS, "unobtainable": True},
        {"costs": COSTS, "unobtainable": ["Assay"]},
        {"costs": COSTS, "informative_blanks": True},
        {"costs": COSTS.assign(cost=[0, 1, 0, 0])},
    ],
)
def test_any_other_blank_stays_blank(options):
    recorded = records(400, 0)[1]
    share = training_table(prepared(recorded, **options)).assay.isna().mean()
    assert share == pytest.approx(recorded.assay.isna().mean(), abs=0.05)


def test_an_unknown_name_is_refused():
    with pytest.raises(rafa.InputError, match="unobtainable names 'asay'.*'assay'"):
        prepared(records(100, 0)[1], costs=COSTS, unobtainable=["asay"])


def test_a_kind_of_patient_that_never_had_a_test_is_named(caplog):
    recorded = records(1000, 0)[1]
    prepared(recorded, costs=COSTS)
    assert "cannot tell" not in caplog.text
    recorded.loc[recorded.age < 40, ["assay", "index"]] = np.nan
    prepared(recorded, costs=COSTS)
    ((rows, age),) = re.findall(r"none of the (\d+) rows where age is at most ([\d.]+) had 'assay'", caplog.text)
    assert (int(rows), float(age)) == pytest.approx(((recorded.age < 40).sum(), 40), rel=0.02)


def pulses(rng):
    return pd.DataFrame({"pulse": rng.normal(75, 10, 600).round(1), "y": rng.random(600) < 0.5})


@pytest.mark.parametrize("typos", [[9999], [720, 8100, -999], [999] * 6])
def test_a_typo_is_named_and_left_out(typos, caplog):
    table = pulses(np.random.default_rng(0))
    table.loc[: len(typos) - 1, "pulse"] = typos
    found = prepared(table)
    assert np.isnan(found.train.x).sum() + np.isnan(found.validation.x).sum() == len(typos)
    assert f"holds {typos[0]}" in caplog.text and 40 < found.schema.columns[0].knots[[0, -1]].mean() < 110


def test_the_marker_of_a_rare_class_and_a_long_tail_are_no_typos():
    rng = np.random.default_rng(0)
    table = pulses(rng).assign(y=np.arange(600) < 8, skewed=rng.lognormal(0, 3, 600))
    table.loc[:7, "pulse"] *= 50
    found = prepared(table)
    assert not np.isnan(found.train.x).any() and not np.isnan(found.validation.x).any()
