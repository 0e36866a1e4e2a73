"""Stacking: a weighted product of surrogates, whose weights depend on how much has been seen."""

import jax
import jax.numpy as jnp

from rafa_jax._src.core.surrogate import Surrogate
from rafa_jax._src.core.types import Array, Belief, Cells, Evidence, later


class Members(Surrogate):
    """Several surrogates, each with its own belief."""

    members: tuple[Surrogate, ...]

    def start(self) -> Belief:
        return tuple(member.start() for member in self.members)

    def update(self, belief: Belief, cells: Cells) -> Belief:
        return tuple(member.update(own, cells) for member, own in zip(self.members, belief, strict=True))

    def opinions(self, belief: Belief, evidence: Evidence) -> Array:
        """`(members, classes)` log probabilities."""
        return jnp.stack([member.log_probs(own, evidence) for member, own in zip(self.members, belief, strict=True)])


class Stack(Members):
    """The logits are a weighted sum of the members' log probabilities and of fixed `offsets`.

    Attributes:
      offsets: `(offsets, classes)`, such as the log prior.
      counts: `(knots,)`, numbers of cells seen. Between them the weights are interpolated.
      weights: `(knots, members + offsets)`.
      floor: On a member's log probabilities, so that none has a veto. Past a `soft` one they still fall, slowly.
    """

    offsets: Array
    counts: Array
    weights: Array
    floor: Array
    soft: bool = later(False)

    def log_probs(self, belief: Belief, evidence: Evidence) -> Array:
        each = self.opinions(belief, evidence)
        each = self.floor * jnp.log1p(each / self.floor) if self.soft else jnp.maximum(each, self.floor)
        passed = jnp.clip((evidence.count - self.counts[:-1]) / jnp.diff(self.counts), 0, 1)
        weights = self.weights[0] + passed @ jnp.diff(self.weights, axis=0)
        return jax.nn.log_softmax((weights[:, None] * jnp.concatenate([each, self.offsets])).sum(0))
