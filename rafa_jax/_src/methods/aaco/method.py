"""AACO, from "Acquisition Conditioned Oracle for Nongreedy Active Feature Acquisition" (Valancius et al., 2024)."""

import dataclasses

import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.policy import HOLDS_ITS_ROWS
from rafa_jax._src.core.types import Array, as_values
from rafa_jax._src.detector.neighbours import Neighbours
from rafa_jax._src.methods.aaco.policy import NeighbourOracle
from rafa_jax._src.methods.network_based import NetworkMethod
from rafa_jax._src.parts.mlp.ramps import DenseClassifier
from rafa_jax._src.support.errors import notice
from rafa_jax._src.support.settings import Count, Weight
from rafa_jax._src.train.driver import Driver
from rafa_jax._src.train.problem import Problem

_ROUNDS = 8


@dataclasses.dataclass(frozen=True)
class Aaco(NetworkMethod):
    """Among the nearest training rows, finds the set of further features with the least loss plus price, and buys one.

    The model holds those training rows. Each purchase runs the judge on every neighbour under every set.

    Attributes:
      rows: The most training rows to keep.
      neighbours: How many of them each choice looks at.
      sets: How many random sets it tries.
      largest_set: The most features in one.
      penalty: The paper's α: the nats that a feature of the mean price must save. An error cost takes its place.
      judge_widths: Of the hidden layers of the judge, a small predictor for trying sets.
    """

    rows: Count = 4096
    neighbours: Count = 24
    sets: Count = 32
    largest_set: Count = 8
    penalty: Weight = 0.005
    judge_widths: tuple[Count, ...] = (48, 32)

    def train(self, problem: Problem, driver: Driver) -> Agent:
        notice(HOLDS_ITS_ROWS)
        predictor = self._classifier(problem, driver, "predictor")
        judge = dataclasses.replace(self, widths=self.judge_widths, pieces=1)._classifier(problem, driver, "judge")
        x = problem.train.x[: max(self.rows, self.neighbours)]
        groups = min(self.neighbours, len(x))
        x = x[: len(x) // groups * groups]
        targets = driver.devices.map_rows(_probabilities, predictor, x).reshape(groups, -1, len(problem.classes))
        largest = min(self.largest_set, problem.steps)
        policy = NeighbourOracle(
            judge,
            Neighbours.of(problem.layout, x),
            jnp.asarray(targets),
            jnp.asarray(problem.prices.owners),
            jnp.asarray(random_sets(driver.rng("sets"), problem.prices.features, self.sets, largest)),
            jnp.float32(self.penalty),
        )
        return problem.agent(predictor, policy)


def _probabilities(predictor: DenseClassifier, x: Array) -> Array:
    """From a whole row. As a neighbour's target, they are far less noisy than its label."""
    x = as_values(x)
    return jnp.exp(predictor.predict(jnp.nan_to_num(x), ~jnp.isnan(x)))


def random_sets(rng: np.random.Generator, features: int, count: int, largest: int) -> np.ndarray:
    """`(rounds, count, largest)`, sets of every size, dealt from shuffled decks so that all features come up alike."""
    sets = np.full((_ROUNDS * count, largest), -1, np.int32)
    deck: list[int] = []
    for index, members in enumerate(sets):
        size = largest - index % count * largest // count
        while len(hand := list(dict.fromkeys(deck))[:size]) < size:
            deck += rng.permutation(features).tolist()
        members[:size] = hand
        for feature in hand:
            deck.remove(feature)
    return sets.reshape(_ROUNDS, count, largest)
