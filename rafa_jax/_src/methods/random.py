"""Random acquisition, the baseline that every method must beat."""

import dataclasses

from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.policy import Policy
from rafa_jax._src.driver.driver import Driver
from rafa_jax._src.methods.mixture_based import MixtureMethod
from rafa_jax._src.policies.baselines import RandomOrder
from rafa_jax._src.stages.problem import Problem


@dataclasses.dataclass(frozen=True)
class Random(MixtureMethod):
    """Buys a uniformly random legal feature. The draw depends on a row's place in its batch."""

    def _policy(self, problem: Problem, driver: Driver, teacher: Agent) -> Policy:
        return RandomOrder()
