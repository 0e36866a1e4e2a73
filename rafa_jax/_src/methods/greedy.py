"""Greedy acquisition (eq. 4): buy the feature with the most expected information for its price."""

import dataclasses

from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.policy import Policy
from rafa_jax._src.driver.driver import Driver
from rafa_jax._src.methods.mixture_based import MixtureMethod
from rafa_jax._src.stages.problem import Problem


@dataclasses.dataclass(frozen=True)
class Greedy(MixtureMethod):
    """Buys the feature with the most expected information for its price; with no target, the most uncertain one."""

    def _policy(self, problem: Problem, driver: Driver, teacher: Agent) -> Policy:
        return teacher.policy
