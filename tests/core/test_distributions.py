import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
import scipy.stats

import rafa_jax as rafa
from rafa_jax._src.core.masks import MASKED

MEMBERS = np.array([[0, 3, 6], [1, 4, 5], [2, 7, -1]])
ACTIONS = jnp.arange(-1, 8)


def grouped(legal, stop=MASKED, seed=0):
    rng = np.random.default_rng(seed)
    slots = np.asarray(legal, bool)[MEMBERS] & (MEMBERS >= 0)
    return rafa.Grouped(
        *map(jnp.asarray, (rng.normal(size=3), rng.normal(size=(3, 3)), np.float32(stop), MEMBERS, slots))
    )


@pytest.mark.parametrize("stop", [MASKED, 0.5])
@pytest.mark.parametrize("legal", [[1] * 8, [1, 0, 1, 1, 0, 0, 0, 1], [0, 0, 0, 0, 1, 0, 0, 0]])
def test_probabilities_sum_to_one_over_legal_actions_and_are_zero_elsewhere(legal, stop):
    distribution = grouped(legal, stop)
    probs = np.exp(jax.vmap(distribution.log_prob)(ACTIONS))
    assert probs.sum() == pytest.approx(1, abs=1e-5)
    assert ((probs > 0) == [stop != MASKED, *legal]).all()
    assert distribution.entropy() == pytest.approx(scipy.stats.entropy(probs), abs=1e-5)
    draws = jax.vmap(distribution.sample)(jax.random.split(jax.random.key(0), 10_000))
    np.testing.assert_allclose(np.bincount(draws + 1, minlength=9) / 10_000, probs, atol=0.02)


def test_the_mode_takes_the_likeliest_group_first_and_the_lowest_index_on_a_tie():
    logits = jnp.array([[9.0, 0, 0], [0, 1, 1], [0, 0, 0]])
    distribution = grouped([1] * 8).replace(group_logits=jnp.log(jnp.array([0.35, 0.4, 0.25])), feature_logits=logits)
    assert distribution.mode() == 4
    assert [distribution.replace(stop_logit=jnp.float32(logit)).mode() for logit in (-0.01, 0.01)] == [4, -1]


@pytest.mark.parametrize("open_slots", [0, 1, 70])
def test_gradients_stay_finite_with_thousands_of_masked_actions(open_slots):
    members = jnp.arange(4096).reshape(64, 64)

    def loss(logits):
        distribution = rafa.Grouped(logits[0], logits, jnp.float32(MASKED), members, members < open_slots)
        valid = jnp.array(open_slots > 0)
        return rafa.ppo_loss(distribution.log_prob(0), -1.0, 1.0, valid) - distribution.entropy()

    value, gradient = jax.jit(jax.value_and_grad(loss))(30 * jax.random.normal(jax.random.key(0), (64, 64)))
    assert np.isfinite(value) and np.isfinite(gradient).all()


def test_a_legal_feature_wins_whatever_its_score():
    assert rafa.Ranked(jnp.array([5, -np.inf, np.nan]), jnp.array([False, True, True])).mode() == 1


def test_draws_from_a_wide_group_follow_its_probabilities():
    rng = np.random.default_rng(0)
    logits, legal = rng.normal(size=(1, 150)).astype(np.float32), rng.random((1, 150)) < 0.6
    legal[0, :12], legal[0, -1] = False, True  # An empty block, and the last slot beside the padding.
    wide = rafa.Grouped(
        jnp.zeros(1), jnp.asarray(logits), jnp.float32(MASKED), jnp.arange(150)[None], jnp.asarray(legal)
    )
    counts = np.bincount(jax.jit(jax.vmap(wide.sample))(jax.random.split(jax.random.key(0), 20_000)), minlength=150)
    expected = 20_000 * scipy.special.softmax(logits[legal].astype(float))
    assert not counts[~legal[0]].any() and scipy.stats.chisquare(counts[legal[0]], expected).pvalue > 0.01
