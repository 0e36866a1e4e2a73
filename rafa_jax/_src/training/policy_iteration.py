"""The budget paper's training: episodes, a refit of the classifier and a ridge solve, in one jitted update."""

import dataclasses
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core import episode
from rafa_jax._src.core.distributions import Ranked
from rafa_jax._src.core.episode import Agent, Trajectory
from rafa_jax._src.core.masks import entropy
from rafa_jax._src.core.policy import Policy, View
from rafa_jax._src.core.precision import full_precision
from rafa_jax._src.core.surrogate import Surrogate
from rafa_jax._src.core.types import Array, Batch, Data, Evidence, Memory, Tree
from rafa_jax._src.driver.driver import Driver, Metrics, Stage, cached_partial
from rafa_jax._src.policies.linear import LinearPolicy
from rafa_jax._src.support.settings import Count, Settings, Share, Weight
from rafa_jax._src.surrogates.classic import ImputedProbabilities, Logistic, NaiveBayes
from rafa_jax._src.surrogates.fit_classic import refit_logistic
from rafa_jax._src.training.rewards import area_rewards, squared_errors
from rafa_jax._src.training.ridge import NormalEquations, solve_ridge

_State = tuple[Array, Surrogate | None, NormalEquations, Array]  # Q weights, classifier, samples and step.
_LAST_RESORT = -1e3  # The Q value of a feature that is no candidate.


@dataclasses.dataclass(frozen=True)
class IterationSettings(Settings):
    """Policy iteration.

    Attributes:
      final_epsilon: The share of episodes with a random start falls from 1 towards this, geometrically.
      refit_steps: Of L-BFGS, in each refit of a logistic classifier. Any other surrogate stays as it is.
      l2: Of that classifier.
      alpha: Of the ridge.
      rows: The most training rows that an iteration plays; None means all.
    """

    iterations: Count = 16
    final_epsilon: Share = 0.01
    refit_steps: Count = 20
    l2: Weight = 1e-5
    alpha: Weight = 1.0
    rows: Count | None = None


class _Subset(NamedTuple):
    """The features that the policy chooses among, and the places in its state that describe them."""

    features: Array
    inputs: Array


class _RandomAtFirst(Policy):
    """Buys at random until `prefix` features are known, then follows `policy`."""

    policy: LinearPolicy
    prefix: Array
    noise: Array

    def notes(self, view: View) -> Array:
        return self.policy.notes(view)

    def choose(self, memory: Memory, view: View) -> Ranked:
        ranked = self.policy.choose(memory, view)
        return ranked.replace(scores=jnp.where(view.observation.known.sum() < self.prefix, self.noise, ranked.scores))


def _explore(
    key: Array, agent: Agent, x: Array, epsilon: Array, random: Array, subset: _Subset | None
) -> tuple[Trajectory, Array]:
    """An episode, and the length of its random start, which is charged but gives no samples."""
    policy = agent.policy
    gate, length, order = jax.random.split(key, 3)
    assert isinstance(policy, LinearPolicy)
    noise = jax.random.uniform(order, (agent.prices.features,))
    noise = noise if subset is None else noise.at[subset.features].add(1.0)
    # The features that the random order pays for bound the start, which leaves the policy at least one choice.
    feasible = (jnp.cumsum(agent.prices.cost[jnp.argsort(-noise)]) <= policy.budget).sum()
    prefix = jax.random.randint(length, (), 0, jnp.maximum(feasible, 1) + 1) * (jax.random.uniform(gate) < epsilon)
    agent = agent.replace(policy=_RandomAtFirst(policy, jnp.where(random, agent.prices.features, prefix), noise))
    trajectory = episode.play(key, agent, episode.start(agent, policy.budget, agent.horizon), x, agent.horizon)
    return trajectory, jnp.where(random, 0, prefix)


def _beliefs(agent: Agent, surrogate: Surrogate, trajectories: Trajectory) -> Array:
    """The refitted classifier's log probabilities along each trajectory."""

    def one(trajectory: Trajectory, count: Array) -> Array:
        seen = surrogate.absorb(trajectory.observation.trail.first(count), agent.prices.column_count)
        return jnp.where(count > 0, surrogate.log_probs(*seen), agent.log_prior)

    return jax.lax.map(lambda counts: jax.vmap(one)(trajectories, counts), trajectories.counts.T).swapaxes(0, 1)


