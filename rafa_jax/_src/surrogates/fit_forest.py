"""A mixture whose components are the leaves of a random forest. They part the rows where the class depends on it."""

import jax
import numpy as np
import scipy.sparse
from sklearn.ensemble import RandomForestClassifier
from sklearn.utils import gen_batches

from rafa_jax._src.surrogates.fit_mixture import MixtureSettings, least_rows, mixture_of_counts
from rafa_jax._src.surrogates.levels import Levels
from rafa_jax._src.surrogates.mixture import Mixture, levels_of

_LEAST_LEAF_ROWS = 5
_MOST_TREE_ROWS = 5000
_CELLS_AT_ONCE = 5_000_000


def _components(leaves: np.ndarray, y: np.ndarray, classes: int, most: int) -> np.ndarray:
    """Each row's component within its class: the class's fullest leaves get one each, and the rest share the last."""
    sizes = np.zeros((classes, leaves.max() + 1), int)
    np.add.at(sizes, (y, leaves), 1)
    return np.minimum(np.argsort(np.argsort(-sizes, kind="stable"))[y, leaves], most - 1)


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
    """Each of `settings.restarts` is a tree. A class with few rows in a leaf is described by all the rows there."""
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
    leaves = forest.fit(x, y).apply(x)
    within = np.stack([_components(tree, y, classes, each) for tree in leaves.T], 1)
    components = (y[:, None] * trees + np.arange(trees)) * each + within
    members = _indicators(components, np.ones(components.shape), classes * trees * each)
    mass = members.sum(0)
    least = np.repeat(least_rows(y, classes, groups), trees * each)
    in_leaf = _indicators(leaves * trees + np.arange(trees), np.ones(leaves.shape), (leaves.max() + 1) * trees)
    placed = scipy.sparse.coo_array(
        (np.ones(leaves.size, np.float32), (in_leaf.indices, components.ravel())), (in_leaf.shape[1], len(mass))
    )
    leaf_rows = np.maximum(in_leaf.sum(0), 1)
    borrows = mass < least
    members = members * ~borrows + in_leaf @ (placed * borrows / leaf_rows[:, None])
    members = scipy.sparse.csr_array(members, dtype=np.float32)
    counts = np.zeros((members.shape[1], columns * depth), np.float32)
    for rows in gen_batches(len(x), max(1, _CELLS_AT_ONCE // columns)):
        cells = np.arange(columns) * depth + np.asarray(jax.jit(levels_of)(levels.cuts, x[rows]))
        counts += (members[rows].T @ _indicators(cells, np.isfinite(x[rows]), columns * depth)).toarray()
    few = ((members > 0).sum(0) < least).reshape(classes, -1)
    return mixture_of_counts(settings, levels, counts.reshape(*few.shape, columns, depth), mass.reshape(few.shape), few)
