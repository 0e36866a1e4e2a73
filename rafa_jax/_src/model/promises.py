"""What a model promises about new rows. Each promise is kept by calibration on rows that training never saw."""

import dataclasses
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from rafa_jax._src.core.batch import Outcome
from rafa_jax._src.core.bins import Bins
from rafa_jax._src.core.episode import Agent
from rafa_jax._src.detector.combined import conformal_threshold
from rafa_jax._src.schemas.base import Record
from rafa_jax._src.support.errors import notice

Play = Callable[[Agent, np.ndarray], Outcome]  # Runs rows under the rules that the promise must hold for.

_STRETCH_ROUNDS = 8
_SURCHARGE_ROUNDS = 30
_MARGIN = 1e-4  # Rows tie with the bound, and float32 noise must not decide those ties.

_nonconformity = jax.jit(jax.vmap(Bins.nonconformity, (None, 0, 0)))


@dataclasses.dataclass(frozen=True, eq=False)
class Coverage(Record):
    """The interval holds the target at its stated rate, by split conformal prediction on the rows `x`."""

    x: np.ndarray
    values: np.ndarray

    def kept(self, agent: Agent, play: Play) -> Agent:
        """The agent with its interval calibrated."""
        bins = agent.bins
        assert bins is not None

        def stretched(stretch: float) -> Agent:
            return agent.replace(bins=bins.replace(stretch=jnp.float32(stretch)))

        def needed(stretch: float) -> float:
            log_probs = play(stretched(stretch), self.x).log_probs
            scores = _nonconformity(bins, log_probs, (self.values - bins.origin).astype(np.float32))
            return conformal_threshold(np.asarray(scores), 1 - bins.coverage)

        stretch = needed(0.0)
        # Under a tolerance the stretch decides where cases stop, so it must be enough for the stops that it causes.
        for _ in range(0 if agent.tolerance is None else _STRETCH_ROUNDS):
            if (again := needed(stretch)) <= stretch:
                break
            stretch = again
        return stretched(stretch)


@dataclasses.dataclass(frozen=True, eq=False)
class RecallFloor(Record):
    """Each class's recall is at least its floor, with a stated confidence.

    Missing a class costs a surcharge, the least under which few enough of its rows in `x` are missed. The rows'
    purchases do not depend on that surcharge, so it is an order statistic, as in Neyman-Pearson classification.

    Attributes:
      floors: For each class, or 0.
      stakes: How many times its error cost a miss weighs when purchases are chosen.
    """

    x: np.ndarray
    y: np.ndarray
    floors: tuple[float, ...]
    confidence: float
    stakes: float = 1.0

    @property
    def rows(self) -> dict[int, int]:
        """How many rows each class with a floor has."""
        return {k: int((self.y == k).sum()) for k, floor in enumerate(self.floors) if floor}

    def rows_needed(self, k: int) -> int:
        """The fewest that can bear out the floor of class `k`, with no miss among them."""
        return math.ceil(math.log(1 - self.confidence) / math.log(self.floors[k]))

    def hits_needed(self) -> dict[int, int]:
        """For each class, so many that a recall at the floor would rarely reach them; with too few rows, all."""
        return {
            k: min(rows, 1 + int((scipy.special.bdtr(np.arange(rows), rows, self.floors[k]) < self.confidence).sum()))
            for k, rows in self.rows.items()
        }

    def staked(self, agent: Agent) -> Agent:
        if agent.error_cost is None or self.stakes == 1:
            return agent.replace(stakes=None, decision=None)
        weights = np.where(np.array(self.floors) > 0, self.stakes, 1)[:, None]
        return agent.replace(stakes=jnp.asarray(np.asarray(agent.error_cost) * weights, jnp.float32), decision=None)

    def kept(self, agent: Agent, play: Play) -> Agent:
        """The agent with its decision calibrated."""
        agent = self.staked(agent)
        costs = 1 - np.eye(len(self.floors)) if agent.error_cost is None else np.asarray(agent.error_cost, float)
        if len(self.y):
            # With a decision in place, these episodes share their compiled program with the model's own.
            outcome = play(agent.replace(decision=jnp.asarray(costs, jnp.float32)), self.x)
            costs, met = surcharged(costs, np.exp(outcome.log_probs.astype(float)), self.y, self.hits_needed())
            if not met:
                notice("The recall floors cannot all be met at once under these rules; lower one, or allow more tests.")
        return agent.replace(decision=jnp.asarray(costs, jnp.float32))


def surcharged(costs: np.ndarray, probs: np.ndarray, y: np.ndarray, hits: dict[int, int]) -> tuple[np.ndarray, bool]:
    """`costs` with the least surcharges under which each class has its `hits`, and whether all of them do."""
    raised = costs.copy()
    for _ in range(_SURCHARGE_ROUNDS):
        short = [k for k, count in hits.items() if ((probs[y == k] @ raised).argmin(1) == k).sum() < count]
        if not short:
            return raised, True
        for k in short:
            others = np.arange(len(costs)) != k
            risks = probs[y == k] @ raised
            gaps = risks[:, k] * (1 + _MARGIN) - risks[:, others].min(1) + 1e-12
            needed = np.sort(gaps / np.maximum(probs[y == k, k], 1e-20))[hits[k] - 1]
            raised[k, others] = np.minimum(raised[k, others] + max(needed, 0), 1e30)
    return raised, False


Promise = Coverage | RecallFloor
