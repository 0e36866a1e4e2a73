import jax
import jax.numpy as jnp
import numpy as np
import pytest
from sklearn.linear_model import Ridge

import rafa_jax as rafa
from rafa_jax._src.core.batch import run_episodes
from rafa_jax._src.core.sharding import Devices
from rafa_jax._src.methods.lspi.iteration import IterationSettings
from rafa_jax._src.methods.lspi.policy import LinearPolicy
from rafa_jax._src.methods.lspi.ridge import NormalEquations
from tests.parts.test_ppo import Counting, X, Y

RNG = np.random.default_rng(0)


def test_two_batches_of_samples_solve_as_scikit_learn_does_on_all():
    states, actions, returns = RNG.normal(size=(400, 6)), RNG.integers(-1, 3, size=400), RNG.normal(size=400)
    equations = NormalEquations.zeros(3, 6)
    for half in (slice(200), slice(200, None)):
        equations = equations.add(states[half], actions[half], returns[half])
    expected = [
        Ridge(7.0, fit_intercept=False).fit(states[actions == a], returns[actions == a]).coef_ for a in range(3)
    ]
    np.testing.assert_allclose(rafa.solve_ridge(equations.gram, equations.moment, 7.0), expected, atol=1e-5)


@pytest.mark.parametrize("weight", [1.0, 1e7])
def test_constant_and_duplicate_columns_and_an_action_never_taken(weight):
    column = RNG.normal(size=300)
    states = np.stack([column, column, np.ones(300), np.ones(300), np.zeros(300)], 1)
    equations = NormalEquations.zeros(2, 5).add(states, np.zeros(300, int), 2 * column + 1)
    weights = rafa.solve_ridge(weight * equations.gram, weight * equations.moment)
    np.testing.assert_allclose(states @ weights[0], 2 * column + 1, atol=0.02)
    assert (weights[1] == 0).all() and np.abs(weights).max() < 1.2


def test_a_dynamic_policy_reads_values_and_a_static_one_cannot():
    """With the selector free to read, the best next purchase depends on its sign."""
    prices, accuracy = rafa.make_prices([1, 10, 10, 30]), {}
    for dynamic in (False, True):
        agent = rafa.Agent(prices, Counting(), LinearPolicy.zeros(4, 4, 12, dynamic), jnp.log(jnp.full(2, 0.5)), 2)
        state, task = rafa.lspi_init(agent, discount=1.0)
        iterate = jax.jit(rafa.lspi_iteration, static_argnums=0)
        for key in jax.random.split(jax.random.key(0), 8):
            state, _ = iterate(IterationSettings(8), key, state, task, (X[:1000], Y[:1000]))
        agent = state.applied_to(agent)
        accuracy[dynamic] = (run_episodes(Devices.local(), agent, X[1000:], [12])[0].prediction == Y[1000:]).mean()
    assert accuracy[True] == 1 and accuracy[False] < 0.8
    assert jax.tree.map(np.shape, agent.policy).weights == (4, 10)
