"""DIME, from "Estimating Conditional Mutual Information for Dynamic Feature Selection" (Gadgil et al., 2024)."""

import dataclasses

import jax
import jax.numpy as jnp

from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.masks import entropy, masked_mean
from rafa_jax._src.core.types import Array, Batch
from rafa_jax._src.methods.network_based import ScoringMethod
from rafa_jax._src.parts.mlp.masking import OwnEpisodes, cross_entropy
from rafa_jax._src.parts.mlp.ramps import ScoringClassifier
from rafa_jax._src.parts.policies.greedy import Greedy, Thrifty
from rafa_jax._src.support.settings import Count, Share, Weight
from rafa_jax._src.train.driver import Driver, Metrics
from rafa_jax._src.train.problem import Problem


@dataclasses.dataclass(frozen=True)
class Dime(ScoringMethod):
    """Regresses each purchase's drop in cross-entropy, bounded by the entropy, and buys the most for the price.

    Attributes:
      exploration: The share of random purchases in the first round of training.
      exploration_decay: That share is multiplied by this in each later round.
      rounds: How many there are.
      least_rate: The paper's λ. A case stops once no feature gives this many nats for each unit of money.
    """

    exploration: Share = 0.6
    exploration_decay: Share = 0.4
    rounds: Count = 3
    least_rate: Weight = 0.0

    def train(self, problem: Problem, driver: Driver) -> Agent:
        source = self._own_episodes(problem)
        rounds = [source.exploring(self.exploration * self.exploration_decay**index) for index in range(self.rounds)]
        network = self._train_in_rounds(problem, driver, value_loss, rounds)
        return problem.agent(network, Thrifty(jnp.float32(self.least_rate)) if self.least_rate else Greedy())


def value_loss(key: Array, network: ScoringClassifier, source: OwnEpisodes, batch: Batch) -> tuple[Array, Metrics]:
    """The predictor's cross-entropy, and the squared error of the gain that was expected from each purchase."""
    x, y = batch
    visits = source.visits(key, network, x)
    bought = visits.seen | (visits.chosen[..., source.masking.owners] & visits.present)
    log_probs, scores, level = network.heads(
        visits.values, jnp.concatenate([visits.seen, bought, visits.random_mask[None]])
    )
    losses = cross_entropy(log_probs, y)
    before, after = jnp.split(jax.lax.stop_gradient(losses[:-1]), 2)
    states = len(bought)
    doubt = jax.lax.stop_gradient(entropy(log_probs[:states]))
    expected = doubt * (jax.nn.sigmoid(scores + level)[:states] * visits.chosen).sum(-1)
    error = masked_mean((expected - (before - after)) ** 2, visits.chosen.any(-1))
    return losses.mean() + error, {"value_error": error}
