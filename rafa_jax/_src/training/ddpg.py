"""Deep deterministic policy gradients for the Wolpertinger policy, with a replay buffer of whole episodes."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax

from rafa_jax._src.core.masks import masked_mean
from rafa_jax._src.core.types import Array, Tree
from rafa_jax._src.driver.descent import Schedule, first_moments
from rafa_jax._src.driver.driver import Driver, Metrics, Stage, cached_partial
from rafa_jax._src.driver.sources import Episodes
from rafa_jax._src.policies.wolpertinger import Wolpertinger
from rafa_jax._src.training.ppo import validation_return
from rafa_jax._src.training.rewards import RewardConfig, acquisition_rewards


@dataclasses.dataclass(frozen=True)
class DdpgConfig:
    """Each step of `schedule` adds a batch of episodes to the buffer, then learns from as many drawn from it.

    Attributes:
      buffer: How many batches it holds.
      actor_rate: The actor's learning rate, as a share of the critic's.
      tracking: How far the target networks move towards the trained ones in a step.
      noise: Of exploration, as in `Wolpertinger`; it and `epsilon` fall to a tenth by the end.
    """

    schedule: Schedule = Schedule(steps=2000, batch=32, learning_rate=3e-3)
    neighbours: int = 12
    buffer: int = 128
    actor_rate: float = 0.2
    discount: float = 0.9
    tracking: float = 0.03
    noise: float = 0.4
    epsilon: float = 0.3


def _play(key: Array, episodes: Episodes, reward: RewardConfig, batch: Tree) -> Tree:
    _, paths = episodes.play(key, batch[0])
    rewards = jax.vmap(functools.partial(acquisition_rewards, reward, episodes.agent))(paths, batch[1])
    return paths.observation.trail, paths.counts[:, :-1], paths.notes, paths.actions, paths.valid, rewards


def _losses(config: DdpgConfig, policy: Wolpertinger, target: Wolpertinger, episode: Tree) -> tuple[Array, Array]:
    """The critic's squared Bellman error, and minus the value of the actor's proposals."""
    trail, counts, legal, actions, valid, rewards = episode
    memories, then = (p.totals("prefix_totals", trail, counts) for p in (policy, target))
    best = jax.vmap(target.refine)(then, counts, legal, jax.vmap(target.propose)(then, counts))
    later = jnp.where(valid, jax.vmap(target.value)(then, counts, target.points[best]), 0.0)
    errors = jax.vmap(policy.value)(memories, counts, policy.points[actions]) - rewards
    errors -= config.discount * jnp.append(later[1:], 0.0)
    proposals = jax.vmap(policy.propose)(memories, counts)
    critic, states = jax.lax.stop_gradient((policy, memories))
    # The penalty keeps the proposals off the flat ends of their tanh.
    worth = jax.vmap(critic.value)(states, counts, proposals) - 0.01 * (proposals**2).sum(-1)
    return masked_mean(errors**2, valid), -masked_mean(worth, valid)


def ddpg_update(config: DdpgConfig, key: Array, state: Tree, shared: Tree, batch: Tree) -> tuple[Tree, Metrics]:
    params, target, moments, buffer, step = state
    episodes, reward = shared
    play, pick = jax.random.split(key)
    left = 1 - 0.9 * step / config.schedule.steps
    policy = episodes.agent.policy.replace(params=params, noise=left * config.noise, epsilon=left * config.epsilon)
    fresh = _play(play, episodes.replace(agent=episodes.agent.replace(policy=policy)), reward, batch)
    buffer = jax.tree.map(lambda old, new: old.at[step % config.buffer].set(new), buffer, fresh)
    ages = jax.random.randint(pick, batch[1].shape, 0, jnp.minimum(step + 1, config.buffer))
    drawn = jax.tree.map(lambda leaf: leaf[ages, jnp.arange(len(ages))], buffer)

    def loss(params: Tree) -> tuple[Array, Array]:
        each = functools.partial(_losses, config, policy.replace(params=params), policy.replace(params=target))
        critic, actor = jax.vmap(each)(drawn)
        return critic.mean() + actor.mean(), critic.mean()

    grads, error = jax.grad(loss, has_aux=True)(params)
    changes, moments = config.schedule.optimiser().update(grads, moments, params)
    changes["actor"] = optax.tree.scale(config.actor_rate, changes["actor"])
    params = optax.apply_updates(params, changes)
    state = (params, optax.incremental_update(params, target, config.tracking), moments, buffer, step + 1)
    return state, {"loss": error, "return": fresh[-1].sum(1).mean()}


def fit_ddpg(
    driver: Driver,
    name: str,
    config: DdpgConfig,
    reward: RewardConfig,
    episodes: Episodes,
    data: Tree,
    validation: Tree,
) -> Wolpertinger:
    """Trains the policy of `episodes`, and returns the one with the best validation return."""
    policy: Tree = episodes.agent.policy

    def score(state: Tree) -> float:
        agent = episodes.agent.replace(policy=policy.replace(params=state[0]))
        return validation_return(driver.devices, reward, episodes.replace(agent=agent), validation)["return"]

    stage = Stage(
        name, cached_partial(ddpg_update, config), config.schedule.steps, config.schedule.batch, validate=score
    )
    shapes = jax.eval_shape(_play, driver.key(name), episodes, reward, driver.feed(stage, 0, data)[2])
    buffer = jax.tree.map(lambda leaf: np.zeros((config.buffer, *leaf.shape), leaf.dtype), shapes)
    state = (
        policy.params,
        policy.params,
        first_moments(config.schedule.optimiser(), policy.params),
        buffer,
        np.int32(0),
    )
    return policy.replace(params=driver.run(stage, state, (episodes.replace(sample=True), reward), data)[0])
