"""The rules that users rely on, under random prices, fees, prerequisites, blanks and budgets.

Money is drawn in tenths. Every price list has the unit and the shapes of the clinic's, so nothing compiles again.
"""

from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import rafa_jax as rafa
from tests import clinic
from tests.model.test_rules import KINDS, SLOW_KINDS, bought, build

FEATURES = list(clinic.COLUMNS)
EVERY_KIND = [pytest.param(kind, marks=[pytest.mark.slow] * (kind in SLOW_KINDS)) for kind in KINDS]


class PriceList(NamedTuple):
    cost: dict
    fee: int
    sharing: set
    requires: dict

    def bill(self, names):
        return sum(self.cost[name] for name in names) + self.fee * bool(self.sharing & set(names))

    def model(self, kind, tenth=0.1):
        model = build(kind)
        prices = rafa.make_prices(
            [self.cost[name] * tenth for name in FEATURES],
            columns=[row[row >= 0].tolist() for row in np.asarray(model.agent.prices.columns)],
            fees=[(self.fee * tenth, [FEATURES.index(name) for name in self.sharing])],
            requires=[[FEATURES.index(other) for other in self.requires.get(name, ())] for name in FEATURES],
        )
        return model._with(agent=model.agent.replace(prices=prices))


@st.composite
def price_lists(draw, chained=False):
    """One feature costs a tenth, and one requires two others. If `chained`, a further one requires that."""
    first, second, third, fourth, fifth, sixth = draw(st.permutations(FEATURES))
    some_roots = st.sets(st.sampled_from([first, second, third]), max_size=2)
    requires = {fourth: {first, second}, fifth: draw(some_roots), sixth: {fourth} if chained else draw(some_roots)}
    cost = {name: draw(st.integers(0, 9)) for name in FEATURES} | {draw(st.sampled_from(FEATURES)): 1}
    return PriceList(cost, draw(st.integers(1, 9)), draw(st.sets(st.sampled_from(FEATURES), min_size=1)), requires)


def patients(seed, blank):
    return clinic.patients(12, seed, blank)[0]


TABLES = st.builds(patients, st.integers(0, 999), st.sampled_from([0.25, 0.0, 0.6]))
BUDGETS = st.sampled_from([20, 11, 60, 3, 7, 15, 30, 1, 0])  # Hypothesis favours the first.


def is_blank(row, name):
    return row[clinic.COLUMNS[name]].isna().all()


def assert_legal_and_billed(prices, model, table, budget):
    result = model.acquire(table, budget / 10)
    for number, row in table.iterrows():
        names = bought(model, result.order[number])
        assert len(set(names)) == len(names) and not any(is_blank(row, name) for name in names)
        assert all(prices.requires.get(name, set()) <= set(names[:i]) for i, name in enumerate(names))
        assert result.spent[number] == prices.bill(names) / 10 <= budget / 10
        left = [name for name in FEATURES if name not in names and prices.requires.get(name, set()) <= set(names)]
        could_buy = any(not is_blank(row, name) and prices.bill([*names, name]) <= budget for name in left)
        assert result.stop_reason[number] == "not_worth_it" or not could_buy


@pytest.mark.parametrize("kind", EVERY_KIND)
@settings(max_examples=10)
@given(price_lists(), TABLES, BUDGETS)
def test_purchases_are_legal_and_billed_as_by_hand(kind, prices, table, budget):
    assert_legal_and_billed(prices, prices.model(kind), table, budget)


@given(price_lists(chained=True), TABLES, st.integers(0, 60))
def test_so_they_are_along_a_chain_of_prerequisites(prices, table, budget):
    assert_legal_and_billed(prices, prices.model("own_own"), table, budget)


