"""Weights and a temperature for an ensemble, from held-out rows."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize
import scipy.special

from rafa_jax._src.sharding import Devices
from rafa_jax._src.surrogates.base import Surrogate
from rafa_jax._src.surrogates.ensemble import Ensemble
from rafa_jax._src.types import Array, Cells

# Priors towards equal weights and no sharpening, which decide matters when there are few rows.
_WEIGHT_PRIOR = 1.0
_SHARPNESS_PRIOR = 4.0


def _log_probs(surrogate: Surrogate, x: Array) -> Array:
    columns = jnp.arange(x.shape[1])
    return jax.vmap(lambda row: surrogate.log_probs(*surrogate.absorb(Cells.of(row, columns), len(columns))))(x)


def predict(devices: Devices, surrogate: Surrogate, x: np.ndarray) -> np.ndarray:
    """`log p(y | x_o)` for rows with NaN in every unseen cell."""
    return devices.map_rows(_log_probs, surrogate, x, chunk=int(np.clip(2**14 // x.shape[1], 8, 256)))


def calibrate(devices: Devices, members: Sequence[Surrogate], x: np.ndarray, y: np.ndarray) -> Ensemble:
    probs = np.exp([predict(devices, member, x) for member in members]).astype(float)

    def objective(theta: np.ndarray) -> float:
        log_weights = scipy.special.log_softmax(theta[1:])
        pooled = np.log(np.tensordot(np.exp(log_weights), probs, 1) + 1e-9)
        truth = scipy.special.log_softmax(np.exp(theta[0]) * pooled, 1)[np.arange(len(y)), y]
        # The floor keeps a class that training never saw from flattening every answer.
        return -np.logaddexp(truth, -12).sum() - _WEIGHT_PRIOR * log_weights.sum() + _SHARPNESS_PRIOR * theta[0] ** 2

    theta = scipy.optimize.minimize(objective, np.zeros(len(members) + 1), method="L-BFGS-B").x
    weights = jnp.asarray(scipy.special.softmax(theta[1:]), jnp.float32)
    return Ensemble(tuple(members), weights, jnp.float32(np.exp(theta[0])))
