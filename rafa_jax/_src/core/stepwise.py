"""Many episodes whose values come from outside: all decide, the caller fetches what they want, and all take it in."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core import batch, episode
from rafa_jax._src.core.episode import Agent, State
from rafa_jax._src.core.outcome import Outcome, conclude
from rafa_jax._src.core.sharding import Devices
from rafa_jax._src.core.types import STOP, Array, StopReason, Tree

_CHUNK = 256
_FEW = 8
_start = jax.jit(episode.start, static_argnums=2)


def _decide(agent: Agent, chunk: tuple[State, Array]) -> tuple[State, Array]:
    def one(state: State, row: Array) -> tuple[State, Array]:
        key = batch.step_key(jax.random.fold_in(jax.random.key(0), row), state)
        state, record = episode.decide(key, agent, state)
        return state, record.action

    return jax.vmap(one)(*chunk)


def _reveal(shared: tuple[Agent, Array], chunk: tuple[State, Array, Array]) -> State:
    agent, free = shared

    def one(state: State, feature: Array, values: Array) -> State:
        state = episode.reveal(agent, state, feature, values, free)
        # An episode that the rules end here is spared the policy's step. Free values all come before any rule.
        reason = episode.stop_reason(agent, state, episode.look(agent, state))
        return state.replace(stop_reason=jnp.where(free, state.stop_reason, reason))

    return jax.vmap(one)(*chunk)


@dataclasses.dataclass(frozen=True)
class _Conclude:
    detect: bool

    def __call__(self, agent: Agent, states: State) -> Outcome:
        trail = states.observation.trail
        outcome = jax.vmap(lambda state: conclude(agent, state, self.detect))(states)
        return outcome.replace(columns=jnp.where(trail.present, trail.columns, -1))


class Stepwise:
    """The states stay on the host, and only the open ones are sent to the device.

    Args:
      row_ids: The place of each episode in the whole batch, which seeds a policy that samples.
      known: How many features will be revealed for free.
    """

    def __init__(self, devices: Devices, agent: Agent, units: int, row_ids: np.ndarray, known: int) -> None:
        self._devices = devices
        self._agent = devices.replicate(agent)
        self._columns = np.asarray(agent.prices.columns)
        self._row_ids = row_ids.astype(np.int32)
        self._chunk = _CHUNK if len(row_ids) > _FEW else _FEW
        self._are_alike = not agent.policy.samples
        fresh = _start(agent, np.int32(units), batch.room_for(agent, agent.prices.most_purchases(units) + known))
        self._states = jax.tree.map(lambda leaf: np.repeat(np.asarray(leaf)[None], len(row_ids), 0), fresh)

    def decide(self) -> np.ndarray:
        """The feature that each episode wants, or `STOP`."""
        wanted = np.full(len(self._row_ids), STOP)
        rows = np.flatnonzero(self._states.stop_reason == StopReason.OPEN)
        if len(rows):
            asked = rows[:1] if self._are_alike else rows
            data = self._taken(asked), self._row_ids[asked]
            states, wanted[rows] = self._devices.map_rows(_decide, self._agent, data, self._chunk)
            self._put(rows, states)
        return wanted

    def reveal(self, rows: np.ndarray, wanted: np.ndarray, x: np.ndarray, free: bool) -> None:
        """The episodes at `rows` take in their `wanted` feature, from their rows of `x`."""
        self._are_alike = False
        if len(rows):
            features = wanted[rows].astype(np.int32)
            data = self._taken(rows), features, x[rows[:, None], self._columns[features]]
            self._put(rows, self._devices.map_rows(_reveal, (self._agent, np.bool_(free)), data, self._chunk))

    def stop(self, rows: np.ndarray, reason: StopReason) -> None:
        self._states.stop_reason[rows] = reason

    def outcome(self, detect: bool) -> Outcome:
        return self._devices.map_rows(_Conclude(detect), self._agent, self._states, self._chunk)

    def _taken(self, rows: np.ndarray) -> Tree:
        return jax.tree.map(lambda leaf: leaf[rows], self._states)

    def _put(self, rows: np.ndarray, states: State) -> None:
        jax.tree.map(lambda leaf, new: leaf.__setitem__(rows, new), self._states, states)
