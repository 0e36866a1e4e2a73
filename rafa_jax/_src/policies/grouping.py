"""Groups of features for the two-stage action head."""

import jax
import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.sharding import Devices
from rafa_jax._src.core.types import Array, Batch, Cells, as_values


def _log_ratios(agent: Agent, chunk: Batch) -> Array:
    def one(x: Array, label: Array, columns: Array) -> Array:
        belief, evidence = agent.surrogate.absorb(Cells.of(x, columns), agent.prices.column_count)
        return agent.surrogate.log_probs(belief, evidence)[label] - agent.log_prior[label]

    x = as_values(chunk[0])
    y = chunk[1]
    return jnp.transpose(jax.lax.map(lambda columns: jax.vmap(one, (0, 0, None))(x, y, columns), agent.prices.columns))


def mutual_information(devices: Devices, agent: Agent, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Eq. 5: `E[log p(y | x_i) - log p(y)]` for each feature, over held-out rows."""
    return devices.map_rows(_log_ratios, agent, (x, y)).mean(0)


def group_by_score(scores: np.ndarray, groups: int) -> np.ndarray:
    """Cuts the features, best first, into groups of `⌈d / groups⌉` slots; returns their indices padded with -1."""
    slots = -(-len(scores) // groups)
    ranked = np.argsort(-np.asarray(scores), kind="stable")
    members = np.full((-(-len(scores) // slots), slots), -1, np.int32)
    for i, row in enumerate(members):
        group = np.sort(ranked[i * slots : (i + 1) * slots])  # Ascending, so that a tie goes to the lowest index.
        row[: len(group)] = group
    return members
