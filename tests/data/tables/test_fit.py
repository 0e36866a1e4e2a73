import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_iris

import rafa_jax as rafa
from rafa_jax._src.methods.auto.fit_tree import tree_grower
from tests import clinic


@pytest.mark.slow
def test_arrays_of_150_rows_with_overridden_choices():
    x, y = load_iris(return_X_y=True)
    held = np.arange(150) % 3 == 0
    model = rafa.fit(x[~held], y[~held], budget=2, policy="static", surrogate="mixture", validation=(x[held], y[held]))
    result = model.acquire(x[held])
    assert (model.features, model.classes, model.info["policy"]) == ([0, 1, 2, 3], [0, 1, 2], "static")
    assert len(np.unique(result.order, axis=0)) == 1 and (result.prediction == y[held]).mean() >= 0.9


@pytest.mark.parametrize(("error_cost", "tested"), [(100, {0, 1}), (5, {0}), (1, set())])
def test_the_tree_keeps_only_the_tests_that_pay(error_cost, tested):
    """Column 0 costs 1 and takes the error from 40 % to 10 %; column 1 costs 4 in half the cases and ends it."""
    x = np.random.default_rng(0).random((2000, 3), np.float32)
    y = ((x[:, 0] > 0.5) & (x[:, 1] > 0.2)).astype(int)
    policy = tree_grower(rafa.make_prices([1, 4, 1]), 6, error_cost * (1 - np.eye(2)), x, y, 2)(x, y)
    assert set(policy.tree.column.tolist()) - {-1} == tested


@pytest.mark.slow
def test_ppo_can_be_chosen_and_respects_the_rules():
    (table, y), (test, truth) = clinic.patients(2000), clinic.patients(1000, seed=1)
    result = rafa.fit(table, y, costs=clinic.COSTS, budget=2.5, error_cost=10, policy="ppo").acquire(test)
    assert result.spent.max() <= 2.5 and "not_worth_it" in result.stop_reason
    assert (result.spent + 10 * (result.prediction != truth)).mean() < 4  # Buying nothing costs 5.


@pytest.mark.data
def test_thyroid(data_dir):
    folder = data_dir / "thyroid"
    model, test = (
        rafa.fit(folder / "train.csv", "diagnosis", costs=folder / "costs.csv", budget=70, error_cost=1000),
        pd.read_csv(folder / "test.csv"),
    )
    result = model.acquire(test)
    wrong = (result.prediction != test.diagnosis).mean()
    assert wrong <= 0.01 and result.spent.mean() + 1000 * wrong <= 33
