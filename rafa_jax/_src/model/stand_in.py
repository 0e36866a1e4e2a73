"""Serves an error cost or prices that a policy was not trained for."""

import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core.batch import run_episodes
from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.prices import Prices
from rafa_jax._src.core.sharding import Devices
from rafa_jax._src.policies.actor import Actor
from rafa_jax._src.policies.baselines import FixedOrder
from rafa_jax._src.policies.compiled import CompiledPolicy
from rafa_jax._src.policies.greedy import Greedy
from rafa_jax._src.policies.linear import LinearPolicy
from rafa_jax._src.policies.planner import Planner
from rafa_jax._src.policies.tree import FollowTree
from rafa_jax._src.surrogates.guided import Guided
from rafa_jax._src.surrogates.product import ProductOfExperts
from rafa_jax._src.surrogates.stack import Stack


def is_tied(agent: Agent) -> bool:
    """Whether its policy has the money of training built in."""
    return isinstance(agent.policy, Actor | CompiledPolicy | FollowTree | FixedOrder) and not agent.policy.exhaustive


def following(agent: Agent) -> Agent:
    """The agent with a policy that weighs prices and error cost as they are now, if its surrogate allows one."""
    if not is_tied(agent) or not isinstance(agent.surrogate, Guided | ProductOfExperts):
        return agent
    if isinstance(agent.surrogate, Guided) and isinstance(agent.surrogate.predictor, Stack):
        return agent.replace(policy=Planner.of(np.zeros(agent.prices.features), ordered=agent.bins is not None))
    return agent.replace(policy=Greedy())


def unanchored(agent: Agent) -> Agent:
    """As `following`, and a planner also leaves its panel, which was chosen at the old prices."""
    if isinstance(policy := agent.policy, Planner) and np.any(policy.preference):
        return agent.replace(policy=policy.replace(preference=jnp.zeros_like(policy.preference)))
    return following(agent)


def is_cheaper(devices: Devices, agent: Agent, other: Agent, x: np.ndarray, units: int) -> bool:
    """Whether `agent` is expected to lose less than `other` on the rows `x`, by two standard errors.

    A model keeps no labels, so the probabilities that follow from a whole row stand for its label.
    """
    (whole,) = run_episodes(devices, other, x, [0], detect=False, known=range(other.prices.features))
    truth = np.exp(whole.log_probs.astype(float))
    mistakes = 1 - np.eye(truth.shape[1]) if agent.bins is None else agent.bins.distances

    def losses(each: Agent) -> np.ndarray:
        (outcome,) = run_episodes(devices, each, x, [units], detect=False)
        if each.error_cost is None:
            return (truth * mistakes.T[outcome.prediction]).sum(1)
        return outcome.spent + (truth * np.asarray(each.error_cost, float).T[outcome.prediction]).sum(1)

    saving = losses(other) - losses(agent)
    return bool(saving.mean() > 2 * saving.std() / np.sqrt(len(saving)))


def with_prices(agent: Agent, prices: Prices) -> Agent:
    policy = agent.policy
    if isinstance(policy, LinearPolicy):
        policy = policy.replace(budget=jnp.asarray(prices.units(int(policy.budget) * agent.prices.unit)))
    return agent.replace(prices=prices, policy=policy)
