import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

import rafa_jax as rafa
from experiments.ablation.run import graph_ranks
from rafa_jax._src.core.batch import run_episodes
from rafa_jax._src.core.sharding import Devices
from rafa_jax._src.methods.auto.fit_forest import fit_forest
from rafa_jax._src.methods.robust import grouping
from rafa_jax._src.model.format_1.classes import Anchored
from rafa_jax._src.parts.mixture.fit import MixtureSettings, fit_mixture
from rafa_jax._src.parts.mixture.levels import Levels, pixel_levels
from rafa_jax._src.parts.mixture.model import Mixture
from rafa_jax._src.parts.policies.greedy import EntropyPenalised
from rafa_jax._src.parts.stack.fit import fit_product
from rafa_jax._src.parts.stack.product import Probed, ProductOfExperts
from tests.helpers import driver

RNG = np.random.default_rng(0)
WEIGHTS, EMISSIONS = RNG.dirichlet(np.ones(6)).reshape(3, 2), RNG.dirichlet(np.ones(3) * 0.7, (3, 2, 4))
JOINT = np.einsum("km,kma,kmb,kmc,kmd->kabcd", WEIGHTS, *EMISSIONS.transpose(2, 0, 1, 3))
ROWS = np.array(list(itertools.product(range(3), repeat=4)), "f")
MIXTURE = Mixture.of(
    *map(
        jnp.asarray,
        (np.tile([0.5, 1.5], (4, 1)), np.tile([0.0, 1, 2], (4, 1)), WEIGHTS, EMISSIONS, np.tile(np.eye(3), (4, 1, 1))),
    )
)
AGENT = rafa.Agent(rafa.make_prices([1] * 4), MIXTURE, rafa.Greedy(), jnp.log(WEIGHTS.sum(1)), 4)


def pair_table(seen, column):
    """p(y, x_column, x_seen) by enumeration."""
    table = JOINT
    for axis, level in seen.items():
        table = np.take(table, [level], axis + 1)
    return table.sum(tuple(axis + 1 for axis in range(4) if axis != column))


def information(seen, column):
    table, entropy = pair_table(seen, column), scipy.stats.entropy
    return 0.0 if column in seen else entropy(table.sum(0)) + entropy(table.sum(1)) - entropy(table.ravel())


def test_every_conditional_matches_enumeration():
    seen = {0: 2, 3: 1}
    arguments = MIXTURE.absorb(rafa.Cells.of(jnp.array([2.0, 0, 0, 1]), jnp.array([3, -1, 0])), 4)
    table = pair_table(seen, 1)
    np.testing.assert_allclose(np.exp(MIXTURE.log_probs(*arguments)), table.sum(1) / table.sum(), atol=1e-5)
    np.testing.assert_allclose(MIXTURE.gains(*arguments), [information(seen, j) for j in range(4)], atol=1e-5)
    assert MIXTURE.log_likelihood(*arguments) == pytest.approx(np.log(table.sum()), abs=1e-5)
    assert MIXTURE.impute(*arguments)[0][1] == pytest.approx(table.sum(0) @ np.arange(3) / table.sum(), abs=1e-5)


def test_greedy_buys_what_enumeration_would_and_a_sweep_extends_its_episodes():
    outcomes = run_episodes(Devices.local(), AGENT, ROWS, [1, 3])
    for row, short, order in zip(ROWS, outcomes[0].order, outcomes[1].order, strict=True):
        seen = {}
        for feature in order[:3]:
            assert feature == np.argmax([information(seen, j) for j in range(4)])
            seen[int(feature)] = int(row[feature])
        assert short.tolist() == [order[0], -1, -1, -1]


@pytest.mark.parametrize("weight", [0.0, 0.5, -0.5])
def test_the_wary_teacher_trades_information_against_entropy(weight):
    def utility(seen, j):
        return information(seen, j) - weight * scipy.stats.entropy(pair_table(seen, j).sum(0))

    (outcome,) = run_episodes(Devices.local(), AGENT.replace(policy=EntropyPenalised(jnp.float32(weight))), ROWS, [2])
    for row, (first, second, *_) in zip(ROWS, outcome.order.tolist(), strict=True):
        assert first == max(range(4), key=lambda j: utility({}, j))
        assert second == max({0, 1, 2, 3} - {first}, key=lambda j: utility({first: int(row[first])}, j))


