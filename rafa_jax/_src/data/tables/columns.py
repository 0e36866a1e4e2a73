"""How one column of a table is encoded."""

import dataclasses
import functools
import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
import scipy

from rafa_jax._src.core.types import later
from rafa_jax._src.data.microaggregation import LEAST_SUMMARY_ROWS
from rafa_jax._src.data.schema import Label, Record
from rafa_jax._src.data.tables.cells import as_text, plain
from rafa_jax._src.data.tables.frames import Counts, find_columns, listed
from rafa_jax._src.data.tables.spellings import Vocabulary
from rafa_jax._src.support.errors import notice

MOST_CATEGORIES = 63
_OUTLYING_WIDTHS = 5
_OUTLYING_LOG_SHARE = 0.3
_MOST_OUTLIERS = 0.02
_KNOTS = 128
_FAR_WIDTHS = 0.5
_FAR_BELOW_LEAST = 1.5
_FAR_FROM_USUAL = 3
_CHANCE_PATTERN = 0.005


def _most_outliers(rows: int) -> int:
    """At each end of a column."""
    return max(3, int(_MOST_OUTLIERS * rows))


def _without_outliers(ordered: np.ndarray) -> np.ndarray:
    """Drops the few values at either end that lie several times the range of the others beyond them."""
    few = _most_outliers(len(ordered))
    if len(np.unique(ordered[few:-few])) < 10:
        return ordered
    gaps = np.diff(ordered / 2)
    highest = np.arange(len(ordered) - 1 - few, len(ordered) - 1)
    ends = highest[gaps[highest] / _OUTLYING_WIDTHS > ordered[highest] / 2 - ordered[few] / 2]
    if len(positive := ordered[ordered > 0]) > 2 * few:  # A skewed column spans many factors, and so do its gaps.
        steps = np.log(ordered[ends + 1]) - np.log(ordered[ends])
        ends = ends[steps > _OUTLYING_LOG_SHARE * (np.log(ordered[ends]) - np.log(positive[few]))]
    ordered = ordered[: ends.min(initial=len(ordered)) + 1]
    starts = np.flatnonzero(gaps[:few] / _OUTLYING_WIDTHS > ordered[-1] / 2 - ordered[1 : few + 1] / 2)
    return ordered[starts.max(initial=-1) + 1 :]


def _single(numbers: np.ndarray | float) -> np.ndarray:
    return np.clip(numbers, -3e38, 3e38).astype(np.float32)


