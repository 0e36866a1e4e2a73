"""Weights for surrogates that are combined, from held-out rows."""

import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize
import scipy.special

from rafa_jax._src.core.sharding import Devices
from rafa_jax._src.core.surrogate import Surrogate
from rafa_jax._src.core.types import Array, Cells
from rafa_jax._src.surrogates.mixture import Mixture
from rafa_jax._src.surrogates.product import ProductOfExperts

# A prior towards no sharpening, which decides matters when there are few rows.
_SHARPNESS_PRIOR = 4.0


def _log_probs(surrogate: Surrogate, x: Array) -> Array:
    columns = jnp.arange(x.shape[1])
    return jax.vmap(lambda row: surrogate.log_probs(*surrogate.absorb(Cells.of(row, columns), len(columns))))(x)


def predict(devices: Devices, surrogate: Surrogate, x: np.ndarray) -> np.ndarray:
    """`log p(y | x_o)` for rows with NaN in every unseen cell."""
    return devices.map_rows(_log_probs, surrogate, x, chunk=int(np.clip(2**14 // x.shape[1], 8, 256)))


def _opinions(shared: tuple[ProductOfExperts, Array], trails: Cells) -> Array:
    product, counts = shared

    def one(trail: Cells, count: Array) -> Array:
        return product.opinions(*product.absorb(trail.first(count), len(product.mixture.cuts)))

    return jax.lax.map(lambda count: jax.vmap(one, (0, None))(trails, count), counts).swapaxes(0, 1)


def fit_product(
    devices: Devices, mixture: Mixture, network: Surrogate, trails: Cells, y: np.ndarray
) -> ProductOfExperts:
    """Fits the two exponents at a few lengths of `trails`, and interpolates between them."""
    product = ProductOfExperts(mixture, network, jnp.ones((1, 2)))
    longest = trails.present.shape[1]
    counts = np.unique(np.geomspace(1, longest, 8).round().astype(np.int32))
    opinions = devices.map_rows(_opinions, (product, counts), trails, chunk=32).astype(float)

    def objective(weights: np.ndarray, index: int) -> float:
        truth = scipy.special.log_softmax(weights @ opinions[:, index], 1)[np.arange(len(y)), y]
        return -truth.sum() + _SHARPNESS_PRIOR * ((weights - 0.5) ** 2).sum()

    fits = [scipy.optimize.minimize(objective, [0.5, 0.5], (i,), bounds=[(0, 3)] * 2).x for i in range(len(counts))]
    table = [np.interp(np.arange(longest + 1), counts, column) for column in np.transpose(fits)]
    return product.replace(weights=jnp.asarray(np.stack(table, 1), jnp.float32))
