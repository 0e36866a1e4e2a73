"""Episodes without the general step, for a policy that can name its purchases from a whole image at once.

The general step keeps a price and several flags for every feature, which for a fast policy is most of the work. At
equal prices and with no blanks, the order of the purchases determines all of that.
"""

import jax
import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core import episode
from rafa_jax._src.core.episode import Agent, State, Trajectory
from rafa_jax._src.core.types import STOP, Array, Belief, Cells, Evidence, StopReason, as_values


def applies(agent: Agent, x: Array | np.ndarray, steps: int) -> bool:
    """Whether `steps` purchases from the rows `x` can take the shortcut. Bytes cannot be blank."""
    prices = agent.prices
    plain = prices.uniform and not prices.first and not prices.withdrawn
    plain &= agent.error_cost is None and agent.tolerance is None and agent.rounds is None
    return plain and x.dtype == jnp.uint8 and 0 < steps <= agent.policy.longest_shortcut


def _cells(agent: Agent, x: Array, order: Array, count: Array | int) -> Cells:
    columns = agent.prices.columns[order]
    bought = jnp.repeat(jnp.arange(len(order)) < count, columns.shape[1])
    return Cells(columns.ravel(), as_values(x[columns.ravel()]), bought)


def state_after(agent: Agent, x: Array, order: Array, count: Array | int, units: Array | int) -> State:
    """The state once the first `count` features of `order` are bought. Whatever is not read is never computed."""
    prices = agent.prices
    bought = jnp.arange(len(order)) < count
    whole = _cells(agent, x, order, count)
    evidence = Evidence.of(whole.only(whole.present), prices.column_count)
    state = episode.start(agent, units, len(order))
    observation = state.observation.replace(
        values=evidence.values,
        seen=evidence.seen,
        trail=evidence.trail,
        count=evidence.count,
        known=jnp.zeros(prices.features, bool).at[order].max(bought),
        spent=count * prices.cost[0],
    )
    # With the values left in place, all the states of an episode share one lookup.
    belief = agent.surrogate.update(state.belief, whole)
    reason = jnp.where(count == prices.features, StopReason.EXHAUSTED, StopReason.BUDGET).astype(jnp.int32)
    return state.replace(
        observation=observation, belief=belief, order=jnp.where(bought, order, STOP), stop_reason=reason
    )


def log_probs_along(agent: Agent, x: Array, order: Array, first: int) -> Array:
    """The class probabilities after `first` purchases of `order`, and after each later one."""

    def answer(belief: Belief, count: Array | int) -> Array:
        return episode.look(agent, state_after(agent, x, order, count, 0).replace(belief=belief)).log_probs

    def buy(belief: Belief, count: Array) -> tuple[Belief, Array]:
        belief = agent.surrogate.update(belief, _cells(agent, x, order[count - 1][None], 1))
        return belief, answer(belief, count)

    before = max(first - 1, 0)
    belief = agent.surrogate.start()
    if before:
        belief = agent.surrogate.update(belief, _cells(agent, x, order[:before], before))
    found = jax.lax.scan(buy, belief, jnp.arange(before + 1, len(order) + 1))[1]
    return found if first else jnp.concatenate([agent.log_prior[None], found])


def play(agent: Agent, x: Array, units: Array, steps: int) -> Trajectory:
    """What `episode.play` gives for a budget of `steps` purchases."""
    order = agent.policy.shortcut(agent.prices, x, steps)
    last = state_after(agent, x, order, steps, units)
    counts = jnp.arange(steps + 1)
    log_probs = log_probs_along(agent, x, order, 0)
    return Trajectory(
        actions=order,
        valid=jnp.ones(steps, bool),
        action_log_probs=jnp.zeros(steps),
        log_probs=log_probs,
        spent=counts * agent.prices.cost[0],
        counts=counts * agent.prices.columns.shape[1],
        notes=(),
        order=order,
        stop_reason=last.stop_reason,
        prediction=episode.answer(agent, log_probs[-1]),
        observation=last.observation,
    )
