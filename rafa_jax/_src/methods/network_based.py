"""The settings and stages of the methods that train an MLP on whole masked rows."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from rafa_jax._src.core.types import Array, Tree
from rafa_jax._src.methods.base import Method
from rafa_jax._src.parts.mlp.masking import Masking, OwnEpisodes, masked_loss
from rafa_jax._src.parts.mlp.network import Mlp
from rafa_jax._src.parts.mlp.ramps import DenseClassifier, Ramps, ScoringClassifier, ramps_for
from rafa_jax._src.parts.policies.greedy import Greedy
from rafa_jax._src.support.errors import InputError
from rafa_jax._src.support.settings import FROM_DATA, Count, Weight
from rafa_jax._src.train.descent import Loss, Schedule, descend
from rafa_jax._src.train.driver import Driver
from rafa_jax._src.train.problem import Problem

_ROWS_FOR_EACH_PIECE = 300
_FEW_AND_MANY_ROWS = 1000, 30_000


def pieces_for(problem: Problem, most: int, most_in_all: int) -> int:
    """How many ramps each column gets."""
    return max(min(len(problem.train.y) // _ROWS_FOR_EACH_PIECE, most_in_all // problem.layout.columns, most), 1)


def schedule_for(problem: Problem, few: int, many: int, batch: int, learning_rate: float) -> Schedule:
    """Below 1,000 rows it takes fewer steps still, so that they are not learnt by heart."""
    steps = problem.scaled(few, many, _FEW_AND_MANY_ROWS) * min(1.0, len(problem.train.y) / 1000) ** 0.5
    return Schedule(round(steps), batch, learning_rate, problem.scaled(0.3, 0.03, _FEW_AND_MANY_ROWS))


@dataclasses.dataclass(frozen=True)
class NetworkMethod(Method):
    """A method whose predictor learns from rows under random masks. It needs a target.

    Attributes:
      widths: Of the predictor's hidden layers.
      pieces: Each number enters the network as a line, and as this many ramps between its quantiles.
      noise: What is added to numbers in training, in standard deviations of their column.
      schedule: The training under random masks.
    """

    widths: tuple[Count, ...] = FROM_DATA
    pieces: Count = FROM_DATA
    noise: Weight = FROM_DATA
    schedule: Schedule = FROM_DATA

    def defaults(self, problem: Problem) -> dict[str, object]:
        if problem.reconstructs:
            raise InputError(f"The method {self.name} needs a target; give one, or reconstruct with greedy or robust.")
        return {
            "widths": (round(problem.scaled(96, 256) / 32) * 32,) * 2,
            "pieces": pieces_for(problem, 16, 192),
            "noise": problem.scaled(0.2, 0.005, _FEW_AND_MANY_ROWS),
            "schedule": schedule_for(problem, 600, 2000, 256, 5e-3),
        }

    def _ramps(self, problem: Problem) -> Ramps:
        return ramps_for(problem.layout, problem.sample, self.pieces)

    def _masking(self, problem: Problem) -> Masking:
        numeric = problem.layout.codes == 0
        spread = np.ma.masked_invalid(problem.sample).std(0).filled(0.0)
        return Masking.of(problem.prices, problem.steps, (self.noise * spread * numeric).astype(np.float32))

    def _classifier(self, problem: Problem, driver: Driver, name: str, scoring: bool = False) -> DenseClassifier:
        """The stage `name`. A `scoring` network's scores are left untrained."""
        ramps = self._ramps(problem)
        outputs = len(problem.classes) + scoring * (1 + problem.prices.features)
        mlp = Mlp((*self.widths, outputs))
        parts = mlp.he_normal(driver.rng(name), len(ramps.column), 4 * problem.steps), ramps, mlp
        network = (
            ScoringClassifier(*parts, lead_columns=problem.prices.columns[:, 0]) if scoring else DenseClassifier(*parts)
        )
        with driver.timed(name):
            return descend(driver, name, self.schedule, masked_loss, network, self._masking(problem), problem.train)


@dataclasses.dataclass(frozen=True)
class ScoringMethod(NetworkMethod):
    """A method that goes on to train that predictor, and a score for each feature, on its own episodes.

    Attributes:
      joint: The training on episodes. Its steps are shared among the rounds, each of which starts a new optimiser.
      states: How many states of each episode it learns from.
    """

    joint: Schedule = FROM_DATA
    states: Count = FROM_DATA

    def defaults(self, problem: Problem) -> dict[str, object]:
        joint = schedule_for(problem, 500, 800, 128, 3e-3)
        return super().defaults(problem) | {"joint": joint, "states": min(problem.steps, 4)}

    def _own_episodes(self, problem: Problem) -> OwnEpisodes:
        """They run to the budget, so that the network also serves other stopping rules than the fitted ones."""
        agent = problem.agent(None, Greedy()).replace(error_cost=None, confidence=None, tolerance=None)  # type: ignore[arg-type]
        return OwnEpisodes(problem.episodes(agent).replace(sample=True), self._masking(problem), self.states)

    def _train_in_rounds(
        self, problem: Problem, driver: Driver, loss: Loss, rounds: Sequence[Tree], first_scores: Array | float = 0.0
    ) -> DenseClassifier:
        """`rounds` holds what `loss` reads in each."""
        network = self._classifier(problem, driver, "predictor", scoring=True)
        assert isinstance(network, ScoringClassifier)
        network = network.with_scores_raised(first_scores)
        schedule = dataclasses.replace(self.joint, steps=-(-self.joint.steps // len(rounds)))
        with driver.timed("joint"):
            for index, shared in enumerate(rounds):
                network = descend(driver, f"{self.name}_{index}", schedule, loss, network, shared, problem.train)
        return network
