"""The recall floor."""

import numpy as np
import pytest
import scipy.stats

import rafa_jax as rafa
from rafa_jax._src.data.sample import Sample
from rafa_jax._src.model.calibration.promises import RecallFloor, surcharged
from tests import clinic
from tests.helpers import Teacher
from tests.model.test_rules import TABLE, build

TEST, TRUTH = clinic.patients(3000, seed=5)


def test_the_floor_fails_on_new_rows_no_more_often_than_stated():
    """The chance of class 1 is uniform among its own rows, so the true recall of a decision is known."""
    rng = np.random.default_rng(0)
    y = np.ones(150, int)
    hits = RecallFloor((0.0, 0.9), 0.9).hits_needed(Sample.of(y, y))
    assert scipy.stats.binom.sf(hits[1] - 1, 150, 0.9) <= 0.1 < scipy.stats.binom.sf(hits[1] - 2, 150, 0.9)
    recalls = []
    for chances in rng.random((2000, 150)):
        costs, _ = surcharged(1 - np.eye(2), np.stack([1 - chances, chances], 1), y, hits)
        recalls.append(1 - costs[0, 1] / (costs[0, 1] + costs[1, 0]))
    assert 0.04 < np.mean(np.array(recalls) < 0.9) < 0.115


def test_floors_at_odds_are_reported():
    y = np.arange(40) % 2
    assert not surcharged(1 - np.eye(2), np.full((40, 2), 0.5), y, {0: 19, 1: 19})[1]


@pytest.fixture(scope="module")
def model():
    table, y = clinic.patients(3000)
    return rafa.fit(
        table, y, costs=clinic.COSTS, error_cost=5, sensitivity={"gout": 0.9}, method=Teacher(), unobtainable=True
    )


@pytest.mark.slow
def test_the_floor_holds_under_other_rules_prices_and_known_features(model, tmp_path):
    model.save(tmp_path / "model")
    results = [
        rafa.load(tmp_path / "model").acquire(TEST, detect=False),
        model.acquire(TEST, 1.2, detect=False),
        model.acquire(TEST, error_cost=50, detect=False),
        model.with_costs(clinic.COSTS.assign(cost=clinic.COSTS.cost / 2)).acquire(TEST, detect=False),
        model.acquire(TEST, known=["ratio"], detect=False),
    ]
    recalls = [(result.prediction[TRUTH == "gout"] == "gout").mean() for result in results]
    assert min(recalls) > 0.89 and max(recalls) < 0.99
    assert model.info["sensitivity"]["gout"]["promised"]


@pytest.mark.slow
def test_the_floor_buys_tests_where_they_are_cheaper_than_false_alarms(model):
    """At this error cost the scan does not pay for itself, and answering gout for everyone would cost 4."""
    result = model.acquire(TEST, detect=False)
    unstaked = model._with(promise=RecallFloor(**vars(model._fitted.promise) | {"stakes": 1.0})).calibrate(TEST, TRUTH)
    costs = [
        (each.spent + 5 * (each.prediction != TRUTH)).mean() for each in (result, unstaked.acquire(TEST, detect=False))
    ]
    assert costs[0] <= costs[1] + 0.02 and costs[0] < 3.8
    assert clinic.step_by_step(model.start(), TEST.iloc[0]).prediction == result.prediction[0]


@pytest.mark.slow
def test_another_currency_changes_no_decision_under_a_floor(model):
    rows = clinic.patients(1000, seed=6)
    cents = model.with_costs(clinic.COSTS.assign(cost=clinic.COSTS.cost * 100, fee=clinic.COSTS.fee * 100))
    model, cents = model.calibrate(*rows, budget=2), cents.calibrate(*rows, budget=200, error_cost=500)
    ours, theirs = model.acquire(TEST, 2, detect=False), cents.acquire(TEST, 200, error_cost=500, detect=False)
    np.testing.assert_array_equal(ours.order, theirs.order)
    np.testing.assert_array_equal(ours.prediction, theirs.prediction)


@pytest.mark.slow
def test_too_few_rows_are_reported(caplog):
    class Ready(rafa.Method):
        def train(self, problem, driver):
            return problem.agent(build("greedy_mixture").agent.surrogate, rafa.Greedy())

    y = np.where(np.arange(len(TABLE)) < 30, "gout", np.resize(["fine", "flu"], len(TABLE)))
    model = rafa.fit(TABLE, y, costs=clinic.COSTS, sensitivity={"gout": 0.95}, method=Ready())
    assert "Too few rows" in caplog.text and "takes 72" in caplog.text
    assert model.info["sensitivity"]["gout"] == {"floor": 0.95, "confidence": 0.975, "rows": 9, "promised": False}
    assert (model.acquire(TABLE[:30], detect=False).prediction == "gout").sum() >= 9
