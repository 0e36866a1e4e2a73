"""Proximal policy optimisation with generalised advantage estimation."""

import dataclasses
import functools
import math
from typing import NamedTuple

import chex
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct

from rafa_jax._src.core.distributions import Grouped
from rafa_jax._src.core.episode import Agent, Trajectory
from rafa_jax._src.core.masks import entropy, masked_mean
from rafa_jax._src.core.precision import training_precision
from rafa_jax._src.core.sharding import Devices
from rafa_jax._src.core.types import Array, Batch, Cells, Data, Notes, Params, Tree
from rafa_jax._src.parts.convolutional import ConvNetwork
from rafa_jax._src.parts.mlp.network import initial_params
from rafa_jax._src.parts.ppo.actor import Actor
from rafa_jax._src.parts.rewards import Reward, acquisition_rewards, answer_scores, squared_errors
from rafa_jax._src.support.errors import InputError
from rafa_jax._src.support.settings import Count, Settings, Share, Weight
from rafa_jax._src.train.descent import Schedule, first_moments
from rafa_jax._src.train.driver import Driver, Metrics, Stage, cached_partial
from rafa_jax._src.train.sources import Episodes, Warp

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

    def check(self) -> None:
        if self.schedule.averaging:
            raise InputError("PPO keeps its best actor, and averages none; leave schedule.averaging out.")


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


class Critic(nn.Module):
    """The value of a state from the actor's last hidden layer and a few numbers that only training knows."""

    width: int = 64

    @nn.compact
    def __call__(self, hidden: Array, privileged: Array) -> Array:
        layer = nn.relu(nn.Dense(self.width)(privileged) + 0.3 * nn.Dense(self.width)(hidden))
        layer = nn.relu(nn.Dense(self.width)(layer))
        return nn.Dense(1, kernel_init=nn.initializers.zeros)(jnp.concatenate([layer, privileged], -1))[..., 0]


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


class PpoState(NamedTuple):
    """`params` holds the weights of the `actor` and of the `critic`, and `moments` Adam's state."""

    params: Params
    moments: optax.OptState


def ppo_init(settings: PpoSettings, key: Array, actor: Actor) -> PpoState:
    """The first state of `ppo_update`, with an untrained critic."""
    critic = initial_params(Critic(), key, jnp.zeros(actor.network.widths[-1]), jnp.zeros(_PRIVILEGED))
    params = {"actor": actor.params, "critic": critic}
    return PpoState(params, first_moments(_optimiser(settings), params))


@training_precision
def ppo_update(
    settings: PpoSettings, key: Array, state: PpoState, shared: tuple[Episodes, Reward], batch: Batch
) -> tuple[PpoState, Metrics]:
    """Plays a batch, and descends on `ppo_loss - entropy_bonus H(π) + ½ (V - G)²`, with advantages from `gae`.

    Args:
      settings: Static under `jit`.
      key: For the episodes' draws.
      state: From `ppo_init`, or from the last update.
      shared: The episodes of an agent whose policy is an `Actor`, and their reward.
      batch: Encoded rows `(rows, columns)` and class indices `(rows,)`. `minibatches` and `rollouts` divide `rows`.

    Returns:
      The next state, and the means of the `return`, the `loss`, the `entropy` and the `value_error`.

    >>> key, settings = jax.random.key(0), rafa.methods.PpoSettings()
    >>> actor = rafa.Actor.init(key, rafa.Layout(4), np.array([[2, 3], [0, 1]]), classes=3, widths=(8,))
    >>> episodes = rafa.training.Episodes(model.agent.replace(policy=actor), budgets=np.array([2]), steps=2)
    >>> state = rafa.ppo_init(settings, key, actor)
    >>> update = jax.jit(rafa.ppo_update, static_argnums=0)
    >>> state, metrics = update(settings, key, state, (episodes, rafa.Reward()), (model.encode(x), y))
    >>> actor = actor.replace(params=state.params["actor"])
    >>> sorted(metrics)
    ['entropy', 'loss', 'return', 'value_error']
    """
    episodes, reward = shared
    agent = episodes.agent.replace(policy=episodes.agent.policy.replace(params=state.params["actor"]))
    experience, rewards = _played(settings, key, episodes.replace(agent=agent, sample=True), reward, batch)
    experience = _with_advantages(settings, agent, state.params, experience, rewards)
    state, metrics = _descended(settings, agent, state, experience)
    return state, {"return": rewards.sum(1).mean(), **metrics}


