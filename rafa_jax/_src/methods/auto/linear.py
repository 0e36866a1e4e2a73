"""Linear discriminants for any set of seen columns: Gaussian classes that share one covariance."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from rafa_jax._src.core.surrogate import Surrogate
from rafa_jax._src.core.types import Array, Cells, Evidence


class Posterior(NamedTuple):
    """`log p(y, x_o)`, and the factors' means `(factors, classes)` and covariance given `x_o`."""

    log_joint: Array
    mean: Array
    covariance: Array


class LinearGaussian(Surrogate):
    """`x = means[:, y] + loadings @ factors + noise`. A Kalman update takes in each cell, so every subset is exact.

    Attributes:
      log_prior: `(classes,)`.
      means: `(columns, classes)`.
      loadings: `(columns, factors)`.
      noise: `(columns,)`, a variance.
      is_category: `(columns,)` bool.
      scores: `(columns, codes)`, the number that stands for each category.
    """

    log_prior: Array
    means: Array
    loadings: Array
    noise: Array
    is_category: Array
    scores: Array

    def start(self) -> Posterior:
        factors = self.loadings.shape[1]
        return Posterior(self.log_prior, jnp.zeros((factors, len(self.log_prior))), jnp.eye(factors))

    def update(self, belief: Posterior, cells: Cells) -> Posterior:
        def take_in(belief: Posterior, cell: Cells) -> tuple[Posterior, None]:
            column = cell.columns
            value = self._as_numbers(column, cell.values)
            loading = self.loadings[column] * cell.present
            pull = (belief.covariance * loading).sum(1)
            variance = self.noise[column] + (loading * pull).sum()
            residual = value - self.means[column] - (loading[:, None] * belief.mean).sum(0)
            log_density = -(residual**2 / variance + jnp.log(2 * jnp.pi * variance)) / 2
            return Posterior(
                belief.log_joint + jnp.where(cell.present, log_density, 0.0),
                belief.mean + jnp.outer(pull / variance, residual),
                belief.covariance - jnp.outer(pull / variance, pull),
            ), None

        return jax.lax.scan(take_in, belief, cells)[0]

    def log_probs(self, belief: Posterior, evidence: Evidence) -> Array:
        return jax.nn.log_softmax(belief.log_joint)

    def log_likelihood(self, belief: Posterior, evidence: Evidence) -> Array:
        return jax.nn.logsumexp(belief.log_joint)

    def gains(self, belief: Posterior, evidence: Evidence) -> Array:
        """As if the class were Gaussian too, which is exact for a weak column, and then bent to stay below `H`."""
        _, between, within = self._moments(belief)
        entropy = self.entropy(belief, evidence) + 1e-9
        return jnp.where(evidence.seen, 0.0, entropy * jnp.tanh(jnp.log1p(between / within) / (2 * entropy)))

    def impute(self, belief: Posterior, evidence: Evidence) -> tuple[Array, Array]:
        mean, between, within = self._moments(belief)
        mean = jnp.where(self.is_category, jnp.abs(self.scores - mean[:, None]).argmin(1), mean)
        return evidence.filled_in(mean, jnp.sqrt(between + within))

    @property
    def variances(self) -> Array:
        """`(columns,)`, within a class."""
        return self.noise + (self.loadings**2).sum(1)

    def column_log_densities(self, values: Array) -> Array:
        """`(columns, classes)`, `log p(x_j | y)` but for a constant."""
        numbers = self._as_numbers(jnp.arange(len(values)), values)
        return -((numbers[:, None] - self.means) ** 2) / (2 * self.variances[:, None])

    def _as_numbers(self, columns: Array, values: Array) -> Array:
        codes = jnp.clip(values, 0, self.scores.shape[1] - 1).astype(jnp.int32)
        return jnp.where(self.is_category[columns], self.scores[columns, codes], jnp.clip(values, -6, 6))

    def _moments(self, belief: Posterior) -> tuple[Array, Array, Array]:
        """Each column's mean given `x_o`, and its variance between and within the classes."""
        probs = jax.nn.softmax(belief.log_joint)
        by_class = self.means.T + belief.mean.T @ self.loadings.T
        mean = (probs[:, None] * by_class).sum(0)
        between = (probs[:, None] * (by_class - mean) ** 2).sum(0)
        shared = ((belief.covariance @ self.loadings.T) * self.loadings.T).sum(0)
        return mean, between, self.noise + jnp.maximum(shared, 0)
