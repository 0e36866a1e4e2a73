"""The settings and stages of the methods that start from a mixture."""

import dataclasses
from typing import Self

from rafa_jax._src.core.episode import Agent
from rafa_jax._src.methods.base import Method
from rafa_jax._src.parts.flow.fit import FlowSettings
from rafa_jax._src.parts.mixture.fit import MixtureSettings
from rafa_jax._src.parts.mixture.teacher import default_augment, default_mixture, fit_teacher
from rafa_jax._src.parts.patches.fit import PatchSettings, default_patch_network, fit_draft
from rafa_jax._src.parts.predictor import SurrogateSettings, SurrogateStage, default_flow, default_mlp
from rafa_jax._src.parts.settings import MixtureOnly
from rafa_jax._src.parts.stack.guided import Guided
from rafa_jax._src.support.errors import InputError
from rafa_jax._src.support.settings import FROM_DATA
from rafa_jax._src.train.driver import Driver
from rafa_jax._src.train.problem import Problem
from rafa_jax._src.train.sources import Augment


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

    def defaults(self, problem: Problem) -> dict[str, object]:
        return {
            "mixture": default_mixture(problem),
            "surrogate": self._default_surrogate(problem),
            "augment": default_augment(problem),
        }

    def _default_surrogate(self, problem: Problem) -> SurrogateSettings:
        if problem.reconstructs:
            return default_flow(problem)
        return default_patch_network(problem) if problem.patch > 1 else self._default_classifier(problem)

    def _default_classifier(self, problem: Problem) -> SurrogateSettings:
        return default_mlp(problem)

    def sized_for(self, problem: Problem) -> Self:
        sized = super().sized_for(problem)
        if problem.reconstructs and not isinstance(sized.surrogate, FlowSettings | MixtureOnly):
            raise InputError(f"Reconstruction needs surrogate=flow or mixture, not {sized.surrogate.kind}.")
        return sized

    def _teacher(self, problem: Problem, driver: Driver) -> Agent:
        """A mixture of independent pixels cannot tell what a patch is worth, so there a draft of the network does."""
        teacher = fit_teacher(problem, driver, self.mixture, self.augment)
        if not isinstance(self.surrogate, PatchSettings):
            return teacher
        with driver.timed("draft"):
            draft = fit_draft(problem, driver, self.surrogate, self.augment)
        return teacher.replace(surrogate=Guided(draft, teacher.surrogate, likelihood_only=True))

    def _stage(self, problem: Problem, driver: Driver) -> SurrogateStage:
        return SurrogateStage(problem, driver, self.surrogate, self.mixture, self.augment)

    def _with_network(self, problem: Problem, driver: Driver, explorer: Agent) -> Agent:
        return explorer.replace(surrogate=self._stage(problem, driver).fit([explorer]))
