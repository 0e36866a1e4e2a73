"""GDFS, from "Learning to Maximize Mutual Information for Dynamic Feature Selection" (Covert et al., 2023)."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.masks import entropy, mask_logits, masked_mean
from rafa_jax._src.core.types import Array, Batch
from rafa_jax._src.methods.network_based import ScoringMethod
from rafa_jax._src.parts.mlp.masking import OwnEpisodes, cross_entropy
from rafa_jax._src.parts.mlp.ramps import ScoringClassifier
from rafa_jax._src.parts.policies.greedy import Greedy
from rafa_jax._src.support.settings import Count, Positive
from rafa_jax._src.train.driver import Driver, Metrics
from rafa_jax._src.train.problem import Problem

_SHARPNESS = 5.0  # The authors divide the logits by 0.2.
_LEAST_PRICE = 0.02  # Of the mean, so that a free feature has a finite logarithm.


@dataclasses.dataclass(frozen=True)
class Gdfs(ScoringMethod):
    """Trains a selector and a predictor together, through a Concrete relaxation of the loss after one more purchase.

    Attributes:
      first_temperature: Of the relaxation, in the first round.
      last_temperature: It falls geometrically to this.
      rounds: How many temperatures there are.
    """

    first_temperature: Positive = 1.0
    last_temperature: Positive = 0.1
    rounds: Count = 5

    def train(self, problem: Problem, driver: Driver) -> Agent:
        source = self._own_episodes(problem).exploring(0.0)
        temperatures = np.geomspace(self.first_temperature, self.last_temperature, self.rounds, dtype=np.float32)
        rounds = [(source, each) for each in temperatures]
        # The selector starts indifferent to price, or it would never try a dear feature.
        prices = problem.prices
        logs = np.log(_above_zero(np.asarray(prices.cost) + np.asarray(prices.charges) @ np.asarray(prices.fee)))
        return problem.agent(self._train_in_rounds(problem, driver, relaxed_loss, rounds, logs - logs.mean()), Greedy())


def _above_zero(price: Array) -> Array:
    return price + _LEAST_PRICE * price.mean() + 1e-6


def relaxed_loss(
    key: Array, network: ScoringClassifier, shared: tuple[OwnEpisodes, Array], batch: Batch
) -> tuple[Array, Metrics]:
    """The cross-entropy after a relaxed purchase, in states of the selector's own episodes."""
    source, temperature = shared
    x, y = batch
    play, draw = jax.random.split(key)
    visits = source.visits(play, network, x)
    log_probs, scores, level = network.heads(visits.values, visits.seen)
    price = _above_zero(visits.price)
    logits = _SHARPNESS * (scores - jnp.log(price)) + jax.random.gumbel(draw, scores.shape)
    soft = jax.nn.softmax(mask_logits(logits / temperature, visits.offered))
    mask = jnp.maximum(visits.seen, soft[..., source.masking.owners] * visits.present)
    predicted = network.predict(visits.values, jnp.concatenate([visits.random_mask[None], mask]))
    before = cross_entropy(log_probs, y)
    losses = cross_entropy(predicted, y)
    unplanned, after = losses[0], losses[1:]

    # With this term the selector climbs the gain for the price. At equal prices it has no gradient.
    gain = jax.lax.stop_gradient(before - after)
    pricing = gain * jnp.log((soft * price).sum(-1) / price.mean())
    # The selector only ranks features. The level learns what its choice is worth, so that a case can stop.
    score, doubt = jax.lax.stop_gradient(((soft * scores).sum(-1), entropy(log_probs)))
    misjudgement = (doubt * jax.nn.sigmoid(score + level[..., 0]) - gain) ** 2
    valid = visits.offered.any(-1)
    loss = masked_mean(after + pricing + misjudgement, valid) + (before.mean() + unplanned.mean()) / 2
    return loss, {"cross_entropy": masked_mean(after, valid)}
