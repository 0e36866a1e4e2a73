import threading
import types

import numpy as np
import pandas as pd
import pytest

import rafa_jax as rafa
from rafa_jax._src.model.functions import calls, store
from tests.model.functions.pictures import ITEMS, LABELS, PRICES, TABLE, VALUES, Functions


class Reached(Exception):
    pass


class Untrained(rafa.Method):
    def train(self, problem, driver):
        raise Reached(problem)


def prepared(features, items=ITEMS, labels=LABELS, **options):
    return problem_of(rafa.fit, items, labels, features=features, method=Untrained(), **options)


def problem_of(function, *arguments, **options):
    try:
        function(*arguments, **options)
    except Reached as reached:
        return reached.args[0]


def prices(problem):
    return (np.asarray(problem.prices.cost) * problem.prices.unit).round(6).tolist()


def test_fit_computes_each_value_once_and_trains_on_the_table_of_them():
    functions = Functions()
    live = prepared(functions, iter(ITEMS), costs=PRICES)
    recorded = problem_of(rafa.fit, TABLE, LABELS, costs=PRICES, unobtainable=True, method=Untrained())
    np.testing.assert_array_equal(live.train.x, recorded.train.x)
    needed = [(name, item) for name in VALUES for item in ITEMS if name != "expert" or item % 5]
    assert functions.computed == sorted(needed)


def test_costs_are_measured_after_a_warm_up_and_a_rerun_keeps_values_and_prices(tmp_path, monkeypatch):
    functions, now = Functions(), [0.0]
    monkeypatch.setattr(calls, "time", types.SimpleNamespace(perf_counter=lambda: now[0]))

    def features(fails_at=None):
        begun = []

        def embed(items):
            if len(begun) == fails_at:
                raise KeyboardInterrupt
            now[0] += 0.004 * len(items) + 30 * (not begun)
            begun.append(items)
            return functions.look_up("embedding", items)

        expert = rafa.Feature(functions["expert"].function, cost=7, requires="embedding")
        return {"embedding": rafa.Feature(embed, batch_size=32), "expert": expert}

    with pytest.raises(KeyboardInterrupt):
        prepared(features(fails_at=3), workdir=tmp_path)
    first, again = prepared(features(), workdir=tmp_path), prepared(features(fails_at=0), workdir=tmp_path)
    assert prices(first) == prices(again) == [4, 7]
    np.testing.assert_array_equal(first.train.x, again.train.x)
    assert len(set(functions.computed)) == len(functions.computed) == 540
    with pytest.raises(rafa.InputError, match="other items"):
        prepared(features(), ITEMS[::-1], workdir=tmp_path)
    with pytest.raises(rafa.InputError, match="values of the features"):
        prepared(functions, workdir=tmp_path)
    next((tmp_path / "features").glob("0-*")).write_text("{")
    with pytest.raises(rafa.InputError, match="damaged"):
        prepared(features(), workdir=tmp_path)


def test_a_value_of_another_form_stops_fit_at_once_and_a_mended_function_resumes_it():
    functions = Functions(cost=1, batch_size=100)
    ragged = rafa.Feature(lambda items: [np.ones(3 + (item > 150)) for item in items], cost=1, batch_size=100)
    with pytest.raises(rafa.InputError, match="'expert' returned a vector of 4 for item 151") as caught:
        prepared(functions | {"expert": ragged})
    problem = problem_of(rafa.resume, caught.value, functions | {"expert": lambda items: np.zeros((len(items), 3))})
    assert len(problem.table.x) == len(ITEMS) and len(functions.computed) == 3 * len(ITEMS)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": LABELS[1:]}, "one label for each row"),
        ({"labels": "kind"}, "one value for each item"),
        ({"labels": ["cat"] * len(ITEMS)}, "only one class"),
        ({"error_cost": -1}, "error.cost"),
        ({"budget": "much"}, "budget"),
        ({"known": ["weight"]}, "'weight'"),
        ({"validation": ITEMS}, "pair"),
        ({"costs": {"weight": 1}}, "'weight'"),
    ],
)
def test_bad_options_are_refused_before_any_function_runs(options, message):
    functions = Functions()
    with pytest.raises(rafa.InputError, match=message):
        prepared(functions, **options)
    assert not functions.calls


def test_rows_of_a_frame_are_items_and_validation_items_are_held_out():
    frame = pd.DataFrame({"number": ITEMS}, index=ITEMS[::-1])
    labels = pd.Series(LABELS, frame.index)
    features = {"guess": lambda rows: pd.DataFrame({"label": [LABELS[row["number"]] for row in rows]})}
    problem = prepared(features, frame[:200], labels[:200].sort_index(), validation=(frame[200:], labels[200:]))
    assert (
        len(problem.validation.y) == 100 and len(set(zip(problem.table.x[:, 0], problem.table.truth, strict=True))) == 3
    )


def test_items_are_told_apart_by_their_content_whatever_they_are():
    def things(n):
        return [np.arange(5000) == 2500 + n, {"a", "b", n}, types.SimpleNamespace(n=n, lock=threading.Lock()), f"{n}"]

    digests = [list(map(store._digest, things(n))) for n in (1, 1, 2)]
    assert digests[0] == digests[1] and not set(digests[0]) & set(digests[2])