def test_the_anchored_policy_leaves_its_panel_only_for_a_clearly_better_feature():
    overruled = []
    for panel in np.eye(4, dtype=bool):
        (outcome,) = run_episodes(Devices.local(), AGENT.replace(policy=Anchored(jnp.asarray(panel))), ROWS, [3])
        for row, order in zip(ROWS, outcome.order.tolist(), strict=True):
            for step in range(3):
                gains = np.array([information({j: int(row[j]) for j in order[:step]}, j) for j in range(4)])
                assert order[step] == np.argmax(gains * np.where(panel, 1, 0.7))
                overruled.append(order[step] != gains.argmax())
    assert 0 < np.mean(overruled) < 0.5


def test_grouping_ranks_by_mutual_information():
    y, row = np.divmod(RNG.choice(JOINT.size, 8000, p=JOINT.ravel()), len(ROWS))
    found = rafa.mutual_information(AGENT, ROWS[row], y)
    np.testing.assert_allclose(found, [information({}, j) for j in range(4)], atol=0.015)
    assert grouping.group_by_score(np.array([1, 9, 3, 8, 7.0]), 2).tolist() == [[1, 3, 4], [0, 2, -1]]


@pytest.mark.parametrize(("method", "blanks"), [("em", 0.3), ("forest", 0.0)])
def test_a_fit_finds_components_that_no_single_column_shows(method, blanks):
    bits = RNG.integers(2, size=(3000, 2))
    x, y = np.repeat(bits, 3, 1).astype("f"), bits[:, 0] ^ bits[:, 1]
    x[RNG.random(x.shape) < blanks] = np.nan
    if method == "em":
        mixture = fit_mixture(x, y, MixtureSettings(6, steps=20, temper=1.0), driver(), pixel_levels(6, 2, 2))
    else:
        mixture = fit_forest(MixtureSettings(60, restarts=8), pixel_levels(6, 2, 2), x, y, 2, seed=0)
    for row, columns, expected in (([1, 0], [0, 4], 1.0), ([1, 1], [2, 3], 0.0), ([1, 1], [0, -1], 0.5)):
        arguments = mixture.absorb(rafa.Cells.holding(jnp.array(columns), jnp.array(row, "f")), 6)
        assert np.exp(mixture.log_probs(*arguments)[1]) == pytest.approx(expected, abs=0.05)


def test_a_forest_counts_each_row_once_a_tree_even_with_more_leaves_than_components(monkeypatch):
    monkeypatch.setattr("rafa_jax._src.methods.auto.fit_forest._CELLS_AT_ONCE", 3000)
    y, *levels = np.unravel_index(RNG.choice(JOINT.size, 2000, p=JOINT.ravel()), JOINT.shape)
    x = np.transpose(levels).astype("f") / 2
    x[:, 3] = np.nan
    forest = fit_forest(MixtureSettings(3, restarts=5, prior=1e-4), pixel_levels(4, 3, 3), x, y, 3, seed=0)
    found = np.einsum("km,dlkm->dkl", np.exp(forest.log_weights), np.exp(forest.log_emissions))
    expected = [np.histogram2d(y, column, 3)[0] / len(y) for column in levels[:3]]
    np.testing.assert_allclose(found[:3], expected, atol=1e-4)
    np.testing.assert_allclose(found[3], np.outer(np.bincount(y) / len(y), np.ones(3) / 3), atol=1e-4)


def test_a_steady_column_loses_its_gain_and_the_others_keep_theirs():
    emissions = EMISSIONS.copy()
    emissions[:, :, 1] = np.array([[0.99, 0.01, 0], [0.99, 0, 0.01], [1, 0, 0]])[:, None]
    whole = Mixture.of(MIXTURE.cuts, MIXTURE.centres, WEIGHTS, emissions, np.tile(np.eye(3), (4, 1, 1)))
    arguments = whole.absorb(rafa.Cells.empty(1), 4)
    gains = np.asarray(whole.gains(*arguments))
    assert gains.min() > 1e-4
    np.testing.assert_allclose(whole.without_steady_columns(0.05).gains(*arguments), gains * [1, 0, 1, 1], atol=1e-6)


