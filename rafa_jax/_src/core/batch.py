"""Prediction for many rows: the episode's step in a loop that ends when every row has stopped."""

import dataclasses
import functools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core import episode, quick_batch, shortcut
from rafa_jax._src.core.episode import Agent, State
from rafa_jax._src.core.outcome import Outcome, conclude
from rafa_jax._src.core.sharding import Devices
from rafa_jax._src.core.surrogate import Surrogate
from rafa_jax._src.core.types import Array, Batch, Cells, as_values

_CHUNK = 256


def step_key(key: Array, state: State) -> Array:
    return jax.random.fold_in(key, (state.observation.known | state.observation.unavailable).sum())


def has_a_choice(states: State) -> Array:
    seen = states.observation
    askable = seen.legal if seen.pending is None else seen.legal | seen.pending
    return ((states.stop_reason == 0) & askable.any(-1)).any()


def closed(agent: Agent, states: State) -> State:
    """With nothing legal the rules alone end an episode, which spares the policy a step."""
    return jax.vmap(lambda s: s.replace(stop_reason=episode.stop_reason(agent, s, episode.look(agent, s))))(states)


def chunk_for(rows: int) -> int:
    return _CHUNK if rows > 8 else 8


def finish(keys: Array, agent: Agent, states: State, x: Array) -> State:
    """Steps a batch of episodes until all have stopped."""

    def one(key: Array, state: State, row: Array) -> State:
        return episode.step(step_key(key, state), agent, state, row)[0]

    return closed(agent, jax.lax.while_loop(has_a_choice, lambda s: jax.vmap(one)(keys, s, x), states))


@dataclasses.dataclass(frozen=True)
class Sweep:
    """Runs a chunk of rows at each of several budgets. Its fields are all that can cause a new compilation."""

    purchases: int
    detect: bool
    extend: bool

    def __call__(self, shared: tuple[Agent, Array, Array, Array], chunk: Batch) -> Outcome:
        agent, budgets, seed, known = shared
        x, row_ids = chunk
        keys = jax.vmap(functools.partial(jax.random.fold_in, jax.random.key(seed)))(row_ids)
        fresh = jax.vmap(lambda _: episode.start(agent, 0, self.purchases))(row_ids)
        if len(known):
            fresh = jax.vmap(functools.partial(_knowing, agent, known))(fresh, x)

        def at_budget(states: State, units: Array) -> tuple[State, Outcome]:
            states = jax.vmap(lambda state: episode.with_budget(agent, state, units))(states)
            states = finish(keys, agent, states, x)
            outcome = jax.vmap(lambda state: conclude(agent, state, self.detect))(states)
            if len(known) or agent.prices.given or agent.prices.first_flag:
                trail = states.observation.trail
                outcome = outcome.replace(columns=jnp.where(trail.present, trail.columns, -1))
            if x.dtype != jnp.uint8:
                outcome = outcome.replace(unreadable=jax.vmap(functools.partial(_unreadable, agent))(states, x))
            return states, outcome

        if self.extend:
            outcomes = jax.lax.scan(at_budget, fresh, budgets)[1]
        else:
            outcomes = jax.lax.map(lambda units: at_budget(fresh, units)[1], budgets)
        return jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), outcomes)


def _knowing(agent: Agent, known: Array, state: State, x: Array) -> State:
    """Takes in the features `known`, which are padded with -1, for free."""

    def take(index: Array, state: State) -> State:
        return episode.reveal(agent, state, known[index], as_values(x[agent.prices.columns[known[index]]]), True)

    return jax.lax.fori_loop(0, (known >= 0).sum(), take, state)


def _unreadable(agent: Agent, state: State, x: Array) -> Array:
    """A column that was asked for and held infinity, the mark of a cell that could not be read; else -1."""
    columns = agent.prices.columns
    withdrawn = agent.prices.mask(agent.prices.withdrawn)
    asked = state.observation.known | (state.observation.unavailable & ~withdrawn)
    return jnp.where(asked[:, None] & (columns >= 0) & jnp.isinf(x[columns]), columns, -1).max()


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
    chunk = chunk_for(len(x))
    room = room_for(agent, agent.prices.most_purchases(max(budgets)) + len(known))
    counts = [int((np.cumsum(np.asarray(agent.prices.cost, np.int64)) <= units).sum()) for units in budgets]
    if not known and shortcut.applies(agent, x, max(counts)):
        found = quick_batch.outcomes(devices, agent, x, counts, detect, chunk)
        return [outcome.replace(order=quick_batch.padded(outcome.order, room)) for outcome in found]
    extend = len(budgets) > 1 and agent.policy.anytime and agent.prices.uniform and list(budgets) == sorted(budgets)
    sweep = Sweep(room, detect, extend and agent.rounds is None)
    # One length for every list of known features, so that another list does not compile again.
    padded = np.array([*known, *[-1] * (agent.prices.features - len(known))] if known else [], np.int32)
    shared = (agent, np.asarray(budgets, np.int32), np.uint32(seed), padded)
    outcomes = devices.map_rows(sweep, shared, (x, np.arange(len(x), dtype=np.int32)), chunk)
    return [jax.tree.map(lambda leaf, i=i: leaf[:, i], outcomes) for i in range(len(budgets))]


def _log_probs(surrogate: Surrogate, x: Array) -> Array:
    columns = jnp.arange(x.shape[1])
    return jax.vmap(lambda row: surrogate.log_probs(*surrogate.absorb(Cells.of(row, columns), len(columns))))(x)


def predict(devices: Devices, surrogate: Surrogate, x: np.ndarray) -> np.ndarray:
    """`log p(y | x_o)` for rows with NaN in every unseen cell."""
    return devices.map_rows(_log_probs, surrogate, x, chunk=int(np.clip(2**14 // x.shape[1], 8, 256)))
