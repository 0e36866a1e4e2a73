"""The compiled steps of a live case."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from rafa_jax._src.core import batch, episode
from rafa_jax._src.core.episode import Agent, State
from rafa_jax._src.core.packing import Packed
from rafa_jax._src.core.precision import full_precision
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
    ood_score: Tree
    cells: Tree
    known: Tree
    price: Tree
    legal: Tree


@dataclasses.dataclass(frozen=True, eq=False)
class Point:
    """An episode between two steps, and what the agent makes of it."""

    packed: Packed
    status: Status

    @functools.cached_property
    def state(self) -> State:
        return self.packed.unpacked()


@jax.jit
@full_precision
def _advance(agent: Agent, packed: Packed, arrival: Array) -> tuple[Packed, Packed]:
    """The two halves of `episode.step` in the other order, since the value comes from outside."""
    feature, free, paid, values = arrival[0].astype(jnp.int32), arrival[1] > 0, arrival[2] > 0, arrival[3:]
    state = episode.reveal(agent, packed.unpacked(), feature, values, free, paid)
    decided, record = episode.decide(batch.step_key(jax.random.key(0), state), agent, state)
    seen = state.observation
    estimate = place = score = None
    if agent.bins is not None:
        estimate = agent.bins.interval(episode.quantiles(agent, record.log_probs, seen))
    if decided.orders is not None and decided.observation.pending is not None:
        place = jnp.where(decided.observation.pending, decided.orders.place, -1)
    if agent.detector is not None:
        score = agent.detector.score(agent.surrogate, state.belief, seen)[0]
    answer = record.log_probs, episode.answer(agent, record.log_probs), record.spent, estimate
    status = Status(
        record.action, decided.stop_reason, *answer, place, score, seen.count, seen.known, seen.price, seen.legal
    )
    return Packed.of(state), Packed.of(status)


@functools.partial(jax.jit, static_argnums=2)
@full_precision
def _start(agent: Agent, units: Array, purchases: int) -> Packed:
    return Packed.of(episode.start(agent, units, purchases))


@jax.jit
def _waited(packed: Packed) -> Packed:
    state = packed.unpacked()
    return Packed.of(state.replace(observation=state.observation.replace(waits_left=state.observation.waits_left - 1)))


gains = jax.jit(full_precision(lambda agent, state: episode.look(agent, state).gains()))
imputed = jax.jit(full_precision(lambda agent, state: agent.surrogate.impute(state.belief, state.observation)[0]))


def advance(agent: Agent, packed: Packed, feature: int, encoded: ArrayLike, free: bool, paid: bool = False) -> Point:
    """Takes in a feature's `encoded` columns, which are blank as far as they are left out."""
    arrival = np.full(3 + agent.prices.columns.shape[1], np.nan, np.float32)
    arrival[:3] = feature, free, paid
    arrival[3 : 3 + np.size(encoded)] = encoded
    packed, status = _advance(agent, packed, arrival)
    return Point(packed, status.unpacked())


def after_a_wait(point: Point) -> Point:
    return Point(_waited(point.packed), point.status)


def start(agent: Agent, units: int, known: int) -> Point:
    """An empty case, with room for so many `known` features too."""
    room = batch.room_for(agent, agent.prices.most_purchases(units) + known)
    return advance(agent, _start(agent, np.int32(units), room), STOP, (), False)