class Noise(rafa.Surrogate):
    def log_probs(self, belief, evidence):
        return jax.nn.log_softmax(3 * jnp.sin(evidence.values @ jnp.arange(12.0).reshape(4, 3) ** 2))


def test_pooling_trusts_the_exact_expert_and_ignores_noise():
    y, *levels = np.unravel_index(RNG.choice(JOINT.size, 1500, p=JOINT.ravel()), JOINT.shape)
    trails = rafa.Cells(np.tile(np.arange(4), (1500, 1)), np.transpose(levels).astype("f"), np.ones((1500, 4), bool))
    pooled = fit_product(Devices.local(), MIXTURE, Noise(), trails, y)
    np.testing.assert_allclose(pooled.weights[-1, :2], [1.1, 0], atol=0.2)  # Above 1, to undo the soft bound.
    flat = pooled.replace(weights=0 * pooled.weights)  # Even class probabilities, whatever the mixture's.
    even = JOINT.sum((2, 3, 4)) / WEIGHTS.sum(1)[:, None] / 3
    expected = scipy.stats.entropy(even.sum(0)) + np.log(3) - scipy.stats.entropy(even.ravel())
    assert float(flat.gains(*flat.absorb(rafa.Cells.empty(1), 4))[0]) == pytest.approx(expected, abs=1e-5)


class Deaf(rafa.Surrogate):
    """The exact mixture, but for one column that it does not hear."""

    column: int

    def start(self):
        return MIXTURE.start()

    def update(self, belief, cells):
        return MIXTURE.update(belief, cells.only(cells.columns != self.column))

    def log_probs(self, belief, evidence):
        return MIXTURE.log_probs(belief)


@pytest.mark.slow
def test_probing_keeps_the_gains_that_the_network_confirms_and_drops_one_that_it_cannot_use():
    exact = np.array([information({}, j) for j in range(4)])
    levels, (best, second) = Levels(MIXTURE.cuts, MIXTURE.centres, None, np.eye(3)), np.argsort(-exact)[:2]

    def gains(deaf_to, shortlist):
        stacking = jnp.zeros((0, 3)), jnp.ones(1), jnp.array([[1.05, 0]]), jnp.float32(-14)
        probed = Probed.of(ProductOfExperts((MIXTURE, Deaf(deaf_to)), *stacking, soft=True), levels, shortlist)
        return np.asarray(probed.gains(*probed.absorb(rafa.Cells.empty(1), 4)))

    np.testing.assert_allclose(gains(-1, 9), exact, rtol=0.05)
    np.testing.assert_allclose(gains(best, 9), np.where(np.arange(4) == best, 0, exact), rtol=0.05, atol=0.003)
    assert gains(best, 2).argmax() == second and gains(best, 1).argmax() == best


def test_graph_groups_recover_blocks_of_related_columns():
    block = RNG.permutation(12) % 3
    x = RNG.normal(size=(600, 3))[:, block] + 0.5 * RNG.normal(size=(600, 12))
    members = grouping.group_by_score(-graph_ranks(x, 3, seed=0), 3)
    assert sorted(block[members].tolist()) == [[0] * 4, [1] * 4, [2] * 4]


@pytest.mark.slow
def test_with_a_discount_for_redundancy_greedy_passes_over_the_copy_of_a_column_that_it_has():
    """One component for each class takes the copy for new evidence."""
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=2000)
    x = rng.normal(size=(2000, 2))[:, [0, 0, 1]] + y[:, None] * [1.2, 1.2, 1.0]
    bare = {"surrogate": rafa.methods.MixtureOnly(), "detector": rafa.methods.DetectorSettings(None, weights=(0, 0, 0))}
    shares = []
    for redundancy in (0, 2):
        mixture = rafa.methods.MixtureSettings(1, 1, 3, redundancy=redundancy)
        model = rafa.fit(x, y, budget=2, method=rafa.methods.Greedy(mixture, **bare))
        shares.append((model.acquire(x).order == 2).any(1).mean())
    assert shares[0] < 0.1 and shares[1] > 0.95
