"""Fits regularised linear discriminants to rows with blanks, in closed form."""

import jax
import numpy as np

from rafa_jax._src.core.types import Layout
from rafa_jax._src.methods.auto.linear import LinearGaussian
from rafa_jax._src.parts.shares import class_shares, normal_scores

_MOST_COLUMNS = 256
_MOST_FACTORS = 32
_CATEGORY_PRIOR = 10.0  # In rows.


def fit_linear(layout: Layout, x: np.ndarray, y: np.ndarray, classes: int, ordered: bool = False) -> LinearGaussian:
    """The means of `ordered` classes lie on a line, which makes this ridge regression."""
    shares = class_shares(y, classes)
    design = normal_scores(shares)[:, None] if ordered else np.eye(classes)
    targets = design[y].astype(np.float32)
    sizes = layout.codes
    scores = np.zeros((layout.columns, max(sizes.max(), 1)), np.float32)
    seen = np.isfinite(x)
    values = np.where(seen, np.clip(x, -6, 6), np.float32(0))
    for column in np.flatnonzero(sizes):
        codes = x[seen[:, column], column].astype(int)
        scores[column, : sizes[column]] = _category_scores(codes, targets[seen[:, column]], sizes[column])
        values[seen[:, column], column] = scores[column, codes]

    rows = np.maximum(seen.sum(0), 1)
    centre = values.sum(0) / rows
    values = ((values - centre) * seen).astype(np.float32)
    effects = design @ ((targets.T @ values) / ((targets**2).T @ seen + 1))
    residuals = ((values - effects[y]) * seen).astype(np.float32)
    variance = (residuals**2).sum(0) / rows + 1e-3 * (values**2).sum(0) / rows + 1e-6
    strength = shares @ effects**2 / variance
    # A category's scores were chosen to fit the target, and chance alone explains this much.
    effects *= np.clip(1 - np.maximum(sizes - 2, 0) / (rows * strength + 1e-9), 0, 1)

    kept = np.argsort(-strength, kind="stable")[:_MOST_COLUMNS]
    effects[:, np.setdiff1d(np.arange(layout.columns), kept)] = 0
    loadings = np.zeros((layout.columns, min(len(kept), _MOST_FACTORS)))
    loadings[kept] = _factors(residuals[:, kept] / np.sqrt(variance[kept]), seen[:, kept], loadings.shape[1])
    noise = np.maximum(1 - (loadings**2).sum(1), 0) + 0.01 + 3 * min(len(kept), _MOST_FACTORS) / rows
    parts = (np.log(shares), (centre + effects).T, loadings * np.sqrt(variance)[:, None], noise * variance)
    return LinearGaussian(
        *(jax.device_put(part.astype(np.float32)) for part in parts), *map(jax.device_put, (sizes > 0, scores))
    )


def _category_scores(codes: np.ndarray, targets: np.ndarray, size: int) -> np.ndarray:
    """The one number for each category that says most about the target, standardised."""
    counts = np.bincount(codes, minlength=size)
    effects = np.zeros((size, targets.shape[1]))
    np.add.at(effects, codes, targets - targets.sum(0) / max(len(codes), 1))
    effects /= counts[:, None] + _CATEGORY_PRIOR
    scores = effects @ np.linalg.svd(effects * np.sqrt(counts)[:, None], full_matrices=False)[2][0]
    return np.clip(scores / np.sqrt(counts @ scores**2 / max(len(codes), 1) + 1e-12), -6, 6)


def _factors(residuals: np.ndarray, seen: np.ndarray, count: int) -> np.ndarray:
    """Probabilistic PCA of the correlations, each from the rows that have both of its columns."""
    present = seen.astype(np.float32)
    spectrum, directions = np.linalg.eigh((residuals.T @ residuals) / (present.T @ present + 1).astype(float))
    rest = max(spectrum[:-count].mean(), 0) if count < len(spectrum) else 0
    return directions[:, -count:] * np.sqrt(np.maximum(spectrum[-count:] - rest, 0))
