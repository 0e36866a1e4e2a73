"""What a method is asked to solve: encoded rows, prices and stopping rules."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core.batch import run_episodes
from rafa_jax._src.core.bins import Bins
from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.policy import Policy
from rafa_jax._src.core.prices import Prices
from rafa_jax._src.core.surrogate import Surrogate
from rafa_jax._src.core.types import Cells, Layout, Rows, as_values
from rafa_jax._src.data.rules import Rules
from rafa_jax._src.data.sample import Sample
from rafa_jax._src.data.schema import ErrorCost, ImageSchema, Label, Schema
from rafa_jax._src.data.sketch import Sketch
from rafa_jax._src.support.errors import InputError
from rafa_jax._src.train.driver import Driver
from rafa_jax._src.train.sources import Augment, Episodes, Warp

if TYPE_CHECKING:
    from rafa_jax._src.model.calibration.promises import Promise

_SMALL_CELLS = 100_000
_LARGE_CELLS = 40_000_000
_SAMPLE_ROWS = 5000
_LARGE_SIDE = 16
_SIZE_STEP = 2**0.5


class Fold(NamedTuple):
    """An `agent` that trained on the rows `seen` and not on those `held`, both counted in `Problem.table`."""

    agent: Agent
    seen: np.ndarray
    held: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class Problem:
    """`rafa.fit` makes one from a user's data, and gives it to a method.

    Attributes:
      schema: How the user's values were encoded.
      prices: The features on offer.
      classes: The labels; `[None]` asks for reconstruction.
      train: Rows to learn from, in random order.
      validation: Rows for choosing among checkpoints and candidates.
      budgets: Rising amounts of money. A policy should serve them all, and the last is the model's own.
      calibration: Rows for the alarm's threshold alone; by default the validation rows serve.
      error_cost: As in `rafa.fit`.
      confidence: As in `rafa.fit`.
      false_alarm_rate: As in `rafa.fit`.
      groups: A number for each training row. Rows that share one belong in the same fold.
      class_counts: What the prior is taken from; by default the training rows.
      horizon: The agents' `horizon`; by default `steps`.
      bins: For a numeric target, the rising ranges that serve as its classes.
      train_values: The exact targets of the training rows, if they are numbers.
      validation_values: The same for the validation rows.
      tolerance: As in `rafa.fit`.
      validation_groups: As `groups`, for the validation rows.
      class_weights: If a rare class has more than its share of the rows, how many cases a row of each stands for.
      gaps: `(rows, features)` bool, the tests that the records had not ordered. The rows here hold drawn results.
      group_column: The name of the column that `groups` came from.
      promise: An interval's coverage, or floors on recall.
      reserved: The rows that will bear that out, which no method may train on.
      sketch: Of the rows, so that a report can tell when it is given them again.
      rounds: As in `rafa.fit`.
    """

    schema: Schema
    prices: Prices
    classes: Sequence[Label]
    train: Rows
    validation: Rows
    budgets: tuple[float, ...]
    calibration: np.ndarray | None = None
    error_cost: ErrorCost | None = None
    confidence: float | None = None
    false_alarm_rate: float = 0.05
    groups: np.ndarray | None = None
    class_counts: np.ndarray | None = None
    horizon: int | None = None
    bins: Bins | None = None
    train_values: np.ndarray | None = None
    validation_values: np.ndarray | None = None
    tolerance: float | None = None
    validation_groups: np.ndarray | None = None
    class_weights: np.ndarray | None = None
    gaps: np.ndarray | None = None
    group_column: Label = None
    promise: "Promise | None" = None
    reserved: Sample | None = None
    sketch: Sketch | None = None
    rounds: int | None = None

    @functools.cached_property
    def table(self) -> Sample:
        """The training rows and then the validation rows, with their exact targets, groups and weights."""
        x, y = map(np.concatenate, zip(self.train, self.validation, strict=True))
        own = np.arange(len(self.train.y)) if self.groups is None else self.groups
        others = self.validation_groups
        others = own.max() + 1 + np.arange(len(self.validation.y)) if others is None else others
        values = self.train_values, self.validation_values
        truth = y if values[0] is None or values[1] is None else np.append(values[0], values[1])
        return Sample(x, truth, np.append(own, others), self.weights_of(y))

    @property
    def whole(self) -> "Problem":
        """With every row of `table` for training."""
        table = self.table
        train = Rows(table.x, np.append(self.train.y, self.validation.y))
        values = None if self.train_values is None else table.truth
        return dataclasses.replace(self, train=train, groups=table.groups, train_values=values)

    def weights_of(self, y: np.ndarray) -> np.ndarray:
        return np.ones(len(y)) if self.class_weights is None else self.class_weights[y]

    @functools.cached_property
    def rules(self) -> Rules:
        stops = self.error_cost, self.confidence, self.tolerance
        rules = Rules.of(self.classes, self.budgets[-1], *stops, self.ordered, self.rounds)
        rules.check_mandatory(self.prices)
        return rules

    @property
    def ordered(self) -> bool:
        """Whether the classes are the ranges of a numeric target."""
        return self.bins is not None

    @property
    def reconstructs(self) -> bool:
        """Whether there is no target, so that the answer is the row itself."""
        return len(self.classes) == 1

    @functools.cached_property
    def layout(self) -> Layout:
        """The number of `columns`, the `categories` of each, and whether they are `pixels`."""
        return getattr(self.schema, "layout", Layout(self.prices.column_count))

    @property
    def image_shape(self) -> tuple[int, ...]:
        """`(height, width, channels)`. It raises `InputError` for a table."""
        if not isinstance(self.schema, ImageSchema):
            raise InputError("These settings need images, and the data are a table; choose others, or give images.")
        return self.schema.shape

    @property
    def patch(self) -> int:
        """The side in pixels of what a purchase reveals of an image; 1 for a table."""
        return getattr(self.schema, "patch", 1)

    @property
    def has_large_images(self) -> bool:
        """Whether neighbouring pixels are so alike that a shift by one changes little."""
        return self.layout.pixels and min(self.image_shape[:2]) >= _LARGE_SIDE

    @property
    def units(self) -> int:
        """The last budget, in the units of `prices`."""
        return self.prices.units(self.budgets[-1])

    @functools.cached_property
    def sample(self) -> np.ndarray:
        """Some training rows as float32."""
        return np.asarray(as_values(jnp.asarray(self.train.x[:_SAMPLE_ROWS])))

    @functools.cached_property
    def steps(self) -> int:
        """The length of an episode in training. Finding a blank takes a step too."""
        obtained = max(1 - 1.5 * float(np.isnan(self.sample).mean()), 0.1)
        return min(self.prices.features, math.ceil(self.prices.most_purchases(self.units) / obtained))

    @property
    def nominal_rows(self) -> int:
        """The training rows, to the nearest of a few numbers. Like tables then get like shapes, and share programs."""
        return round(_SIZE_STEP ** round(math.log(len(self.train.y), _SIZE_STEP)))

    def scaled(self, small: float, large: float, rows: tuple[int, int] | None = None) -> float:
        """The rule that sizes settings: a power law from the value for small data to that for large, flat beyond.

        The two ends are numbers of training `rows`; by default, as many cells as 1,500 small digits and as MNIST.
        """
        size = self.nominal_rows * (1 if rows else self.train.x.shape[1])
        ends = rows or (_SMALL_CELLS, _LARGE_CELLS)
        return float(f"{small * (large / small) ** np.interp(np.log(size), np.log(ends), [0, 1]):.2g}")

    def agent(self, surrogate: Surrogate, policy: Policy) -> Agent:
        """An agent with this problem's prices, prior and stopping rules. Only `in_rounds` makes it wait for results."""
        counts = (
            np.bincount(self.train.y, minlength=len(self.classes)) if self.class_counts is None else self.class_counts
        )
        log_prior = jnp.asarray(np.log((counts + 1e-9) / counts.sum()), jnp.float32)
        agent = Agent(self.prices, surrogate, policy, log_prior, self.horizon or self.steps, bins=self.bins)
        agent = self.rules.applied_to(agent).replace(rounds=None)
        if self.class_weights is None or agent.error_cost is None:
            return agent
        # A mistake counts for as many cases as its row stands for, so the best answers are those of use.
        weights = self.class_weights / np.average(self.class_weights, weights=counts)
        return agent.replace(error_cost=jnp.asarray(np.float32(np.asarray(agent.error_cost) * weights[:, None])))

    def in_rounds(self, agent: Agent) -> Agent:
        """The agent ordering its tests in `rounds`, as the model will."""
        return self.rules.in_rounds(agent)

    def in_use(self, agent: Agent) -> Agent:
        """For cases in which the classes have their true shares."""
        if self.class_weights is None:
            return agent
        shift = jnp.asarray(np.log(self.class_weights), jnp.float32)
        agent = agent.replace(prior_shift=shift, log_prior=jax.nn.log_softmax(agent.log_prior + shift))
        error_cost = self.rules.applied_to(agent).error_cost
        return agent.replace(error_cost=None if agent.error_cost is None else error_cost)

    def episodes(self, agent: Agent, augment: Augment | None = None) -> Episodes:
        """A source of `agent`'s episodes, each at one of `budgets`."""
        # A policy that ignores its budget always plays the longest; its shorter episodes are prefixes of that.
        budgets = self.budgets[-1:] if agent.policy.anytime else self.budgets
        return Episodes(agent, jnp.asarray([self.prices.units(b) for b in budgets]), self.steps, self.warp(augment))

    def answer_steps(self, policy: Policy) -> tuple[int, ...]:
        """Where each budget runs out for a policy that ignores its own; for any other, the answer comes at the end."""
        return tuple(self.prices.most_purchases(self.prices.units(b)) for b in self.budgets) if policy.anytime else ()

    def warp(self, augment: Augment | None) -> Warp:
        if augment is None or not self.layout.pixels:
            return Warp()
        return Warp(**augment.fields(), shape=self.image_shape)

    def purchases(self, driver: Driver, agent: Agent, x: np.ndarray) -> np.ndarray:
        """For each row, the columns that `agent` buys with the last budget, in order, padded with -1."""
        (outcome,) = run_episodes(driver.devices, agent, x, [self.units], detect=False)
        return outcome.seen_columns(self.prices)

    def trails(self, driver: Driver, agent: Agent, x: np.ndarray) -> Cells:
        """The same purchases with their values."""
        columns = self.purchases(driver, agent, x)[:, : self.steps * self.prices.columns.shape[1]]
        return trails_of(x, columns)


def trails_of(x: np.ndarray, columns: np.ndarray) -> Cells:
    """The cells of each row at its `columns`, which are padded with -1. In NumPy, so that nothing is compiled."""
    values = np.asarray(as_values(np.take_along_axis(x, columns.clip(0), 1)))
    present = (columns >= 0) & np.isfinite(values)
    return Cells(columns.clip(0).astype(np.int32), np.where(present, values, np.float32(0)), present)  # type: ignore[arg-type]
