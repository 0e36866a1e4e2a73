"""How far out in its own column's tail each number lies, which gives away a column in other units."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core.types import Array, Cells, Component
from rafa_jax._src.data.microaggregation import LEAST_SUMMARY_ROWS
from rafa_jax._src.data.tables.columns import NumberColumn

_TAIL_SHARES = np.array([0.1, 0.03, 0.01, 0.003, 0.001, 0.0])
_SCALES_BEYOND = np.array([0.1, 1, 2, 4, 8, 16, 32])
_KNOTS = 2 * (len(_TAIL_SHARES) + len(_SCALES_BEYOND))
_ORDINARY = 3.0  # One usual case in twenty holds a value as surprising as this.
_STEEPNESS = 3.0
_DOUBTFUL_VALUES = 3


class Tails(Component):
    """For each column, a broken line from encoded `values` to `surprisals`: minus the log of the share as far out."""

    values: Array
    surprisals: Array

    @classmethod
    def of(cls, columns: Sequence[object], x: np.ndarray) -> "Tails":
        """From a table's `columns` and its encoded training rows. Only numbers have tails."""
        values = np.tile(np.arange(_KNOTS, dtype=np.float32), (x.shape[1], 1))
        surprisals = np.zeros_like(values)
        for j, column in enumerate(columns):
            seen = np.sort(x[np.isfinite(x[:, j]), j])
            if isinstance(column, NumberColumn) and len(seen):
                (low, below), (high, above) = _tail(column, seen, -1), _tail(column, seen[::-1], 1)
                values[j] = np.append(low[::-1], high)
                surprisals[j] = np.append(below[::-1], above)
        return cls(jax.device_put(values), jax.device_put(surprisals))

    def excess(self, cells: Cells) -> Array:
        """What the values add to the score: nothing, unless one is rarer than the rarest of so many usually is."""
        knots, heights = self.values[cells.columns], self.surprisals[cells.columns]
        # As `jnp.interp`, whose search is a loop that takes longer than all the rest.
        past, widths = cells.values[:, None] - knots[:, :-1], jnp.diff(knots)
        shares = jnp.where(past >= widths, 1.0, jnp.maximum(past, 0.0) / jnp.where(widths > 0, widths, 1.0))
        surprisals = heights[:, 0] + (shares * jnp.diff(heights)).sum(1)
        rare = jnp.maximum(surprisals - _ORDINARY - jnp.log(jnp.maximum(cells.present.sum(), 1)), 0.0)
        return _STEEPNESS * jnp.where(cells.present, rare, 0.0).sum()


def _tail(column: NumberColumn, inwards: np.ndarray, direction: int) -> tuple[np.ndarray, np.ndarray]:
    """One side's knots, going outwards. Past the last, the tail is taken to be exponential.

    Each knot is a mean of five values, and the most extreme have no say, since they may be typos.
    """
    last = len(inwards) - 1
    places = np.maximum(_TAIL_SHARES * len(inwards), min(_DOUBTFUL_VALUES, last // 10)).astype(int)
    runs = inwards[np.minimum(places[:, None] + np.arange(LEAST_SUMMARY_ROWS), last)].astype(float)
    inside = runs.mean(1)
    as_far = (direction * inwards >= direction * inside[:, None] - 1e-6).sum(1)
    farther = (direction * inwards > direction * inside[-1] + 1e-6).sum()
    # A positive quantity goes wrong by a factor, so a value near 0 is far out however wide the range is.
    values = column.decode(np.append(inside[-1], inwards).astype(float))
    forward, back = (np.log, np.exp) if column.knots[0] > 0 and values.min() > 0 else (np.positive, np.positive)
    edge, numbers = forward(values[0]), forward(values[1:])
    usual, inner, middle = numbers[[max(len(numbers) // 100, places[-1]), len(numbers) // 10, len(numbers) // 2]]
    # In an exponential tail, the share falls from a half to a hundredth within four scales.
    scale = abs(usual - middle) / 4 or abs(edge - inner) / 4 or np.ptp(forward(column.knots)) / 4 or 0.25
    with np.errstate(over="ignore"):
        beyond = column.encode(np.nan_to_num(back(edge + direction * scale * _SCALES_BEYOND)))
    surprisals = np.append(-np.log(as_far), _SCALES_BEYOND - np.log(max(farther, 1))) + np.log(len(inwards) / 2)
    return np.append(inside, beyond), surprisals
