"""Plays rows from the way that a live case began, and scores every step, so that its alarm can be calibrated."""

import dataclasses
import enum
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core import batch, episode
from rafa_jax._src.core.episode import Agent, State
from rafa_jax._src.core.outcome import conclude
from rafa_jax._src.core.sharding import Devices
from rafa_jax._src.core.types import Array, Batch, Tree, as_values

PROPOSED = -1
MOST_STEPS = 64


class Way(enum.IntEnum):
    """How a feature entered a case."""

    KNOWN = 0
    ASKED = 1
    SKIPPED = 2
    REFUSED = 3  # Skipped when the policy proposed it.


Move = tuple[int, Way]  # A feature index, or `PROPOSED` for whichever the policy wants.


class Course(NamedTuple):
    """Each field is `(rows, steps + 1)`: after so many of the policy's proposals, and last at the end.

    `seen` is `(rows, columns)` at the end.
    """

    score: Tree
    answer: Tree
    count: Tree
    is_open: Tree
    seen: Tree = None


@dataclasses.dataclass(frozen=True)
class _Play:
    purchases: int

    def __call__(self, shared: tuple[Agent, Array, Array], chunk: Batch) -> Course:
        agent, units, opening = shared
        steps = min(agent.horizon, MOST_STEPS)
        is_short = self.purchases <= MOST_STEPS

        def one(x: Array, row: Array) -> Course:
            key = jax.random.fold_in(jax.random.key(0), row)

            def move(index: Array, state: State) -> State:
                feature, way = opening[index]
                values = jnp.where(way >= Way.SKIPPED, jnp.nan, as_values(x[agent.prices.columns[feature]]))
                return episode.reveal(agent, state, feature, values, way != Way.ASKED)

            def scored(index: Array | int, state: State, is_open: Array | bool, course: Course) -> Course:
                now = conclude(agent, state, True)
                found = Course(now.ood_score, now.prediction, now.count, is_open)
                later = jnp.arange(steps + 1) >= jnp.minimum(index, steps)
                return jax.tree.map(lambda new, old: jnp.where(later, new, old), found, course)

            def stepped(state: State) -> State:
                return episode.step(batch.step_key(key, state), agent, state, x)[0]

            def turn(carried: tuple[Array, State, Course]) -> tuple[Array, State, Course]:
                index, state, course = carried
                after = stepped(state)
                return index + 1, after, scored(index, state, after.stop_reason == 0, course)

            def goes_on(carried: tuple[Array, State, Course]) -> Array:
                return (carried[1].stop_reason == 0) & (is_short | (carried[0] < steps))

            state = jax.lax.fori_loop(0, (opening[:, 0] >= 0).sum(), move, episode.start(agent, units, self.purchases))
            empty = Course(*(jnp.zeros(steps + 1, kind) for kind in (jnp.float32, jnp.int32, jnp.int32, bool)))
            _, state, course = jax.lax.while_loop(goes_on, turn, (jnp.int32(0), state, empty))
            if not is_short:  # Scoring every step of a long episode would take time in the square of its length.
                state = jax.lax.while_loop(lambda state: state.stop_reason == 0, stepped, state)
                course = scored(steps, state, False, course)
            return course._replace(seen=state.observation.seen)

        return jax.vmap(one)(*chunk)


def play_course(devices: Devices, agent: Agent, x: np.ndarray, units: int, opening: Sequence[Move]) -> Course:
    """Every row makes the moves of the `opening`, and then follows the policy."""
    padded = np.full((agent.prices.features, 2), -1, np.int32)
    padded[: len(opening)] = np.reshape(opening, (-1, 2))
    known = sum(way == Way.KNOWN for _, way in opening)
    function = _Play(batch.room_for(agent, agent.prices.most_purchases(units) + known))
    return devices.map_rows(function, (agent, np.int32(units), padded), (x, np.arange(len(x), dtype=np.int32)))
