"""Rounds, mandatory tests and amended values, in a batch, a scan, the environment and a live case."""

import functools
import json

import jax
import numpy as np
import pytest

import rafa_jax as rafa
from rafa_jax._src.data.rules import Rules
from tests import clinic
from tests.model.test_rules import KINDS, ROWS, bought, build

WHOLE = clinic.patients(60, seed=1, blank=0)[0]


@functools.cache
def in_rounds(kind="own_own", rounds=2, budget=2.8, mandatory=None):
    """The policy of `own_own` wants the dearest test."""
    model = build(kind)
    if mandatory:
        model = model.with_costs(clinic.COSTS.assign(mandatory=clinic.COSTS.feature == mandatory))
    return model._with(agent=model.agent.replace(detector=None), rules=Rules(budget, rounds=rounds))


def by_round(model, result, row):
    pairs = list(zip(result.order[row], result.round[row], strict=True))
    return [{model.features[i] for i, r in pairs if r == number} - {"ratio"} for number in range(model._rules.rounds)]


def followed(case, row, arrange=reversed):
    waits = 0
    while ordered := case.next_features:
        waits += ordered != ["ratio"]
        for feature in arrange(ordered):
            case = case.observe(feature, clinic.value(row, feature))
    return case, waits


@pytest.mark.parametrize("kind", [pytest.param(k, marks=[pytest.mark.slow] * (k != "own_own")) for k in KINDS[::2]])
@pytest.mark.parametrize(("rounds", "budget"), [(1, 2.8), (2, 2.8), (3, 1.7)])
def test_a_batch_and_a_live_case_keep_the_rules_and_agree(kind, rounds, budget):
    model = in_rounds(kind, rounds, budget)
    result = model.acquire(ROWS)
    assert result.round.max() < rounds and ((result.round < 0) == (result.order < 0)).all()
    for row in range(len(ROWS)):
        names = bought(model, result.order[row])
        when = dict(zip(names, result.round[row], strict=False))
        assert result.spent[row] == pytest.approx(clinic.bill(names)) and result.spent[row] <= budget
        assert "scan" not in when or when["scan"] > when["age"]
        assert "ratio" not in when or when["ratio"] == when[names[names.index("ratio") - 1]]
        if row < 12:
            case, waits = followed(model.start(), ROWS.iloc[row])
            assert {entry.feature for entry in case.history if entry.value is not None} == set(names)
            assert (case.spent, case.stop_reason) == (result.spent[row], result.stop_reason[row]) and waits <= rounds
            np.testing.assert_allclose(case.probabilities, result.probabilities[row], atol=1e-4)


def test_no_result_and_no_blank_affects_its_own_round():
    model = in_rounds()
    whole, holed = model.acquire(WHOLE), model.acquire(ROWS)
    first = set(model.start().next_features)
    assert len(first) > 1
    for row in range(len(ROWS)):
        assert by_round(model, whole, row)[0] == first
        assert by_round(model, holed, row)[0] == {name for name in first if ROWS[name].notna()[row]}


def test_one_round_buys_all_that_needs_no_other_test_and_then_what_is_free():
    model = in_rounds(rounds=1)
    result = model.acquire(WHOLE)
    assert set(bought(model, result.order[0])) == {"age", "ward", "iron", "salt", "ratio"}
    assert set(result.stop_reason) == {"rounds"} and result.round[0].tolist() == [0, 0, 0, 0, 0, -1]
    with pytest.raises(rafa.InputError, match="another round"):
        followed(model.start(), WHOLE.iloc[0])[0].observe("scan", clinic.value(WHOLE.iloc[0], "scan"))


def test_without_rounds_every_priced_test_is_a_wait():
    model = build("own_own")
    result = model.acquire(WHOLE)
    assert bought(model, result.order[0]) == ["iron", "salt", "age", "scan", "ward", "ratio"]
    assert result.round[0].tolist() == [0, 1, 2, 3, 4, 4] and model.start().next_features == ["iron"]


def test_a_scan_and_the_environment_play_the_same_rounds():
    model = in_rounds()
    result, x = model.acquire(ROWS), model.encode(ROWS)
    scanned = jax.jit(jax.vmap(rafa.rollout, (None, None, 0, None)))(jax.random.key(0), model.agent, x, 2.8)
    np.testing.assert_array_equal(scanned.order, result.order)
    np.testing.assert_array_equal(scanned.round, result.round)
    environment = rafa.Environment(model.agent)
    step = jax.jit(environment.step)
    state, _ = jax.jit(environment.reset)(jax.random.key(0), model.encode(WHOLE)[0], 0, 2.8)
    for feature in (0, 2):
        state, now = step(state, feature)
    assert not now.observation.seen.any() and now.observation.legal.tolist() == [False, True, False, True, False, False]
    assert now.observation.price[3] == 3
    state, now = step(state, rafa.STOP)
    assert (now.observation.count, now.observation.spent, now.done) == (2, 13, False)
    state, now = step(step(state, 5)[0], rafa.STOP)
    assert now.done and now.stop_reason == rafa.StopReason.ROUNDS


