"""What every method shares: settings sized from the data, and the steps from a trained agent to a model."""

import dataclasses
from typing import Any, Self

import threadpoolctl

from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.precision import own_config
from rafa_jax._src.detector.assembly import default_detector
from rafa_jax._src.detector.settings import DetectorSettings
from rafa_jax._src.methods.pipeline import Trained, finished
from rafa_jax._src.methods.reserving import reserve_for_coverage
from rafa_jax._src.model.model import Model
from rafa_jax._src.support.errors import InputError
from rafa_jax._src.support.process import make_room_to_compile
from rafa_jax._src.support.settings import FROM_DATA, Settings
from rafa_jax._src.train.driver import Driver
from rafa_jax._src.train.problem import Problem


@dataclasses.dataclass(frozen=True)
class Method(Settings):
    """A way to train a model: a frozen dataclass of settings with a `train` method.

    A setting that is left as None is sized from the data, and so is whatever a group of settings was not given.

    Attributes:
      detector: Of unfamiliar cases. Unless a method says otherwise, it leaves out PO-MSMA.

    >>> class InOrder(rafa.Method):
    ...     def train(self, problem, driver):
    ...         teacher = rafa.training.fit_teacher(problem, driver)
    ...         return teacher.replace(policy=rafa.FixedOrder.of([3, 2, 1, 0], 4))
    >>> rafa.fit(x, y, budget=2, method=InOrder()).acquire(x[:1]).order.tolist()
    [[3, 2]]
    """

    detector: DetectorSettings = dataclasses.field(default=FROM_DATA, kw_only=True)

    _cross_fits = False  # Whether `train` returns `folds`.

    @property
    def name(self) -> str:
        """For `Model.info`, and for the names of its stages."""
        return type(self).__name__.lower()

    def train(self, problem: Problem, driver: Driver) -> Agent | Trained:
        """The method itself. Training that goes through `driver` resumes, and uses every device."""
        raise NotImplementedError(f"{type(self).__name__} needs a train method.")

    def defaults(self, problem: Problem) -> dict[str, Any]:
        """The value of each setting that is sized from the data."""
        return {"detector": default_detector(problem)}

    def sized_for(self, problem: Problem) -> Self:
        """These settings with none left open. It raises `InputError` if they cannot solve `problem`."""
        sized = self.completed(Method.defaults(self, problem) | self.defaults(problem))
        for setting in sized._needing_images() if not problem.layout.pixels else ():
            raise InputError(f"{setting} needs images, and the data are a table; leave it out.")
        return sized

    @own_config
    def fit(self, problem: Problem, driver: Driver) -> Model:
        """Trains, adds the detector, calibrates, and wraps the result as a model. `rafa.fit` calls this."""
        method = self.sized_for(problem)
        make_room_to_compile()
        if problem.train_values is not None and problem.promise is None:
            problem = reserve_for_coverage(driver.rng("reserve"), problem, self._cross_fits)
        # scikit-learn's threads spin while they wait, which beside any other work takes many times as long.
        with threadpoolctl.threadpool_limits(1):
            trained = method.train(problem, driver)
            trained = Trained(trained) if isinstance(trained, Agent) else trained
            if not isinstance(trained, Trained):
                raise InputError(f"{type(self).__name__}.train must return an Agent, not {type(trained).__name__}.")
            info = {"method": self.name, "policy": self.name, "settings": method.fields()} | trained.info
            return finished(problem, driver, method.detector, self.name, dataclasses.replace(trained, info=info))
