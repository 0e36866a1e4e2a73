import numpy as np
import pytest

import rafa_jax as rafa
from rafa_jax._src.core import money
from rafa_jax._src.core import prices as costs


def test_a_budget_of_three_tenths_buys_three_features_at_one():
    prices = rafa.make_prices([0.1] * 5)
    assert prices.most_purchases(prices.units(0.3)) == prices.units(np.float32(0.3)) == 3
    assert prices.units(0.29999) == 2
    assert money.one_in_currency(3, prices.unit) == 0.3


@pytest.mark.parametrize("scale", [1e-9, 1 / 3, 1.0, np.pi, 1e12])
def test_units_are_cents_in_any_currency(scale):
    prices = rafa.make_prices(np.array([20.68, 9.31, 1.0, 0]) * scale, fees=[(2.1 * scale, [0, 1])])
    assert (prices.cost.tolist(), prices.fee.tolist(), prices.units(70 * scale)) == ([2068, 931, 100, 0], [210], 7000)


def test_prices_with_no_common_divisor_fit_their_own_sum_and_nothing_less():
    rng = np.random.default_rng(0)
    for amounts in rng.lognormal(0, 3, (30, 6)):
        prices = rafa.make_prices(amounts)
        assert prices.units(amounts.sum()) >= prices.total
        assert prices.units(amounts[:3].sum() - 1e-8 * amounts.sum()) < prices.cost[:3].sum()
        assert prices.units(amounts[:3].sum()) >= prices.cost[:3].sum()


def test_a_plan_holds_missing_prerequisites_and_counts_a_fee_once():
    prices = rafa.make_prices([1, 2, 4, 8], fees=[(16, [0, 1])], requires=[[], [0], [1], []])
    nothing = np.zeros(4, bool)
    now, _, legal = costs.quote(prices, nothing, nothing, np.array([False]), 8)
    assert (now.tolist(), legal.tolist()) == ([17, 18, 4, 8], [False, False, False, True])
    assert costs.bundle_prices(prices, costs.bundles(prices, nothing), now).tolist() == [17, 19, 23, 8]
    assert costs.bundles(prices, np.array([False, True, False, False]))[2].tolist() == [False, False, True, False]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"costs": [1, -1]}, "0 or more"),
        ({"costs": [1, float("inf")]}, "finite"),
        ({"costs": [1, 1], "requires": [[1], [0]]}, "cycle"),
        ({"costs": [1, 1], "columns": [[0], [0]]}, "exactly one"),
    ],
)
def test_bad_prices_are_refused(arguments, message):
    with pytest.raises(rafa.InputError, match=message):
        rafa.make_prices(**arguments)
