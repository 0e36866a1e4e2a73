"""The values that cause an alarm."""

import jax
import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.sharding import Devices
from rafa_jax._src.core.types import Array, Batch, Cells, as_values

_MOST_CAUSES = 3
_LEAST_SHARE_OF_WORST = 1 / 3


def _blame(agent: Agent, chunk: Batch) -> Array:
    def one(x: Array, columns: Array) -> Array:
        cells = Cells.of(as_values(x), columns)

        def without(column: Array | int) -> Array:
            assert agent.detector is not None
            kept = agent.surrogate.absorb(cells.only(columns != column), len(x))
            return agent.detector.score(agent.surrogate, *kept)[0]

        return jnp.zeros(len(x)).at[cells.columns].add(without(-1) - jax.lax.map(without, columns))

    return jax.vmap(one)(*chunk)


def causes(devices: Devices, agent: Agent, x: np.ndarray, columns: np.ndarray) -> list[list[int]]:
    """For each flagged row, the features that raise its score most, worst first. `columns` are those that it saw."""
    if not len(x):
        return []
    members = np.asarray(agent.prices.columns)
    found = []
    for row, seen, blame in zip(x, columns, devices.map_rows(_blame, agent, (x, columns), chunk=8), strict=True):
        counted = np.isin(members, seen[seen >= 0]) & ~np.isnan(row[members])
        totals = np.where(counted.any(1), (blame[members] * counted).sum(1), -np.inf)
        worst, *others = np.argsort(-totals, kind="stable")[:_MOST_CAUSES].tolist()
        found.append([worst, *(i for i in others if totals[i] > max(_LEAST_SHARE_OF_WORST * totals[worst], 0))])
    return found
