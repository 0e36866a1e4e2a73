"""MLPs on a whole masked row. The mask may be fractional, so that a choice of features has a gradient."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core.masks import entropy
from rafa_jax._src.core.surrogate import Surrogate
from rafa_jax._src.core.types import Array, Belief, Evidence, Params
from rafa_jax._src.networks.ramps import Ramps

_FIRST_LOGIT = -2.5  # An untrained network expects each feature to remove a small share of the entropy.


def fresh_layers(rng: np.random.Generator, sizes: list[int], active: int) -> Params:
    """The weights of an MLP, of whose inputs about `active` are not 0. NumPy draws them, which needs no compilation."""
    scales = [np.sqrt(2 / size) for size in (active, *sizes[1:-1])]
    scales[-1] /= 10
    return tuple(
        {"kernel": rng.normal(0, scale, (inputs, outputs)).astype(np.float32), "bias": np.zeros(outputs, np.float32)}
        for inputs, outputs, scale in zip(sizes, sizes[1:], scales, strict=False)
    )


def apply_layers(layers: Params, inputs: Array) -> Array:
    """An MLP with ReLUs between its layers, for any batch of inputs."""
    # XLA's CPU backend multiplies matrices quickly, but not stacks of them.
    hidden = inputs.reshape(-1, inputs.shape[-1])
    for depth, layer in enumerate(layers):
        hidden = (jax.nn.relu(hidden) if depth else hidden) @ layer["kernel"] + layer["bias"]
    return hidden.reshape(*inputs.shape[:-1], -1)


class DenseClassifier(Surrogate):
    """Predicts the class from `ramps` of the values, each times its column's mask."""

    params: Params
    ramps: Ramps

    def outputs(self, values: Array, mask: Array) -> Array:
        """For `values` and `mask` `(..., columns)`, which broadcast."""
        inputs = self.ramps(values, jnp.ones(values.shape[-1], bool)) * mask[..., self.ramps.column]
        return apply_layers(self.params, inputs)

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

    lead_columns: Array

    def heads(self, values: Array, mask: Array) -> tuple[Array, Array, Array]:
        """`log p(y | x_o)`, the scores `(..., features)` and the level `(..., 1)`."""
        level, scores, logits = jnp.split(self.outputs(values, mask), [1, 1 + len(self.lead_columns)], -1)
        return jax.nn.log_softmax(logits), scores, level + _FIRST_LOGIT

    def predict(self, values: Array, mask: Array) -> Array:
        return self.heads(values, mask)[0]

    def with_scores_raised(self, amounts: Array | float) -> Self:
        *hidden, last = self.params
        bias = np.array(last["bias"])
        bias[1 : 1 + len(self.lead_columns)] += amounts
        return self.replace(params=(*hidden, last | {"bias": bias}))

    def gains(self, belief: Belief, evidence: Evidence) -> Array:
        log_probs, scores, level = self.heads(evidence.values, evidence.seen)
        by_feature = entropy(log_probs) * jax.nn.sigmoid(scores + level)
        feature = jnp.full(len(evidence.seen), -1).at[self.lead_columns].set(jnp.arange(len(self.lead_columns)))
        return jnp.where(feature >= 0, by_feature[feature], 0.0)
