"""The compiled steps of a live case."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from rafa_jax._src.core import batch, episode, outcome
from rafa_jax._src.core.episode import Agent, State
from rafa_jax._src.core.types import STOP, Array, Tree


class Status(NamedTuple):
    """Traced in `_advance`, and NumPy arrays in a case. `place` is each feature's in the proposed round, or -1."""

    action: Tree
    stop_reason: Tree
    log_probs: Tree
    prediction: Tree
    spent: Tree
    estimate: Tree
    place: Tree


@jax.jit
def _advance(
    agent: Agent, state: State, feature: Array, values: Array, free: Array, paid: Array
) -> tuple[State, Status]:
    """The two halves of `episode.step` in the other order, since the value comes from outside."""
    state = episode.reveal(agent, state, feature, values, free, paid)
    decided, record = episode.decide(batch.step_key(jax.random.key(0), state), agent, state)
    prediction = episode.answer(agent, record.log_probs)
    estimate = jnp.zeros(0)
    if agent.bins is not None:
        estimate = agent.bins.interval(episode.quantiles(agent, record.log_probs, state.observation))
    place = None
    if decided.orders is not None and decided.observation.pending is not None:
        place = jnp.where(decided.observation.pending, decided.orders.place, -1)
    status = Status(record.action, decided.stop_reason, record.log_probs, prediction, record.spent, estimate, place)
    return state, status


_start = jax.jit(episode.start, static_argnums=2)
conclude = jax.jit(outcome.conclude, static_argnums=2)
gains = jax.jit(lambda agent, state: episode.look(agent, state).gains())


def advance(
    agent: Agent, state: State, feature: int, encoded: ArrayLike, free: bool, paid: bool = False
) -> tuple[State, Status]:
    """Takes in a feature's `encoded` columns, which are blank as far as they are left out."""
    values = np.full(agent.prices.columns.shape[1], np.nan, np.float32)
    values[: np.size(encoded)] = encoded
    state, status = _advance(agent, state, np.int32(feature), values, np.bool_(free), np.bool_(paid))
    return state, jax.tree.map(np.asarray, status)


def start(agent: Agent, budget: float, known: int) -> tuple[State, Status]:
    """An empty case, with room for so many `known` features too."""
    units = agent.prices.units(budget)
    state = _start(agent, np.int32(units), batch.room_for(agent, agent.prices.most_purchases(units) + known))
    return advance(agent, state, STOP, (), False)
