"""Greedy acquisition (eq. 4): buy the feature with the most expected information for its price."""

import dataclasses
from typing import Any

from rafa_jax._src.driver.driver import Driver
from rafa_jax._src.methods.base import Trained
from rafa_jax._src.methods.mixture_based import MixtureMethod
from rafa_jax._src.stages.background import default_stranger_prior, fit_background, wary
from rafa_jax._src.stages.problem import Problem
from rafa_jax._src.stages.teacher import fit_teacher
from rafa_jax._src.support.settings import FROM_DATA, Share


@dataclasses.dataclass(frozen=True)
class Greedy(MixtureMethod):
    """Buys the feature with the most expected information for its price; with no target, the most uncertain one.

    Attributes:
      stranger_prior: The share of cases that it expects to be unfamiliar. The higher it is, the more purchases go to
        exposing those, and the fewer to the answer.
    """

    stranger_prior: Share = FROM_DATA

    def defaults(self, problem: Problem) -> dict[str, Any]:
        return super().defaults(problem) | {"stranger_prior": default_stranger_prior(problem)}

    def train(self, problem: Problem, driver: Driver) -> Trained:
        teacher = fit_teacher(problem, driver, self.mixture, self.augment)
        background = fit_background(problem, driver) if self.stranger_prior else None
        explorer = teacher.replace(policy=wary(teacher.policy, background, self.stranger_prior))
        return Trained(self._with_network(problem, driver, explorer), background=background)
