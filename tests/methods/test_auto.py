"""What `auto` picks, on tables whose best answer is known."""

import itertools

import numpy as np
import pandas as pd
import pytest
import scipy.stats

import rafa_jax as rafa
from experiments.clinic import selecting_once
from experiments.common.tasks import as_priced_table

pytestmark = pytest.mark.slow

# Independent signals, whose separations add in squares. The third is too dear, and the last three tell nothing.
SEPARATIONS = np.array([1.6, 1.2, 1.0, 0.0, 0.0, 0.0])
PRICES = np.array([2.0, 2.0, 30.0, 3.0, 3.0, 3.0])


def signals(rows, seed):
    rng = np.random.default_rng(seed)
    y = rng.integers(2, size=rows)
    return rng.normal(y[:, None] * SEPARATIONS), y


def bayes_error(panel):
    return scipy.stats.norm.cdf(-np.linalg.norm(SEPARATIONS[list(panel)]) / 2)


def best_panel(error_cost):
    panels = itertools.chain.from_iterable(itertools.combinations(range(6), size) for size in range(7))
    return min((PRICES[list(panel)].sum() + error_cost * bayes_error(panel), panel) for panel in panels)


@pytest.fixture(scope="module")
def model():
    return rafa.fit(*signals(800, 0), costs=PRICES, error_cost=100)


def test_the_panel_is_the_best_of_all_subsets_and_the_model_costs_no_more(model):
    x, y = signals(20_000, 1)
    least, panel = best_panel(100)
    order = model.baselines["fixed_panel"].acquire(x[:5], detect=False).order
    assert set(order.ravel().tolist()) - {-1} == set(panel) == {0, 1}
    result = model.acquire(x, detect=False)
    assert (result.spent + 100 * (result.prediction != y)).mean() < least


def test_nothing_is_bought_when_no_test_pays():
    x, y = signals(800, 0)
    assert best_panel(3)[1] == ()
    assert not rafa.fit(x, y, costs=PRICES, error_cost=3).acquire(x, detect=False).spent.any()


def test_buying_everything_does_not_hurt(model):
    x, y = signals(20_000, 1)
    result = model.acquire(x, error_cost=None, detect=False)
    assert (result.spent == PRICES.sum()).all()
    assert (result.prediction != y).mean() < bayes_error(range(6)) + 0.015


def test_the_model_comes_with_an_alarm(model):
    x, _ = signals(2000, 1)
    assert model.acquire(x).is_ood.mean() < 0.1 and model.acquire(x + 8).is_ood.mean() > 0.9


def test_features_that_are_useless_alone_are_bought_together():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(8000, 6))
    y = (x[:, 3] * x[:, 4] > 0).astype(int)
    result = rafa.fit(x[:6000], y[:6000], budget=2).acquire(x[6000:], detect=False)
    assert (result.prediction == y[6000:]).mean() > 0.9


def test_a_feature_of_several_columns_is_credited_with_what_they_unlock_together():
    # The context, in five columns, and three cells of the block that it names give the class for certain.
    data = rafa.datasets.cube_nm(np.random.default_rng(1), 15_000)
    x, costs = as_priced_table(data)
    result = rafa.fit(x[1000:], data.y[1000:], costs=costs, budget=5).acquire(x[:1000], detect=False)
    assert (result.prediction == data.y[:1000]).mean() > 0.75


def test_one_round_is_the_best_panel_and_two_cost_less_with_a_mandatory_test_too(tmp_path):
    method = selecting_once()
    x, y = signals(20_000, 1)
    costs = pd.DataFrame({"feature": range(6), "cost": PRICES * [1, 4, 1, 1, 1, 1], "mandatory": [0, 0, 0, 1, 0, 0]})
    totals = []
    for rounds in (1, 2):
        rafa.fit(*signals(2000, 0), costs=costs, error_cost=300, rounds=rounds, method=method).save(tmp_path / "model")
        result = rafa.load(tmp_path / "model").acquire(x)
        assert (result.order[:, 0] == 3).all() and result.round.max() == rounds - 1
        totals.append((result.spent + 300 * (result.prediction != y)).mean())
    best = 2 + 8 + 3 + 300 * bayes_error([0, 1])
    assert totals[0] == pytest.approx(best, rel=0.04) and totals[1] < totals[0] - 0.5
