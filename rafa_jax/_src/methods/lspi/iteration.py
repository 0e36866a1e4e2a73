"""The budget paper's training: episodes, a refit of the classifier and a ridge solve, in one jitted update."""

import dataclasses
import functools
from collections.abc import Sequence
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
from rafa_jax._src.core.types import Array, Batch, Cells, Evidence, Memory, Tree
from rafa_jax._src.methods.lspi.classifiers import ImputedProbabilities, Logistic, NaiveBayes
from rafa_jax._src.methods.lspi.fit_classifiers import refit_logistic
from rafa_jax._src.methods.lspi.policy import LinearPolicy
from rafa_jax._src.methods.lspi.ridge import NormalEquations, solve_ridge
from rafa_jax._src.parts.rewards import area_rewards, squared_errors
from rafa_jax._src.support.settings import Count, Settings, Share, Weight
from rafa_jax._src.train.driver import Metrics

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


class LspiTask(NamedTuple):
    """What stays the same from one `lspi_iteration` to the next.

    Attributes:
      agent: Its policy is a `LinearPolicy`, and its horizon the length of an episode.
      discount: γ.
      stays_random: Whether episodes never follow the policy, which trains the classifier for random buying.
      features: The candidates. The policy buys another feature only when none of these is legal.
      inputs: The places in the policy's state that describe them.
    """

    agent: Agent
    discount: Array
    stays_random: Array
    features: Array
    inputs: Array


class LspiState(NamedTuple):
    """The Q function's `weights`, the `classifier` if it is one of the paper's, all samples so far, and the `index`."""

    weights: Array
    classifier: Surrogate | None
    equations: NormalEquations
    index: Array  # type: ignore[assignment]

    def applied_to(self, agent: Agent) -> Agent:
        """`agent` with this policy and classifier."""
        policy = agent.policy.replace(weights=self.weights)
        return agent.replace(surrogate=self.classifier or agent.surrogate, policy=policy)


def lspi_init(
    agent: Agent, discount: float = 1.0, stays_random: bool = False, candidates: Sequence[int] | None = None
) -> tuple[LspiState, LspiTask]:
    """The first state of `lspi_iteration`, and its task. By default every feature is a candidate."""
    policy = agent.policy
    assert isinstance(policy, LinearPolicy)
    features, inputs = map(np.arange, policy.weights.shape)
    if candidates:
        columns = np.asarray(agent.prices.columns)[list(candidates)]
        values = [*(len(features) + columns[columns >= 0]), inputs[-2]] if policy.dynamic else []
        features, inputs = np.array(candidates), np.array([*candidates, *values, inputs[-1]])
    # A mixture stays out of the state: it is large, never changes, and pads with infinity.
    classifier = agent.surrogate if isinstance(agent.surrogate, Logistic | NaiveBayes | ImputedProbabilities) else None
    state = LspiState(policy.weights, classifier, NormalEquations.zeros(len(features), len(inputs)), jnp.int32(0))
    task = (np.float32(discount), stays_random, np.int32(features), np.int32(inputs))
    return state, LspiTask(agent, *map(jnp.asarray, task))


