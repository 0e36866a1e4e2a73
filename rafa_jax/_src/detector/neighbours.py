"""The distance from a case to the nearest training rows, on the cells seen."""

import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core.masks import first_max
from rafa_jax._src.core.types import Array, Cells, Component, Layout, as_values

_NEAREST = 3
_UNLIKE = 2.0  # The mean squared difference of two standardised values; it also stands for a blank.


class Neighbours(Component):
    """`rows` is `(columns, rows)` of encoded training data, and `categorical` `(columns,)` bool."""

    rows: Array
    categorical: Array

    @classmethod
    def of(cls, layout: Layout, x: np.ndarray) -> "Neighbours":
        return cls(jnp.asarray(x.T), jnp.asarray(np.array(layout.categories or (0,) * layout.columns) > 0))

    def squares(self, cells: Cells) -> Array:
        """The sum of squared differences from each row."""
        gaps = as_values(self.rows[cells.columns]) - cells.values[:, None]
        squares = jnp.where(self.categorical[cells.columns, None], _UNLIKE * (gaps != 0), gaps**2)
        return jnp.where(cells.present[:, None], jnp.where(jnp.isnan(gaps), _UNLIKE, squares), 0.0).sum(0)

    def distance(self, cells: Cells) -> Array:
        """The root mean squared difference from the three nearest rows."""
        totals = self.squares(cells)
        nearest = []
        for _ in range(min(_NEAREST, len(totals))):  # `top_k` sorts the whole row on a CPU.
            nearest.append(totals.min())
            totals = jnp.where(jnp.arange(len(totals)) == first_max(-totals), jnp.inf, totals)
        return jnp.sqrt(jnp.stack(nearest).mean() / jnp.maximum(cells.present.sum(), 1))
