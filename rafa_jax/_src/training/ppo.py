"""Proximal policy optimisation with generalised advantage estimation."""

import dataclasses
import functools
import math

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct

from rafa_jax._src.core.distributions import Grouped
from rafa_jax._src.core.episode import Agent, Trajectory
from rafa_jax._src.core.masks import entropy, masked_mean
from rafa_jax._src.core.precision import full_precision
from rafa_jax._src.core.sharding import Devices
from rafa_jax._src.core.types import Array, Batch, Cells, Data, Notes, Params, Tree
from rafa_jax._src.driver.descent import Learner, Schedule, first_moments
from rafa_jax._src.driver.driver import Driver, Metrics, Stage, cached_partial
from rafa_jax._src.driver.sources import Episodes, Warp
from rafa_jax._src.networks.convolutional import ConvNetwork
from rafa_jax._src.networks.encoder import initial_params
from rafa_jax._src.networks.heads import Critic
from rafa_jax._src.policies.actor import Actor
from rafa_jax._src.support.settings import Count, Settings, Share, Weight
from rafa_jax._src.training.rewards import Reward, acquisition_rewards, answer_scores, squared_errors

_PRIVILEGED = 8


@dataclasses.dataclass(frozen=True)
class PpoSettings(Settings):
    """Each step of `schedule` plays one batch of episodes, then makes `epochs` passes over its `minibatches`.

    With several `rollouts`, each row is played that many times, and its episodes are each other's baseline.
    """

    schedule: Schedule = Schedule(steps=200, batch=256, learning_rate=1e-3)
    critic_learning_rate: Weight = 3e-3
    discount: Share = 0.99
    gae_lambda: Share = 0.95
    clip: Share = 0.2
    entropy_bonus: Weight = 0.0
    epochs: Count = 1
    minibatches: Count = 2
    rollouts: Count = 1


def gae(rewards: Array, values: Array, valid: Array, discount: float, lam: float) -> Array:
    """`A_t = Σ_k (γλ)^k δ_(t+k)` for one episode. All are `(T,)`; the value after the last valid step is 0.

    >>> rafa.gae(np.ones(3), np.zeros(3), np.ones(3, bool), discount=0.5, lam=1.0).tolist()
    [1.75, 1.5, 1.0]
    """
    chex.assert_equal_shape([rewards, values, valid])
    values = jnp.where(valid, values, 0.0)
    deltas = jnp.where(valid, rewards + discount * jnp.append(values[1:], 0.0) - values, 0.0)

    def back(later: Array, delta: Array) -> tuple[Array, Array]:
        advantage = delta + discount * lam * later
        return advantage, advantage

    return jax.lax.scan(back, jnp.zeros(()), deltas, reverse=True)[1]


def ppo_loss(log_probs: Array, old_log_probs: Array, advantages: Array, valid: Array, clip: float = 0.2) -> Array:
    """The clipped objective `-E[min(ρ A, clip(ρ) A)]` over the valid steps.

    >>> float(rafa.ppo_loss(np.log([2.0]), np.zeros(1), np.ones(1), np.ones(1, bool), clip=0.25))
    -1.25
    """
    ratio = jnp.exp(jnp.where(valid, log_probs - old_log_probs, 0.0))
    return -masked_mean(jnp.minimum(ratio * advantages, jnp.clip(ratio, 1 - clip, 1 + clip) * advantages), valid)


class Experience(struct.PyTreeNode):
    """What the passes of one update need from each episode."""

    trail: Cells
    counts: Array
    notes: Notes
    actions: Array
    valid: Array
    log_probs: Array
    privileged: Array
    advantages: Array
    returns: Array


