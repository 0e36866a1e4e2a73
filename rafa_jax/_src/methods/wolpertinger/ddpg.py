"""Deep deterministic policy gradients for the Wolpertinger policy, with a replay buffer of whole episodes."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax

from rafa_jax._src.core.masks import masked_mean
from rafa_jax._src.core.precision import training_precision
from rafa_jax._src.core.types import Array, Batch, Data, Params, Tree
from rafa_jax._src.methods.wolpertinger.policy import Wolpertinger
from rafa_jax._src.parts.ppo.update import validation_return
from rafa_jax._src.parts.rewards import Reward, acquisition_rewards
from rafa_jax._src.support.errors import InputError
from rafa_jax._src.support.settings import Count, Settings, Share, Weight
from rafa_jax._src.train.descent import Schedule, first_moments
from rafa_jax._src.train.driver import Driver, Metrics, Stage, cached_partial
from rafa_jax._src.train.sources import Episodes


@dataclasses.dataclass(frozen=True)
class DdpgSettings(Settings):
    """Each step of `schedule` adds a batch of episodes to the buffer, then learns from as many drawn from it.

    Attributes:
      buffer: How many batches it holds.
      actor_rate: The actor's learning rate, as a share of the critic's.
      tracking: How far the target networks move towards the trained ones in a step.
      noise: Of exploration, as in `Wolpertinger`; it and `epsilon` fall to a tenth by the end.
    """

    schedule: Schedule = Schedule(steps=2000, batch=32, learning_rate=3e-3)
    neighbours: Count = 12
    buffer: Count = 128
    actor_rate: Weight = 0.2
    discount: Share = 0.9
    tracking: Share = 0.03
    noise: Weight = 0.4
    epsilon: Share = 0.3

    def check(self) -> None:
        if self.schedule.averaging:
            raise InputError("DDPG averages only its targets, by tracking; leave schedule.averaging out.")


def _play(key: Array, episodes: Episodes, reward: Reward, batch: Batch) -> Tree:
    _, paths = episodes.play(key, batch[0])
    rewards = jax.vmap(functools.partial(acquisition_rewards, reward, episodes.agent))(paths, batch[1])
    return paths.observation.trail, paths.counts[:, :-1], paths.notes, paths.actions, paths.valid, rewards


def _losses(settings: DdpgSettings, policy: Wolpertinger, target: Wolpertinger, episode: Tree) -> tuple[Array, Array]:
    """The critic's squared Bellman error, and minus the value of the actor's proposals."""
    trail, counts, legal, actions, valid, rewards = episode
    memories, then = (p.totals("prefix_totals", trail, counts) for p in (policy, target))
    best = jax.vmap(target.refine)(then, counts, legal, jax.vmap(target.propose)(then, counts))
    later = jnp.where(valid, jax.vmap(target.value)(then, counts, target.points[best]), 0.0)
    errors = jax.vmap(policy.value)(memories, counts, policy.points[actions]) - rewards
    errors -= settings.discount * jnp.append(later[1:], 0.0)
    proposals = jax.vmap(policy.propose)(memories, counts)
    critic, states = jax.lax.stop_gradient((policy, memories))
    # The penalty keeps the proposals off the flat ends of their tanh.
    worth = jax.vmap(critic.value)(states, counts, proposals) - 0.01 * (proposals**2).sum(-1)
    return masked_mean(errors**2, valid), -masked_mean(worth, valid)


@training_precision
def ddpg_update(settings: DdpgSettings, key: Array, state: Tree, shared: Tree, batch: Batch) -> tuple[Tree, Metrics]:
    params, target, moments, buffer, step = state
    episodes, reward = shared
    play, pick = jax.random.split(key)
    left = 1 - 0.9 * step / settings.schedule.steps
    policy = episodes.agent.policy.replace(params=params, noise=left * settings.noise, epsilon=left * settings.epsilon)
    fresh = _play(play, episodes.replace(agent=episodes.agent.replace(policy=policy)), reward, batch)
    buffer = jax.tree.map(lambda old, new: old.at[step % settings.buffer].set(new), buffer, fresh)
    ages = jax.random.randint(pick, batch[1].shape, 0, jnp.minimum(step + 1, settings.buffer))
    drawn = jax.tree.map(lambda leaf: leaf[ages, jnp.arange(len(ages))], buffer)

    def loss(params: Params) -> tuple[Array, Array]:
        each = functools.partial(_losses, settings, policy.replace(params=params), policy.replace(params=target))
        critic, actor = jax.vmap(each)(drawn)
        return critic.mean() + actor.mean(), critic.mean()

    grads, error = jax.grad(loss, has_aux=True)(params)
    changes, moments = settings.schedule.optimiser().update(grads, moments, params)
    changes["actor"] = optax.tree.scale(settings.actor_rate, changes["actor"])
    params = optax.apply_updates(params, changes)
    state = (params, optax.incremental_update(params, target, settings.tracking), moments, buffer, step + 1)
    return state, {"loss": error, "return": fresh[-1].sum(1).mean()}


def fit_ddpg(
    driver: Driver,
    name: str,
    settings: DdpgSettings,
    reward: Reward,
    episodes: Episodes,
    data: Data,
    validation: Data,
) -> Wolpertinger:
    """Trains the policy of `episodes`, and returns the one with the best validation return."""
    policy: Tree = episodes.agent.policy

    def score(state: Tree) -> float:
        agent = episodes.agent.replace(policy=policy.replace(params=state[0]))
        return validation_return(driver.devices, reward, episodes.replace(agent=agent), validation)["return"]

    stage = Stage(
        name, cached_partial(ddpg_update, settings), settings.schedule.steps, settings.schedule.batch, validate=score
    )
    shapes = jax.eval_shape(_play, driver.key(name), episodes, reward, driver.feed(stage, 0, data)[2])
    buffer = jax.tree.map(lambda leaf: np.zeros((settings.buffer, *leaf.shape), leaf.dtype), shapes)
    state = (
        policy.params,
        policy.params,
        first_moments(settings.schedule.optimiser(), policy.params),
        buffer,
        np.int32(0),
    )
    return policy.replace(params=driver.run(stage, state, (episodes.replace(sample=True), reward), data)[0])
