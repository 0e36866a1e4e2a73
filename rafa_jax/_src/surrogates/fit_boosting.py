"""Fits boosted trees with scikit-learn, and turns them into arrays."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier

from rafa_jax._src.surrogates.trees import BoostedTrees

_MOST_COLUMNS = 256
_DEPTH = 6
_PADDING = 4096


def fit_boosting(x: np.ndarray, y: np.ndarray, classes: int, rounds: int, copies: int, seed: int) -> BoostedTrees:
    """`x` holds NaN for unseen cells, and each source row up to `copies` times, which the regularisers allow for."""
    varied = np.flatnonzero(np.fmax.reduce(x, 0) > np.fmin.reduce(x, 0))
    columns = np.sort(varied[np.argsort(np.isnan(x[:, varied]).sum(0), kind="stable")[:_MOST_COLUMNS]])
    model = HistGradientBoostingClassifier(
        learning_rate=0.1,
        max_iter=rounds,
        max_depth=_DEPTH,
        max_leaf_nodes=int(np.clip(len(y) // (copies * 100), 6, 31)),
        min_samples_leaf=5 * copies,
        l2_regularization=float(copies),
        max_features=0.5,
        early_stopping=False,
        random_state=seed,
    )
    if not len(columns):
        x = np.zeros((len(y), 1))
        columns = np.zeros(1, int)
    return export_boosting(model.fit(x[:, columns], y), columns, classes)


def export_boosting(model: Any, columns: np.ndarray, classes: int) -> BoostedTrees:
    """scikit-learn has no public view of these trees; a test compares the export with `predict_proba`."""
    trees = [predictor.nodes for one_round in model._predictors for predictor in one_round]
    roots = np.cumsum([0, *map(len, trees)])[:-1]
    flat = np.concatenate(trees)
    first = np.repeat(roots, list(map(len, trees)))
    low, high = (np.where(flat["is_leaf"], np.arange(len(flat)), flat[side] + first) for side in ("left", "right"))
    nodes = np.stack([columns[flat["feature_idx"]], low, high, np.where(flat["missing_go_to_left"], low, high)], 1)
    served = model.classes_[-model.n_trees_per_iteration_ :]

    def padded(array: np.ndarray, dtype: Any) -> Any:
        """Fits of about one size then share a compilation."""
        return jnp.asarray(np.concatenate([array, np.zeros((-len(array) % _PADDING, *array.shape[1:]))]), dtype)

    return BoostedTrees(
        nodes=padded(nodes, jnp.int32),
        threshold=padded(at_most_in_float32(flat["num_threshold"]), jnp.float32),
        value=padded(flat["value"], jnp.float32),
        roots=jnp.asarray(roots.reshape(-1, len(served)), jnp.int32),
        baseline=jnp.asarray(np.ravel(model._baseline_prediction), jnp.float32),
        outputs=jnp.asarray(np.eye(classes)[served], jnp.float32),
        offset=jnp.asarray(np.where(np.isin(np.arange(classes), model.classes_), 0, -30), jnp.float32),
        depth=model.max_depth,
    )


def at_most_in_float32(thresholds: np.ndarray) -> np.ndarray:
    """Rounds down, so that a float32 value falls on the same side as it did in float64."""
    rounded = np.clip(thresholds, -3e38, 3e38).astype(np.float32)
    return np.where(rounded > thresholds, np.nextafter(rounded, np.float32(-np.inf)), rounded)
