"""Prediction for many rows: the episode's step in a loop that ends when every row has stopped.

Compiling often takes longer than running. So opening, playing and scoring are programs of their own, which every
budget shares, and which are the same with and without the alarm.
"""

import dataclasses
import enum
import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core import episode, quick_batch, shortcut
from rafa_jax._src.core.episode import Agent, State
from rafa_jax._src.core.outcome import Outcome, answered
from rafa_jax._src.core.sharding import Devices
from rafa_jax._src.core.surrogate import Surrogate
from rafa_jax._src.core.types import Array, Batch, Belief, Cells, Evidence, Tree, as_values

if TYPE_CHECKING:
    from rafa_jax._src.detector.combined import Detector

FEW_ROWS = 8
_CHUNK = 256
_NO_LIMIT = 2**30


class Way(enum.IntEnum):
    """How a feature entered a case."""

    KNOWN = 0
    ASKED = 1
    SKIPPED = 2
    REFUSED = 3  # Skipped when the policy proposed it.


Move = tuple[int, Way]  # A feature's index, and its way.


def step_key(key: Array, state: State) -> Array:
    return jax.random.fold_in(key, _asked(state))


def _asked(state: State) -> Array:
    return (state.observation.known | state.observation.unavailable).sum(-1)


def has_a_choice(states: State) -> Array:
    seen = states.observation
    askable = seen.legal if seen.pending is None else seen.legal | seen.pending
    return ((states.stop_reason == 0) & askable.any(-1)).any()


def closed(agent: Agent, states: State) -> State:
    """With nothing legal the rules alone end an episode, which spares the policy a step."""
    return jax.vmap(lambda s: s.replace(stop_reason=episode.stop_reason(agent, s, episode.look(agent, s))))(states)


def chunk_for(rows: int) -> int:
    return _CHUNK if rows > FEW_ROWS else FEW_ROWS


@dataclasses.dataclass(frozen=True)
class _Open:
    """Makes the moves of an `opening`, which is padded with -1."""

    purchases: int

    def __call__(self, agent: Agent, units: Array, opening: Array, x: Array) -> State:
        def one(row: Array) -> State:
            def move(index: Array, state: State) -> State:
                feature, way = opening[index]
                values = jnp.where(way >= Way.SKIPPED, jnp.nan, as_values(row[agent.prices.columns[feature]]))
                return episode.reveal(agent, state, feature, values, way != Way.ASKED)

            state = episode.start(agent, units, self.purchases)
            return jax.lax.fori_loop(0, (opening[:, 0] >= 0).sum(), move, state) if len(opening) else state

        return jax.vmap(one)(x)


def _play(
    agent: Agent, units: Array, seed: Array, most_steps: Array, reopens: Array, states: State, chunk: Batch
) -> tuple[State, Outcome, Array]:
    """Also says which rows asked for something."""

    def reopened(state: State) -> State:
        stop_reason = jnp.where(reopens, 0, state.stop_reason)
        return episode.with_budget(agent, state, units).replace(stop_reason=stop_reason)

    def step(state: State, x: Array, row: Array) -> State:
        return episode.step(step_key(jax.random.fold_in(jax.random.key(seed), row), state), agent, state, x)[0]

    _, after = jax.lax.while_loop(
        lambda carry: (carry[0] < most_steps) & has_a_choice(carry[1]),
        lambda carry: (carry[0] + 1, jax.vmap(step)(carry[1], *chunk)),
        (jnp.int32(0), jax.vmap(reopened)(states)),
    )
    after = closed(agent, after)
    trail = after.observation.trail
    outcome = jax.vmap(functools.partial(answered, agent))(after)
    outcome = outcome.replace(columns=jnp.where(trail.present, trail.columns, -1))
    if chunk[0].dtype != jnp.uint8:
        outcome = outcome.replace(unreadable=jax.vmap(functools.partial(_unreadable, agent))(after, chunk[0]))
    return after, outcome, _asked(after) > _asked(states)


def _unreadable(agent: Agent, state: State, x: Array) -> Array:
    """A column that was asked for and held infinity, the mark of a cell that could not be read; else -1."""
    columns = agent.prices.columns
    withdrawn = agent.prices.mask(agent.prices.withdrawn)
    asked = state.observation.known | (state.observation.unavailable & ~withdrawn)
    return jnp.where(asked[:, None] & (columns >= 0) & jnp.isinf(x[columns]), columns, -1).max()


def _score(detector: "Detector", surrogate: Surrogate, beliefs: Belief, evidence: Evidence) -> tuple[Array, Array]:
    return jax.vmap(functools.partial(detector.score, surrogate))(beliefs, evidence)