@pytest.mark.parametrize("kind", EVERY_KIND)
@settings(max_examples=5)
@given(price_lists(), TABLES, BUDGETS, st.sampled_from([1e30, "junk", -3.0]))
def test_a_batch_answers_as_live_cases_do_whatever_the_cells_that_they_never_ask_for(
    kind, prices, table, budget, noise
):
    model = prices.model(kind)
    result, blanked, noisy = model.acquire(table, budget / 10), table.astype(object), table.astype(object)
    for i, row in table[:5].iterrows():
        case = clinic.step_by_step(model.start(budget / 10), row)
        assert [entry.feature for entry in case.history if entry.kind == "bought"] == bought(model, result.order[i])
        assert (case.spent, case.stop_reason) == (result.spent[i], result.stop_reason[i])
        assert case.prediction == result.prediction[i]
        np.testing.assert_allclose(case.probabilities, result.probabilities[i], atol=1e-4)
        assert case.ood_score == pytest.approx(result.ood_score[i], abs=1e-3)
        asked = {entry.feature for entry in case.history}
        hidden = [column for name in FEATURES if name not in asked for column in clinic.COLUMNS[name]]
        blanked.loc[i, hidden], noisy.loc[i, hidden] = np.nan, noise
    for other in (model.acquire(blanked, budget / 10), model.acquire(noisy, budget / 10)):
        for field in ("order", "probabilities", "spent", "ood_score", "is_ood", "stop_reason"):
            np.testing.assert_array_equal(getattr(other, field), getattr(result, field))


@given(
    price_lists(),
    TABLES,
    st.integers(0, 40),
    st.sets(st.sampled_from(FEATURES), max_size=4),
    st.sampled_from([1.0, 0.9, 0.6, 0.4]),
    st.sampled_from([1e6, 3, 0.01]),
)
def test_known_features_are_free_and_a_case_stops_for_the_first_reason_that_applies(
    prices, table, budget, known, confidence, error_cost
):
    row = table.iloc[0]
    values = {name: clinic.value(row, name) for name in sorted(known)}
    case = prices.model("greedy_mixture").start(budget / 10, values, confidence=confidence, error_cost=error_cost)
    while True:
        asked = {entry.feature for entry in case.history}
        had = {name for name in asked if not is_blank(row, name)}
        offered = [name for name in FEATURES if name not in asked and prices.requires.get(name, set()) <= had]
        affordable = [name for name in offered if prices.bill([*had - known, name]) <= budget]
        reasons = {
            "confident": case.probabilities.max() >= confidence,
            "exhausted": not offered,
            "budget": not affordable,
        }
        applying = [reason for reason, applies in reasons.items() if applies]
        assert case.spent == prices.bill(had - known) / 10
        assert case.stop_reason in (applying[:1] or [None, "not_worth_it"])
        if case.stop_reason is not None:
            return
        assert case.next_feature in affordable
        case = case.observe(case.next_feature, clinic.value(row, case.next_feature))


@pytest.mark.parametrize("kind", ["greedy_mixture", pytest.param("actor_flow", marks=pytest.mark.slow)])
@settings(max_examples=15)
@given(price_lists(), TABLES, BUDGETS, st.integers(1, 30))
def test_the_currency_changes_no_decision(kind, prices, table, budget, error_cost):
    plain = prices.model(kind).acquire(table, budget / 10, error_cost=error_cost)
    scaled = prices.model(kind, 0.1 / 3).acquire(table, budget / 30, error_cost=error_cost / 3)
    for field in ("order", "prediction", "stop_reason"):
        np.testing.assert_array_equal(getattr(scaled, field), getattr(plain, field))
    np.testing.assert_allclose(scaled.spent, plain.spent / 3)


@pytest.mark.parametrize("kind", ["greedy_mixture", pytest.param("linear_logistic", marks=pytest.mark.slow)])
@settings(max_examples=8)
@given(price_lists(), st.integers(0, 999), st.sets(st.integers(0, 28), min_size=3, max_size=3))
def test_a_curve_is_acquire_at_each_budget(kind, prices, seed, budgets):
    model, (table, labels) = prices.model(kind), clinic.patients(40, seed)
    curve = rafa.evaluate(model, table, labels, budgets=[budget / 10 for budget in sorted(budgets)]).curve
    results = [model.acquire(table, budget) for budget in curve["budget"]]
    assert curve["accuracy"] == [(result.prediction == labels).mean() for result in results]
    assert curve["spent"] == pytest.approx([result.spent.mean() for result in results])
