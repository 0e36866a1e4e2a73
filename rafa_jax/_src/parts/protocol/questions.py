"""The questions that a flowchart may ask of a table: is a number above a round one, is a category among these."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy

from rafa_jax._src.data.microaggregation import LEAST_SUMMARY_ROWS
from rafa_jax._src.data.tables.columns import CategoryColumn, Column, NumberColumn

_DIGITS = 2
_MOST_CUTS = 128


class Question(NamedTuple):
    """`low` marks the bins of the column at `place` that take the first branch. `fuss` counts its extra digits."""

    place: int
    low: tuple[bool, ...]
    fuss: int


def round_cuts(column: NumberColumn, encoded: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rising round numbers that part these values in different ways, and the extra digits of each."""
    encoded = np.sort(encoded[~np.isnan(encoded)])
    width = column.usual[1] - column.usual[0] or np.ptp(column.knots) or 1.0
    values = column.decode(np.unique(encoded[:: len(encoded) // 2000 + 1]).astype(float))
    values, width = values[np.isfinite(values)], np.clip(width, 1e-290, 1e300)
    sizes = np.floor(np.log10(np.clip(np.abs(values), 1e-4 * width, width)))  # A body temperature needs three digits.
    fusses: dict[float, int] = {}
    for fuss in range(_DIGITS)[::-1]:
        for power in np.unique(sizes - fuss).astype(int).tolist():
            steps = values[sizes - fuss == power] / 10.0**power
            multiples = np.unique([np.floor(steps), np.ceil(steps)]).tolist()
            fusses |= {float(f"{int(multiple)}e{power}"): fuss for multiple in multiples}
    cuts = np.array(sorted(fusses, key=lambda cut: (fusses[cut], abs(cut))))
    below = np.searchsorted(encoded, column.edges(cuts), "right")
    usable = (below > 0) & (below < len(encoded))
    cuts, below = cuts[usable], below[usable]
    if len(np.unique(below)) > _MOST_CUTS:  # The tails, where rare classes lie, keep finer steps.
        below = (np.arccos(1 - 2 * below / len(encoded)) / math.pi * _MOST_CUTS).astype(int)
    cuts = cuts[np.unique(below, return_index=True)[1]]
    return cuts, np.array([fusses[cut] for cut in cuts.tolist()], int)


class Lineup(NamedTuple):
    """A way to part some rows for each position: the bins up to it in `order` are low, and the blanks or not.

    A category that none of the rows has is -1.
    """

    order: np.ndarray
    blank_is_low: np.ndarray


class Splits(NamedTuple):
    """What each position of a `lineup` does.

    Attributes:
      low, high: `(bins, quantities)`, the sums on each side.
      allowed: Whether both sides have enough rows.
    """

    lineup: Lineup
    low: np.ndarray
    high: np.ndarray
    allowed: np.ndarray


def _contrast(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """How far apart the means of two sides are, from their counts and sums. The last of several is left out."""
    means = [side[:, 1 : max(2, side.shape[1] - 1)] / np.maximum(side[:, :1], 1) for side in (low, high)]
    return np.abs(means[0] - means[1]).sum(1)


class Questions:
    """Some `columns` of the rows `x`, in bins. A column's last bin holds its blanks, and any unknown category.

    Unless blanks are `informative`, they go where most rows go, and no question may owe most of its contrast to them.
    """

    def __init__(self, columns: Sequence[Column], x: np.ndarray, informative: Sequence[bool]) -> None:
        self.cuts: list[np.ndarray | None] = []
        self._columns = columns
        fusses = []
        for column, values in zip(columns, x.T, strict=True):
            if isinstance(column, CategoryColumn):
                self.cuts.append(None)
                fusses.append(np.zeros(len(column.categories) + 1, int))
            else:
                cuts, fuss = round_cuts(column, values)
                self.cuts.append(cuts)
                fusses.append(np.append(fuss, [0, 0]))
        sizes = list(map(len, fusses))
        self.fuss = np.concatenate(fusses)
        self.starts = np.cumsum([0, *sizes])
        self.place = np.repeat(np.arange(len(sizes)), sizes)
        self.bins = self.binned(x)
        self._is_blank = np.isin(np.arange(len(self.place)), self.starts[1:] - 1)
        self._is_category = np.array([cuts is None for cuts in self.cuts])[self.place] & ~self._is_blank
        self._informative = np.array(informative)[self.place]

    def binned(self, x: np.ndarray) -> np.ndarray:
        bins = np.empty(x.shape, np.int32)
        for place, (column, cuts) in enumerate(zip(self._columns, self.cuts, strict=True)):
            values = x[:, place]
            if isinstance(column, NumberColumn) and cuts is not None:
                values = np.searchsorted(column.edges(cuts), values)
            bins[:, place] = np.where(np.isnan(x[:, place]), np.diff(self.starts)[place] - 1, values)
        return bins

    def splits(self, rows: np.ndarray, quantities: np.ndarray) -> Splits:
        """`quantities` has a row for each of `rows`. Categories are lined up by the mean of its last column."""
        cells = (self.bins[rows] + self.starts[:-1]).ravel()
        members = scipy.sparse.csc_array(
            (np.ones(len(cells)), cells, np.arange(len(rows) + 1) * len(self.cuts)), (len(self.place), len(rows))
        )
        sums = members @ np.column_stack([np.ones(len(rows)), quantities])
        blanks = sums[self._is_blank][self.place]
        present = sums[: self.starts[1]].sum(0) - blanks
        order = np.arange(len(sums))
        if self._is_category.any():
            rank = np.where(self._is_category, sums[:, -1] / np.maximum(sums[:, 0], 1), 0)
            order = np.lexsort((rank, self._is_blank, self.place))
        low = np.cumsum(sums[order], 0)
        low -= np.vstack([np.zeros(low.shape[1]), low])[self.starts[self.place]]
        high = present - low
        fewest = np.minimum(low[:, 0], high[:, 0])
        to_low = low[:, 0] >= high[:, 0]
        if self._informative.any():
            means = [side[:, -1] / np.maximum(side[:, 0], 1) for side in (low, high, blanks)]
            alike = (np.abs(means[0] - means[2]) < np.abs(means[1] - means[2])) & (high[:, 0] > 0)
            to_low = np.where(self._informative & (blanks[:, 0] > 0), alike, to_low)
        by_values = _contrast(low, high)
        low += blanks * to_low[:, None]
        high += blanks * ~to_low[:, None]
        fewest = np.where(self._informative, np.minimum(low[:, 0], high[:, 0]), fewest)
        absent = self._is_category & (sums[order, 0] == 0)
        allowed = (fewest >= LEAST_SUMMARY_ROWS) & ~self._is_blank & ~absent
        allowed &= self._informative | (by_values >= _contrast(low, high) / 2)
        return Splits(Lineup(np.where(absent, -1, order), to_low), low[:, 1:], high[:, 1:], allowed)

    def question(self, lineup: Lineup, position: int) -> Question:
        """A category that none of the rows has goes with the blanks."""
        place = int(self.place[position])
        start, stop = self.starts[place : place + 2]
        bins = lineup.order[start : stop - 1]
        low = np.full(stop - start, lineup.blank_is_low[position])
        low[bins[bins >= 0] - start] = (np.arange(start, stop - 1) <= position)[bins >= 0]
        return Question(place, tuple(low.tolist()), int(self.fuss[position]))

    def is_low(self, question: Question, rows: np.ndarray) -> np.ndarray:
        return np.array(question.low)[self.bins[rows, question.place]]