def _experience(agent: Agent, trajectory: Trajectory, label: Array) -> Experience:
    """The critic may know the label: it is only a baseline, and the true class's probability explains most returns."""
    log_probs = trajectory.log_probs[:-1]
    steps = len(trajectory.valid)
    truth = answer_scores(agent, trajectory, label)[:-1]
    entropies = entropy(log_probs)
    time = jnp.arange(steps) / steps
    left = 1 - trajectory.spent[:-1] / jnp.maximum(trajectory.observation.budget, 1)
    mistake = jnp.zeros(steps)
    if agent.error_cost is not None:
        mistake = agent.error_cost[label][(jnp.exp(log_probs) @ agent.error_cost).argmin(-1)]
        mistake /= jnp.maximum(agent.error_cost.max(), 1e-6)
    privileged = jnp.stack([truth, jnp.exp(truth), entropies, time, left, truth * left, entropies * left, mistake], -1)
    return Experience(
        trajectory.observation.trail,
        trajectory.counts[:-1],
        trajectory.notes,
        trajectory.actions,
        trajectory.valid,
        trajectory.action_log_probs,
        privileged,
        advantages=jnp.zeros(steps),
        returns=jnp.zeros(steps),
    )


def _assess(agent: Agent, params: Params, experience: Experience) -> tuple[Array, Array, Array]:
    """The log probability of each action, the policy's entropy and the value, for one episode."""
    actor = agent.policy.replace(params=params["actor"])
    assert isinstance(actor, Actor)
    heads, _, hidden = actor.replay(experience.trail, experience.counts, experience.notes)
    values: Tree = Critic().apply(params["critic"], jax.lax.stop_gradient(hidden), experience.privileged)
    return jax.vmap(Grouped.log_prob)(heads, experience.actions), jax.vmap(Grouped.entropy)(heads), values


def _optimiser(settings: PpoSettings) -> optax.GradientTransformation:
    updates = settings.epochs * settings.minibatches
    actor = optax.chain(optax.clip_by_global_norm(1.0), settings.schedule.optimiser(updates))
    critic = dataclasses.replace(settings.schedule, learning_rate=settings.critic_learning_rate).optimiser(updates)
    return optax.partition({"actor": actor, "critic": critic}, {"actor": "actor", "critic": "critic"})


@full_precision
def ppo_update(
    settings: PpoSettings, key: Array, state: Learner, shared: tuple[Episodes, Reward], batch: Batch
) -> tuple[Learner, Metrics]:
    params, moments = state
    episodes, reward = shared
    x, y = batch
    agent: Tree = episodes.agent.replace(policy=episodes.agent.policy.replace(params=params["actor"]))
    if settings.rollouts > 1:
        firsts = slice(None, None, settings.rollouts)
        x = jax.vmap(episodes.augment)(jax.random.split(jax.random.fold_in(key, 1), len(x))[firsts], x[firsts])
        x, y = (jnp.repeat(rows, settings.rollouts, 0) for rows in (x, y[firsts]))
        episodes = episodes.replace(augment=Warp())
    x, trajectories = episodes.replace(agent=agent).play(key, x)
    truth = x if agent.reconstructs else y
    rewards = jax.vmap(functools.partial(acquisition_rewards, reward, agent))(trajectories, truth)
    experience = jax.vmap(functools.partial(_experience, agent))(trajectories, truth)
    values = jax.vmap(functools.partial(_assess, agent, params))(experience)[2]
    valid = experience.valid
    discount = settings.discount if agent.error_cost is None else 1.0
    advantages = jax.vmap(functools.partial(gae, discount=discount, lam=settings.gae_lambda))(rewards, values, valid)
    centred = advantages - masked_mean(advantages, valid)
    if settings.rollouts > 1:
        siblings = centred.reshape(-1, settings.rollouts, centred.shape[1])
        centred = (siblings - siblings.mean(1, keepdims=True)).reshape(centred.shape)
    scaled = centred / jnp.sqrt(masked_mean(centred**2, valid) + 1e-10)
    experience = experience.replace(advantages=scaled, returns=advantages + values)

    def loss(params: Params, part: Experience) -> tuple[Array, Metrics]:
        log_probs, entropies, values = jax.vmap(functools.partial(_assess, agent, params))(part)
        metrics = {
            "entropy": masked_mean(entropies, part.valid),
            "value_error": masked_mean((values - part.returns) ** 2, part.valid),
        }
        clipped = ppo_loss(log_probs, part.log_probs, part.advantages, part.valid, settings.clip)
        return clipped - settings.entropy_bonus * metrics["entropy"] + 0.5 * metrics["value_error"], metrics

    # Strided minibatches each span every device.
    parts = jax.tree.map(
        lambda leaf: leaf.reshape(-1, settings.minibatches, *leaf.shape[1:]).swapaxes(0, 1), experience
    )

    def descend(state: Learner, index: Array) -> tuple[Learner, Metrics]:
        part = jax.tree.map(lambda leaf: leaf[index % settings.minibatches], parts)
        (value, metrics), grads = jax.value_and_grad(loss, has_aux=True)(state[0], part)
        changes, moments = _optimiser(settings).update(grads, state[1], state[0])
        return (optax.apply_updates(state[0], changes), moments), {"loss": value, **metrics}

    # On CPU a convolution's gradient is many times slower inside a loop.
    passes = jnp.arange(settings.epochs * settings.minibatches)
    unroll = isinstance(agent.policy.network, ConvNetwork)
    state, metrics = jax.lax.scan(descend, (params, moments), passes, unroll=unroll)
    return state, {"return": rewards.sum(1).mean(), **jax.tree.map(jnp.mean, metrics)}


