"""An actor that corrects a greedy policy's scores, so that it starts as that policy and PPO has only to improve it."""

import jax
import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core.distributions import Grouped, Ranked
from rafa_jax._src.core.policy import Policy, View
from rafa_jax._src.core.types import Array, Cells, Memory, Notes
from rafa_jax._src.parts.ppo.actor import Actor

_FAR_BEHIND = 40.0
_HINTS = 3
_HINT_SCALES = np.array([0.1, 3.0, 3.0], np.float32)


class ResidualActor(Actor):
    """A slot's logit is the `teacher`'s score, plus the network's own, plus a few hints with weights that it names.

    The hints are that score again, and the largest and the summed overlap of the feature with those bought. Their
    weights serve all features at once, so they are learnt from far fewer episodes than a score for each.

    Attributes:
      overlap: `(columns, features)`, squared correlations.
    """

    teacher: Policy | None = None
    overlap: Array | None = None

    @classmethod
    def of(cls, actor: Actor, teacher: Policy, overlap: np.ndarray) -> "ResidualActor":
        """From an untrained `actor`. Its last layer is set to 0, and gains the hints' weights as outputs."""
        network = actor.network.clone(outputs=actor.network.outputs + _HINTS)
        params = jax.tree.map(lambda leaf: leaf, actor.params)
        output = params["params"]["output"]
        params["params"]["output"] = jax.tree.map(lambda leaf: jnp.zeros((*leaf.shape[:-1], network.outputs)), output)
        return cls(params, actor.members, network, actor.side_information, True, False, teacher, jnp.asarray(overlap))

    def notes(self, view: View) -> Notes:
        """The network's context, which slots are legal, and their hints."""
        assert self.teacher is not None and self.overlap is not None
        trail = view.observation.trail
        ranked = self.teacher.choose(self.teacher.update(self.teacher.start(), trail), view)
        assert isinstance(ranked, Ranked)
        best = jnp.where(view.observation.legal, ranked.scores, ranked.scores.min()).max()
        overlaps = jnp.where(trail.present[:, None], self.overlap[trail.columns], 0.0)
        hints = jnp.stack([jnp.clip(ranked.scores - best, -_FAR_BEHIND, 0.0), overlaps.max(0), overlaps.sum(0)])
        return *super().notes(view), hints[:, self.members.ravel()]

    def choose(self, memory: Memory, view: View) -> Grouped:
        context, legal, hints = self.notes(view)
        outputs, _ = self.network.apply(self.params, memory, context, method="decode")
        return self._corrected(outputs, legal, hints)

    def replay(self, trail: Cells, counts: Array, notes: Notes) -> tuple[Grouped, Array, Array]:
        context, legal, hints = notes
        totals = self.network.apply(self.params, trail, counts, method="prefix_totals")
        outputs, hidden = self.network.apply(self.params, totals, context, method="decode")
        return jax.vmap(self._corrected)(outputs, legal, hints), outputs[:, -_HINTS:], hidden  # type: ignore[return-value]

    def _corrected(self, outputs: Array, legal: Array, hints: Array) -> Grouped:
        correction = hints[0] + (_HINT_SCALES * outputs[-_HINTS:]) @ hints
        return self._head(outputs.at[: self.members.size].add(correction), legal, False)
