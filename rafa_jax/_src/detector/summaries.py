"""The summaries that a model keeps of its rows, and the synthetic rows that it draws from them."""

import dataclasses
import functools

import jax
import numpy as np

from rafa_jax._src.core.bins import Bins
from rafa_jax._src.core.types import Layout
from rafa_jax._src.data import microaggregation as summaries
from rafa_jax._src.data.microaggregation import LEAST_SUMMARY_ROWS
from rafa_jax._src.data.sample import Sample
from rafa_jax._src.data.schema import Record
from rafa_jax._src.detector.neighbours import Neighbours

_MOST_ROWS = 4000
_MOST_CELLS = 2_000_000
_MOST_LEVELS = 12
_NEAREST = 2
_USUAL_VARIANCE = 0.4
_LEAST_SHARE = 0.02
_FAR = 1000
USUAL_ROWS = 768
_PADDING = 128
_RARE_ROWS = 128
_MOST_RARE_ROWS = 768


@dataclasses.dataclass(frozen=True, eq=False)
class Summaries(Record):
    """Each describes five or more near rows, from as many groups.

    Attributes:
      centres: With `spreads` and `blanks`, as in `Cellwise`.
      labels: The commonest class of each.
      mass: How many rows of the table each stands for.
      ends: `(2, columns)`, the mean of each column's five least and five greatest values.
      levels: `(columns, 12)`, the values of a column that has so few; or else NaN.
      categorical: `(columns,)` bool.
      in_bytes: Whether the rows were `uint8`.
      emphasis: How much each column counted for nearness.
      factors: As `shared_factors` gives them.
    """

    centres: np.ndarray
    spreads: np.ndarray
    blanks: np.ndarray
    labels: np.ndarray
    mass: np.ndarray
    ends: np.ndarray
    levels: np.ndarray
    categorical: np.ndarray
    in_bytes: bool
    emphasis: np.ndarray | None
    factors: np.ndarray

    @classmethod
    def of(
        cls, layout: Layout, sample: Sample, bins: Bins | None = None, emphasis: np.ndarray | None = None
    ) -> "Summaries":
        """From rows in random order. `bins` give the classes of a numeric target."""
        sample = sample.at_most(min(_MOST_ROWS, max(_MOST_CELLS // layout.columns, 200)))
        x = sample.x
        y = sample.truth if bins is None else np.zeros(len(x), int)
        members = summaries.clusters(summaries.points_of(layout, x, emphasis), y, sample.groups)
        centres, spreads, blanks = found = summaries.summarise(layout, x, members)
        y = sample.truth if bins is None else bins.index(sample.truth)
        labels = np.array([y[rows[0]] if bins is None else np.median(y[rows]) for rows in members], np.int32)
        mass = np.array([sample.weights[rows].sum() for rows in members])
        if bins is None:
            mass *= (np.bincount(y, sample.weights) / np.maximum(np.bincount(labels, mass, y.max() + 1), 1e-9))[labels]
        ends, levels = zip(*map(_ends_and_levels, summaries.as_numbers(x).T), strict=True)
        return cls(
            centres.astype(np.float16 if layout.pixels else np.float32),
            spreads.astype(np.float16),
            blanks.astype(np.float16),
            labels,
            mass.astype(np.float32),
            np.array(ends, np.float32).T,
            np.array(levels, np.float32),
            summaries.is_category(layout),
            bool(x.dtype == np.uint8),
            emphasis,
            summaries.shared_factors(layout, x, members, found),
        )

    def neighbours(self, labelled: bool, count: int | None = None) -> Neighbours:
        """The centres, for the detector. Far ones are added, or some dropped for a `count`, to share a program."""
        count = count or -(-len(self.labels) // _PADDING) * _PADDING
        kept = np.random.default_rng(0).permutation(len(self.labels))[:count]
        spare = count - len(kept)
        rows = np.pad(self.centres[kept], ((0, spare), (0, 0)), constant_values=_FAR).T
        labels = jax.device_put(np.pad(self.labels[kept], (0, spare))) if labelled else None
        spreads = np.pad(self.spreads[kept], ((0, spare), (0, 0))).astype(np.float32)
        weights = _USUAL_VARIANCE / (_USUAL_VARIANCE + np.where(self.categorical, spreads, spreads**2))
        return Neighbours(
            jax.device_put(rows), jax.device_put(self.categorical), labels, _NEAREST, jax.device_put(weights.T)
        )

    @functools.cached_property
    def synthetic(self) -> Sample:
        """Rows that stand in for real ones. The first `USUAL_ROWS` are drawn alike; the rest add to rare classes."""
        rng = np.random.default_rng(0)
        shares = np.bincount(self.labels, self.mass) / self.mass.sum()
        rare = min(_RARE_ROWS, _MOST_RARE_ROWS // len(shares))
        extra = np.where(shares > 0, np.maximum(rare - USUAL_ROWS * shares, 0), 0).astype(int)
        picks = [_evenly(rng, self.mass, USUAL_ROWS)]
        picks += [_evenly(rng, self.mass * (self.labels == k), extra[k]) for k in np.flatnonzero(extra)]
        picked = np.concatenate(picks)
        y = self.labels[picked]
        return Sample.of(self._drawn(rng, picked), y, weights=shares[y] * len(y) / np.bincount(y)[y])

    def _drawn(self, rng: np.random.Generator, picked: np.ndarray) -> np.ndarray:
        centres, spreads = self.centres[picked].astype(np.float32), self.spreads[picked].astype(np.float32)
        chance = rng.random((2, *centres.shape), np.float32)
        noise = rng.standard_normal((len(picked), len(self.factors)), np.float32) @ self.factors
        noise += np.sqrt(np.maximum(1 - (self.factors**2).sum(0), 0)) * rng.standard_normal(centres.shape, np.float32)
        noise *= np.sqrt(1 + 1 / LEAST_SUMMARY_ROWS)  # A new row lies farther from a mean than the rows that made it.
        x = np.clip(centres + spreads * noise, *self.ends)
        for j in np.flatnonzero(np.isfinite(self.levels[:, 0])):
            x[:, j] = self.levels[j, np.nan_to_num(np.abs(x[:, j, None] - self.levels[j]), nan=np.inf).argmin(1)]
        x = np.where(self.categorical, np.where(chance[0] < spreads, rng.permutation(centres), centres), x)
        x[np.isnan(centres) | (chance[1] < self.blanks[picked])] = np.nan
        return np.round(255 * x).astype(np.uint8) if self.in_bytes else x.astype(np.float32)


def emphasis_of(columns: np.ndarray, y: np.ndarray, width: int) -> np.ndarray:
    """From the `columns` that rows of the classes `y` bought. Summaries should be sharp where the model looks."""
    counts = np.bincount(y)
    weights = np.broadcast_to((1 / counts[y] / np.count_nonzero(counts))[:, None], columns.shape)
    return np.sqrt(np.bincount(columns[columns >= 0], weights[columns >= 0], width) + _LEAST_SHARE).astype(np.float32)


def _evenly(rng: np.random.Generator, mass: np.ndarray, count: int) -> np.ndarray:
    """Systematic sampling, in random order."""
    places = np.searchsorted(np.cumsum(mass, dtype=float), (np.arange(count) + 0.5) / count * mass.sum(dtype=float))
    return rng.permutation(places)


def _ends_and_levels(column: np.ndarray) -> tuple[list[float], np.ndarray]:
    ordered = np.sort(column[np.isfinite(column)])
    levels = np.full(_MOST_LEVELS, np.nan)
    if len(ordered) < LEAST_SUMMARY_ROWS:
        return [0.0, 0.0], levels
    distinct, counts = np.unique(ordered, return_counts=True)
    shared = counts >= LEAST_SUMMARY_ROWS
    if shared.sum() <= _MOST_LEVELS and counts[shared].sum() >= 0.95 * len(ordered):
        levels[: shared.sum()] = distinct[shared]
    return [ordered[:LEAST_SUMMARY_ROWS].mean(), ordered[-LEAST_SUMMARY_ROWS:].mean()], levels