def _played(
    settings: PpoSettings, key: Array, episodes: Episodes, reward: Reward, batch: Batch
) -> tuple[Experience, Array]:
    agent = episodes.agent
    x, y = batch
    if settings.rollouts > 1:
        firsts = slice(None, None, settings.rollouts)
        x = jax.vmap(episodes.augment)(jax.random.split(jax.random.fold_in(key, 1), len(x))[firsts], x[firsts])
        x, y = (jnp.repeat(rows, settings.rollouts, 0) for rows in (x, y[firsts]))
        episodes = episodes.replace(augment=Warp())
    x, trajectories = episodes.play(key, x)
    truth = x if agent.reconstructs else y
    rewards = jax.vmap(functools.partial(acquisition_rewards, reward, agent))(trajectories, truth)
    return jax.vmap(functools.partial(_experience, agent))(trajectories, truth), rewards


def _with_advantages(
    settings: PpoSettings, agent: Agent, params: Params, experience: Experience, rewards: Array
) -> Experience:
    values = jax.vmap(functools.partial(_assess, agent, params))(experience)[2]
    valid = experience.valid
    discount = settings.discount if agent.error_cost is None else 1.0
    advantages = jax.vmap(functools.partial(gae, discount=discount, lam=settings.gae_lambda))(rewards, values, valid)
    centred = advantages - masked_mean(advantages, valid)
    if settings.rollouts > 1:
        siblings = centred.reshape(-1, settings.rollouts, centred.shape[1])
        centred = (siblings - siblings.mean(1, keepdims=True)).reshape(centred.shape)
    scaled = centred / jnp.sqrt(masked_mean(centred**2, valid) + 1e-10)
    return experience.replace(advantages=scaled, returns=advantages + values)


def _descended(
    settings: PpoSettings, agent: Agent, state: PpoState, experience: Experience
) -> tuple[PpoState, Metrics]:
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

    def descend(state: PpoState, index: Array) -> tuple[PpoState, Metrics]:
        part = jax.tree.map(lambda leaf: leaf[index % settings.minibatches], parts)
        (value, metrics), grads = jax.value_and_grad(loss, has_aux=True)(state.params, part)
        changes, moments = _optimiser(settings).update(grads, state.moments, state.params)
        return PpoState(optax.apply_updates(state.params, changes), moments), {"loss": value, **metrics}

    # On CPU a convolution's gradient is many times slower inside a loop.
    unroll = isinstance(agent.policy, Actor) and isinstance(agent.policy.network, ConvNetwork)
    state, metrics = jax.lax.scan(descend, state, jnp.arange(settings.epochs * settings.minibatches), unroll=unroll)
    return state, jax.tree.map(jnp.mean, metrics)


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
    actor = episodes.agent.policy
    assert isinstance(actor, Actor)

    def with_params(params: Params) -> Episodes:
        return episodes.replace(agent=episodes.agent.replace(policy=actor.replace(params=params)))

    def score(state: PpoState) -> float:
        assert validation is not None
        return validation_return(driver.devices, reward, with_params(state.params["actor"]), validation)["return"]

    stage = Stage(
        name,
        cached_partial(ppo_update, settings),
        settings.schedule.steps,
        settings.schedule.batch,
        multiple=math.lcm(settings.minibatches, settings.rollouts),
        validate=None if validation is None else score,
    )
    state = driver.run(stage, ppo_init(settings, driver.key(name), actor), (with_params(None), reward), data)
    return actor.replace(params=state.params["actor"])
