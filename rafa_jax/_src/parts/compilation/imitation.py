"""A compiled policy's network learns the teacher's ranking, on the states that it reaches beyond its tree."""

import dataclasses

import jax
import jax.numpy as jnp
import optax

from rafa_jax._src.core.episode import Agent, Trajectory
from rafa_jax._src.core.masks import entropy, mask_logits, masked_mean
from rafa_jax._src.core.types import STOP, Array, Batch
from rafa_jax._src.parts.compilation.policy import CompiledPolicy
from rafa_jax._src.parts.ppo.distillation import teachers_choice
from rafa_jax._src.support.settings import Count, Settings, Weight
from rafa_jax._src.train.driver import Metrics
from rafa_jax._src.train.sources import Episodes, stratified

_LEAST_ENTROPY = 0.01


@dataclasses.dataclass(frozen=True)
class ImitationSettings(Settings):
    """The teacher's time is what costs, so it is asked about the hard cases.

    Attributes:
      one_in: Of so many episodes, one is shown to the teacher: more often one in which the network is unsure.
      states: How many states of that episode the teacher ranks.
      early_bias: Above 1, more of those states are early ones.
    """

    one_in: Count = 3
    states: Count = 6
    early_bias: Weight = 1.5


def _hardest(key: Array, policy: CompiledPolicy, trajectories: Trajectory, one_in: int) -> Array:
    """One row of each group, which keeps the choice on the rows' own device."""
    logits = jax.vmap(policy.replay)(trajectories.observation.trail, trajectories.counts[:, -1:] // 3)[2][:, 0]
    doubt = entropy(jax.nn.log_softmax(logits)).reshape(-1, one_in)
    return jnp.arange(len(doubt)) * one_in + jax.random.categorical(key, jnp.log(doubt + _LEAST_ENTROPY))


def imitation_loss(
    settings: ImitationSettings, key: Array, policy: CompiledPolicy, shared: tuple[Episodes, Agent], batch: Batch
) -> tuple[Array, Metrics]:
    episodes, teacher = shared
    play, choose, pick = jax.random.split(key, 3)
    rows = len(batch[1]) - len(batch[1]) % settings.one_in
    playing = jax.lax.stop_gradient(policy)
    _, trajectories = episodes.replace(agent=episodes.agent.replace(policy=playing)).play(play, batch[0][:rows])
    chosen = _hardest(choose, playing, trajectories, settings.one_in)
    trajectories, labels = jax.tree.map(lambda leaf: leaf[chosen], (trajectories, batch[1]))

    def advice(trajectory: Trajectory, index: Array) -> tuple[Array, Array, Array]:
        distribution, legal = teachers_choice(teacher, trajectory, index)
        legal = legal[policy.candidates]
        target = jax.nn.softmax(mask_logits(jax.vmap(distribution.log_prob)(policy.candidates), legal))
        return target, legal, distribution.mode() == STOP

    def one(trajectory: Trajectory, draws: Array, label: Array) -> tuple[Array, Array, Array]:
        length = trajectory.valid.sum()
        first = jnp.minimum(policy.tree.follow(teacher.prices, trajectory.observation)[1], policy.lead)
        steps = jnp.clip(first + stratified(draws, length - first, settings.early_bias), 0, jnp.maximum(length - 1, 0))
        target, legal, stop = jax.vmap(advice, (None, 0))(trajectory, steps)
        scores, stop_logit, class_logits = policy.replay(trajectory.observation.trail, trajectory.counts[steps])
        surprise = -jnp.where(legal, target * jax.nn.log_softmax(mask_logits(scores, legal)), 0.0).sum(-1)
        imitation = jnp.where(stop, 0.0, surprise) + policy.stops * optax.sigmoid_binary_cross_entropy(stop_logit, stop)
        return imitation, -jax.nn.log_softmax(class_logits)[:, label], trajectory.valid[steps]

    draws = jax.random.uniform(pick, (len(labels), settings.states))
    imitation, mistakes, valid = jax.vmap(one)(trajectories, draws, labels)
    metrics = {"imitation": masked_mean(imitation, valid), "cross_entropy": masked_mean(mistakes, valid)}
    return metrics["imitation"] + metrics["cross_entropy"], metrics
