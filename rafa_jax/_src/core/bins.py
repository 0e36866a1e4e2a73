"""A numeric target as ordered classes, so that every method can choose its purchases."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core.types import Array, Component, static

_KNOTS = 9
_LEAST_ROWS = 5


class Bins(Component):
    """Bins of about equal mass. Within one, the target is taken to be spread as it was in training.

    Attributes:
      knots: `(bins, 9)`, evenly spaced quantiles of each bin.
      origin: Subtracted from every value here, so that float32 is enough for a target far from 0.
      coverage: The share of targets that the interval should hold.
      stretch: How far each end of the interval moves out, in widths of it, once it has been calibrated.
    """

    knots: Array
    origin: float = static()
    coverage: float = static()
    stretch: Array | None = None

    @classmethod
    def fit(cls, values: np.ndarray, coverage: float) -> "Bins":
        """From finite targets, not all equal."""
        origin = float(np.clip(0, values.min(), values.max()))
        ordered = np.sort(values - origin).astype(np.float32)
        count = min(int(np.clip(math.sqrt(len(values)) / 2, 8, 64)), len(values) // (2 * _LEAST_ROWS))
        parts = np.split(ordered, _starts(ordered, count))
        knots = [np.quantile(part, np.linspace(0, 1, _KNOTS)) for part in parts]
        return cls(jnp.asarray(np.array(knots, np.float32)), origin, coverage)

    @property
    def cuts(self) -> Array:
        """`(bins - 1,)`, the bounds between bins."""
        return (self.knots[:-1, -1] + self.knots[1:, 0]) / 2

    @property
    def centres(self) -> Array:
        return self.knots[:, _KNOTS // 2]

    @property
    def distances(self) -> np.ndarray:
        centres = np.asarray(self.knots, float)[:, _KNOTS // 2]
        return np.abs(centres[:, None] - centres)

    @property
    def labels(self) -> list[str]:
        """Each bin's range, in the fewest digits that tell them all apart."""
        ends = np.asarray(self.knots, float)[:, [0, -1]] + self.origin
        for digits in range(6, 18):
            labels = [" to ".join(dict.fromkeys(f"{end:.{digits}g}" for end in pair)) for pair in ends]
            if len(set(labels)) == len(labels):
                break
        return labels

    def index(self, values: np.ndarray) -> np.ndarray:
        """The bin of each target, given in the user's units."""
        return np.searchsorted(np.asarray(self.cuts), values - self.origin, "right").astype(np.int32)

    def in_units(self, values: Array | np.ndarray) -> np.ndarray:
        """Values in the user's units, without the digits that float32 would add on its way to float64."""
        values = np.asarray(values, np.float32).astype(str).astype(float) + self.origin
        return np.maximum(values, 0) if np.asarray(self.knots)[0, 0] >= 0 else values

    def quantile(self, log_probs: Array, level: Array | float) -> Array:
        probs = jnp.exp(log_probs)
        above = jnp.cumsum(probs)
        which = jnp.minimum((above < level).sum(), len(probs) - 1)
        within = 1 - (above[which] - level) / jnp.maximum(probs[which], 1e-12)
        return jnp.interp(within, jnp.linspace(0, 1, _KNOTS), self.knots[which])

    def interval(self, quantiles: Array) -> Array:
        """The estimate and the two ends of its interval."""
        median, low, high, width = quantiles
        margin = 0.0 if self.stretch is None else self.stretch * width
        least = jnp.where(self.knots[0, 0] >= 0, -self.origin, -jnp.inf)  # A target that is never negative stays so.
        median = jnp.maximum(median, least)
        return jnp.stack([median, jnp.clip(low - margin, least, median), jnp.maximum(high + margin, median)])

    def quantiles(self, log_probs: Array) -> Array:
        """The median, which has the least expected absolute error, the interval's ends, and the width to stretch by."""
        levels = jnp.array([0.5, (1 - self.coverage) / 2, (1 + self.coverage) / 2])
        median, low, high = jax.vmap(self.quantile, (None, 0))(log_probs, levels)
        # An interval inside a run of equal targets has no width to stretch.
        return jnp.stack([median, low, high, high - low + 0.01 * jnp.diff(self.centres).mean()])


def _starts(ordered: np.ndarray, count: int) -> list[int]:
    """Where each bin but the first starts. Equal values stay together, and the other bins share what is left."""
    changes = np.flatnonzero(np.diff(ordered)) + 1
    starts = [0]
    for left in range(count, 1, -1):
        allowed = changes[(changes >= starts[-1] + _LEAST_ROWS) & (changes <= len(ordered) - _LEAST_ROWS)]
        if len(allowed):
            wanted = starts[-1] + (len(ordered) - starts[-1]) / left
            starts.append(int(allowed[np.abs(allowed - wanted).argmin()]))
    return starts[1:] or [int(changes[len(changes) // 2])]
