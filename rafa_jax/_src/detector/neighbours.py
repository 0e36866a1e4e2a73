"""The distance from a case to the nearest training rows, or summaries of them, on the cells seen."""

import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core.masks import first_max
from rafa_jax._src.core.types import Array, Cells, Component, Layout, as_values, later

_TIED = 1e-3  # Keeps a ratio of two exact matches at 1.
_UNLIKE = 2.0  # The mean squared difference of two standardised values; it also stands for a blank.


class Neighbours(Component):
    """`rows` is `(columns, rows)` of encoded values, `categorical` `(columns,)` bool, `labels` `(rows,)`.

    A distance is the mean over so many of the `nearest`. `weights`, shaped like `rows`, make a difference count for
    less where the rows of a summary differ.
    """

    rows: Array
    categorical: Array
    labels: Array | None = later(None, leaf=True)
    nearest: int = later(3)
    weights: Array | None = later(None, leaf=True)

    @classmethod
    def of(cls, layout: Layout, x: np.ndarray) -> "Neighbours":
        return cls(jnp.asarray(x.T), jnp.asarray(layout.codes > 0))

    def squares(self, cells: Cells) -> Array:
        """The sum of squared differences from each row."""
        gaps = as_values(self.rows[cells.columns]) - cells.values[:, None]
        squares = jnp.where(self.categorical[cells.columns, None], _UNLIKE * (gaps != 0), gaps**2)
        if self.weights is not None:
            squares *= self.weights[cells.columns]
        return jnp.where(cells.present[:, None], jnp.where(jnp.isnan(gaps), _UNLIKE, squares), 0.0).sum(0)

    def distance(self, cells: Cells) -> Array:
        """The root mean squared difference from the nearest rows."""
        return jnp.sqrt(self._mean_of_least(self.squares(cells)) / jnp.maximum(cells.present.sum(), 1))

    def distance_ratio(self, cells: Cells) -> Array:
        """That distance over the distance to the other classes than the nearest row's. Near 1, no class is closer."""
        assert self.labels is not None
        totals = self.squares(cells) + _TIED * jnp.maximum(cells.present.sum(), 1)
        rivals = jnp.where(self.labels == self.labels[first_max(-totals)], jnp.inf, totals)
        return jnp.sqrt(self._mean_of_least(totals) / self._mean_of_least(rivals))

    def _mean_of_least(self, totals: Array) -> Array:
        least = []
        for _ in range(min(self.nearest, len(totals))):  # `top_k` sorts the whole row on a CPU.
            least.append(totals.min())
            totals = jnp.where(jnp.arange(len(totals)) == first_max(-totals), jnp.inf, totals)
        return jnp.stack(least).mean()
