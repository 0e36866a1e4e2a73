"""From information to money: how much of the risk a purchase is expected to remove."""

import jax.numpy as jnp
from jax.scipy.special import entr, ndtr

from rafa_jax._src.core.precision import full_precision
from rafa_jax._src.core.types import Array

_TINY = 1e-9


@full_precision
def worth(probs: Array, error_cost: Array, gain: Array, entropy: Array, ordered: bool = False) -> Array:
    """The expected fall in risk from a purchase that tells `gain` nats of `entropy`, for gains of any shape.

    A purchase is worth something only if it may change the answer. For each other answer, it is taken to be a Gaussian
    signal of whether that one is better, with the separation d' that removes the same share of the entropy. Signal
    detection theory then gives the saving. If the classes are the `ordered` bins of a number, the spread, and with it
    the absolute error, shrinks by `exp(-gain)`.
    """
    risks = probs @ error_cost
    if ordered:
        return risks.min() * -jnp.expm1(-gain)
    extra = error_cost - error_cost[:, risks.argmin(), None]
    saved = probs @ jnp.maximum(-extra, 0)
    lost = probs @ jnp.maximum(extra, 0)
    better = probs @ (extra < 0)
    chance = jnp.clip(better / (better + probs @ (extra > 0) + _TINY), 1e-6, 1 - 1e-6)
    evidence = -jnp.log1p(-jnp.clip(gain / entropy, _TINY, 1 - 1e-6))[..., None]
    separation = jnp.sqrt(2 * evidence * (entr(chance) + entr(1 - chance)) / (chance * (1 - chance)))
    threshold = jnp.log((lost + _TINY) / (saved + _TINY)) / separation
    each = saved * ndtr(separation / 2 - threshold) - lost * ndtr(-separation / 2 - threshold)
    return jnp.clip(each.sum(-1), 0, risks.min())
