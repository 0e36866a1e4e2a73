"""The shipped OOD score, and its threshold."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core.surrogate import Surrogate
from rafa_jax._src.core.types import Array, Belief, Component, Evidence
from rafa_jax._src.detector.msma import Msma

PARTS = ("msma", "likelihood", "doubt")


class Bounds(Component):
    """The range seen in training for each column, and the score added for each unit beyond it."""

    low: Array
    high: Array
    steepness: Array

    def excess(self, evidence: Evidence) -> Array:
        beyond = jnp.maximum(self.low - evidence.values, evidence.values - self.high)
        return jnp.where(evidence.seen, jnp.clip(beyond * self.steepness, 0, 100), 0.0).sum()


class Detector(Component):
    """A weighted sum of `PARTS`, each standardised for the number of cells seen. Higher is more unusual.

    Attributes:
      weights: `(parts,)`.
      centre: `(counts, parts)`, the usual value of each part; the last row serves all larger counts.
      scale: `(counts, parts)`.
    """

    weights: Array
    centre: Array
    scale: Array
    msma: Msma | None = None
    bounds: Bounds | None = None

    def parts(self, surrogate: Surrogate, belief: Belief, evidence: Evidence) -> Array:
        """Minus the log density of the norms, minus `log p(x_o)` a cell, and the log odds against the top class."""
        log_probs = surrogate.log_probs(belief, evidence)
        others = jnp.where(jnp.arange(len(log_probs)) == log_probs.argmax(), -30.0, log_probs)
        return jnp.stack(
            [
                jnp.zeros(()) if self.msma is None else -self.msma.log_density(evidence.trail),
                -surrogate.log_likelihood(belief, evidence) / jnp.maximum(evidence.count, 1),
                jax.nn.logsumexp(others) - log_probs.max(),
            ]
        )

    def standardise(self, parts: Array, count: Array) -> Array:
        row = jnp.minimum(count, len(self.centre) - 1)
        return jnp.where(count > 0, (parts - self.centre[row]) / self.scale[row], 0.0)

    def score(self, surrogate: Surrogate, belief: Belief, evidence: Evidence) -> tuple[Array, Array]:
        """The score and its standardised parts."""
        parts = self.standardise(self.parts(surrogate, belief, evidence), evidence.count)
        return parts @ self.weights + (0.0 if self.bounds is None else self.bounds.excess(evidence)), parts


def conformal_threshold(scores: np.ndarray, false_alarm_rate: float) -> float:
    """The split-conformal bound that a fresh score exceeds with probability at most `false_alarm_rate`."""
    rank = math.ceil((len(scores) + 1) * (1 - false_alarm_rate) - 1e-9)
    if rank > len(scores):
        return math.inf
    bound = float(np.sort(scores)[rank - 1])
    # Discrete data tie with the bound, and float32 noise must not decide those ties.
    return bound + 1e-4 * (1 + abs(bound))