def test_results_are_held_back_and_a_case_is_saved_with_some_pending():
    model = in_rounds(rounds=1)
    start = model.start()
    case = start.observe("salt", 3.0).skip("ward")
    assert set(case.next_features) == {"iron", "age"} and case.next_feature == case.next_features[0]
    assert (case.spent, case.round, case.stop_reason) == (0.8, 0, None)
    np.testing.assert_array_equal(case.probabilities, start.probabilities)
    again = model.resume(case.to_json())
    assert (again.next_features, again.history) == (case.next_features, case.history)
    assert set(again.undo().next_features) == {"iron", "age", "ward"}
    done = again.observe("iron", 2.0).observe("age", 70)
    assert done.next_features == ["ratio"] and done.round is None and done.spent == 1.6
    plain = build("own_own").start().observe("salt", 3.0).observe("iron", 2.0).observe("age", 70)
    np.testing.assert_allclose(done.probabilities, plain.probabilities, atol=1e-5)


def test_a_test_of_the_users_own_joins_the_round_if_the_budget_allows():
    case = in_rounds(rounds=1, budget=1.2).start()
    assert case.next_features == ["iron"]
    with pytest.raises(rafa.InputError, match="only 0 of the budget is left beside"):
        case.observe("age", 50)
    case = in_rounds().start()
    assert "ward" not in case.next_features and case.observe("ward", "east").next_features == case.next_features


@pytest.mark.parametrize("orders", [[["iron", "iron"]], [["iron"], ["age"], ["ward"]], [7], [["iron", "scan"]]])
def test_a_saved_case_with_impossible_orders_is_refused(orders):
    model = in_rounds()
    saved = json.loads(model.start().observe("iron", 1.0).to_json())
    with pytest.raises(rafa.InputError, match=r"damaged|requires"):
        model.resume(json.dumps(saved | {"orders": orders}))


@pytest.mark.parametrize("rounds", [0, -1, 1.5, True, "2"])
def test_rounds_are_a_whole_number(rounds):
    with pytest.raises(rafa.InputError, match="whole number"):
        rafa.fit(*clinic.patients(100), rounds=rounds)


@pytest.mark.parametrize("rounds", [None, 2])
def test_an_amended_case_is_the_one_that_was_typed_rightly(rounds):
    model = in_rounds(rounds=rounds)
    row = WHOLE.iloc[0]
    right = followed(model.start(), row)[0]
    for wrong in (row.replace({row.iron: 99.0}), row.replace({row.ward: None})):
        feature = "iron" if wrong.iron == 99 else "ward"
        case = model.resume(followed(model.start(), wrong)[0].amend(feature, row[feature]).to_json())
        assert case.spent == right.spent and case.history == right.history
        np.testing.assert_allclose(case.probabilities, right.probabilities, atol=1e-6)


@pytest.mark.parametrize("rounds", [None, 2])
def test_money_spent_stays_spent_and_a_late_value_is_billed(rounds):
    model = in_rounds(rounds=rounds)
    case = followed(model.start(), WHOLE.iloc[0])[0]
    void = model.resume(case.amend("iron", None).to_json())
    assert void.spent == case.spent and ("iron", "blank", None) in [entry[:3] for entry in void.history]
    assert not np.allclose(void.probabilities, case.probabilities)
    assert void.amend("iron", 1.0).spent == case.spent
    tight = followed(model.start(1.3).skip("iron"), WHOLE.iloc[0])[0]
    with pytest.raises(rafa.InputError, match=r"the budget is 1\.3"):
        tight.amend("iron", 1.0)
    with pytest.raises(rafa.InputError, match="requires 'age'"):
        model.start().skip("scan").amend("scan", {"scan_left": 1, "scan_right": 1})
    with pytest.raises(rafa.InputError, match="nothing to amend"):
        model.start().amend("age", 50)
    assert model.start(known={"age": 30}).amend("age", 60).history == (("age", "known", 60, 0),)


@pytest.mark.parametrize("rounds", [pytest.param(None, marks=pytest.mark.slow), 2])
def test_mandatory_tests_come_first_with_what_they_require_and_are_paid_for(rounds):
    model = in_rounds(rounds=rounds, mandatory="scan")
    result = model.acquire(WHOLE, 1.3)
    assert all(set(bought(model, order)[:1]) == {"age"} and 5 in order for order in result.order)
    assert (result.spent >= 1.2).all() and model.schema["age"]["mandatory"] and not model.schema["iron"]["mandatory"]
    for act in (lambda: model.acquire(WHOLE, 1.1), lambda: model.start(1.1)):
        with pytest.raises(rafa.InputError, match=r"mandatory tests cost 1\.2"):
            act()
    with pytest.raises(rafa.InputError, match="take 2 rounds"):
        model.acquire(WHOLE, rounds=1)


@pytest.mark.parametrize(
    ("cell", "expected"),
    [("Yes", True), (" x ", True), (True, True), (1.0, True), ("NO", False), (0, False), (None, False), ("", False)],
)
def test_mandatory_is_read_as_people_write_it(cell, expected):
    model = build("own_own").with_costs(clinic.COSTS.assign(Mandatory=[None, cell, None, None, None, None]))
    assert model.agent.prices.mandatory == ((1,) if expected else None)


@pytest.mark.parametrize(
    ("cell", "options", "message"),
    [("perhaps", {}, "write yes or no"), ("yes", {"budget": 1}, "cost 2.8"), ("y", {"ignore": ["ward"]}, "left out")],
)
def test_a_mandatory_test_that_cannot_be_honoured_is_refused(cell, options, message):
    with pytest.raises(rafa.InputError, match=message):
        rafa.fit(*clinic.patients(100), costs=clinic.COSTS.assign(mandatory=cell), **options)
