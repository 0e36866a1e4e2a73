"""What real rows showed under some rules, which a model keeps in place of those rows."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from rafa_jax._src.model.rules import Rules
from rafa_jax._src.model.summaries import Summaries
from rafa_jax._src.schemas.base import Label, Record

Known = tuple[int, ...]  # Rising indices of features that are at hand, beyond those of training.


@dataclasses.dataclass(frozen=True, eq=False)
class Choice(Record):
    """Who buys: the `trained` policy, a `planner` with some `optimism`, or a `panel` of the features in `order`."""

    kind: str = "trained"
    optimism: float = 0.0
    order: tuple[int, ...] = ()


@dataclasses.dataclass(frozen=True, eq=False)
class Anchor(Record):
    """The calibration under one set of rules. Synthetic rows carry it over to others.

    Attributes:
      exact: Whether it still describes the model, which it does until the prices or the policy change.
      cells: How many the synthetic rows saw, on average. The nearest anchor by this serves other rules.
      choice: Of the policy, if the rows made one.
      stretch: Of a numeric target's interval.
      decision: Under a recall floor, the error cost that decides the answer.
      recalls: What the synthetic rows of each class then had.
      thresholds: `(steps + 1, answers)` of the alarm: for a case that is open after so many steps, and last for a
        finished one. Most anchors have only the last.
      shifts: Those less the thresholds of the synthetic rows.
      gap_shifts: `(answers,)`, added for a finished case that asked for a test that had not been ordered.
    """

    rules: Rules
    known: Known
    exact: bool
    cells: float
    choice: Choice | None = None
    stretch: float | None = None
    decision: np.ndarray | None = None
    recalls: np.ndarray | None = None
    thresholds: np.ndarray | None = None
    shifts: np.ndarray | None = None
    gap_shifts: np.ndarray | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Calibration(Record):
    """It holds no row.

    Attributes:
      baselines: The anchors of the baselines that have a detector, by name.
      groups: How many independent rows, or groups of rows, set the alarm's thresholds.
      group_column: The column of a labelled table that says which rows belong together.
      guarded: Whether a cheaper way of buying may take the policy's place under other rules.
      repriced: Whether the prices are no longer those of training.
    """

    summaries: Summaries
    anchors: tuple[Anchor, ...] = ()
    baselines: dict[str, tuple[Anchor, ...]] = dataclasses.field(default_factory=dict)
    groups: int = 0
    group_column: Label = None
    guarded: bool = True
    repriced: bool = False

    def carried(self, **changes: bool) -> "Calibration":
        """For a model that buys otherwise."""
        return dataclasses.replace(
            self,
            anchors=_inexact(self.anchors),
            baselines={name: _inexact(anchors) for name, anchors in self.baselines.items()},
            **changes,  # type: ignore[arg-type]
        )

    def of_baseline(self, name: str) -> "Calibration":
        return dataclasses.replace(self, anchors=self.baselines.get(name, _inexact(self.anchors)), guarded=False)

    def nearest(self, cells: float) -> Anchor:
        """One at which nothing was seen serves only its like."""
        return min(self.anchors, key=lambda anchor: ((anchor.cells > 0) != (cells > 0), abs(anchor.cells - cells)))

    def around(self, cells: float) -> list[Anchor]:
        """The nearest on each side."""
        alike = [anchor for anchor in self.anchors if anchor.cells > 0 and cells > 0]
        below = sorted((anchor for anchor in alike if anchor.cells <= cells), key=lambda anchor: -anchor.cells)
        above = sorted((anchor for anchor in alike if anchor.cells >= cells), key=lambda anchor: anchor.cells)
        return below[:1] + above[:1] or [self.nearest(cells)]


def _inexact(anchors: Sequence[Anchor]) -> tuple[Anchor, ...]:
    return tuple(dataclasses.replace(anchor, exact=False) for anchor in anchors)
