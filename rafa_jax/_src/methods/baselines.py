"""The baselines: greedy acquisition (eq. 4), one order for every case, and random purchases."""

import dataclasses

from rafa_jax._src.core.episode import Agent
from rafa_jax._src.detector.background import default_stranger_prior, fit_background, wary
from rafa_jax._src.methods.base import Trained
from rafa_jax._src.methods.mixture_based import MixtureMethod
from rafa_jax._src.parts.policies.forward_selection import best_order
from rafa_jax._src.parts.policies.orders import RandomOrder
from rafa_jax._src.support.settings import FROM_DATA, Share
from rafa_jax._src.train.driver import Driver
from rafa_jax._src.train.problem import Problem


@dataclasses.dataclass(frozen=True)
class Greedy(MixtureMethod):
    """Buys the feature with the most expected information for its price; with no target, the most uncertain one.

    Attributes:
      stranger_prior: The share of cases that it expects to be unfamiliar. The higher it is, the more purchases go to
        exposing those, and the fewer to the answer.
    """

    stranger_prior: Share = FROM_DATA

    def defaults(self, problem: Problem) -> dict[str, object]:
        return super().defaults(problem) | {"stranger_prior": default_stranger_prior(problem)}

    def train(self, problem: Problem, driver: Driver) -> Trained:
        teacher = self._teacher(problem, driver)
        background = fit_background(problem, driver) if self.stranger_prior else None
        explorer = teacher.replace(policy=wary(teacher.policy, background, self.stranger_prior))
        return Trained(self._with_network(problem, driver, explorer), background=background)


@dataclasses.dataclass(frozen=True)
class Static(MixtureMethod):
    """Buys a fixed panel, found by forward selection: each feature adds the most, on average, to those before it."""

    def train(self, problem: Problem, driver: Driver) -> Agent:
        teacher = self._teacher(problem, driver)
        return self._with_network(problem, driver, teacher.replace(policy=best_order(problem, driver, teacher)))


@dataclasses.dataclass(frozen=True)
class Random(MixtureMethod):
    """Buys a uniformly random legal feature. The draw depends on a row's place in its batch."""

    def train(self, problem: Problem, driver: Driver) -> Agent:
        return self._with_network(problem, driver, self._teacher(problem, driver).replace(policy=RandomOrder()))
