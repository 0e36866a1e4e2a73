"""Plays rows the way that a live case went, so that its alarm can be calibrated on them."""

import dataclasses
import enum
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core import batch, episode
from rafa_jax._src.core.episode import Agent, State
from rafa_jax._src.core.sharding import Devices
from rafa_jax._src.core.types import STOP, Array, Batch, as_values

PROPOSED = -1


class Way(enum.IntEnum):
    """How a feature entered a case."""

    KNOWN = 0
    ASKED = 1
    SKIPPED = 2


Move = tuple[int, Way]  # A feature index, or `PROPOSED` for whichever the policy wants.


@dataclasses.dataclass(frozen=True)
class _Replay:
    purchases: int

    def __call__(self, shared: tuple[Agent, Array, Array, Array], chunk: Batch) -> tuple[Array, ...]:
        agent, units, moves, length = shared
        proposes = moves[:, 0] == PROPOSED

        def one(x: Array, row: Array) -> tuple[Array, ...]:
            key = jax.random.fold_in(jax.random.key(0), row)

            def move(index: Array, carried: tuple[State, Array, Array]) -> tuple[State, Array, Array]:
                state, followed, _ = carried
                proposal = episode.decide(batch.step_key(key, state), agent, state)[1].action
                feature = jnp.where(proposes[index], proposal, moves[index, 0])
                way = moves[index, 1]
                seen = state.observation
                possible = (feature >= 0) & jnp.where(way == Way.ASKED, seen.legal[feature], ~seen.known[feature])
                values = jnp.where(way == Way.SKIPPED, jnp.nan, as_values(x[agent.prices.columns[feature]]))
                over = index == length
                state = episode.reveal(
                    agent, state, jnp.where(possible & ~over, feature, STOP), values, way != Way.ASKED
                )
                if not (agent.prices.charges_blanks or agent.prices.first_flag):
                    # A case that got no value for a feature of its own choice has skipped it.
                    possible &= proposes[index] | (way != Way.ASKED) | state.observation.known[feature]
                return state, followed & (possible | over), proposal != STOP

            # The last turn makes no move; it only finds whether the case is still open.
            first = episode.start(agent, units, self.purchases), jnp.bool_(True), jnp.bool_(True)
            state, followed, is_open = jax.lax.fori_loop(0, length + 1, move, first)
            outcome = batch.conclude(agent, state, True)
            return outcome.ood_score, outcome.count > 0, followed, is_open

        return jax.vmap(one)(*chunk)


def replay(
    devices: Devices, agent: Agent, x: np.ndarray, units: int, moves: Sequence[Move]
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """For each row: its OOD score, whether it has seen a value, could make every move, and is still open."""
    padded = np.zeros((agent.prices.features + 1, 2), np.int32)
    padded[: len(moves)] = moves
    known = sum(way == Way.KNOWN for _, way in moves)
    function = _Replay(batch.room_for(agent, agent.prices.most_purchases(units) + known))
    shared = agent, np.int32(units), padded, np.int32(len(moves))
    return devices.map_rows(function, shared, (x, np.arange(len(x), dtype=np.int32)))
