"""Groups of features for the two-stage action head."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.sharding import Devices
from rafa_jax._src.core.types import Array, Cells, Tree, as_values


def _log_ratios(agent: Agent, chunk: Tree) -> Array:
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


def graph_ranks(x: np.ndarray, groups: int, seed: int, penalty: float = 0.2) -> np.ndarray:
    """Each column's place in a line that keeps spectral clusters of the graphical lasso's graph together.

    Cutting that line into equal groups splits the large clusters and joins the small ones.
    """
    from sklearn.cluster import SpectralClustering
    from sklearn.covariance import graphical_lasso

    jittered = x + np.random.default_rng(seed).normal(
        0, 0.1 * x.std(), x.shape
    )  # Constant columns have no correlation.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # A rough graph is enough, converged or not.
        links = np.abs(graphical_lasso(np.corrcoef(jittered.T), penalty, max_iter=10)[1])
        np.fill_diagonal(links, 0)
        clusters = SpectralClustering(groups, affinity="precomputed", random_state=seed).fit_predict(links + 1e-3)
    return np.argsort(np.argsort(clusters, kind="stable"))
