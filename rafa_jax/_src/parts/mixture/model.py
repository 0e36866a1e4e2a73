"""A mixture of independent categoricals for each class, in which every conditional is exact."""

import jax
import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core.masks import looked_up, sum_over_cells
from rafa_jax._src.core.surrogate import Surrogate
from rafa_jax._src.core.types import Array, Cells, Evidence, later

_TINY = 1e-12
_FEW_CELLS = 16


def levels_of(cuts: Array | np.ndarray, values: Array) -> Array:
    """The level of each value: how many of its `cuts` lie below it."""
    return (values[..., None] > cuts).sum(-1)


class Mixture(Surrogate):
    """`p(y, x_o) = Σ_k p(y, k) Π_(j ∈ o) p(x_j | y, k)`, on a few levels of each column. `fit_mixture` trains one.

    The belief is `log p(y, k, x_o)`, `(classes, components)`.

    Attributes:
      cuts: `(columns, levels - 1)`, the bounds between levels, padded with infinity.
      centres: `(columns, levels)`, a typical value of each level.
      log_weights: `(classes, components)`, `log p(y, component)`.
      log_emissions: `(columns, levels, classes, components)`.
      coarse: `(classes, components, coarse levels - 1, columns)`, the emissions with neighbouring levels merged,
        less the last. Gains are exact for these levels.
      places: `(columns,)`, where each column is in `coarse`, if that leaves some out. Those are -1, and have no gain.

    >>> mixture = rafa.fit_mixture(x, y, rafa.methods.MixtureSettings(components=2, steps=5))
    >>> petal = mixture.absorb(rafa.Cells.of(jax.numpy.asarray(x[0]), np.array([2])), 4)
    >>> int(mixture.log_probs(*petal).argmax()), mixture.gains(*petal).shape
    (0, (4,))
    """

    cuts: Array
    centres: Array
    log_weights: Array
    log_emissions: Array
    coarse: Array
    places: Array | None = later(None, leaf=True)

    @classmethod
    def of(
        cls, cuts: np.ndarray, centres: np.ndarray, weights: Array, emissions: Array, merge: np.ndarray
    ) -> "Mixture":
        """From probabilities `emissions` `(classes, components, columns, levels)`, and the one-hot map `merge`
        `(columns, levels, coarse levels)`."""
        coarse = jnp.einsum("kmdl,dlc->kmcd", emissions, merge[..., :-1])
        return cls(
            jnp.asarray(cuts),
            jnp.asarray(centres),
            jnp.log(weights + _TINY),
            jnp.log(emissions + _TINY).transpose(2, 3, 0, 1),
            coarse,
        )

    def without_steady_columns(self, share: float) -> "Mixture":
        """Gains then skip the columns that leave their usual coarse level in under `share` of rows, like a border."""
        marginals = np.tensordot(np.exp(self.log_weights), self.coarse, 2)
        varied = np.maximum(marginals.max(0), 1 - marginals.sum(0)) < 1 - share
        if not varied.any():
            return self
        return self.replace(coarse=self.coarse[..., varied], places=jnp.where(varied, np.cumsum(varied) - 1, -1))

    def start(self) -> Array:
        return self.log_weights

    def update(self, belief: Array, cells: Cells) -> Array:
        levels = levels_of(self.cuts[cells.columns], cells.values)
        if len(levels) <= _FEW_CELLS:
            return belief + sum_over_cells(
                lambda j, at, on: on * self.log_emissions[j, at], cells.columns, levels, cells.present
            )
        rows = self.log_emissions[cells.columns, levels]  # The states of one episode can share this look-up.
        return belief + jnp.tensordot(cells.present.astype(rows.dtype), rows, 1, precision="highest")

    def log_probs(self, belief: Array, evidence: Evidence | None = None) -> Array:
        return jax.nn.log_softmax(jax.nn.logsumexp(belief, -1))

    def log_likelihood(self, belief: Array, evidence: Evidence | None = None) -> Array:
        return jax.nn.logsumexp(belief)

    def gains(self, belief: Array, evidence: Evidence) -> Array:
        """`H(x_j | x_o) - Σ_y p(y | x_o) H(x_j | y, x_o)` for every column."""
        return self.forecast(belief, evidence)[2]

    def forecast(self, belief: Array, evidence: Evidence) -> tuple[Array, Array, Array]:
        """For every column: the chances of its coarse levels but the last, their entropy, and its gain."""
        chances, within = self._over_classes(belief)
        overall = level_entropy(chances)
        gains = jnp.maximum(overall - within, 0.0)
        if self.places is not None:
            chances, overall, gains = (looked_up(part, self.places) for part in (chances, overall, gains))
        return chances, overall, jnp.where(evidence.seen, 0.0, gains)

    def _over_classes(self, belief: Array) -> tuple[Array, Array]:
        """`p(x_j | x_o)` and `H(x_j | y, x_o)` on the coarse levels."""

        def add_class(
            totals: tuple[Array, Array], of_class: tuple[Array, Array, Array]
        ) -> tuple[tuple[Array, Array], None]:
            weight, responsibility, emissions = of_class
            probs = jnp.tensordot(responsibility, emissions, 1, precision="highest")
            return (totals[0] + weight * probs, totals[1] + weight * level_entropy(probs)), None

        # One class at a time stays in the cache; all at once is bound by memory.
        zeros = jnp.zeros(self.coarse.shape[2:]), jnp.zeros(self.coarse.shape[3])
        (marginal, within), _ = jax.lax.scan(
            add_class, zeros, (jnp.exp(self.log_probs(belief)), jax.nn.softmax(belief), self.coarse)
        )
        return marginal, within

    def impute(self, belief: Array, evidence: Evidence) -> tuple[Array, Array]:
        responsibility = jax.nn.softmax(belief, axis=(0, 1))
        moments = jnp.einsum("dlkm,pdl->kmpd", jnp.exp(self.log_emissions), jnp.stack([self.centres, self.centres**2]))
        mean, square = jnp.tensordot(responsibility, moments, 2, precision="highest")
        spread = jnp.sqrt(jnp.maximum(square - mean**2, 0.0))
        return evidence.filled_in(mean, spread)


def level_entropy(probs: Array) -> Array:
    """For each column, from the probabilities of all its levels but the last."""
    levels = [*probs, 1 - sum(probs)]
    return -sum((p * jnp.log(jnp.maximum(p, _TINY)) for p in levels), jnp.zeros(()))
