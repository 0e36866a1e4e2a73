"""SEFA's model: a Gaussian latent vector for each column, and a classifier of samples of them."""

import math
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core.surrogate import Surrogate
from rafa_jax._src.core.types import Array, Belief, Evidence, Params, static
from rafa_jax._src.parts.mlp.network import Mlp
from rafa_jax._src.parts.mlp.ramps import Ramps

_LEAST_SPREAD = 1e-3
_UNIT_SPREAD = math.log(math.e - 1)  # Its softplus is 1.
_FIRST_NARROWING = 2.0
_ENCODER_GAIN = 5.0  # The encoder has one layer, which must move far; this lengthens its steps.


def paired_noise(rng: np.random.Generator, samples: int, shape: tuple[int, ...]) -> np.ndarray:
    """Normal draws in opposite pairs, with a mean of exactly 0 and a variance of exactly 1."""
    half = rng.normal(size=(-(-samples // 2), *shape))
    return (np.concatenate([half, -half]) / np.sqrt((half**2).mean(0))).astype(np.float32)


class LatentClassifier(Surrogate):
    """Each column is encoded by itself, so the gradient of the answer at its latent vector measures that column.

    Attributes:
      params: The `encoder` `(columns, slots, 2 * size)`, its `bias`, and the `layers` of the classifier.
      ramps: The encoder's inputs, `(columns, slots)`.
      noise: `(samples, columns, size)`. The draws are fixed, so that a row always gets the same purchases.
    """

    params: Params
    ramps: Ramps
    noise: Array
    network: Mlp = static()

    @classmethod
    def init(cls, rng: np.random.Generator, ramps: Ramps, size: int, outputs: list[int], samples: int) -> Self:
        """`outputs` are the widths of the classifier's layers. An unseen column starts as a standard normal."""
        ramps = ramps.by_column()
        columns = len(ramps.column)
        means = rng.normal(0, 0.5, (*ramps.slope.shape, size))
        spreads = np.broadcast_to(-_FIRST_NARROWING * (np.asarray(ramps.slope)[..., None] == 0), means.shape)
        network = Mlp(tuple(outputs))
        params = {
            "encoder": np.concatenate([means, spreads], -1).astype(np.float32) / _ENCODER_GAIN,
            "bias": np.zeros((columns, 2 * size), np.float32),
            "layers": network.he_normal(rng, columns * size, columns * size),
        }
        return cls(params, ramps, jnp.asarray(paired_noise(rng, samples, (columns, size))), network)

    def encode(self, values: Array, seen: Array) -> tuple[Array, Array]:
        """The means and standard deviations of the latents, each `(..., columns, size)`."""
        encoded = jnp.einsum("...cs,csl->...cl", self.ramps(values, seen), _ENCODER_GAIN * self.params["encoder"])
        encoded += self.params["bias"]
        mean, spread = jnp.split(encoded, 2, -1)
        return mean, jax.nn.softplus(spread + _UNIT_SPREAD) + _LEAST_SPREAD

    def classify(self, latents: Array) -> Array:
        """`log p(y | z)` for latents `(..., columns, size)`."""
        logits = self.network.apply(self.params["layers"], latents.reshape(*latents.shape[:-2], -1))
        return jax.nn.log_softmax(jnp.asarray(logits))

    def _samples(self, evidence: Evidence) -> Array:
        mean, spread = self.encode(evidence.values, evidence.seen)
        return mean + spread * self.noise

    def log_probs(self, belief: Belief, evidence: Evidence) -> Array:
        return jax.nn.logsumexp(self.classify(self._samples(evidence)), 0, 1 / len(self.noise))

    def scores(self, evidence: Evidence) -> Array:
        """`Σ_c p(c | x_o) E_z[r_j / Σ_i r_i]`, where `r_j` is the norm of the gradient of `p(c | z)` at column j.

        The samples are shared out among the classes by their probability, so one backward pass serves all classes.
        """
        log_probs, pull_back = jax.vjp(self.classify, self._samples(evidence))
        samples, classes = log_probs.shape
        bounds = jnp.cumsum(jnp.exp(log_probs).mean(0))[:-1]
        drawn = ((jnp.arange(samples)[:, None] + 0.5) / samples > bounds).sum(1)
        norms = jnp.linalg.norm(pull_back(jax.nn.one_hot(drawn, classes))[0], axis=-1)
        return (norms / (norms.sum(1, keepdims=True) + 1e-12)).mean(0)

    def gains(self, belief: Belief, evidence: Evidence) -> Array:
        """A column's score is read as its share of the entropy that is left."""
        return self.entropy(belief, evidence) * self.scores(evidence)
