"""Fits boosted trees with scikit-learn, and turns them into arrays."""

import contextlib
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import sklearn
import threadpoolctl
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from rafa_jax._src.parts.shares import class_shares, normal_scores
from rafa_jax._src.parts.trees.model import BoostedTrees
from rafa_jax._src.support.errors import TrainingError

_MOST_COLUMNS = 256
_DEPTH = 8
_CHECKED_ROWS = 256

Boosting: TypeAlias = HistGradientBoostingClassifier | HistGradientBoostingRegressor


def fit_boosting(x: np.ndarray, y: np.ndarray, classes: int, rounds: int, copies: int, seed: int) -> BoostedTrees:
    """`x` holds NaN for unseen cells, and each source row up to `copies` times, which the regularisers allow for."""
    x, columns = varied_columns(x)
    with _one_thread():
        model = HistGradientBoostingClassifier(**_options(len(y), rounds, copies, seed)).fit(x, y)
        return export_boosting(model, x, columns, classes)


def fit_ordered_boosting(
    x: np.ndarray, y: np.ndarray, classes: int, rounds: int, copies: int, seed: int
) -> BoostedTrees:
    """Regresses the normal score of an ordered class. With Gaussian errors, the logits are linear in that estimate."""
    x, columns = varied_columns(x)
    shares = class_shares(y, classes)
    scores = normal_scores(shares)
    with _one_thread():
        model = HistGradientBoostingRegressor(**_options(len(y), rounds, copies, seed)).fit(x, scores[y])
        precision = 1 / (np.mean((model.predict(x[:5000]) - scores[y[:5000]]) ** 2) + 0.01)
        offset = np.log(shares) + (1 - precision) * scores**2 / 2
        return checked_trees(model, x, columns, precision * scores[None], offset)


def _one_thread() -> contextlib.AbstractContextManager:
    """Several fits run side by side. OpenMP keeps a limit for each thread, and a new thread has none."""
    return threadpoolctl.ThreadpoolController().select(user_api="openmp").limit(limits=1)


def varied_columns(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The columns that vary and are seen most often, and their indices."""
    varied = np.flatnonzero(np.fmax.reduce(x, 0) > np.fmin.reduce(x, 0))
    columns = np.sort(varied[np.argsort(np.isnan(x[:, varied]).sum(0), kind="stable")[:_MOST_COLUMNS]])
    return (x[:, columns], columns) if len(columns) else (np.zeros((len(x), 1)), np.zeros(1, int))


def _options(rows: int, rounds: int, copies: int, seed: int) -> dict[str, Any]:
    return {
        "learning_rate": 0.2,
        "max_iter": rounds,
        "max_depth": _DEPTH,
        "max_leaf_nodes": int(np.clip(rows // (copies * 250), 5, 48)),
        "min_samples_leaf": 5 * copies,
        "l2_regularization": float(copies),
        "max_features": 0.5,
        "early_stopping": False,
        "random_state": seed,
    }


def export_boosting(model: Boosting, x: np.ndarray, columns: np.ndarray, classes: int) -> BoostedTrees:
    """`x` holds the rows that `model` was fitted on, and `columns` their columns' places in a whole row."""
    served = model.classes_[-model.n_trees_per_iteration_ :]
    offset = np.where(np.isin(np.arange(classes), model.classes_), 0, -30)
    return checked_trees(model, x, columns, np.eye(classes)[served], offset)


def checked_trees(
    model: Boosting, x: np.ndarray, columns: np.ndarray, outputs: np.ndarray, offset: np.ndarray
) -> BoostedTrees:
    """scikit-learn has no public view of these trees, so what is read of them must give its public predictions."""
    rows = x[:: max(1, len(x) // _CHECKED_ROWS)].astype(np.float32)
    expected = getattr(model, "decision_function", model.predict)(rows).reshape(len(rows), -1)
    try:
        trees = _exported(model, columns, outputs, offset)
        if not np.allclose(_summed(trees, rows, columns), expected, rtol=1e-3, atol=1e-3):
            raise ValueError("they predict something else")
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise TrainingError(
            f"The boosted trees of scikit-learn {sklearn.__version__} cannot be read ({error}); "
            "install scikit-learn 1.9, or choose a surrogate other than auto and boosting."
        ) from error
    return trees


def _summed(trees: BoostedTrees, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Each output's sum over the trees, `(rows, outputs)`. In NumPy, so that the check compiles nothing."""
    nodes, threshold, value = np.asarray(trees.nodes), np.asarray(trees.threshold), np.asarray(trees.value)
    at = np.broadcast_to(trees.roots, (len(rows), *trees.roots.shape))
    for _ in range(trees.depth):
        tested = rows[np.arange(len(rows))[:, None, None], np.searchsorted(columns, nodes[at, 0])]
        at = nodes[at, np.where(np.isnan(tested), 3, 1 + (tested > threshold[at]))]
    return np.asarray(trees.baseline) + value[at].sum(1)


def _exported(model: Boosting, columns: np.ndarray, outputs: np.ndarray, offset: np.ndarray) -> BoostedTrees:
    trees = [predictor.nodes for one_round in model._predictors for predictor in one_round]
    roots = np.cumsum([0, *map(len, trees)])[:-1]
    flat = np.concatenate(trees)
    first = np.repeat(roots, list(map(len, trees)))
    low, high = (np.where(flat["is_leaf"], np.arange(len(flat)), flat[side] + first) for side in ("left", "right"))
    nodes = np.stack([columns[flat["feature_idx"]], low, high, np.where(flat["missing_go_to_left"], low, high)], 1)
    room = 2 ** (max(len(trees) * (2 * model.max_leaf_nodes - 1), len(flat)) - 1).bit_length()

    def padded(array: np.ndarray, dtype: Any) -> Any:
        """Fits with like settings then share a compilation."""
        return jax.device_put(np.concatenate([array, np.zeros((room - len(array), *array.shape[1:]))]).astype(dtype))

    return BoostedTrees(
        nodes=padded(nodes, jnp.int32),
        threshold=padded(at_most_in_float32(flat["num_threshold"]), jnp.float32),
        value=padded(flat["value"], jnp.float32),
        roots=jax.device_put(roots.reshape(-1, len(outputs)).astype(np.int32)),
        baseline=jax.device_put(np.ravel(model._baseline_prediction).astype(np.float32)),
        outputs=jax.device_put(outputs.astype(np.float32)),
        offset=jax.device_put(offset.astype(np.float32)),
        depth=min(model.max_depth, model.max_leaf_nodes - 1),
    )


def at_most_in_float32(thresholds: np.ndarray) -> np.ndarray:
    """Rounds down, so that a float32 value falls on the same side as it did in float64."""
    rounded = np.clip(thresholds, -3e38, 3e38).astype(np.float32)
    return np.where(rounded > thresholds, np.nextafter(rounded, np.float32(-np.inf)), rounded)
