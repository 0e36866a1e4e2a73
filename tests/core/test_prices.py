import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rafa_jax as rafa
from rafa_jax._src.core import money
from rafa_jax._src.core import prices as costs
from rafa_jax._src.parts.policies.bundles import Bundles

PLAY = jax.jit(jax.vmap(rafa.rollout, (0, None, 0, 0)))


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
    plans = Bundles.of(prices, jnp.asarray(nothing))
    assert costs.bundle_prices(prices, plans.held, now, plans.listed).tolist() == [17, 19, 23, 8]


@pytest.mark.parametrize("count", [7, 300])
def test_bundles_are_what_a_search_of_the_prerequisites_finds(count):
    # A diamond under a chain. Among many features the bundles are short lists, and among few they are whole rows.
    requires = [[], [0], [0], [1, 2], [3], [], [5]] + [[]] * (count - 7)
    prices = rafa.make_prices([1] * count, requires=requires)
    rng = np.random.default_rng(0)

    def search(feature):
        return {feature}.union(*(search(other) for other in requires[feature] if not known[other]))

    for known in rng.random((8, count)) < 0.2:
        plans = Bundles.of(prices, jnp.asarray(known))
        expected = np.array([np.isin(np.arange(count), list(search(feature))) for feature in range(count)])
        rates = rng.random(count, np.float32)
        assert plans.held.shape[1] == min(count, 15) and (plans.held.sum(1) == expected.sum(1)).all()
        assert (plans.members(jnp.arange(count)) == expected).all()
        assert (plans.which_best(jnp.asarray(rates)) == (expected.T * rates).argmax(1)).all()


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


def random_price_list(rng):
    """Six features in cents, two fees, and prerequisites among those of lower index."""
    cents, fees = rng.integers(0, 400, 6), rng.integers(1, 300, 2)
    members = [np.flatnonzero(rng.random(6) < 0.4).tolist() for _ in fees]
    requires = [rng.permutation(i)[: rng.integers(3)].tolist() for i in range(6)]
    prices = rafa.make_prices(cents / 100, fees=list(zip(fees / 100, members, strict=True)), requires=requires)

    def bill(bought):
        return sum(cents[i] for i in bought) + sum(
            fee for fee, m in zip(fees, members, strict=True) if set(m) & set(bought)
        )

    # One shape and unit for all, so that they share a compilation.
    padded = np.pad(prices.requires, ((0, 0), (0, 2 - prices.requires.shape[1])), constant_values=-1)
    scale = round(prices.unit * 100)
    return (
        prices.replace(cost=prices.cost * scale, fee=prices.fee * scale, requires=padded, unit=0.01, depth=5),
        requires,
        bill,
    )


class Uninformed(rafa.Surrogate):
    def log_probs(self, belief, evidence):
        return np.log([0.5, 0.5])


@pytest.mark.parametrize("seed", range(25))
def test_random_buying_on_a_random_price_list_matches_a_bill_added_up_by_hand(seed):
    rng = np.random.default_rng(seed)
    prices, requires, bill = random_price_list(rng)
    x = np.where(rng.random((30, 6)) < 0.2, np.nan, 1).astype("f")
    budgets = rng.integers(0, bill(range(6)) + 50, 30)
    agent = rafa.Agent(prices, Uninformed(), rafa.RandomOrder(), np.log([0.5, 0.5]), 6)
    paths = PLAY(jax.random.split(jax.random.key(seed), 30), agent, x, budgets / 100)
    for row, budget, actions, spent in zip(x, budgets, paths.actions.tolist(), paths.spent.tolist(), strict=True):
        asked, bought = [], []
        for action, after in zip([*actions, rafa.STOP], [*spent[1:], spent[-1]], strict=True):
            legal = [
                i
                for i in range(6)
                if i not in asked and set(requires[i]) <= set(bought) and bill([*bought, i]) <= budget
            ]
            assert action in (legal or [rafa.STOP])
            asked.append(action)
            bought += [action] if legal and not np.isnan(row[action]) else []
            assert after == bill(bought)
