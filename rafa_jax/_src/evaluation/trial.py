"""The rows and rules of an evaluation, and how each row fares under them."""

import dataclasses
from typing import Any, Literal

import numpy as np

from rafa_jax._src.core import money
from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.outcome import Outcome
from rafa_jax._src.core.sharding import Devices
from rafa_jax._src.data.rules import Rules
from rafa_jax._src.evaluation import metrics

_MOST_BASELINE_ROWS = 10_000
Given = Any  # Rows or labels in any form that `fit` takes.
Measure = Literal["spent", "accuracy", "mae", "coverage", "total_cost", "auroc"]


@dataclasses.dataclass(frozen=True)
class Trial:
    """Encoded rows, each set beside what the user gave, which an error about a cell quotes.

    Attributes:
      truth: Each row's class index, or its numeric target.
      rules: Those at each of the `budgets`.
      subgroups: For each column asked for, the rows of each of its groups.
      groups: A number for each row, if some belong together. Intervals then count groups.
      recorded: If `x` holds drawn results for tests that were not ordered, the same rows and strangers without.
    """

    x: np.ndarray
    truth: np.ndarray
    given: Given
    budgets: list[float]
    rules: list[Rules]
    devices: Devices
    seeds: range = range(1)
    strangers: dict[str, tuple[np.ndarray, Given]] = dataclasses.field(default_factory=dict)
    subgroups: dict[str, dict[str, np.ndarray]] = dataclasses.field(default_factory=dict)
    groups: np.ndarray | None = None
    recorded: "Trial | None" = None

    @property
    def sample(self) -> np.ndarray:
        """The rows that the baselines are run on."""
        return np.sort(np.random.default_rng(0).permutation(len(self.x))[:_MOST_BASELINE_ROWS])

    def for_baselines(self) -> "Trial":
        """A cell that the model never asked for may be unreadable, and a baseline then finds it blank."""
        sample = self.sample
        x = self.x[sample]
        x = x if x.dtype == np.uint8 else np.where(np.isinf(x), np.nan, x)
        groups = None if self.groups is None else self.groups[sample]
        return dataclasses.replace(self, x=x, truth=self.truth[sample], subgroups={}, groups=groups, recorded=None)

    def scores(self, agent: Agent, outcome: Outcome) -> "Scores":
        """Every policy's mistakes are priced here, by the trial's error cost."""
        error_cost = self.rules[-1].error_cost
        if agent.bins is None:
            answer = outcome.prediction
            interval = covered = None
            quality = answer == self.truth
            mistakes = None if error_cost is None else np.array(error_cost)[self.truth, answer]
        else:
            answer, *ends = (outcome.estimate.astype(float) + agent.bins.origin).T
            interval = np.transpose(ends)
            slack = 1e-6 * np.abs(self.truth - agent.bins.origin)  # The ends are float32, and often equal a target.
            covered = (ends[0] - slack <= self.truth) & (self.truth <= ends[1] + slack)
            quality = np.abs(answer - self.truth)
            mistakes = None if error_cost is None else np.array(error_cost) * quality
        spent = money.in_currency(outcome.spent, agent.prices.unit)
        total_cost = None if mistakes is None else spent + mistakes
        return Scores(
            self.truth,
            answer,
            outcome.log_probs,
            interval,
            covered,
            spent,
            quality,
            total_cost,
            outcome.order,
            self.groups,
        )


@dataclasses.dataclass(frozen=True)
class Scores:
    """One entry for each row. `quality` says whether a class is right, or is a number's absolute error."""

    truth: np.ndarray
    answer: np.ndarray
    log_probs: np.ndarray
    interval: np.ndarray | None
    covered: np.ndarray | None
    spent: np.ndarray
    quality: np.ndarray
    total_cost: np.ndarray | None
    order: np.ndarray
    groups: np.ndarray | None = None

    @property
    def is_numeric(self) -> bool:
        return self.interval is not None

    @property
    def quality_name(self) -> Measure:
        return "mae" if self.is_numeric else "accuracy"

    @property
    def error(self) -> float:
        """The mean, of which less is better for either kind of target."""
        return float(self.quality.mean() if self.is_numeric else 1 - self.quality.mean())

    def by_row(self, measure: Measure) -> np.ndarray:
        known = {"spent": self.spent, "total_cost": self.total_cost, "coverage": self.covered}
        values = self.quality if measure == self.quality_name else known[measure]
        assert values is not None
        return values

    def mean(self, measure: Measure) -> float:
        if measure == "auroc":
            return metrics.class_auroc(self.truth, np.exp(self.log_probs))[0]
        return float(self.by_row(measure).mean())

    def take(self, rows: np.ndarray) -> "Scores":
        return Scores(**{name: None if field is None else field[rows] for name, field in vars(self).items()})  # type: ignore[arg-type]
