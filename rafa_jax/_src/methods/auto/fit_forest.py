"""A mixture whose components are the leaves of a random forest. They part the rows where the class depends on it."""

import jax
import numpy as np
import scipy.sparse
from sklearn.ensemble import RandomForestClassifier
from sklearn.utils import gen_batches

from rafa_jax._src.parts.mixture.fit import MixtureSettings, least_rows, mixture_of_counts
from rafa_jax._src.parts.mixture.levels import Levels
from rafa_jax._src.parts.mixture.model import Mixture, levels_of

_LEAST_LEAF_ROWS = 5
_MOST_TREE_ROWS = 5000
_CELLS_AT_ONCE = 5_000_000


def _components(leaves: np.ndarray, y: np.ndarray, least: np.ndarray, most: int) -> np.ndarray:
    """Each row's component within its class: the class's fullest leaves get one each, and the rest share the last.

    None has under the `least` rows of its class, so if the rest are too few, they join the first.
    """
    sizes = np.zeros((len(least), leaves.max() + 1), int)
    np.add.at(sizes, (y, leaves), 1)
    ranks = np.argsort(np.argsort(-sizes, kind="stable"))
    is_rest = (ranks >= most - 1) | (sizes < least)
    shared = np.where((sizes * is_rest).sum(1, keepdims=True) < least, 0, most - 1)
    return np.where(is_rest, shared, ranks)[y, leaves]


def _indicators(index: np.ndarray, weights: np.ndarray, width: int) -> scipy.sparse.csr_array:
    starts = np.arange(len(index) + 1) * index.shape[1]
    return scipy.sparse.csr_array((weights.ravel().astype(np.float32), index.ravel(), starts), (len(index), width))


def fit_forest(
    settings: MixtureSettings,
    levels: Levels,
    x: np.ndarray,
    y: np.ndarray,
    classes: int,
    seed: int,
    groups: np.ndarray | None = None,
) -> Mixture:
    """Each of `settings.restarts` is a tree."""
    trees = settings.restarts
    each = settings.components
    columns, depth = levels.centres.shape
    forest = RandomForestClassifier(
        trees,
        criterion="entropy",
        max_leaf_nodes=max(2, each * classes * 2 // 3),
        min_samples_leaf=_LEAST_LEAF_ROWS,
        max_samples=min(len(y), _MOST_TREE_ROWS),
        random_state=seed,
    )
    least = least_rows(y, classes, groups)
    within = np.stack([_components(leaves, y, least, each) for leaves in forest.fit(x, y).apply(x).T], 1)
    components = (y[:, None] * trees + np.arange(trees)) * each + within
    members = _indicators(components, np.ones(components.shape), classes * trees * each)
    counts = np.zeros((members.shape[1], columns * depth), np.float32)
    for rows in gen_batches(len(x), max(1, _CELLS_AT_ONCE // columns)):
        cells = np.arange(columns) * depth + np.asarray(jax.jit(levels_of)(levels.cuts, x[rows]))
        counts += (members[rows].T @ _indicators(cells, np.isfinite(x[rows]), columns * depth)).toarray()
    mass = members.sum(0).reshape(classes, -1)
    return mixture_of_counts(settings, levels, counts.reshape(*mass.shape, columns, depth), mass, mass < least)
