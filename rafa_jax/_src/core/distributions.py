"""Distributions over the next action: a feature index, or `STOP`."""

import math

import jax
import jax.numpy as jnp
from flax import struct

from rafa_jax._src.core.masks import MASKED, first_max, mask_logits
from rafa_jax._src.core.precision import full_precision
from rafa_jax._src.core.types import STOP, Array

_WIDE = 128


def _draw(key: Array, logits: Array) -> Array:
    """A categorical draw takes a random number for each choice, so among many it picks a block of them first."""
    if len(logits) <= _WIDE:
        return jax.random.categorical(key, logits)
    side = math.isqrt(len(logits))
    outer, inner = jax.random.split(key)
    blocks = jnp.pad(logits, (0, -len(logits) % side), constant_values=-jnp.inf).reshape(-1, side)
    block = jax.random.categorical(outer, jax.nn.logsumexp(blocks, 1))
    return block * side + jax.random.categorical(inner, blocks[block])


class Ranked(struct.PyTreeNode):
    """A softmax over the `scores` `(features,)` of the `legal` features, unless `stop` is set.

    It has `mode()`, `sample(key)` and `log_prob(action)`.

    >>> int(rafa.Ranked(np.array([9.0, 1.0, 2.0]), np.array([False, True, True])).mode())
    2
    """

    scores: Array
    legal: Array
    stop: Array | bool = False

    def mode(self) -> Array:
        return jnp.where(self.stop, STOP, first_max(self._logits()))

    def sample(self, key: Array) -> Array:
        return jnp.where(self.stop, STOP, jax.random.categorical(key, self._logits()))

    def log_prob(self, action: Array) -> Array:
        return jnp.where(action == STOP, 0.0, jax.nn.log_softmax(self._logits())[action])

    def _logits(self) -> Array:
        # A legal feature outranks every illegal one, whatever score a policy gives it.
        return mask_logits(jnp.fmax(jnp.minimum(self.scores, -MASKED), MASKED / 2), self.legal)


class Grouped(struct.PyTreeNode):
    """Eq. 6: a group or the stop action, then a feature of that group.

    Attributes:
      group_logits: `(groups,)`.
      feature_logits: `(groups, slots)`.
      stop_logit: Beside the groups' logits; `MASKED` forbids stopping.
      members: `(groups, slots)`, the feature in each slot, padded with -1.
      legal: `(groups, slots)` bool, false for padding.
    """

    group_logits: Array
    feature_logits: Array
    stop_logit: Array
    members: Array
    legal: Array

    def log_tables(self) -> tuple[Array, Array]:
        """`log p(group)` with the stop action last, and `log p(slot | group)`."""
        first = jnp.append(mask_logits(self.group_logits, self.legal.any(-1)), self.stop_logit)
        return jax.nn.log_softmax(first), jax.nn.log_softmax(mask_logits(self.feature_logits, self.legal))

    def mode(self) -> Array:
        """Stops if that is likelier than not; else the likeliest group's likeliest feature."""
        groups = mask_logits(self.group_logits, self.legal.any(-1))
        group = first_max(groups) if groups.size > 1 else 0
        slot = first_max(mask_logits(self.feature_logits[group], self.legal[group]))
        return jnp.where(self.stop_logit > jax.nn.logsumexp(groups), STOP, self.members[group, slot])

    def sample(self, key: Array) -> Array:
        group_key, slot_key = jax.random.split(key)
        choice = jax.random.categorical(group_key, self.log_tables()[0])
        group = jnp.minimum(choice, len(self.members) - 1)
        slot = _draw(slot_key, mask_logits(self.feature_logits[group], self.legal[group]))
        return jnp.where(choice == len(self.members), STOP, self.members[group, slot])

    def log_prob(self, action: Array) -> Array:
        first, second = self.log_tables()
        chosen = self.members == action
        joint = jnp.where(chosen, mask_logits(first[:-1, None] + second, self.legal), 0.0).sum()
        return jnp.where(action == STOP, first[-1], joint)

    @full_precision
    def entropy(self) -> Array:
        """Of the joint distribution: `H(group) + Σ p(group) H(slot | group)`."""
        first, second = self.log_tables()
        within = -jnp.where(self.legal, jnp.exp(second) * second, 0.0).sum(-1)
        return -(jnp.exp(first) * first).sum() + jnp.exp(first[:-1]) @ within
