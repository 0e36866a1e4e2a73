import json
import pickle
import threading
import types

import jax
import numpy as np
import pandas as pd
import pytest

import rafa_jax as rafa
from rafa_jax._src.core import stepwise
from rafa_jax._src.model.functions import acquiring
from rafa_jax._src.model.functions.recording import Recording
from tests.helpers import Teacher
from tests.model.functions.pictures import ITEMS, LABELS, PRICES, TABLE, VALUES, Functions, assert_same, model


def bought(result):
    return sorted((model().features[i], item) for item, order in enumerate(result.order) for i in order if i >= 0)


@pytest.mark.parametrize("rules", [{}, {"budget": 3.5}, {"budget": 0}])
def test_functions_give_the_tables_answers_and_run_only_for_items_that_buy_them(rules):
    functions = Functions(batch_size=50)
    result = model().acquire(iter(ITEMS), features=functions, **rules)
    assert_same(result, model().acquire(TABLE, **rules))
    assert [(name, item) for name, item in functions.computed if VALUES[name][item] is not None] == bought(result)
    assert len(set(functions.computed)) == len(functions.computed)
    assert all(0 < len(items) <= 50 for _, items in functions.calls)
    if not rules:
        assert len({tuple(order) for order in result.order}) > 3 and (result.prediction == LABELS).mean() > 0.75


def test_states_beyond_the_limit_on_memory_are_played_again(monkeypatch):
    monkeypatch.setattr(stepwise, "_MOST_KEPT_BYTES", 0)
    assert_same(model().acquire(ITEMS, features=Functions(), deadline=3600), model().acquire(TABLE))


def test_items_are_read_a_window_at_a_time(monkeypatch):
    monkeypatch.setattr(acquiring, "_WINDOW", 100)
    functions, read = Functions(), []
    items = (read.append(len(functions.calls)) or item for item in ITEMS)
    result = model().acquire(items, features=functions)
    assert_same(result, model().acquire(TABLE))
    assert result.ood_causes == model().acquire(TABLE).ood_causes
    assert read[99] == 0 < read[100] < read[200]


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"method": "lspi"},
        {"method": "random"},
        {"method": Teacher(), "rounds": 2},
        {"method": Teacher(), "informative_blanks": True},
    ],
    ids=str,
)
def test_every_kind_of_policy_buys_as_on_the_table(options):
    fitted = rafa.fit(TABLE, LABELS, costs=PRICES, error_cost=60, unobtainable=True, **options)
    for rules in ({}, {"known": ["colour"], "budget": 6}):
        assert_same(fitted.acquire(ITEMS, features=Functions(), **rules), fitted.acquire(TABLE, **rules))


@pytest.mark.slow
def test_a_model_of_recorded_outputs_runs_live_and_estimates_a_number():
    flat = pd.DataFrame([cell or {} for cell in VALUES["expert"]]).add_prefix("expert.").join(TABLE[["embedding"]])
    target = np.array([0 if vector is None else vector[:20].sum() for vector in VALUES["embedding"]]) + 100
    prices = pd.DataFrame({"feature": ["expert", "embedding"], "cost": 1, "columns": ["expert.*", None]})
    fitted = rafa.fit(flat[:200], target[:200], costs=prices, method=Teacher())
    functions = {name: Functions()[name].function for name in ("expert", "embedding")}
    result, recorded = fitted.acquire(ITEMS[200:], features=functions), fitted.acquire(flat[200:])
    np.testing.assert_array_equal(result.order, recorded.order)
    np.testing.assert_allclose(result.interval, recorded.interval, rtol=1e-4)
    assert np.abs(result.prediction - target[200:]).mean() < target.std() / 3
    evaluation = rafa.evaluate(fitted, ITEMS[200:], target[200:], features=functions)
    assert evaluation.table.spent.iloc[-1] == pytest.approx(result.spent.mean())


class Outage(Exception):
    pass


def test_a_failure_reaches_the_caller_and_is_resumed_without_computing_anything_twice():
    functions, outage = Functions(batch_size=20), Outage("no route")

    def flaky(items):
        if sum(name == "embedding" for name, _ in functions.calls) == 2:
            raise outage
        return functions.look_up("embedding", items)

    with pytest.raises(Outage) as caught:
        model().acquire(iter(ITEMS), features=functions | {"embedding": rafa.Feature(flaky, batch_size=20)})
    assert caught.value is outage and pickle.loads(pickle.dumps(outage)).args == ("no route",)
    assert_same(rafa.resume(outage, functions), model().acquire(TABLE))
    assert len(set(functions.computed)) == len(functions.computed)
    with pytest.raises(rafa.InputError, match="interrupted a call"):
        rafa.resume(Outage())


