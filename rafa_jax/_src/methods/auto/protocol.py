"""The method that keeps the flowchart which `auto`'s model taught, in that model's place."""

import dataclasses

from rafa_jax._src.methods.auto.fit_protocol import MOST_PATHS, hindrance
from rafa_jax._src.methods.auto.method import Auto
from rafa_jax._src.methods.base import Trained
from rafa_jax._src.support.errors import InputError, notice
from rafa_jax._src.support.settings import Count
from rafa_jax._src.train.driver import Driver
from rafa_jax._src.train.problem import Problem


@dataclasses.dataclass(frozen=True)
class Protocol(Auto):
    """A small flowchart with round thresholds, fitted for bill plus errors. `Model.protocol` prints it.

    Its teacher is the model of `Auto` with the same settings, which it keeps as the baseline `auto`.

    Attributes:
      paths: The most that it may have.
    """

    paths: Count = MOST_PATHS

    @property
    def _most_paths(self) -> int:
        return self.paths

    def train(self, problem: Problem, driver: Driver) -> Trained:
        if reason := hindrance(problem):
            raise InputError(reason)
        teacher = super().train(problem, driver)
        baselines = teacher.baselines | {"auto": teacher.agent}
        agent = baselines.pop("protocol")
        notice("That model has taught a protocol, which takes its place.")
        folds = [fold._replace(agent=fold.agent.replace(policy=agent.policy)) for fold in teacher.folds]
        return Trained(agent, baselines, {"policy": "protocol", "teacher": teacher.info}, folds=folds)
