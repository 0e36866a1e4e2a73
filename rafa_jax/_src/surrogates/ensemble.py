"""A calibrated average of surrogates."""

import jax
import jax.numpy as jnp

from rafa_jax._src.core.surrogate import Surrogate
from rafa_jax._src.core.types import Array, Belief, Cells, Evidence


class Ensemble(Surrogate):
    """Averages its members' probabilities by `weights`, then raises them to the power `sharpness`."""

    members: tuple[Surrogate, ...]
    weights: Array
    sharpness: Array

    def start(self) -> Belief:
        return tuple(member.start() for member in self.members)

    def update(self, belief: Belief, cells: Cells) -> Belief:
        return tuple(member.update(own, cells) for member, own in zip(self.members, belief, strict=True))

    def log_probs(self, belief: Belief, evidence: Evidence) -> Array:
        each = [member.log_probs(own, evidence) for member, own in zip(self.members, belief, strict=True)]
        return jax.nn.log_softmax(self.sharpness * jnp.log(self.weights @ jnp.exp(jnp.stack(each)) + 1e-9))
