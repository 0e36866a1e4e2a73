import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

import rafa_jax as rafa
from tests import clinic
from tests.model.test_rules import CLASSES, build

ROWS, LABELS = clinic.patients(40, seed=4)
Y = np.searchsorted(CLASSES, LABELS)
KEY = jax.random.key(0)


@jax.jit
def replayed(agent, x, actions):
    """The time steps of each row under these actions, the first included."""
    environment = rafa.Environment(agent)

    def one(row, label, actions):
        state, first = environment.reset(KEY, row, label, jnp.float32(2.0))
        steps = jax.lax.scan(environment.step, state, actions)[1]
        return jax.tree.map(lambda head, rest: jnp.concatenate([head[None], rest]), first, steps)

    return jax.vmap(one)(x, Y, actions)


@pytest.mark.parametrize("error_cost", [None, 7.0])
def test_a_policys_actions_give_its_rollout_and_the_rewards_add_up_by_hand(error_cost):
    model = build("greedy_mixture")
    agent = model.agent.replace(error_cost=error_cost and error_cost / 0.1 * (1 - jnp.eye(3)))
    x = model.encode(ROWS)
    paths = jax.jit(jax.vmap(rafa.rollout, (None, None, 0, None)))(KEY, agent, x, 2.0)
    steps = replayed(agent, x, jnp.pad(paths.actions, ((0, 0), (0, 2)), constant_values=rafa.STOP))
    np.testing.assert_allclose(steps.log_probs[:, :7], paths.log_probs, atol=1e-5)
    assert steps.done[:, -1].all() and (steps.stop_reason[:, -1] == paths.stop_reason).all()
    final = np.asarray(paths.log_probs[:, -1])
    if error_cost:
        bills = [clinic.bill(model.features[i] for i in order if i >= 0) for order in paths.order.tolist()]
        expected = -(bills + error_cost * (final.argmax(1) != Y))
    else:
        entropies = scipy.stats.entropy(np.exp(paths.log_probs), axis=-1)
        expected = entropies[:, 0] - entropies[:, -1] + final[np.arange(len(Y)), Y]
    np.testing.assert_allclose(steps.reward.sum(1), expected, atol=1e-4)


@pytest.mark.parametrize("action", [rafa.STOP, 4, 6, -7], ids=["stop", "needs others first", "too high", "too low"])
def test_stopping_or_an_illegal_action_ends_the_episode_and_buys_nothing(action):
    model = build("greedy_mixture")
    steps = replayed(model.agent, model.encode(ROWS), jnp.tile(jnp.array([action, 0, 1, 2, 3, 5, 0, 0]), (len(Y), 1)))
    assert steps.done[:, 1:].all() and not steps.done[:, 0].any() and not steps.observation.seen.any()
    np.testing.assert_allclose(steps.reward.sum(1), np.asarray(model.agent.log_prior)[Y], atol=1e-6)