@full_precision
def lspi_iteration(
    settings: IterationSettings, key: Array, state: LspiState, task: LspiTask, batch: Batch
) -> tuple[LspiState, Metrics]:
    """Plays every row, refits the classifier, and solves `w_a = argmin Σ (w · φ(s) - G)² + α ‖w‖²` for each action.

    `G` is the discounted sum of `area_rewards`, and the sum runs over the samples of all iterations so far.

    Args:
      settings: Static under `jit`.
      key: For the random starts.
      state: From `lspi_init`, or from the last iteration.
      task: From `lspi_init`.
      batch: Encoded rows `(rows, columns)` and class indices `(rows,)`.

    >>> agent = model.agent.replace(policy=rafa.LinearPolicy.zeros(4, 4, budget=2, dynamic=True), horizon=2)
    >>> state, task = rafa.lspi_init(agent)
    >>> iterate = jax.jit(rafa.lspi_iteration, static_argnums=0)
    >>> state, _ = iterate(rafa.methods.IterationSettings(), jax.random.key(0), state, task, (model.encode(x), y))
    >>> first = rafa.rollout(jax.random.key(0), state.applied_to(agent), model.encode(x)[0], 2).order[0]
    >>> int(first) in (2, 3)  # A petal.
    True
    """
    x, y = batch
    agent = state.applied_to(task.agent)

    # 1. Episodes, of which a share ε starts at random. The first policy is random throughout.
    epsilon = settings.final_epsilon ** (state.index / settings.iterations)
    explore = functools.partial(_explore, agent, task.features, epsilon, (state.index == 0) | task.stays_random)
    trajectories, chosen = jax.vmap(explore)(jax.random.split(key, len(x)), x)

    # 2. The classifier, on the states of these episodes alone.
    if isinstance(state.classifier, Logistic):
        state = state._replace(classifier=_refitted(settings, state.classifier, trajectories, y))

    # 3. The rewards under that classifier, and their Monte Carlo returns.
    uncertainty = _uncertainty(state.applied_to(agent), trajectories, x)
    rewards = jax.vmap(area_rewards)(uncertainty, trajectories.spent, trajectories.observation.budget)
    lag = np.arange(agent.horizon)[:, None] - np.arange(agent.horizon)
    returns = rewards @ jnp.where(lag == 0, 1.0, jnp.where(lag > 0, task.discount ** np.maximum(lag, 1), 0.0))

    # 4. A ridge regression for each action.
    slots = jnp.full(agent.prices.features + 1, -1).at[task.features].set(jnp.arange(len(task.features)))
    equations = state.equations.add(*_flat((trajectories.notes[..., task.inputs], slots[chosen], returns)))
    solved = solve_ridge(equations.gram, equations.moment, settings.alpha)
    weights = jnp.zeros_like(state.weights).at[:, -1].set(_LAST_RESORT)
    weights = weights.at[jnp.ix_(task.features, task.inputs)].set(solved)

    metrics = {"loss": -rewards.sum(1).mean(), "final_uncertainty": uncertainty[:, -1].mean()}
    return LspiState(weights, state.classifier, equations, state.index + 1), metrics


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
    agent: Agent, candidates: Array, epsilon: Array, random: Array, key: Array, x: Array
) -> tuple[Trajectory, Array]:
    """An episode, and its actions with -1 for those of a random start, which is charged but gives no samples."""
    policy = agent.policy
    gate, length, order = jax.random.split(key, 3)
    assert isinstance(policy, LinearPolicy)
    noise = jax.random.uniform(order, (agent.prices.features,)).at[candidates].add(1.0)
    # The features that the random order pays for bound the start, which leaves the policy at least one choice.
    feasible = (jnp.cumsum(agent.prices.cost[jnp.argsort(-noise)]) <= policy.budget).sum()
    prefix = jax.random.randint(length, (), 0, jnp.maximum(feasible, 1) + 1) * (jax.random.uniform(gate) < epsilon)
    agent = agent.replace(policy=_RandomAtFirst(policy, jnp.where(random, agent.prices.features, prefix), noise))
    trajectory = episode.play(key, agent, episode.start(agent, policy.budget, agent.horizon), x, agent.horizon)
    is_sample = jnp.cumsum(trajectory.actions >= 0) > jnp.where(random, 0, prefix)
    return trajectory, jnp.where(is_sample, trajectory.actions, -1)


def _flat(tree: Tree) -> Tree:
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), tree)


def _refitted(settings: IterationSettings, classifier: Logistic, trajectories: Trajectory, y: Array) -> Logistic:
    columns = len(classifier.column_weights)
    visited = jax.vmap(jax.vmap(lambda trail, count: Evidence.of(trail.first(count), columns), (None, 0)))
    states = _flat(visited(trajectories.observation.trail, trajectories.counts[:, 1:]))
    bought = trajectories.actions >= 0
    labels = jnp.repeat(y, bought.shape[1])
    return refit_logistic(classifier, states, labels, bought.ravel(), settings.refit_steps, settings.l2)


def _uncertainty(agent: Agent, trajectories: Trajectory, x: Array) -> Array:
    """Before each step and after the last: the entropy over `log K`, or the squared error over that at the start."""
    if agent.reconstructs:
        errors = jax.vmap(functools.partial(squared_errors, agent))(trajectories, x)
        return errors / (errors[:, 0].mean() + 1e-9)

    def entropy_at(trail: Cells, count: Array) -> Array:
        seen = agent.surrogate.absorb(trail.first(count), agent.prices.column_count)
        return entropy(jnp.where(count > 0, agent.surrogate.log_probs(*seen), agent.log_prior))

    trails = trajectories.observation.trail
    entropies = jax.lax.map(lambda counts: jax.vmap(entropy_at)(trails, counts), trajectories.counts.T)
    return entropies.T / jnp.log(len(agent.log_prior))
