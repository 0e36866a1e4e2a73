"""Predicts a numeric target as a number, from whatever has been seen."""

import jax
import jax.numpy as jnp

from rafa_jax._src.core.types import Array, Component, Evidence, static

_SOLVER_STEPS = 60


class TreeSum(Component):
    """Boosted regression trees, with the arrays of `BoostedTrees`. NaN stands for what was not seen."""

    nodes: Array
    threshold: Array
    value: Array
    roots: Array
    baseline: Array
    depth: int = static()

    def __call__(self, values: Array) -> Array:
        return self.baseline + self.value[leaves_of(self.nodes, self.threshold, self.roots, self.depth, values)].sum()


def leaves_of(nodes: Array, threshold: Array, roots: Array, depth: int, values: Array) -> Array:
    """The leaf that `values` reach in each tree."""

    def descend(_: int, at: Array) -> Array:
        column, low, high, unseen = jnp.moveaxis(nodes[at], -1, 0)
        return jnp.where(jnp.isnan(values[column]), unseen, jnp.where(values[column] <= threshold[at], low, high))

    return jax.lax.fori_loop(0, depth, descend, roots)


class LeastSquares(Component):
    """Ridge regression on any set of seen columns, in the user's own units, so that it follows a line beyond training.

    Attributes:
      columns: `(inputs,)`, the column of each standardised input.
      encoded: `(inputs, knots)`. With `decoded`, a broken line from a column's encoded value to the input.
      covariance: Of the inputs, with the ridge.
      cross: `(inputs,)`, their covariance with the standardised target.
    """

    columns: Array
    encoded: Array
    decoded: Array
    covariance: Array
    cross: Array

    def __call__(self, values: Array) -> tuple[Array, Array]:
        """The estimate, and the standard deviation that is left. `values` hold NaN for what was not seen."""
        values = values[self.columns]
        seen = ~jnp.isnan(values)
        inputs = jnp.where(seen, jax.vmap(jnp.interp)(values, self.encoded, self.decoded), 0.0)
        # Conjugate gradients, since a batched LAPACK call can deadlock on a CPU.
        weights, _ = jax.scipy.sparse.linalg.cg(
            lambda v: jnp.where(seen, self.covariance @ (seen * v), v),
            seen * self.cross,
            tol=1e-6,
            maxiter=_SOLVER_STEPS,
        )
        return weights @ inputs, jnp.sqrt(jnp.maximum(1 - weights @ self.cross, 1e-8))


class Regressor(Component):
    """A weighted mean of three estimates: the median of the ranges, least squares, and boosted trees.

    Attributes:
      centre: With `scale`, it turns a standardised target into the units of `Bins`.
      linear_share: 1 if the trees correct the least-squares estimate, or 0 if they stand alone.
      counts: `(knots,)`, numbers of cells seen. Between them the `weights`, `(knots, 3)`, are interpolated.
      spread: Gives the log of the error to expect.
    """

    centre: Array
    scale: Array
    linear: LeastSquares
    trees: tuple[TreeSum, ...]
    linear_share: Array
    counts: Array
    weights: Array
    spread: TreeSum

    def __call__(self, evidence: Evidence, ranges: Array) -> Array:
        """`ranges` and the result are as `Bins.quantiles`. The interval has no width until it is stretched."""
        values = jnp.where(evidence.seen, evidence.values, jnp.nan)
        linear, left = self.linear(values)
        boosted = self.linear_share * linear + sum(trees(jnp.append(values, linear)) for trees in self.trees)
        median = (ranges[0] - self.centre) / self.scale
        weights = jax.vmap(jnp.interp, (None, None, 1))(1.0 * evidence.count, self.counts, self.weights)
        estimate = weights @ jnp.stack([median, linear, boosted])
        estimate = jnp.where(evidence.count > 0, estimate, median)
        clues = jnp.stack([estimate, left, ranges[3] / self.scale])
        error = self.scale * jnp.exp(self.spread(jnp.concatenate([values, clues])))
        estimate = self.centre + self.scale * estimate
        return jnp.stack([estimate, estimate, estimate, error])
