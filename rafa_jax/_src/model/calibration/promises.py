"""What a model promises about new rows. Each promise is kept by calibration on rows that training never saw."""

import dataclasses
import math
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
import pandas as pd
import scipy

from rafa_jax._src.core.conformal import conformal_bound
from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.outcome import Outcome
from rafa_jax._src.data.sample import Sample
from rafa_jax._src.data.schema import Record

_STRETCH_ROUNDS = 8
_CROSS_FITTED_MISSES = 0.8
_SURCHARGE_ROUNDS = 30
_MARGIN = 1e-4  # Rows tie with the bound, and float32 noise must not decide those ties.


@dataclasses.dataclass(frozen=True, eq=False)
class Coverage(Record):
    """The interval holds the target at its stated rate, by conformal prediction."""

    def staked(self, agent: Agent) -> Agent:
        """With some stretch in place, its episodes share their compiled program with the calibrated agent's."""
        return stretched(agent, 0.0)


def stretched(agent: Agent, stretch: float) -> Agent:
    assert agent.bins is not None
    return agent.replace(bins=agent.bins.replace(stretch=jnp.asarray(np.float32(stretch))))


def least_stretch(
    agent: Agent, sample: Sample, outcome: Outcome, replay: Callable[[Agent], Outcome], cross_fitted: bool
) -> float:
    """What makes the interval cover. `outcome` is that of the rows, and `replay` gives that of another agent."""
    bins = agent.bins
    assert bins is not None
    misses = 1 - bins.coverage
    if cross_fitted:  # The same folds chose the model, so they flatter it a little.
        misses = max(_CROSS_FITTED_MISSES * misses, min(misses, 1 / len(np.unique(sample.groups))))

    def needed(outcome: Outcome) -> float:
        _, low, high, width = outcome.quantiles.T
        values = (sample.truth - bins.origin).astype(np.float32)
        return conformal_bound(sample.scored(np.maximum(low - values, values - high) / width), misses)

    stretch = needed(outcome)
    # Under a tolerance the stretch decides where cases stop, so it must be enough for the stops that it causes.
    for _ in range(0 if agent.tolerance is None else _STRETCH_ROUNDS):
        if (again := needed(replay(stretched(agent, stretch)))) <= stretch:
            break
        stretch = again
    return stretch


@dataclasses.dataclass(frozen=True, eq=False)
class RecallFloor(Record):
    """Each class's recall is at least its floor, with a stated confidence.

    Missing a class costs a surcharge, the least under which few enough of its held-out rows are missed. The rows'
    purchases do not depend on that surcharge, so it is an order statistic, as in Neyman-Pearson classification.

    Attributes:
      floors: For each class, or 0.
      stakes: How many times its error cost a miss weighs when purchases are chosen.
    """

    floors: tuple[float, ...]
    confidence: float
    stakes: float = 1.0

    def witnesses(self, sample: Sample) -> np.ndarray:
        """The rows that can bear out a floor. The bound counts on independent rows, so a group gives one."""
        repeats = pd.DataFrame({"group": sample.groups, "y": sample.truth}).duplicated().to_numpy()
        return np.flatnonzero((np.array(self.floors)[sample.truth] > 0) & ~repeats)

    def rows(self, sample: Sample) -> dict[int, int]:
        """How many witnesses each class with a floor has."""
        y = sample.truth[self.witnesses(sample)]
        return {k: int((y == k).sum()) for k, floor in enumerate(self.floors) if floor}

    def rows_needed(self, k: int) -> int:
        """The fewest that can bear out the floor of class `k`, with no miss among them."""
        return math.ceil(math.log(1 - self.confidence) / math.log(self.floors[k]))

    def hits_needed(self, sample: Sample) -> dict[int, int]:
        """For each class, so many that a recall at the floor would rarely reach them; with too few rows, all."""
        return {
            k: min(rows, 1 + int((scipy.special.bdtr(np.arange(rows), rows, self.floors[k]) < self.confidence).sum()))
            for k, rows in self.rows(sample).items()
        }

    def staked(self, agent: Agent) -> Agent:
        """With a plain decision in place, its episodes share their compiled program with the calibrated agent's."""
        agent = decided(agent.replace(stakes=None), self.costs(agent))
        if agent.error_cost is None or self.stakes == 1:
            return agent
        weights = np.where(np.array(self.floors) > 0, self.stakes, 1)[:, None]
        return agent.replace(stakes=jnp.asarray(np.float32(np.asarray(agent.error_cost) * weights)))

    def costs(self, agent: Agent) -> np.ndarray:
        return 1 - np.eye(len(self.floors)) if agent.error_cost is None else np.asarray(agent.error_cost, float)

    def decision(
        self, agent: Agent, sample: Sample, outcome: Outcome, hits: dict[int, int] | None = None
    ) -> tuple[np.ndarray, bool]:
        """The surcharged costs, and whether they give each class its `hits`: by default what the promise needs."""
        rows = self.witnesses(sample)
        probs = np.exp(outcome.log_probs[rows].astype(float))
        return surcharged(self.costs(agent), probs, sample.truth[rows], hits or self.hits_needed(sample))


def keeping(agent: Agent, stretch: float | None, decision: np.ndarray | None) -> Agent:
    agent = agent if stretch is None else stretched(agent, stretch)
    return agent if decision is None else decided(agent, decision)


def decided(agent: Agent, decision: np.ndarray) -> Agent:
    return agent.replace(decision=jnp.asarray(np.float32(decision)))


def surcharged(costs: np.ndarray, probs: np.ndarray, y: np.ndarray, hits: dict[int, int]) -> tuple[np.ndarray, bool]:
    """`costs` with the least surcharges under which each class has its `hits`, and whether all of them do."""
    raised = costs.copy()
    for _ in range(_SURCHARGE_ROUNDS):
        short = [k for k, count in hits.items() if ((probs[y == k] @ raised).argmin(1) == k).sum() < count]
        if not short:
            return raised, True
        for k in short:
            others = np.arange(costs.shape[1]) != k
            risks = probs[y == k] @ raised
            gaps = risks[:, k] * (1 + _MARGIN) - risks[:, others].min(1) + 1e-12
            needed = np.sort(gaps / np.maximum(probs[y == k, k], 1e-20))[hits[k] - 1]
            raised[k, others] = np.minimum(raised[k, others] + max(needed, 0), 1e30)
    return raised, False


Promise = Coverage | RecallFloor
