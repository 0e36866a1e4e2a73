"""Many episodes whose values come from outside: all decide, the caller fetches what they want, and all take it in."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core import batch, episode
from rafa_jax._src.core.episode import Agent, State
from rafa_jax._src.core.outcome import Outcome, conclude
from rafa_jax._src.core.precision import full_precision
from rafa_jax._src.core.sharding import batches, unbatched
from rafa_jax._src.core.types import STOP, Array, StopReason

_MOST_KEPT_BYTES = 2**28


class Turn(NamedTuple):
    """What happens to each episode before it next decides.

    Attributes:
      feature: The one whose value it takes in, or `STOP`.
      late: Whether the deadline ends it.
      free: Whether the values are known ones, which cost nothing.
      decides: False while more known values are to come.
    """

    feature: np.ndarray
    late: np.ndarray
    free: bool
    decides: bool


@functools.partial(jax.jit, static_argnums=(2, 3))
@full_precision
def _start(agent: Agent, units: Array, purchases: int, rows: int) -> State:
    return jax.vmap(lambda _: episode.start(agent, units, purchases))(jnp.arange(rows))


@jax.jit
@full_precision
def _advance(agent: Agent, states: State, row_ids: Array, x: Array, turn: Turn) -> tuple[State, Array]:
    """The two halves of `episode.step` in the other order, since the values come from outside."""

    def reveal(state: State, row: Array, feature: Array) -> State:
        return episode.reveal(agent, state, feature, row[agent.prices.columns[feature]], turn.free)

    def decide(state: State, row_id: Array) -> tuple[State, Array]:
        key = batch.step_key(jax.random.fold_in(jax.random.key(0), row_id), state)
        state, record = episode.decide(key, agent, state)
        return state, record.action

    states = jax.vmap(reveal)(states, x, jnp.asarray(turn.feature))
    states = states.replace(stop_reason=jnp.where(turn.late, jnp.int32(StopReason.DEADLINE), states.stop_reason))
    # These are large and no decision changes them, so they stay out of the branches, which would copy them.
    belief, memory = states.belief, states.memory

    def deciding() -> tuple[State, Array]:
        decided, actions = jax.vmap(decide)(states, row_ids)
        return decided.replace(belief=(), memory=()), actions

    idle = states.replace(belief=(), memory=()), jnp.full(len(x), STOP, jnp.int32)
    states, actions = jax.lax.cond(turn.decides & batch.has_a_choice(states), deciding, lambda: idle)
    return states.replace(belief=belief, memory=memory), actions


@functools.partial(jax.jit, static_argnums=2)
@full_precision
def _conclude(agent: Agent, states: State, detect: bool) -> Outcome:
    outcome = jax.vmap(lambda state: conclude(agent, state, detect))(batch.closed(agent, states))
    trail = states.observation.trail
    return outcome.replace(columns=jnp.where(trail.present, trail.columns, -1))


class Stepwise:
    """The states stay on the device in chunks. Those beyond a limit on memory are played again at every turn.

    Args:
      x: The encoded rows, which the caller fills in before each turn.
      first: The place of the first row in the whole batch, which seeds a policy that samples.
      known: How many features will be revealed for free.
    """

    def __init__(self, agent: Agent, units: int, x: np.ndarray, first: int, known: int) -> None:
        self._agent = jax.device_put(agent)
        self._x = x
        self._first = first
        self._chunks = batches(len(x), batch.chunk_for(len(x)))
        purchases = batch.room_for(agent, agent.prices.most_purchases(units) + known)
        self._fresh = _start(self._agent, np.int32(units), purchases, len(self._chunks[0]))
        self._kept = 1 + _MOST_KEPT_BYTES // sum(leaf.nbytes for leaf in jax.tree.leaves(self._fresh))
        self._states = [self._fresh] * min(self._kept, len(self._chunks))
        self._turns: list[Turn] = []

    def advance(self, turn: Turn) -> np.ndarray:
        """The feature that each episode wants next, or `STOP`."""
        are_alike = not self._turns and (turn.feature == STOP).all() and not self._agent.policy.samples
        wanted: list[Array | np.ndarray] = []
        for i, rows in enumerate(self._chunks):
            if are_alike and i:  # With nothing seen, all decide as the first.
                states, actions = self._states[0], wanted[0]
            elif self._turns and _is_idle(turn, rows):
                wanted.append(np.full(len(rows), STOP))
                continue
            else:
                states, actions = self._after(self._current(i), rows, turn)
            wanted.append(np.asarray(actions))
            if i < self._kept:
                self._states[i] = states
        self._turns.append(turn)
        return np.concatenate(wanted)[: len(self._x)]

    def outcome(self, detect: bool) -> Outcome:
        parts = [jax.device_get(_conclude(self._agent, self._current(i), detect)) for i in range(len(self._chunks))]
        return unbatched(parts, len(self._x))

    def _current(self, chunk: int) -> State:
        if chunk < self._kept:
            return self._states[chunk]
        states = self._fresh
        for turn in self._turns:
            states, _ = self._after(states, self._chunks[chunk], turn)
        return states

    def _after(self, states: State, rows: np.ndarray, turn: Turn) -> tuple[State, Array]:
        own = Turn(turn.feature[rows].astype(np.int32), turn.late[rows], turn.free, turn.decides)
        return _advance(self._agent, states, (self._first + rows).astype(np.int32), self._x[rows], own)


def _is_idle(turn: Turn, rows: np.ndarray) -> bool:
    return not (turn.free or turn.late[rows].any() or (turn.feature[rows] != STOP).any())
