"""The shipped OOD score."""

import jax
import jax.numpy as jnp

from rafa_jax._src.core.precision import full_precision
from rafa_jax._src.core.surrogate import Surrogate
from rafa_jax._src.core.types import Array, Belief, Component, Evidence, later
from rafa_jax._src.detector.msma import Msma
from rafa_jax._src.detector.neighbours import Neighbours
from rafa_jax._src.detector.ratio import DensityRatio
from rafa_jax._src.detector.tails import Tails

PARTS = ("msma", "likelihood", "doubt", "ratio", "distance")
_DISCRIMINATORS_SAY = 0.5


class Bounds(Component):
    """The range seen in training for each column, and the score added for each unit beyond it."""

    low: Array
    high: Array
    steepness: Array

    def excess(self, evidence: Evidence) -> Array:
        beyond = jnp.maximum(self.low - evidence.values, evidence.values - self.high)
        return jnp.where(evidence.seen, jnp.clip(beyond * self.steepness, 0, 100), 0.0).sum()


class Detector(Component):
    """The OOD score `Σ_i w_i (part_i - centre_i) / scale_i`, standardised for the number of cells seen.

    Higher is more unusual. A model's own is `model.agent.detector`.

    Values that are extreme for their own column add to that sum.

    Attributes:
      weights: `(parts,)`. A stored detector may have only the first three.
      centre: `(counts, parts)`, the usual value of each part; the last row serves all larger counts.
      scale: `(counts, parts)`.
      ratio: If there is one, it also stands in for the surrogate, which may have trained on the calibration rows.
      discriminator: A classifier whose last class is the background. Its log odds are a second estimate of that ratio.

    >>> agent = model.agent
    >>> @jax.jit
    ... def score(row):
    ...     seen = agent.surrogate.absorb(rafa.Cells.of(row, np.array([2, 3])), 4)
    ...     return agent.detector.score(agent.surrogate, *seen)[0]
    >>> usual, strange = model.encode([x[0], [5.0, 3.5, 1.4, 2.5]])
    >>> bool(score(strange) > score(usual))
    True
    """

    weights: Array
    centre: Array
    scale: Array
    msma: Msma | None = None
    bounds: Bounds | None = None
    ratio: DensityRatio | None = later(None, leaf=True)
    neighbours: Neighbours | None = later(None, leaf=True)
    tails: Tails | None = later(None, leaf=True)
    discriminator: Surrogate | None = later(None, leaf=True)

    @property
    def reads_surrogate(self) -> bool:
        return self.ratio is None

    def parts(self, surrogate: Surrogate, belief: Belief, evidence: Evidence) -> Array:
        """Minus the log density of the score norms, minus `log p(x_o)` a cell, the doubt about the class, the log
        likelihood ratio of the background, and the distance to the nearest training rows.

        The doubt is the neighbours' distance ratio if they have labels, or else the log odds against the top class.
        """
        trail = evidence.trail
        if self.ratio is None:
            log_probs = surrogate.log_probs(belief, evidence)
            likelihood = background = surrogate.log_likelihood(belief, evidence)
        else:
            joint, background = self.ratio.log_densities(self.ratio.update(self.ratio.log_weights, trail))
            likelihood = jax.nn.logsumexp(joint)
            log_probs = joint - likelihood
        if self.neighbours is None or self.neighbours.labels is None:
            others = jnp.where(jnp.arange(len(log_probs)) == log_probs.argmax(), -30.0, log_probs)
            doubt = jax.nn.logsumexp(others) - log_probs.max()
        else:
            doubt = self.neighbours.distance_ratio(trail)
        ratio = background - likelihood
        if self.discriminator is not None:
            odds = self.discriminator.log_probs(self.discriminator.update(self.discriminator.start(), trail), evidence)
            ratio += _DISCRIMINATORS_SAY * (odds[-1] - jax.nn.logsumexp(odds[:-1]) - ratio)
        parts = [
            0.0 if self.msma is None else -self.msma.log_density(trail),
            -likelihood / jnp.maximum(evidence.count, 1),
            doubt,
            ratio,
            0.0 if self.neighbours is None else self.neighbours.distance(trail),
        ]
        return jnp.array(parts[: len(self.weights)])

    def standardise(self, parts: Array, count: Array) -> Array:
        row = jnp.minimum(count, len(self.centre) - 1)
        return jnp.where(count > 0, (parts - self.centre[row]) / self.scale[row], 0.0)

    @full_precision
    def score(self, surrogate: Surrogate, belief: Belief, evidence: Evidence) -> tuple[Array, Array]:
        """The score, and each of `parts` standardised, `(5,)`."""
        parts = self.standardise(self.parts(surrogate, belief, evidence), evidence.count)
        score = parts @ self.weights
        if self.bounds is not None:
            score += self.bounds.excess(evidence)
        if self.tails is not None:
            score += self.tails.excess(evidence.trail)
        return score, jnp.pad(parts, (0, len(PARTS) - len(parts)))