def _returns(shared: tuple[Episodes, Reward], chunk: Batch) -> Metrics:
    episodes, reward = shared
    agent = episodes.agent
    x, trajectories = episodes.play(jax.random.key(0), chunk[0])
    truth = x if agent.reconstructs else chunk[1]
    returns = jax.vmap(functools.partial(acquisition_rewards, reward, agent))(trajectories, truth).sum(1)
    if agent.reconstructs:
        return {"return": returns, "mse": jax.vmap(functools.partial(squared_errors, agent))(trajectories, x)[:, -1]}
    return {"return": returns, "accuracy": trajectories.prediction == truth}


def validation_return(devices: Devices, reward: Reward, episodes: Episodes, data: Data) -> dict[str, float]:
    """The mean undiscounted return and the final accuracy or MSE of the policy as it predicts: without sampling."""
    plain = Episodes(episodes.agent, episodes.budgets, episodes.steps)
    chunk = 32 if episodes.agent.reconstructs else 256  # Eq. A.3 holds a whole image's density for every step.
    found = devices.map_rows(_returns, (plain, reward), data, chunk)
    return {name: float(np.mean(rows)) for name, rows in found.items()}


def ppo_stage(
    name: str, key: Array, settings: PpoSettings, reward: Reward, episodes: Episodes
) -> tuple[Stage, Learner, tuple[Episodes, Reward]]:
    """The stage, its first state and its shared input."""
    actor = episodes.agent.policy
    assert isinstance(actor, Actor)
    critic = initial_params(Critic(), key, jnp.zeros(actor.network.widths[-1]), jnp.zeros(_PRIVILEGED))
    params = {"actor": actor.params, "critic": critic}
    update = cached_partial(ppo_update, settings)
    multiple = math.lcm(settings.minibatches, settings.rollouts)
    stage = Stage(name, update, settings.schedule.steps, settings.schedule.batch, multiple=multiple)
    shared = episodes.replace(agent=episodes.agent.replace(policy=actor.replace(params=None)), sample=True)
    return stage, (params, first_moments(_optimiser(settings), params)), (shared, reward)


def fit_ppo(
    driver: Driver,
    name: str,
    settings: PpoSettings,
    reward: Reward,
    episodes: Episodes,
    data: Data,
    validation: Data | None,
) -> Actor:
    """Improves the actor of `episodes`, and returns the one with the best validation return."""
    actor: Tree = episodes.agent.policy

    def score(state: Learner) -> float:
        agent = episodes.agent.replace(policy=actor.replace(params=state[0]["actor"]))
        assert validation is not None
        return validation_return(driver.devices, reward, episodes.replace(agent=agent), validation)["return"]

    stage, state, shared = ppo_stage(name, driver.key(name), settings, reward, episodes)
    return actor.replace(
        params=driver.run(
            dataclasses.replace(stage, validate=None if validation is None else score), state, shared, data
        )[0]["actor"]
    )
