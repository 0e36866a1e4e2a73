"""Serves an error cost or prices that a policy was not trained for."""

import jax.numpy as jnp

from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.prices import Prices
from rafa_jax._src.policies.actor import Actor
from rafa_jax._src.policies.baselines import FixedOrder
from rafa_jax._src.policies.greedy import Greedy
from rafa_jax._src.policies.linear import LinearPolicy
from rafa_jax._src.policies.tree import FollowTree
from rafa_jax._src.surrogates.guided import Guided
from rafa_jax._src.surrogates.product import ProductOfExperts


def is_tied(agent: Agent) -> bool:
    """Whether its policy has the money of training built in."""
    return isinstance(agent.policy, Actor | FollowTree | FixedOrder) and not agent.policy.exhaustive


def following(agent: Agent) -> Agent:
    """The agent with a policy that weighs prices and error cost as they are now, if its surrogate allows one."""
    if not is_tied(agent) or not isinstance(agent.surrogate, Guided | ProductOfExperts):
        return agent
    return agent.replace(policy=Greedy())


def with_prices(agent: Agent, prices: Prices) -> Agent:
    policy = agent.policy
    if isinstance(policy, LinearPolicy):
        policy = policy.replace(budget=jnp.asarray(prices.units(int(policy.budget) * agent.prices.unit)))
    return agent.replace(prices=prices, policy=policy)