def _impute(surrogate: Surrogate, beliefs: Belief, evidence: Evidence) -> Array:
    return jax.vmap(surrogate.impute)(beliefs, evidence)[0]


class Episodes:
    """Those of one chunk of rows, whose `states` stay on the devices.

    Args:
      compiled: Makes a program of a function.
      chunk: The rows, and their numbers, which seed a policy that samples.
      opening: From `padded_moves`.
    """

    def __init__(
        self, compiled: Callable[[Tree], Tree], agent: Agent, chunk: Batch, units: Tree, purchases: int, opening: Tree
    ) -> None:
        self._compiled = compiled
        self._agent = agent.replace(detector=None)
        self._detector = agent.detector
        self._chunk = tuple(chunk)
        self.states = compiled(_Open(purchases))(self._agent, units, opening, chunk[0])

    def play(self, units: Tree, seed: Tree, steps: int = _NO_LIMIT, reopen: bool = True) -> tuple[Outcome, Array]:
        """The outcome after at most so many more `steps`, and which rows made one."""
        rules = units, seed, np.int32(steps), np.bool_(reopen)
        self.states, outcome, moved = self._compiled(_play)(self._agent, *rules, self.states, self._chunk)
        return outcome, moved

    def scored(self, outcome: Outcome) -> Outcome:
        if (detector := self._detector) is None:
            return outcome
        own = (self._agent.surrogate, self.states.belief) if detector.reads_surrogate else (Surrogate(), ())
        score, parts = self._compiled(_score)(detector, *own, self.states.observation)
        return outcome.replace(ood_score=score, ood_parts=parts)

    def finish(self, units: Tree, seed: Tree) -> Outcome:
        """Plays on to the end of this budget."""
        outcome = self.scored(self.play(units, seed)[0])
        if not self._agent.reconstructs:
            return outcome
        rows = self._compiled(_impute)(self._agent.surrogate, self.states.belief, self.states.observation)
        return outcome.replace(reconstruction=rows)


def padded_moves(agent: Agent, moves: Sequence[Move]) -> np.ndarray:
    """One length for all openings but the empty one, so that another does not compile again."""
    padded = np.full((agent.prices.features if moves else 0, 2), -1, np.int32)
    padded[: len(moves)] = np.reshape(moves, (-1, 2))
    return padded


def room_for(agent: Agent, purchases: int) -> int:
    """A buffer size that is the same for every trained budget, and doubles beyond."""
    size = agent.horizon
    while size < purchases:
        size *= 2
    return min(size, agent.prices.features)


def run_episodes(
    devices: Devices,
    agent: Agent,
    x: np.ndarray,
    budgets: Sequence[int],
    *,
    detect: bool = True,
    seed: int = 0,
    known: Sequence[int] = (),
) -> list[Outcome]:
    """The outcome of every row of `x` at each budget, given in price units. The features `known` are free."""
    size = chunk_for(len(x))
    prices = agent.prices
    room = room_for(agent, prices.most_purchases(max(budgets)) + len(known))
    counts = [int((np.cumsum(np.asarray(prices.cost, np.int64)) <= units).sum()) for units in budgets]
    if not known and shortcut.applies(agent, x, max(counts)):
        found = quick_batch.outcomes(devices, agent, x, counts, detect, size)
        return [outcome.replace(order=quick_batch.padded(outcome.order, room)) for outcome in found]
    extends = agent.policy.anytime and prices.uniform and agent.rounds is None and list(budgets) == sorted(budgets)
    opening = padded_moves(agent, [(feature, Way.KNOWN) for feature in known])

    def sweep(agent: Agent, chunk: Batch) -> list[Outcome]:
        episodes = Episodes(devices.by_rows, agent, chunk, np.int32(0), room, opening)
        opened = episodes.states
        outcomes = []
        for units in budgets:
            episodes.states = episodes.states if extends else opened
            outcomes.append(episodes.finish(np.int32(units), np.uint32(seed)))
        return outcomes if known or prices.given or prices.first_flag else [o.replace(columns=None) for o in outcomes]

    agent = agent if detect else agent.replace(detector=None)
    return devices.map_chunks(sweep, agent, (x, np.arange(len(x), dtype=np.int32)), size)


def _log_probs(surrogate: Surrogate, x: Array) -> Array:
    columns = jnp.arange(x.shape[1])
    return jax.vmap(lambda row: surrogate.log_probs(*surrogate.absorb(Cells.of(row, columns), len(columns))))(x)


def predict(devices: Devices, surrogate: Surrogate, x: np.ndarray) -> np.ndarray:
    """`log p(y | x_o)` for rows with NaN in every unseen cell."""
    return devices.map_rows(_log_probs, surrogate, x, chunk=int(np.clip(2**14 // x.shape[1], 8, 256)))
