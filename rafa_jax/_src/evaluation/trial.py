"""The rows and rules of an evaluation, and how each row fares under them."""

import dataclasses
from typing import Any, Literal, NamedTuple

import numpy as np

from rafa_jax._src.core import money, rounds
from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.outcome import Outcome
from rafa_jax._src.core.sharding import Devices
from rafa_jax._src.data.rules import Rules
from rafa_jax._src.data.schema import Label
from rafa_jax._src.data.tables.unordered import priced_features
from rafa_jax._src.evaluation import metrics
from rafa_jax._src.evaluation.metrics import Figures

MOST_BASELINE_ROWS = 10_000
Given = Any  # Rows or labels in any form that `fit` takes.
Measure = Literal["spent", "accuracy", "mae", "coverage", "total_cost", "waits", "auroc"]


@dataclasses.dataclass(frozen=True)
class Trial:
    """Encoded rows, each set beside what the user gave, which an error about a cell quotes.

    Attributes:
      truth: Each row's class index, or its numeric target.
      rules: Those at each of the `budgets`.
      subgroups: For each column asked for, the rows of each of its groups.
      groups: A number for each row, if some belong together. Intervals then count groups.
      recorded: If `x` holds drawn results for tests that were not ordered, the same rows and strangers without.
      target: The name of the label's column, if it has one.
      notices: Those of reading the rows.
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
    target: Label = None
    notices: tuple[str, ...] = ()

    @property
    def sample(self) -> np.ndarray:
        """The rows on which the baselines get their curves, and the panel its length."""
        return np.sort(np.random.default_rng(0).permutation(len(self.x))[:MOST_BASELINE_ROWS])

    def for_baselines(self, rows: np.ndarray | slice = slice(None)) -> "Trial":
        """A cell that the model never asked for may be unreadable, and a baseline then finds it blank."""
        x = self.x[rows]
        x = x if x.dtype == np.uint8 else np.where(np.isinf(x), np.nan, x)
        groups = None if self.groups is None else self.groups[rows]
        return dataclasses.replace(self, x=x, truth=self.truth[rows], subgroups={}, groups=groups, recorded=None)

    def scores(self, agent: Agent, outcome: Outcome, point: int = -1) -> "Scores":
        """At one `point` of the budgets. Every policy's mistakes are priced here, by the trial's error cost."""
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
        prices = agent.prices
        spent = money.in_currency(outcome.spent, prices.unit)
        most_bill = min(self.budgets[point], money.one_in_currency(prices.total, prices.unit))
        mistake = 0.0
        if error_cost is not None:
            # An answer may be priced so high that it is never given, and a test so high that it is never bought.
            mistake = float(np.max(error_cost if agent.bins else np.array(error_cost)[:, np.unique(answer)]))
            most_bill = min(most_bill, spent.max() + mistake * (quality.max() if agent.bins else 1))
        waits = None
        most_waits = self.rules[-1].rounds or 0
        if most_waits and outcome.order.size:
            priced = (outcome.order >= 0) & prices.mask(priced_features(prices).tolist())[outcome.order]
            waits = np.where(priced, rounds.of_purchases(prices, outcome.order, outcome.round) + 1, 0).max(1)
        return Scores(
            truth=self.truth,
            answer=answer,
            log_probs=outcome.log_probs,
            interval=interval,
            covered=covered,
            spent=spent,
            quality=quality,
            total_cost=None if mistakes is None else spent + mistakes,
            order=outcome.order,
            limits=Limits(max(most_bill, spent.max()), mistake, quality, most_waits),
            waits=waits,
            groups=self.groups,
            referred=answer >= outcome.log_probs.shape[1] if self.rules[-1].answers else None,
        )


class Limits(NamedTuple):
    """How bad a row can be, which a few rows do not show: the highest `bill`, the dearest `mistake`, the most `waits`.

    For a numeric target, that is the cost of one unit, and the `errors` of all the rows show how many units it can be.
    """

    bill: float
    mistake: float
    errors: np.ndarray
    waits: int = 0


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
    limits: Limits
    groups: np.ndarray | None = None
    referred: np.ndarray | None = None
    waits: np.ndarray | None = None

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
        known = {"spent": self.spent, "total_cost": self.total_cost, "coverage": self.covered, "waits": self.waits}
        values = self.quality if measure == self.quality_name else known[measure]
        assert values is not None
        return values

    def mean(self, measure: Measure) -> float:
        if measure == "auroc":
            return metrics.class_auroc(self.truth, np.exp(self.log_probs))[0]
        return float(self.by_row(measure).mean())

    def figures(self, measure: Measure, name: str | None = None) -> Figures:
        """The mean with its interval."""
        error = metrics.ceiling(self.quality, self.limits.errors) if self.is_numeric else 1.0
        return metrics.mean(name or measure, self.by_row(measure), self.groups, (0, self._most(measure, error)))

    def less(self, other: "Scores", measure: Measure, name: str) -> Figures:
        """The mean by which these rows exceed the same rows under an `other` policy, with its interval."""
        error = 1.0
        if self.is_numeric:
            error = metrics.ceiling(abs(self.quality - other.quality), abs(self.limits.errors - other.limits.errors))
        bounds = -other._most(measure, error), self._most(measure, error)
        return metrics.mean(name, self.by_row(measure).astype(float) - other.by_row(measure), self.groups, bounds)

    def _most(self, measure: Measure, error: float) -> float:
        bill, mistake, _, waits = self.limits
        return {"spent": bill, "waits": waits, "mae": error, "total_cost": bill + mistake * error}.get(measure, 1.0)

    def take(self, rows: np.ndarray) -> "Scores":
        taken = {name: field[rows] for name, field in vars(self).items() if isinstance(field, np.ndarray)}
        return dataclasses.replace(self, **taken)
