"""The linear head that summarises a wide vector as a prediction of the target, so that no episode reads its width."""

import dataclasses

import numpy as np
import scipy

from rafa_jax._src.data.microaggregation import LEAST_SUMMARY_ROWS
from rafa_jax._src.data.schema import Record

_LEAST_LOG_PROBABILITY = -20.0
_FOLDS = 5
_PENALTIES = 10.0 ** np.arange(2, -4.1, -0.5)  # For vectors whose total variance is 1.
_MOST_SEARCHED_ROWS = 5000
_LEAST_GAIN = 1e-3
_MOST_ITERATIONS = 200


@dataclasses.dataclass(frozen=True, eq=False)
class Head(Record):
    """A logistic regression, with a column of `weights` for each class; or with one column, a ridge regression."""

    centre: np.ndarray
    weights: np.ndarray
    bias: np.ndarray

    @classmethod
    def untrained(cls, width: int, outputs: int) -> "Head":
        return cls(np.zeros(width), np.zeros((width, outputs)), np.zeros(outputs))

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        """Log probabilities, or the estimate. A blank element counts as the mean one."""
        centred = vectors - self.centre
        centred[~np.isfinite(centred)] = 0
        return _predictions(centred @ self.weights + self.bias)


def fit_head(
    rng: np.random.Generator, vectors: np.ndarray, truth: np.ndarray, groups: np.ndarray, outputs: int
) -> tuple[Head, np.ndarray]:
    """The head of all these rows, and for each the prediction of a head that saw no row of its group.

    `truth` holds class indices, or with one output the target's numbers.
    """
    filled = np.maximum((~np.isnan(vectors)).sum(0), 1)
    centre = np.nansum(vectors, 0, float) / filled
    z = np.nan_to_num(vectors - centre.astype(np.float32))
    spread = np.sqrt(np.einsum("ij,ij->j", z, z, dtype=float) / filled)
    is_varied = spread > 1e-6 * np.abs(centre)
    scale = np.divide(1, spread * np.sqrt(is_varied.sum()), out=np.zeros(len(spread)), where=is_varied)
    z *= scale.astype(np.float32)
    if outputs == 1:
        offset, unit = truth.mean(), truth.std() or 1.0
        wanted = ((truth - offset) / unit)[:, None]
    else:
        offset, unit = 0.0, 1.0
        wanted = truth[:, None] == np.arange(outputs)
        # The weights of a class with so few rows would give them away.
        z[wanted[:, [len(np.unique(groups[rows])) < LEAST_SUMMARY_ROWS for rows in wanted.T]].any(1)] = 0
    # The weights lie in the span of the rows, so nothing is lost by solving there.
    basis = np.linalg.qr(z.T)[0] if z.shape[1] > len(z) else None
    z = np.column_stack([z if basis is None else z @ basis, np.ones(len(z), np.float32)])
    members = np.unique(groups, return_inverse=True)[1]
    folds = rng.permutation(members.max() + 1)[members] % _FOLDS
    searched = rng.permutation(len(z))[:_MOST_SEARCHED_ROWS]
    penalty, starts = _best_penalty(z[searched], wanted[searched], folds[searched])
    scores = _out_of_fold(z, wanted, folds, penalty, starts)[0]
    solution = _solved(z, wanted, penalty, np.mean(starts, 0))
    weights = solution[:-1] if basis is None else basis @ solution[:-1]
    head = Head(centre, unit * scale[:, None] * weights, unit * solution[-1] + offset)
    return head, _predictions(unit * scores + offset)


def _predictions(scores: np.ndarray) -> np.ndarray:
    return scores if scores.shape[1] == 1 else np.maximum(_log_softmax(scores), _LEAST_LOG_PROBABILITY)


def _log_softmax(scores: np.ndarray) -> np.ndarray:
    return scipy.special.log_softmax(scores, axis=1)


def _loss(scores: np.ndarray, wanted: np.ndarray) -> tuple[float, np.ndarray]:
    """Summed over the rows, and its gradient in the scores."""
    if scores.shape[1] == 1:
        return float(((scores - wanted) ** 2).sum() / 2), scores - wanted
    log_probs = _log_softmax(scores)
    return float(-log_probs[wanted].sum()), np.exp(log_probs) - wanted


def _best_penalty(z: np.ndarray, wanted: np.ndarray, folds: np.ndarray) -> tuple[float, list[np.ndarray]]:
    """Lowers it until the loss out of fold has passed its least. Also gives each fold's solution there."""
    solutions = [np.zeros((z.shape[1], wanted.shape[1]))] * _FOLDS
    best = np.inf, _PENALTIES[0], solutions
    for step, penalty in enumerate(_PENALTIES):
        scores, solutions = _out_of_fold(z, wanted, folds, penalty, solutions)
        loss = _loss(scores, wanted)[0] / len(z)
        if loss < best[0]:
            best = loss, penalty, solutions
        elif step and loss > best[0] + _LEAST_GAIN:
            break
    return best[1:]


def _out_of_fold(
    z: np.ndarray, wanted: np.ndarray, folds: np.ndarray, penalty: float, starts: list[np.ndarray]
) -> tuple[np.ndarray, list[np.ndarray]]:
    scores = np.zeros(wanted.shape)
    solutions = [_solved(z[folds != k], wanted[folds != k], penalty, start) for k, start in enumerate(starts)]
    for k, solution in enumerate(solutions):
        scores[folds == k] = z[folds == k] @ solution.astype(np.float32)
    return scores, solutions


def _solved(z: np.ndarray, wanted: np.ndarray, penalty: float, start: np.ndarray) -> np.ndarray:
    """The last row is the bias, whose slight penalty keeps a class with no rows finite."""
    penalties = np.append(np.full(len(start) - 1, penalty), 0.01)[:, None]
    # In these units the curvature is alike in every direction, the bias included.
    units = 1 / np.sqrt(np.einsum("ij,ij->j", z, z, dtype=float)[:, None] / wanted.shape[1] + penalties)

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat.reshape(start.shape) * units
        loss, slopes = _loss((z @ weights.astype(np.float32)).astype(float), wanted)
        gradient = z.T @ slopes.astype(np.float32) + penalties * weights
        return loss + float((penalties * weights**2).sum()) / 2, (gradient * units).ravel()

    options = {"maxiter": _MOST_ITERATIONS, "ftol": 1e-5}
    found = scipy.optimize.minimize(objective, (start / units).ravel(), jac=True, method="L-BFGS-B", options=options)
    return found.x.reshape(start.shape) * units
