"""The settings and stages of the methods that start from a mixture."""

import dataclasses
from typing import Any

from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.policy import Policy
from rafa_jax._src.driver.driver import Driver
from rafa_jax._src.driver.sources import Augment
from rafa_jax._src.methods.base import Method, Trained
from rafa_jax._src.stages.problem import Problem
from rafa_jax._src.stages.surrogate import SurrogateSettings, SurrogateStage, default_flow, default_mlp
from rafa_jax._src.stages.teacher import default_augment, default_mixture, fit_teacher
from rafa_jax._src.support.settings import FROM_DATA
from rafa_jax._src.surrogates.fit_mixture import MixtureSettings


@dataclasses.dataclass(frozen=True)
class MixtureMethod(Method):
    """A method that fits a mixture, takes a policy from it, and trains a network on what that policy buys.

    Attributes:
      mixture: The generative model that gives expected gains and likelihoods.
      surrogate: What predicts.
      augment: Random warps of training images.
    """

    mixture: MixtureSettings = FROM_DATA
    surrogate: SurrogateSettings = FROM_DATA
    augment: Augment = FROM_DATA

    def defaults(self, problem: Problem) -> dict[str, Any]:
        return {
            "mixture": default_mixture(problem),
            "surrogate": default_flow(problem) if problem.reconstructs else default_mlp(problem),
            "augment": default_augment(problem),
        }

    def _policy(self, problem: Problem, driver: Driver, teacher: Agent) -> Policy:
        raise NotImplementedError

    def train(self, problem: Problem, driver: Driver) -> Agent | Trained:
        teacher = fit_teacher(problem, driver, self.mixture, self.augment)
        return self._with_network(problem, driver, teacher.replace(policy=self._policy(problem, driver, teacher)))

    def _with_network(self, problem: Problem, driver: Driver, explorer: Agent) -> Agent:
        with driver.timed("surrogate"):
            stage = SurrogateStage(problem, driver, self.surrogate, self.mixture, self.augment)
            return explorer.replace(surrogate=stage.fit([explorer]))
