"""A greedy policy that also buys what would expose a stranger."""

import jax
import jax.numpy as jnp

from rafa_jax._src.core.distributions import Ranked
from rafa_jax._src.core.policy import Policy, View
from rafa_jax._src.core.types import Array, Cells, Memory
from rafa_jax._src.detector.ratio import DensityRatio
from rafa_jax._src.parts.mixture.model import level_entropy
from rafa_jax._src.parts.policies.greedy import SHARPNESS, rate_of


class WaryGreedy(Policy):
    """The background is one more class, so a feature's gain is
    `p(usual | x_o) I(y; x_j | x_o) + I(usual; x_j | x_o)`.

    Attributes:
      policy: The greedy policy that gives the first term, and decides when to stop.
      coarse: `(strata, components, coarse levels - 1, columns)`, the emissions of `ratio` on a few levels.
      log_odds: The prior log odds of a stranger.
    """

    policy: Policy
    ratio: DensityRatio
    coarse: Array
    log_odds: Array

    @property
    def anytime(self) -> bool:
        return True

    def start(self) -> Memory:
        return self.policy.start(), self.ratio.log_weights

    def update(self, memory: Memory, cells: Cells) -> Memory:
        return self.policy.update(memory[0], cells), self.ratio.update(memory[1], cells)

    def exposure(self, belief: Array) -> tuple[Array, Array]:
        """The log odds of a stranger, and the information about that in each column."""
        joint, background = self.ratio.log_densities(belief)
        log_odds = self.log_odds + background - jax.nn.logsumexp(joint)
        share = jax.nn.sigmoid(log_odds)
        usual, strange = (
            jnp.tensordot(jax.nn.softmax(belief[part], (0, 1)), self.coarse[part], 2)
            for part in (slice(self.ratio.classes), slice(self.ratio.classes, None))
        )
        overall = level_entropy(usual + share * (strange - usual))
        return log_odds, jnp.maximum(overall - (1 - share) * level_entropy(usual) - share * level_entropy(strange), 0.0)

    def choose(self, memory: Memory, view: View) -> Ranked:
        ranked = self.policy.choose(memory[0], view)
        assert isinstance(ranked, Ranked)
        log_odds, gains = self.exposure(memory[1])
        rate = rate_of(view.prices.by_feature(gains).max(-1), view.observation.price)
        own = ranked.scores / SHARPNESS + jax.nn.log_sigmoid(-log_odds)
        return ranked.replace(scores=SHARPNESS * jnp.logaddexp(own, jnp.log(rate)))
