"""A piecewise-linear encoding of a table's row, from which a small network learns thresholds quickly."""

import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core.types import Array, Component, Layout


class Ramps(Component):
    """A piecewise-linear encoding. Each input is `slope * clip(value - centre, -reach, reach)` of one `column`.

    An input with no slope is an indicator, of a value within `reach` of its centre.
    """

    column: Array
    centre: Array
    reach: Array
    slope: Array

    def __call__(self, values: Array, seen: Array) -> Array:
        offset = values[..., self.column] - self.centre
        ramp = self.slope * jnp.clip(offset, -self.reach, self.reach)
        return jnp.where(seen[..., self.column], jnp.where(self.slope > 0, ramp, jnp.abs(offset) < self.reach), 0.0)

    def by_column(self) -> "Ramps":
        """The same inputs as `(columns, slots)`, padded with inputs that are always 0."""
        counts = np.bincount(np.asarray(self.column))
        used = np.arange(counts.max()) < counts[:, None]
        parts = np.zeros((3, *used.shape), np.float32)
        parts[:, used] = self.centre, self.reach, self.slope
        return Ramps(*map(jnp.asarray, (np.arange(len(counts), dtype=np.int32)[:, None], *parts)))


def ramps_for(layout: Layout, x: np.ndarray, pieces: int) -> Ramps:
    """A category gets an indicator of each code; a number one of being seen, a line, and ramps between quantiles."""
    inputs: list[tuple[float, float, float, float]] = []
    for column, codes in enumerate(layout.categories or (0,) * layout.columns):
        inputs += [(column, code, 0.5, 0) for code in range(codes)]
        if not codes:
            inputs += [(column, 0, 1e9, 0), (column, 0, 5, 1)]
            values = x[np.isfinite(x[:, column]), column]
            knots = np.unique(np.quantile(values if len(values) else 0, np.linspace(0, 1, pieces + 1), method="lower"))
            spans = zip(knots[:-1], knots[1:], strict=True) if len(knots) > 2 else ()
            inputs += [(column, (a + b) / 2, (b - a) / 2, 2 / (b - a) / np.sqrt(len(knots))) for a, b in spans]
    owners, *parts = np.array(inputs, np.float32).T
    return Ramps(jnp.asarray(owners.astype(np.int32)), *map(jnp.asarray, parts))
