"""Rewards, as functions of a finished trajectory."""

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from rafa_jax._src.core.episode import Agent, Trajectory
from rafa_jax._src.core.masks import entropy, masked_mean
from rafa_jax._src.core.types import Array, as_values, static
from rafa_jax._src.parts.flow.reconstructor import Reconstructor, unseen_log_density

_WORST_LOG_PROB = -10.0
_WORST_LOG_DENSITY = -50.0
_ERROR_SCALE = 30.0  # Brings the MSE of an image to the size of a log probability.


class Reward(struct.PyTreeNode):
    """The weights in `acquisition_rewards`.

    Attributes:
      information: The weight of each step's drop in entropy, or of eq. A.3.
      alpha: The penalty for a purchase of average price.
      beta: The weight of the detector's log density, of either sign.
      answer_steps: The steps after which the answer is scored. For a policy that ignores its budget, their mean is the
        expected reward over those budgets, with less noise than drawing one. Empty means the end.
    """

    information: float = 1.0
    alpha: float = 0.0
    beta: float = 0.0
    answer_steps: tuple[int, ...] = static(())


def information_gains(trajectory: Trajectory) -> Array:
    """`H(y | x_o) - H(y | x_o, x_i)` for each of a trajectory's steps, `(T,)`.

    >>> trajectory = rafa.rollout(jax.random.key(0), model.agent, model.encode(x)[0], 2)
    >>> round(float(rafa.information_gains(trajectory).sum()), 1)  # Nearly all of log 3.
    1.1
    """
    return -jnp.diff(entropy(trajectory.log_probs))


def density_gains(agent: Agent, trajectory: Trajectory, x: Array) -> Array:
    """Eq. A.3 for each step, with its first term conditioned on the new pixel too."""
    assert isinstance(agent.surrogate, Reconstructor)
    flow = agent.surrogate.flow
    if flow is None:  # The answer's reward then teaches alone.
        return jnp.zeros(len(trajectory.actions))
    trail = trajectory.observation.trail
    densities = jax.vmap(lambda count: unseen_log_density(flow, as_values(x), trail.first(count)))(trajectory.counts)
    return jnp.diff(jnp.maximum(densities, _WORST_LOG_PROB))


def squared_errors(agent: Agent, trajectory: Trajectory, x: Array) -> Array:
    """The MSE of the mean imputation, before each step and after the last."""

    def at(count: Array) -> Array:
        seen = agent.surrogate.absorb(trajectory.observation.trail.first(count), agent.prices.column_count)
        return masked_mean((agent.surrogate.impute(*seen)[0] - as_values(x)) ** 2, jnp.isfinite(x))

    return jax.vmap(at)(trajectory.counts)


def answer_scores(agent: Agent, trajectory: Trajectory, truth: Array) -> Array:
    """What an answer would earn in each state. `truth` is the label, or the row if the agent reconstructs."""
    if agent.reconstructs:
        return -_ERROR_SCALE * squared_errors(agent, trajectory, truth)
    return jnp.maximum(trajectory.log_probs[:, truth], _WORST_LOG_PROB)


def acquisition_rewards(reward: Reward, agent: Agent, trajectory: Trajectory, truth: Array) -> Array:
    """Algorithm 1's reward for each step, `(T,)`. `truth` is the class index, or the row if the agent reconstructs.

    A step earns `information · gain - alpha · price`. The final reward, `log p(y | x_o) + beta · log p(s | m)`, is paid
    as its change at each step: the sum is the same, and each purchase is credited with its own effect. With an error
    cost, the steps sum to minus (bill + cost of the answer) over the largest error cost, plus a constant.

    >>> trajectory = rafa.rollout(jax.random.key(0), model.agent, model.encode(x)[0], 2)
    >>> rewards = rafa.acquisition_rewards(rafa.Reward(information=0, alpha=0.5), model.agent, trajectory, y[0])
    >>> round(float(rewards.sum() - trajectory.log_probs[-1, y[0]]), 3)  # Two purchases at 0.5.
    -1.0
    """
    if agent.error_cost is not None:
        return error_cost_rewards(reward, agent, trajectory, truth)
    steps = len(trajectory.actions)
    answer = answer_scores(agent, trajectory, truth)
    gains = density_gains(agent, trajectory, truth) if agent.reconstructs else information_gains(trajectory)
    if agent.detector is not None and agent.detector.msma is not None:
        msma = agent.detector.msma
        trail = trajectory.observation.trail
        typical = jax.vmap(lambda count: msma.log_density(trail.first(count)))(trajectory.counts)
        answer += reward.beta * jnp.maximum(typical, _WORST_LOG_DENSITY)
    price = jnp.diff(trajectory.spent) / jnp.maximum(agent.prices.cost.mean(), 1.0)
    rewards = reward.information * gains - reward.alpha * price + jnp.diff(answer)
    still_running = (np.arange(steps)[:, None] < np.array(reward.answer_steps or (steps,))).mean(1)
    return (still_running * rewards).at[0].add(answer[0])


def error_cost_rewards(reward: Reward, agent: Agent, trajectory: Trajectory, label: Array) -> Array:
    """Eqs. 1 and 3: the steps sum to minus (bill + cost of the answer), over the largest error cost, plus a constant.

    The drops in entropy only shape it, since the potential is 0 at the end.
    """
    assert agent.error_cost is not None
    last = _last_choice(trajectory)
    scale = jnp.maximum(agent.error_cost.max(), 1e-6)
    potential = jnp.where(jnp.arange(len(trajectory.spent)) <= last, -entropy(trajectory.log_probs), 0.0)
    rewards = reward.information * jnp.diff(potential) - jnp.diff(trajectory.spent) / scale
    return rewards.at[last].add(-agent.error_cost[label, trajectory.prediction] / scale)


def area_rewards(uncertainty: Array, spent: Array, budget: Array | int) -> Array:
    """The budget paper's reward, `(h - h') (B - C - c / 2) / B`: a purchase's slice of the area above the curve.

    `uncertainty` (h) and `spent` (C) are `(T + 1,)`, before each step and after the last. The result is `(T,)`.

    >>> rafa.area_rewards(np.array([1.0, 0.5, 0.0]), np.array([0, 2, 4]), budget=4).tolist()
    [0.375, 0.125]
    """
    drop = -jnp.diff(uncertainty)
    return drop * (budget - spent[:-1] - jnp.diff(spent) / 2) / jnp.maximum(budget, 1)


def _last_choice(trajectory: Trajectory) -> Array:
    return jnp.maximum(trajectory.valid.sum() - 1, 0)
