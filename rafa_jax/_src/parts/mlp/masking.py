"""Partly seen rows for a network on whole masked rows: under random masks, and as a policy's own episodes saw them."""

import math
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from rafa_jax._src.core.distributions import Ranked
from rafa_jax._src.core.policy import View
from rafa_jax._src.core.prices import Prices
from rafa_jax._src.core.surrogate import Surrogate
from rafa_jax._src.core.types import Array, Batch, Memory, Notes, as_values, static
from rafa_jax._src.parts.mlp.ramps import DenseClassifier
from rafa_jax._src.parts.policies.greedy import Greedy
from rafa_jax._src.train.driver import Metrics
from rafa_jax._src.train.sources import Episodes


class Masking(struct.PyTreeNode):
    """Random masks of whole features, at a rate that is drawn for each row.

    Attributes:
      owners: `(columns,)`, the feature of each.
      noise: `(columns,)`, the standard deviation of what is added to each value.
      skew: The rate is a uniform number to this power.
    """

    owners: Array
    noise: Array
    skew: Array

    @classmethod
    def of(cls, prices: Prices, purchases: int, noise: np.ndarray) -> Self:
        """Half the masks hold under half of `purchases`. If those are all the features, the rate is uniform."""
        skew = np.float32(1 + math.log2(prices.features / purchases))
        return cls(jnp.asarray(prices.owners), jnp.asarray(noise), jnp.asarray(skew))

    def draw(self, key: Array, x: Array) -> tuple[Array, Array, Array]:
        """For a batch of rows: the values with noise and with blanks at 0, which cells are not blank, and a mask."""
        x = as_values(x)
        present = jnp.isfinite(x)
        columns = x.shape[1]
        # One call and uniform noise, since each kind of random number takes long to compile.
        rate, chances, jitter = jnp.split(jax.random.uniform(key, (len(x), 1 + 2 * columns)), [1, 1 + columns], 1)
        values = jnp.where(present, x + self.noise * math.sqrt(12) * (jitter - 0.5), 0.0)
        return values, present, present & (chances[:, self.owners] < rate**self.skew)


def cross_entropy(log_probs: Array, y: Array) -> Array:
    """For `log_probs` `(..., rows, classes)` and labels `(rows,)`."""
    return -(log_probs * jax.nn.one_hot(y, log_probs.shape[-1])).sum(-1)


def masked_loss(key: Array, network: DenseClassifier, masking: Masking, batch: Batch) -> tuple[Array, Metrics]:
    """The cross-entropy under random masks."""
    values, _, mask = masking.draw(key, batch[0])
    return cross_entropy(network.predict(values, mask), batch[1]).mean(), {}


class Exploring(Greedy):
    """Draws a uniformly random feature at the `rate`, and else favours the highest gain for the price."""

    rate: Array

    def choose(self, memory: Memory, view: View) -> Ranked:
        ranked = super().choose(memory, view)
        greedy = jax.nn.softmax(ranked.scores, where=ranked.legal)
        chances = (1 - self.rate) * greedy + self.rate / jnp.maximum(ranked.legal.sum(), 1)
        return ranked.replace(scores=jnp.log(chances))

    def notes(self, view: View) -> Notes:
        observation = view.observation
        return observation.seen, observation.legal, observation.price


class Visits(NamedTuple):
    """Some states of each row's episode. The fields from `seen` on start with the axes `(states, rows)`.

    Attributes:
      values: `(rows, columns)`, as `Masking.draw` gives them, and so are `present` and `random_mask`.
      seen: The columns bought so far.
      offered: The legal features, but for blank ones that would cost nothing.
      price: Of each feature.
      chosen: One-hot, the offered feature that the episode asked for next; all false if there is none.
    """

    values: Array
    present: Array
    random_mask: Array
    seen: Array
    offered: Array
    price: Array
    chosen: Array


class OwnEpisodes(struct.PyTreeNode):
    """A source of `states` states from each of the `Exploring` episodes of the network that is being trained."""

    episodes: Episodes
    masking: Masking
    states: int = static()

    def exploring(self, rate: float) -> Self:
        agent = self.episodes.agent.replace(policy=Exploring(jnp.asarray(np.float32(rate))))
        return self.replace(episodes=self.episodes.replace(agent=agent))

    def visits(self, key: Array, network: Surrogate, x: Array) -> Visits:
        draw, play, pick = jax.random.split(key, 3)
        values, present, random_mask = self.masking.draw(draw, x)
        agent = self.episodes.agent.replace(surrogate=jax.lax.stop_gradient(network))
        _, paths = self.episodes.replace(agent=agent).play(play, jnp.where(present, values, jnp.nan))
        # One state from each stretch of the episode.
        places = (jnp.arange(self.states)[:, None] + jax.random.uniform(pick, (len(x),))) / self.states
        steps = (places * paths.valid.sum(1)).astype(jnp.int32)
        seen, legal, price, action = (part[jnp.arange(len(x)), steps] for part in (*paths.notes, paths.actions))
        prices = agent.prices
        offered = legal & ((present[:, prices.columns] & (prices.columns >= 0)).any(-1) | prices.charges_blanks)
        chosen = offered & (action[..., None] == jnp.arange(prices.features))
        return Visits(values, present, random_mask, seen, offered, price, chosen)
