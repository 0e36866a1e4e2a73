"""Backward induction over nested panels, on a screening problem whose best plan is known."""

import numpy as np

import rafa_jax as rafa
from rafa_jax._src.methods.auto.rounds.fit_panels import Induction, nested, panel_sizes

# A screen that clears four in five, a test that settles the rest, and a free feature that follows from both.
PRICES = rafa.make_prices([10, 1, 0], requires=[[], [], [0, 1]])
ERROR_COST = 200 * (1 - np.eye(2))


def screening():
    y = (np.arange(1000) < 100).astype(int)
    ill = np.stack([np.full(1000, 0.1), 0.5 * (np.arange(1000) < 200), y])
    bills = np.repeat([[0], [1], [11]], 1000, 1)
    probs = np.stack([1 - ill, ill], -1)
    return Induction(PRICES, (1, 0, 2), [0, 1, 3], probs, bills, ERROR_COST[y], np.ones(1000), ERROR_COST)


def test_an_order_keeps_to_prerequisites_and_the_budget():
    assert nested(PRICES, [2, 1, 0], 11, 9) == (1, 0, 2) and nested(PRICES, [0, 2, 1], 10, 9) == (0,)
    assert panel_sizes(PRICES, (1, 0, 2)) == [0, 1, 3]
    assert nested(PRICES.replace(mandatory=(0,)), [1, 0, 2], 11, 2) == (0, 1)


def test_one_round_buys_both_tests_and_two_screen_first():
    (one, _), (two, sizes) = map(screening().held_out, (1, 2))
    assert (one.mean(), two.mean()) == (11, 1 + 0.2 * 10) and sizes.tolist() == [3] * 200 + [1] * 800
