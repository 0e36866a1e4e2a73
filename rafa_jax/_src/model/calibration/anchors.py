"""What a model keeps in place of the real rows that calibrated it.

An anchor is what those rows showed under one set of stopping rules. Under other rules, synthetic rows are played, and
the nearest anchor says by how much real rows would differ.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from rafa_jax._src.data.rules import Rules
from rafa_jax._src.data.schema import Label, Record
from rafa_jax._src.detector.summaries import Summaries

Known = tuple[int, ...]  # Rising indices of features that are at hand, beyond those of training.

MOST_REMEMBERED = 1024  # Sets of rules whose results a model caches.
_OTHER_CELLS_MARGIN = 0.15


@dataclasses.dataclass(frozen=True, eq=False)
class Choice(Record):
    """Who buys: the `trained` policy, a `planner` with some `optimism`, or a `panel` of the features in `order`."""

    kind: str = "trained"
    optimism: float = 0.0
    order: tuple[int, ...] = ()


@dataclasses.dataclass(frozen=True, eq=False)
class Anchor(Record):
    """The calibration under one set of rules.

    Attributes:
      exact: Whether it still describes the model, which it does until the prices or the policy change.
      seen: `(columns,)`, the share of the synthetic rows that saw each. The nearest anchor by this serves other rules.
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
    seen: np.ndarray
    choice: Choice | None = None
    stretch: float | None = None
    decision: np.ndarray | None = None
    recalls: np.ndarray | None = None
    thresholds: np.ndarray | None = None
    shifts: np.ndarray | None = None
    gap_shifts: np.ndarray | None = None

    @property
    def cells(self) -> float:
        return float(self.seen.sum())

    def likeness(self, seen: np.ndarray) -> float:
        """From 0 if other rules show other cells, to 1 if they show the same."""
        return float((np.minimum(self.seen, seen).sum() + 1e-9) / (np.maximum(self.seen, seen).sum() + 1e-9))


@dataclasses.dataclass(frozen=True, eq=False)
class Calibration(Record):
    """It holds no row.

    Attributes:
      anchors: The first is that of the model's own rules.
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

    def nearest(self, seen: np.ndarray) -> Anchor:
        return max(self.anchors, key=lambda anchor: anchor.likeness(seen))

    def shifts(self, seen: np.ndarray, steps: np.ndarray | None = None) -> np.ndarray:
        """What to add to the thresholds of synthetic rows: `(answers,)` for finished cases, or at each of `steps`.

        How far they are from real rows depends on the cells seen. So the less alike the nearest anchor is, the more
        the largest shift of all takes the place of its own. None is negative: many cases may tie at a threshold.
        """
        nearest = self.nearest(seen) if steps is None else self.anchors[0]
        assert nearest.shifts is not None
        own = nearest.shifts[-1 if steps is None else np.minimum(steps, len(nearest.shifts) - 1)]
        largest = np.zeros(own.shape[-1])
        for anchor in self.anchors:
            if anchor.cells and anchor.shifts is not None and anchor.shifts.shape[1] == len(largest):
                largest = np.maximum(largest, anchor.shifts.max(0))
        own = own.clip(0)
        return own + (1 - nearest.likeness(seen)) * (largest - own).clip(0)

    def stretch(self, cells: float, along_anchors: bool) -> float:
        """Of the interval, for cases that see so many `cells`.

        If they go `along_anchors`, and only end elsewhere, it is the wider of those on either side. If they see other
        cells, where less was learnt of the errors, it is more than the widest of all.
        """
        alike = [anchor for anchor in self.anchors if anchor.cells > 0]
        if along_anchors or not cells or not alike:
            return max(anchor.stretch or 0.0 for anchor in self.around(cells))
        widest = max(anchor.stretch or 0.0 for anchor in alike)
        return widest + _OTHER_CELLS_MARGIN * abs(widest)

    def around(self, cells: float) -> list[Anchor]:
        """The nearest on each side."""
        alike = [anchor for anchor in self.anchors if anchor.cells > 0 and cells > 0]
        below = sorted((anchor for anchor in alike if anchor.cells <= cells), key=lambda anchor: -anchor.cells)
        above = sorted((anchor for anchor in alike if anchor.cells >= cells), key=lambda anchor: anchor.cells)
        return below[:1] + above[:1] or [min(self.anchors, key=lambda anchor: abs(anchor.cells - cells))]


def _inexact(anchors: Sequence[Anchor]) -> tuple[Anchor, ...]:
    return tuple(dataclasses.replace(anchor, exact=False) for anchor in anchors)
