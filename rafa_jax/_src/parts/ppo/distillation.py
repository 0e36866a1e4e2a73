"""Warm start: the actor learns a teacher's whole ranking, on the states that the actor itself reaches."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import optax

from rafa_jax._src.core import episode
from rafa_jax._src.core.distributions import Ranked
from rafa_jax._src.core.episode import Agent, Trajectory
from rafa_jax._src.core.masks import mask_logits, masked_mean
from rafa_jax._src.core.policy import Distribution
from rafa_jax._src.core.types import Array, Batch, Data
from rafa_jax._src.parts.ppo.actor import Actor
from rafa_jax._src.support.settings import Count, Settings, Share, Weight
from rafa_jax._src.train.descent import Schedule, descend
from rafa_jax._src.train.driver import Driver, Metrics, cached_partial
from rafa_jax._src.train.sources import Episodes, stratified


@dataclasses.dataclass(frozen=True)
class DistillationSettings(Settings):
    """The warm start.

    Attributes:
      states: How many states of each episode the teacher labels.
      early_bias: Above 1, more of those states are early ones.
      sharpness: Multiplies the teacher's scores before the softmax.
      label_weight: Of the actor's own class prediction, a side task that speeds up learning.
      exploration: The share of each target that is spread evenly. Above 0 the actor samples its episodes too, so that
        it learns what follows a purchase that the teacher would never make, and PPO can find that purchase.
    """

    schedule: Schedule = Schedule(steps=3000, batch=64, learning_rate=3e-3)
    states: Count = 6
    sharpness: Weight = 1.0
    label_weight: Weight = 1.0
    exploration: Share = 0.0
    early_bias: Weight = 1.0


def teachers_choice(teacher: Agent, trajectory: Trajectory, index: Array) -> tuple[Distribution, Array]:
    """What the teacher would do at a step of a student's episode, and which features are legal there."""
    state = episode.revisit(teacher, trajectory, index)
    return teacher.policy.choose(state.memory, episode.look(teacher, state)), state.observation.legal


def distillation_loss(
    settings: DistillationSettings, key: Array, actor: Actor, shared: tuple[Episodes, Agent], batch: Batch
) -> tuple[Array, Metrics]:
    """`shared` holds the student's episodes and the teacher, whose policy gives a `Ranked` distribution."""
    episodes, teacher = shared
    play, pick = jax.random.split(key)
    _, trajectories = episodes.replace(agent=episodes.agent.replace(policy=actor)).play(play, batch[0])

    def advice(trajectory: Trajectory, index: Array) -> tuple[Array, Array]:
        ranked, _ = teachers_choice(teacher, trajectory, index)
        assert isinstance(ranked, Ranked)
        target = jax.nn.softmax(mask_logits(settings.sharpness * ranked.scores, ranked.legal))
        if settings.exploration:
            target += settings.exploration * (ranked.legal / jnp.maximum(ranked.legal.sum(), 1) - target)
        if len(actor.members) > 1:
            target = jnp.where(actor.members >= 0, target[actor.members], 0.0).ravel()
        return target, jnp.asarray(ranked.stop, jnp.float32)

    def one(trajectory: Trajectory, draws: Array, label: Array) -> tuple[Array, Array, Array]:
        steps = jnp.minimum(stratified(draws, trajectory.valid.sum(), settings.early_bias), len(trajectory.valid) - 1)
        target, stop = jax.vmap(functools.partial(advice, trajectory))(steps)
        notes = jax.tree.map(lambda leaf: leaf[steps], trajectory.notes)
        heads, class_logits, _ = actor.replay(trajectory.observation.trail, trajectory.counts[steps], notes)
        # One softmax over all slots: a group's logit adds its best, so the two-stage mode is the best slot overall.
        logits = mask_logits(heads.feature_logits, heads.legal).reshape(len(steps), -1)
        imitation = -(1 - stop) * jnp.where(target > 1e-12, target * jax.nn.log_softmax(logits), 0.0).sum(-1)
        if actor.stops:
            carry_on = jax.nn.logsumexp(mask_logits(heads.group_logits, heads.legal.any(-1)), -1)
            imitation += optax.sigmoid_binary_cross_entropy(heads.stop_logit - carry_on, stop)
        return imitation, -jax.nn.log_softmax(class_logits)[:, label], trajectory.valid[steps]

    draws = jax.random.uniform(pick, (len(batch[1]), settings.states))
    imitation, labels, valid = jax.vmap(one)(trajectories, draws, batch[1])
    imitation = masked_mean(imitation, valid)
    labels = masked_mean(labels, valid)
    return imitation + settings.label_weight * labels, {"imitation": imitation, "cross_entropy": labels}


def distil(
    driver: Driver,
    name: str,
    settings: DistillationSettings,
    actor: Actor,
    episodes: Episodes,
    teacher: Agent,
    data: Data,
) -> Actor:
    assert actor.adds_best, "Only such a head can follow a ranking of single features."
    episodes = episodes.replace(agent=episodes.agent.replace(policy=None), sample=settings.exploration > 0)
    loss = cached_partial(distillation_loss, settings)
    return descend(driver, name, settings.schedule, loss, actor, (episodes, teacher), data)
