"""The budget paper's classifiers."""

import functools

import jax
import jax.numpy as jnp

from rafa_jax._src.core.masks import first_max
from rafa_jax._src.core.surrogate import Surrogate
from rafa_jax._src.core.types import Array, Belief, Cells, Component, Evidence


class NaiveBayes(Surrogate):
    """Independent Gaussians; `mean` and `variance` are `(columns, classes)`. The belief is `log p(y, x_o)`."""

    log_prior: Array
    mean: Array
    variance: Array

    def start(self) -> Array:
        return self.log_prior

    def update(self, belief: Array, cells: Cells) -> Array:
        terms = jax.scipy.stats.norm.logpdf(
            cells.values[:, None], self.mean[cells.columns], jnp.sqrt(self.variance[cells.columns])
        )
        return belief + jnp.where(cells.present[:, None], terms, 0.0).sum(0)

    def log_probs(self, belief: Array, evidence: Evidence) -> Array:
        return jax.nn.log_softmax(belief)

    def log_likelihood(self, belief: Array, evidence: Evidence) -> Array:
        return jax.nn.logsumexp(belief)


class Imputer(Component):
    """Fills unseen columns with their mean or, given a `covariance`, with their Gaussian conditional mean."""

    mean: Array
    covariance: Array | None = None

    def __call__(self, evidence: Evidence) -> Array:
        if self.covariance is None:
            return jnp.where(evidence.seen, evidence.values, self.mean)
        # μ_u + Σ_uo Σ_oo⁻¹ (x_o - μ_o) by conjugate gradients, so that a batch shares one matrix product. A batched
        # LAPACK call can deadlock on CPU: it waits for the thread pool that it runs on.
        seen = evidence.seen
        spread = jnp.sqrt(jnp.diagonal(self.covariance))
        correlate = functools.partial(jnp.matmul, self.covariance / spread / spread[:, None], precision="highest")
        residual = jnp.where(seen, (evidence.values - self.mean) / spread, 0.0)
        pull, _ = jax.scipy.sparse.linalg.cg(lambda v: jnp.where(seen, correlate(seen * v), v), residual, tol=1e-6)
        return jnp.where(seen, evidence.values, self.mean + spread * correlate(pull))


class Logistic(Surrogate):
    """Logistic regressions on imputed rows. A mask takes the one whose subset is nearest by Hamming distance.

    Attributes:
      subsets: `(classifiers, columns)` bool. With one classifier it is not read.
      column_weights: `(columns,)`, one over the width of a column's feature, so that distances count features.
      weights: `(classifiers, columns + 1, classes)`, the bias last.
    """

    imputer: Imputer
    subsets: Array
    column_weights: Array
    weights: Array

    def nearest(self, seen: Array) -> Array:
        return first_max(-jnp.round((self.subsets != seen) @ self.column_weights))

    def inputs(self, evidence: Evidence) -> Array:
        return jnp.append(self.imputer(evidence) - self.imputer.mean, 1.0)

    def log_probs(self, belief: Belief, evidence: Evidence) -> Array:
        return jax.nn.log_softmax((self.inputs(evidence) @ self.weights)[self.nearest(evidence.seen)])


class ImputedProbabilities(Surrogate):
    """For rows that are themselves class probabilities: the mean-imputed row, renormalised."""

    imputer: Imputer

    def log_probs(self, belief: Belief, evidence: Evidence) -> Array:
        return jax.nn.log_softmax(jnp.log(jnp.maximum(self.imputer(evidence), 1e-12)))
