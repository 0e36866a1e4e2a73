"""Blanks that are charged for or are evidence, and features that are at hand from the start."""

import jax
import numpy as np
import pytest

import rafa_jax as rafa
from tests import clinic
from tests.helpers import Teacher


def patients(rows, seed):
    """Salt tells nothing, but it is seldom measured in flu."""
    table, y = clinic.patients(rows, seed)
    missing = np.random.default_rng(seed + 9).random(rows) < np.where(y == "flu", 0.9, 0.05)
    return table.assign(salt=table.salt.fillna(0.0).mask(missing)), y


ROWS = patients(40, 1)[0]


@pytest.fixture(scope="module")
def model():
    options = {"charge_blanks": True, "informative_blanks": True, "known": ["ward"], "method": Teacher()}
    return rafa.fit(*patients(900, 0), costs=clinic.COSTS.drop(index=1), budget=2.0, **options)


@pytest.mark.slow
def test_every_feature_asked_for_is_billed_within_the_budget(model):
    result = model.acquire(ROWS, 1.5)
    blanks = 0
    for i, row in ROWS.iterrows():
        case = clinic.step_by_step(model.start(1.5), row)
        first, *asked = [entry.feature for entry in case.history]
        assert first == "ward" and asked == [model.features[j] for j in result.order[i] if j >= 0]
        assert case.spent == result.spent[i] == pytest.approx(clinic.bill(asked)) and case.spent <= 1.5
        np.testing.assert_allclose(case.probabilities, result.probabilities[i], atol=1e-4)
        blanks += sum(entry.kind == "blank" and entry.price > 0 for entry in case.history)
    assert blanks > 10


@pytest.mark.slow
def test_a_rollout_bills_as_a_batch_does(model):
    scanned = jax.vmap(rafa.rollout, (None, None, 0, None))(jax.random.key(0), model.agent, model.encode(ROWS), 1.5)
    np.testing.assert_allclose(scanned.spent[:, -1] / 10, model.acquire(ROWS, 1.5).spent)


@pytest.mark.slow
def test_a_blank_is_evidence_and_a_skip_is_not(model):
    case = model.start(known={"ward": "north"})
    blank, skipped = case.observe("salt", None), case.skip("salt")
    assert blank.probabilities[1] > 0.7 > 0.4 > case.probabilities[1] and blank.spent == 0.8
    assert skipped.spent == 0 and (skipped.probabilities == case.probabilities).all()
    with pytest.raises(rafa.InputError, match="requires 'salt'"):
        blank.observe("iron", 1.0).observe("ratio", 1.0)
    for each in (blank, skipped, model.start(known={"ward": "north", "salt": None})):
        again = model.resume(each.to_json())
        assert again.history == each.history and (again.probabilities == each.probabilities).all()


@pytest.mark.slow
def test_a_blank_that_is_not_asked_for_changes_nothing(model):
    result = model.acquire(ROWS, 0.1)
    other = model.acquire(ROWS.assign(salt=np.nan, iron=1.0, scan_left=np.nan), 0.1)
    np.testing.assert_array_equal(other.probabilities, result.probabilities)


@pytest.mark.slow
def test_a_fixed_panel_is_billed_by_the_same_rule(model):
    prices = model.agent.prices
    _, bills = prices.bills(model.encode(ROWS), np.ones(6, bool))
    expected = [clinic.bill(["age", "iron", "salt"] + ["scan"] * (not np.isnan(age))) for age in ROWS.age]
    np.testing.assert_allclose(bills * prices.unit, expected)


@pytest.mark.slow
def test_a_feature_known_at_fit_comes_first_under_any_rule(model):
    assert model.schema["ward"]["known"] and model.schema["ward"]["price"] == 0
    assert model.start(0).next_feature == "ward"
    assert len(np.unique(model.acquire(ROWS, 0).probabilities[:, 0])) == 4  # Three wards, and a blank.
    with pytest.raises(rafa.InputError, match="'ward' to be known"):
        model.start().observe("age", 50)