def _knots(ordered: np.ndarray) -> np.ndarray:
    """Means of runs of five values, or a value that five rows share, so that no knot is one row's own."""
    if np.isin(ordered, (0, 1)).all():
        return np.unique(ordered)
    runs = max(len(ordered) // LEAST_SUMMARY_ROWS, 1)
    bounds = np.linspace(0, len(ordered), runs + 1).round().astype(int)
    chosen = np.unique(np.linspace(0, runs - 1, _KNOTS).round().astype(int))
    starts, stops = bounds[chosen], bounds[chosen + 1]
    means = np.add.reduceat(ordered / np.repeat(np.diff(bounds), np.diff(bounds)), bounds[:-1])[chosen]
    middles = np.where(
        chosen == 0, ordered[0], np.where(chosen == runs - 1, ordered[-1], ordered[(starts + stops) // 2])
    )
    sharing = np.searchsorted(ordered, middles, "right") - np.searchsorted(ordered, middles, "left")
    return np.unique(
        np.where(sharing >= LEAST_SUMMARY_ROWS, middles, np.clip(means, ordered[starts], ordered[stops - 1]))
    )


@dataclasses.dataclass(frozen=True, eq=False)
class NumberColumn(Record):
    """A rising map through `knots` to `scores`, half rank and half standard score, which tames skew but keeps gaps.

    Attributes:
      usual: The 1st and 99th percentiles.
      cuts: A protocol's thresholds. No number crosses one by being rounded to float32.
    """

    name: Label
    knots: np.ndarray
    scores: np.ndarray
    usual: tuple[float, float]
    cuts: tuple[float, ...] | None = later(None)

    @classmethod
    def fit(cls, name: Label, values: np.ndarray) -> "NumberColumn":
        values = np.sort(values[np.isfinite(values)]) if np.isfinite(values).any() else np.zeros(1)
        values = _without_outliers(values)
        knots = _knots(values)
        rank = (np.searchsorted(values, knots, "left") + np.searchsorted(values, knots, "right")) / (2 * len(values))
        scale = np.abs(values).max() or 1.0
        standard = np.clip((knots / scale - np.mean(values / scale)) / (np.std(values / scale) or 1.0), -4, 4)
        usual = values[np.round(np.array([0.01, 0.99]) * (len(values) - 1)).astype(int)]
        low, high = np.clip(usual, knots[0], knots[-1]).tolist()
        return cls(name, knots, (scipy.special.ndtri(rank) + standard) / 2, (low, high))

    @property
    def is_flag(self) -> bool:
        return len(self.knots) == 2 and self.knots.tolist() == [0, 1]

    @property
    def _width(self) -> float:
        return self.knots[-1] - self.knots[0] or abs(self.knots[-1]) or 1.0

    def beyond(self, numbers: np.ndarray | float) -> np.ndarray:
        """How far outside the training range, in widths of that range; negative below it."""
        return (numbers - np.clip(numbers, self.knots[0], self.knots[-1])) / self._width

    def is_plausible(self, numbers: np.ndarray) -> np.ndarray:
        """Whether numbers have the order of magnitude of those in training."""
        sizes = np.abs(self.knots[self.knots != 0])
        return (np.abs(numbers) * 3 >= sizes.min(initial=np.inf)) & (np.abs(numbers) / 3 <= sizes.max(initial=0))

    def is_far(self, number: float) -> bool:
        """A skewed column is wide, so a value in other units can lie close to its range; its ratio gives it away."""
        low, high = self.usual
        too_small = low > 0 and number < max(self.knots[0] / _FAR_BELOW_LEAST, low / _FAR_FROM_USUAL)
        too_large = 0 <= low < high and number > high * _FAR_FROM_USUAL
        return bool(too_small or too_large or abs(self.beyond(number)) > _FAR_WIDTHS)

    def encode(self, numbers: np.ndarray) -> np.ndarray:
        encoded = np.interp(numbers, self.knots, self.scores)
        outside = (numbers < self.knots[0]) | (numbers > self.knots[-1])
        if outside.any():
            with np.errstate(over="ignore"):
                encoded[outside] += np.clip(2 * self.beyond(numbers[outside]), -50, 50)
            encoded[np.isinf(numbers)] = np.inf
        # With a single knot, `interp` gives its score even for NaN.
        return encoded if len(self.knots) > 1 else np.where(np.isnan(numbers), np.nan, encoded)

    def edges(self, cuts: np.ndarray) -> np.ndarray:
        """The highest float32 codes of the numbers up to each of `cuts`."""
        return self.encode(np.maximum(cuts, _single(cuts))).astype(np.float32)

    @functools.cached_property
    def partings(self) -> list[tuple[float, np.float32, np.float32]]:
        """Each of its `cuts`, with the highest code up to it and the lowest above it."""
        edges = self.edges(np.array(self.cuts or (), float))
        above = edges + np.maximum(np.abs(np.spacing(edges)), np.float32(1e-30))  # XLA takes less than that for 0.
        return list(zip(self.cuts or (), edges, above, strict=True))

    def parted(self, numbers: np.ndarray, single: bool) -> np.ndarray:
        """Encoded, each on its side of the `cuts`. Among `single` precision numbers, a cut is rounded as they were."""
        encoded = self.encode(numbers)
        for cut, edge, above in self.partings:
            is_above = numbers > (max(cut, float(_single(cut))) if single else cut)
            encoded = np.where(is_above, np.maximum(encoded, above), np.minimum(encoded, edge))
        return encoded

    def decode(self, encoded: np.ndarray) -> np.ndarray:
        outside = encoded - np.clip(encoded, self.scores[0], self.scores[-1])
        return np.interp(encoded, self.scores, self.knots) + outside / 2 * self._width

    def describe(self) -> str:
        return "0 or 1" if self.is_flag else f"usually {self.rounded(self.usual[0])} to {self.rounded(self.usual[1])}"

    def rounded(self, number: float) -> str:
        """To three digits, or as many as a column needs whose values lie close together."""
        width = self.usual[1] - self.usual[0] or self._width
        if abs(number) < 1e-6 * width:
            return "0"
        digits = 3 + max(0, math.floor(math.log10(abs(number))) - math.floor(math.log10(width)))
        return f"{float(f'{number:.{digits}g}'):.15g}"


@dataclasses.dataclass(frozen=True, eq=False)
class CategoryColumn(Record):
    """Codes in the order of `categories`, the commonest first; one more stands for everything else.

    Attributes:
      open_ended: Whether other categories were common in training, so that a new one is no surprise.
      exact: Whether text must be written as in training, letter case included.
      spellings: Other ways in which training wrote the categories.
    """

    name: Label
    categories: tuple[str, ...]
    open_ended: bool
    exact: bool = later(False)
    spellings: tuple[str, ...] | None = later(None)

    @classmethod
    def fit(cls, name: Label, counts: Counts, rows: int, exact: bool) -> "CategoryColumn":
        # A category seen once is treated as unseen, which teaches the model what to do with new ones.
        kept = [(text, count) for text, count in counts if count > 1][:MOST_CATEGORIES]
        others = sum(count for _, count in counts) - sum(count for _, count in kept)
        return cls(name, tuple(as_text(text) for text, _ in kept), others > max(2, 0.02 * rows), exact)

    @functools.cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.categories, self.exact, yes_no=True)

    def spelt_as(self, values: Counts) -> "CategoryColumn":
        texts = {as_text(value) for value, _ in values if isinstance(value, str)} - set(self.categories)
        others = sorted(text for text in texts if self.vocabulary.find(text) is not None)
        return dataclasses.replace(self, spellings=tuple(others) or None)

    def decode(self, encoded: np.ndarray) -> np.ndarray:
        codes = np.clip(np.round(encoded), 0, max(len(self.categories) - 1, 0))
        return np.array([*self.categories, None], object)[np.nan_to_num(codes, nan=-1).astype(int)]

    def describe(self) -> str:
        return ", ".join(self.categories)


Column = NumberColumn | CategoryColumn


def doubt(column: Column, encoded: float) -> str | None:
    """Why an answer that can be read deserves a second look."""
    if isinstance(column, CategoryColumn):
        return "was not seen in training" if encoded == len(column.categories) else None
    return "is far outside the usual range" if column.is_far(column.decode(np.array([encoded])).item()) else None


def blank_typos(
    columns: Sequence[Column], x: np.ndarray, truth: np.ndarray, numeric: bool, table: pd.DataFrame
) -> None:
    """Blanks, in place, a few values of `x` far beyond all others of their column, unless the target explains them.

    They would teach the alarm that absurd is ordinary.
    """
    for j, column in enumerate(columns):
        if not isinstance(column, NumberColumn) or len(column.knots) < 4:
            continue
        rows = np.flatnonzero(np.abs(column.beyond(column.decode(x[:, j]))) > _OUTLYING_WIDTHS)
        if 0 < len(rows) <= 2 * _most_outliers(len(x)) and not _are_explained(rows, truth, numeric):
            x[rows, j] = np.nan
            cells = table[find_columns(table, [column.name])[0]].iloc[rows]
            texts = dict.fromkeys(as_text(plain(cell)) for cell in cells)
            notice(
                f"The column {column.name!r} holds {listed(list(texts), 5)}, far beyond all its other values. "
                f"{'That is taken for a typo' if len(rows) == 1 else 'Those are taken for typos'}, and so for blank.",
                kept=f"In the column {column.name!r}, values far beyond all others were taken for typos, and so for "
                f"blank: {len(rows):,} in all.",
            )


def _are_explained(rows: np.ndarray, truth: np.ndarray, numeric: bool) -> bool:
    """Whether these rows gather in one class, as a rare disease's marker does, or at one end of a number."""
    if numeric:
        ranks = scipy.stats.rankdata(truth)[rows]
        return bool(min(ranks.max(), len(truth) + 1 - ranks.min()) <= 2 * len(rows) + _CHANCE_PATTERN * len(truth))
    counts = np.bincount(truth[rows], minlength=truth.max() + 1)
    return bool((scipy.stats.binom.sf(counts - 1, len(rows), np.bincount(truth) / len(truth)) < _CHANCE_PATTERN).any())