def test_items_that_failed_to_be_read_are_not_taken_to_have_ended():
    with pytest.raises(ZeroDivisionError) as caught:
        model().acquire((1 // (5 - item) for item in ITEMS), features=Functions())
    with pytest.raises(rafa.InputError, match="Reading the items failed"):
        rafa.resume(caught.value)


@pytest.mark.parametrize(
    ("name", "function", "message"),
    [
        ("size", lambda items: [1.0], "returned 1 values for"),
        ("size", lambda items: None, "returned a NoneType"),
        ("size", lambda items: dict.fromkeys(items, 1.0), "returned a dict"),
        ("size", lambda items: [object()] * len(items), "give a number"),
        ("size", lambda items: ["tall"] * len(items), "takes a finite number"),
        ("size", lambda items: np.ones((len(items), 2)), "takes one value"),
        ("embedding", lambda items: np.ones((len(items), 39)), "vector of 40 numbers, and got a vector of 39"),
        ("embedding", lambda items: np.ones((len(items), 1, 40)), r"shape \(1, 40\)"),
        ("embedding", lambda items: np.full((len(items), 40), np.inf), "infinite"),
        ("embedding", lambda items: [1.0] * len(items), "vector of 40"),
        ("expert", lambda items: [{"answer": "cat"}] * len(items), "exactly the columns"),
    ],
)
def test_a_wrong_return_names_its_feature(name, function, message):
    with pytest.raises(rafa.InputError, match=f"'{name}'.*{message}"):
        model().acquire(ITEMS, features=Functions() | {name: function}, error_cost=None)


def test_bad_arguments_are_refused_before_any_call():
    functions = Functions()
    for items, options, message in [
        (ITEMS, {"features": {"size": functions["size"]}}, "no function for 'colour'"),
        (ITEMS, {"features": functions | {"sise": len}}, "no feature 'sise'"),
        (ITEMS, {"features": functions | {"size": 3}}, "'size' is a int"),
        (ITEMS, {"features": functions, "deadline": -1}, "deadline"),
        ("a.png", {"features": functions}, "not a str"),
        ([], {"features": functions}, "no items"),
        (TABLE, {"deadline": 1}, "give features="),
    ]:
        with pytest.raises(rafa.InputError, match=message):
            model().acquire(items, **options)
    assert not functions.calls


def test_only_concurrent_features_leave_the_callers_thread_and_its_settings():
    places, functions = set(), Functions()
    meeting = threading.Barrier(2, timeout=20)

    def placed(name, items):
        places.add((threading.get_ident(), jax.config.jax_enable_x64))
        return functions.look_up(name, items)

    def waiting(name):
        return rafa.Feature(lambda items: [meeting.wait()] and [None] * len(items), concurrent=True)

    with jax.enable_x64(True):
        model().acquire(ITEMS, features={name: lambda items, name=name: placed(name, items) for name in VALUES})
    assert places == {(threading.get_ident(), True)}
    Recording(ITEMS[:9]).compute({"a": waiting("a"), "b": waiting("b")}, {"a": (), "b": ()})
    assert_same(model().acquire(ITEMS, features=Functions(concurrent=True, batch_size=9)), model().acquire(TABLE))


@pytest.mark.parametrize("deadline", [0, 150, 450, 10_000])
def test_a_deadline_gives_each_item_the_answer_of_its_live_case_so_far(deadline, monkeypatch):
    functions = Functions()

    def clock():
        return len(functions.computed)  # Each value takes a second.

    monkeypatch.setattr(acquiring, "time", types.SimpleNamespace(monotonic=clock, perf_counter=clock))
    result, whole = model().acquire(ITEMS, features=functions, deadline=deadline), model().acquire(TABLE)
    late = result.stop_reason == "deadline"
    assert late.any() == (deadline < 10_000) and (clock() == deadline or not late.any())
    assert ((result.order == whole.order) | ((result.order < 0) & late[:, None])).all()
    assert deadline < len(ITEMS) or {item for _, item in functions.computed} == set(ITEMS)
    for item in ITEMS[::37]:
        case = model().start()
        while (case.next_feature, item) in functions.computed:
            case = case.observe(case.next_feature, VALUES[case.next_feature][item])
        np.testing.assert_allclose(case.probabilities, result.probabilities[item], atol=1e-4)
        expected = case.spent, case.stop_reason or "deadline", case.is_ood
        assert expected == (result.spent[item], result.stop_reason[item], result.is_ood[item])


@pytest.mark.slow
def test_a_model_with_vectors_is_saved_and_evaluated(tmp_path):
    model().save(tmp_path / "model")
    loaded = rafa.load(tmp_path / "model")
    assert_same(loaded.acquire(ITEMS, features=Functions()), model().acquire(TABLE))
    case = loaded.start().observe("embedding", VALUES["embedding"][1]).observe("expert", VALUES["expert"][1])
    assert json.loads(case.to_json())["history"][0]["value"] == VALUES["embedding"][1].tolist()
    np.testing.assert_array_equal(model().resume(case.to_json()).probabilities, case.probabilities)
    about = loaded.schema
    assert (about["embedding"]["kind"], about["embedding"]["width"], about["expert"]["kind"]) == ("vector", 40, "group")
    live = rafa.evaluate(loaded, ITEMS, LABELS, features=Functions(), budgets=[loaded.budget])
    assert_same(live.results[0], model().acquire(TABLE))


@pytest.mark.slow
def test_a_model_with_vectors_is_repriced_exported_and_reported(tmp_path):
    cheaper = model().with_costs({"size": 1, "expert": 1})
    functions = {name: Functions()[name] for name in ("size", "expert")}
    assert_same(cheaper.acquire(ITEMS, features=functions), cheaper.acquire(TABLE[["size", "expert"]]))
    model().export(tmp_path / "model.jax")
    found = jax.export.deserialize((tmp_path / "model.jax").read_bytes()).call(model().encode(TABLE))
    np.testing.assert_array_equal(found["order"], model().acquire(TABLE).order)
    rafa.evaluate(model(), ITEMS, LABELS, features=Functions(), ood={"few": ITEMS[:30]}).save(tmp_path / "report.html")
    assert "embedding" in (tmp_path / "report.html").read_text()
    assert model().calibrate(TABLE, LABELS).acquire(TABLE).is_ood.mean() < 0.1