@full_precision
def iteration(
    settings: IterationSettings,
    key: Array,
    state: _State,
    shared: tuple[Agent, Array, Array, _Subset | None],
    batch: Batch,
) -> tuple[_State, Metrics]:
    weights, surrogate, equations, index = state
    agent, discount, stays_random, subset = shared
    x, y = batch
    agent = agent.replace(surrogate=surrogate or agent.surrogate, policy=agent.policy.replace(weights=weights))
    assert isinstance(agent.policy, LinearPolicy)
    epsilon = settings.final_epsilon ** (index / settings.iterations)
    random = (index == 0) | stays_random
    explore = functools.partial(_explore, agent=agent, epsilon=epsilon, random=random, subset=subset)
    trajectories, prefixes = jax.vmap(lambda key, row: explore(key, x=row))(jax.random.split(key, len(x)), x)
    bought = trajectories.actions >= 0
    steps = agent.horizon

    def flat(tree: Tree) -> Tree:
        return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), tree)

    if isinstance(surrogate, Logistic):
        visited = jax.vmap(jax.vmap(lambda trail, n: Evidence.of(trail.first(n), agent.prices.column_count), (None, 0)))
        states = flat(visited(trajectories.observation.trail, trajectories.counts[:, 1:]))
        surrogate = refit_logistic(
            surrogate, states, jnp.repeat(y, steps), bought.ravel(), settings.refit_steps, settings.l2
        )
    if agent.reconstructs:
        errors = jax.vmap(functools.partial(squared_errors, agent))(trajectories, x)
        uncertainty = errors / (errors[:, 0].mean() + 1e-9)
    else:
        uncertainty = entropy(_beliefs(agent, surrogate or agent.surrogate, trajectories)) / jnp.log(
            len(agent.log_prior)
        )
    rewards = jax.vmap(area_rewards, (0, 0, None))(uncertainty, trajectories.spent, agent.policy.budget)
    lag = np.arange(steps)[:, None] - np.arange(steps)
    returns = rewards @ jnp.where(lag == 0, 1.0, jnp.where(lag > 0, discount ** np.maximum(lag, 1), 0.0))
    chosen = jnp.where(jnp.cumsum(bought, 1) > prefixes[:, None], trajectories.actions, -1)
    if subset is None:
        equations = equations.add(*flat((trajectories.notes, chosen, returns)))
        weights = solve_ridge(equations.gram, equations.moment, settings.alpha)
    else:
        slots = jnp.full(agent.prices.features + 1, -1).at[subset.features].set(jnp.arange(len(subset.features)))
        equations = equations.add(*flat((trajectories.notes[..., subset.inputs], slots[chosen], returns)))
        solved = solve_ridge(equations.gram, equations.moment, settings.alpha)
        weights = jnp.zeros_like(weights).at[:, -1].set(_LAST_RESORT).at[jnp.ix_(*subset)].set(solved)
    metrics = {"loss": -rewards.sum(1).mean(), "final_uncertainty": uncertainty[:, -1].mean()}
    return (weights, surrogate, equations, index + 1), metrics


def iterate_policy(
    driver: Driver,
    name: str,
    settings: IterationSettings,
    agent: Agent,
    data: Data,
    discount: float,
    stays_random: bool = False,
    candidates: list[int] | None = None,
) -> Agent:
    """Trains the agent's linear policy, and its classifier if that is logistic.

    With `stays_random`, episodes never follow the policy, which trains the classifier for random buying.
    Given `candidates`, it buys another feature only when none of those is legal.
    """
    policy = agent.policy
    rows = len(data[1])
    assert isinstance(policy, LinearPolicy)
    batch = min(rows, settings.rows or rows)
    every_row = (lambda _, size: np.arange(size) % rows) if batch == rows else None
    stage = Stage(name, cached_partial(iteration, settings), settings.iterations, batch, indices=every_row)
    subset = None
    shape = policy.weights.shape
    if candidates:
        columns = np.asarray(agent.prices.columns)[candidates]
        values = [*(agent.prices.features + columns[columns >= 0]), shape[1] - 2] if policy.dynamic else []
        subset = _Subset(jnp.asarray(candidates), jnp.asarray([*candidates, *values, shape[1] - 1]))
        shape = (len(subset.features), len(subset.inputs))
    # A mixture stays out of the state: it is large, never changes, and pads with infinity.
    classifier = agent.surrogate if isinstance(agent.surrogate, Logistic | NaiveBayes | ImputedProbabilities) else None
    state = (policy.weights, classifier, NormalEquations.zeros(*shape), np.int32(0))
    weights, surrogate, *_ = driver.run(
        stage, state, (agent, np.float32(discount), np.bool_(stays_random), subset), data
    )
    return agent.replace(policy=policy.replace(weights=weights), surrogate=surrogate or agent.surrogate)
