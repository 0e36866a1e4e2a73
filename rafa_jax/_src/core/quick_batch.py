"""Prediction for many rows by the `shortcut`, with the outcomes that the general step would give."""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core import shortcut
from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.outcome import Outcome, conclude
from rafa_jax._src.core.sharding import Devices
from rafa_jax._src.core.types import STOP, Array, Batch, StopReason

_FIRST_STAGE = 6
_STAGE_GROWTH = 1.5


@dataclasses.dataclass(frozen=True)
class _ToBudgets:
    """Plays to the last of `counts`, and concludes at each."""

    counts: tuple[int, ...]
    detect: bool

    def __call__(self, agent: Agent, x: Array) -> list[Outcome]:
        def one(row: Array) -> list[Outcome]:
            order = agent.policy.shortcut(agent.prices, row, max(self.counts))
            states = (shortcut.state_after(agent, row, order[: max(n, 1)], n, 0) for n in self.counts)
            return [conclude(agent, state, self.detect) for state in states]

        return jax.vmap(one)(x)


@dataclasses.dataclass(frozen=True)
class _ToConfidence:
    """The order, and the first count from `first` to `last` at which the agent is confident, or else `last + 1`."""

    first: int
    last: int

    def __call__(self, agent: Agent, x: Array) -> tuple[Array, Array]:
        counts = jnp.arange(self.first, self.last + 1)

        def one(row: Array) -> tuple[Array, Array]:
            assert agent.confidence is not None
            order = agent.policy.shortcut(agent.prices, row, self.last)
            sure = jnp.exp(shortcut.log_probs_along(agent, row, order, self.first).max(-1)) >= agent.confidence
            return order, jnp.where(sure, counts, self.last + 1).min()

        return jax.vmap(one)(x)


@dataclasses.dataclass(frozen=True)
class _AtStop:
    detect: bool

    def __call__(self, shared: tuple[Agent, Array], chunk: Batch) -> Outcome:
        agent, most = shared

        def one(row: Array, order: Array, sure_at: Array) -> Outcome:
            state = shortcut.state_after(agent, row, order, jnp.minimum(sure_at, most), 0)
            reason = jnp.where(sure_at <= most, StopReason.CONFIDENT, state.stop_reason)
            return conclude(agent, state.replace(stop_reason=reason), self.detect)

        return jax.vmap(one)(*chunk)


def _until_confident(devices: Devices, agent: Agent, x: np.ndarray, steps: int, chunk: int) -> Sequence[np.ndarray]:
    """In stages, each for the rows still open, so that the easy rows do not wait for the hard ones."""
    orders = np.zeros((len(x), steps), np.int32)
    sure_at = np.zeros(len(x), np.int32)
    rows = np.arange(len(x))
    first = 0
    while len(rows) and first <= steps:
        last = min(max(_FIRST_STAGE, int(_STAGE_GROWTH * first)), steps)
        orders[rows, :last], sure_at[rows] = devices.map_rows(_ToConfidence(first, last), agent, x[rows], chunk)
        rows = rows[sure_at[rows] > last]
        first = last + 1
    return orders, sure_at


def outcomes(
    devices: Devices, agent: Agent, x: np.ndarray, counts: Sequence[int], detect: bool, chunk: int
) -> list[Outcome]:
    """The outcome of every row, for a budget of each of `counts` purchases."""
    agent = devices.replicate(agent)
    if agent.confidence is None:
        return devices.map_rows(_ToBudgets(tuple(counts), detect), agent, x, chunk)
    stops = _until_confident(devices, agent, x, max(counts), chunk)
    return [devices.map_rows(_AtStop(detect), (agent, np.int32(n)), (x, *stops), chunk) for n in counts]


def padded(order: np.ndarray, size: int) -> np.ndarray:
    return np.pad(order, ((0, 0), (0, size - order.shape[1])), constant_values=STOP)
