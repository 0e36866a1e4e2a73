"""The MLP on a whole masked row. The mask may be fractional, so that a choice of features has a gradient."""

import dataclasses
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core.masks import entropy
from rafa_jax._src.core.surrogate import Surrogate
from rafa_jax._src.core.types import Array, Belief, Component, Evidence, Layout, Params, static
from rafa_jax._src.parts.mlp.network import Mlp


class Ramps(Component):
    """A piecewise-linear encoding, from which a small network learns thresholds quickly.

    Each input is `slope * clip(value - centre, -reach, reach)` of one `column`.

    An input with no slope is an indicator, of a value within `reach` of its centre.
    """

    column: Array
    centre: Array
    reach: Array
    slope: Array

    def __call__(self, values: Array, seen: Array) -> Array:
        offset = values[..., self.column] - self.centre
        ramp = self.slope * jnp.clip(offset, -self.reach, self.reach)
        return jnp.where(seen[..., self.column], jnp.where(self.slope > 0, ramp, jnp.abs(offset) < self.reach), 0.0)

    def by_column(self) -> "Ramps":
        """The same inputs as `(columns, slots)`, padded with inputs that are always 0."""
        counts = np.bincount(np.asarray(self.column))
        used = np.arange(counts.max()) < counts[:, None]
        parts = np.zeros((3, *used.shape), np.float32)
        parts[:, used] = self.centre, self.reach, self.slope
        return Ramps(*map(jnp.asarray, (np.arange(len(counts), dtype=np.int32)[:, None], *parts)))


def ramps_for(layout: Layout, x: np.ndarray, pieces: int) -> Ramps:
    """A category gets an indicator of each code; a number one of being seen, a line, and ramps between quantiles."""
    inputs: list[tuple[float, float, float, float]] = []
    for column, codes in enumerate(layout.codes):
        inputs += [(column, code, 0.5, 0) for code in range(codes)]
        if not codes:
            inputs += [(column, 0, 1e9, 0), (column, 0, 5, 1)]
            values = x[np.isfinite(x[:, column]), column]
            knots = np.unique(np.quantile(values if len(values) else 0, np.linspace(0, 1, pieces + 1), method="lower"))
            spans = zip(knots[:-1], knots[1:], strict=True) if len(knots) > 2 else ()
            inputs += [(column, (a + b) / 2, (b - a) / 2, 2 / (b - a) / np.sqrt(len(knots))) for a, b in spans]
    owners, *parts = np.array(inputs, np.float32).T
    return Ramps(jnp.asarray(owners.astype(np.int32)), *map(jnp.asarray, parts))


_FIRST_LOGIT = -2.5  # An untrained network expects each feature to remove a small share of the entropy.


class DenseClassifier(Surrogate):
    """Predicts the class from `ramps` of the values, each times its column's mask."""

    params: Params
    ramps: Ramps
    network: Mlp = static()

    def outputs(self, values: Array, mask: Array) -> Array:
        """For `values` and `mask` `(..., columns)`, which broadcast."""
        inputs = self.ramps(values, jnp.ones(values.shape[-1], bool)) * mask[..., self.ramps.column]
        return jnp.asarray(self.network.apply(self.params, inputs))

    def predict(self, values: Array, mask: Array) -> Array:
        return jax.nn.log_softmax(self.outputs(values, mask))

    def log_probs(self, belief: Belief, evidence: Evidence) -> Array:
        return self.predict(evidence.values, evidence.seen)


class ScoringClassifier(DenseClassifier):
    """It also gives each feature a score, and a level that all share. Their sum is the logit of the share of the
    entropy that the feature would remove.

    Attributes:
      lead_columns: `(features,)`, the first column of each, which is credited with its whole gain.
    """

    lead_columns: Array = dataclasses.field(kw_only=True)

    def heads(self, values: Array, mask: Array) -> tuple[Array, Array, Array]:
        """`log p(y | x_o)`, the scores `(..., features)` and the level `(..., 1)`."""
        level, scores, logits = jnp.split(self.outputs(values, mask), [1, 1 + len(self.lead_columns)], -1)
        return jax.nn.log_softmax(logits), scores, level + _FIRST_LOGIT

    def predict(self, values: Array, mask: Array) -> Array:
        return self.heads(values, mask)[0]

    def with_scores_raised(self, amounts: Array | float) -> Self:
        params = jax.tree.map(np.array, self.params)
        self.network.output_bias(params)[1 : 1 + len(self.lead_columns)] += amounts
        return self.replace(params=params)

    def gains(self, belief: Belief, evidence: Evidence) -> Array:
        log_probs, scores, level = self.heads(evidence.values, evidence.seen)
        by_feature = entropy(log_probs) * jax.nn.sigmoid(scores + level)
        feature = jnp.full(len(evidence.seen), -1).at[self.lead_columns].set(jnp.arange(len(self.lead_columns)))
        return jnp.where(feature >= 0, by_feature[feature], 0.0)
