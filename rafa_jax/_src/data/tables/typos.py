"""Takes absurd numbers out of the training rows, where they would teach the alarm that absurd is ordinary."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import scipy

from rafa_jax._src.data.tables.cells import as_text, plain
from rafa_jax._src.data.tables.columns import OUTLYING_WIDTHS, Column, NumberColumn, most_outliers
from rafa_jax._src.data.tables.frames import find_columns, listed
from rafa_jax._src.support.errors import notice

_CHANCE = 0.005


def blank_typos(
    columns: Sequence[Column], x: np.ndarray, truth: np.ndarray, numeric: bool, table: pd.DataFrame
) -> None:
    """Blanks, in place, a few values of `x` far beyond all others of their column, unless the target explains them."""
    for j, column in enumerate(columns):
        if not isinstance(column, NumberColumn) or len(column.knots) < 4:
            continue
        rows = np.flatnonzero(np.abs(column.beyond(column.decode(x[:, j]))) > OUTLYING_WIDTHS)
        if 0 < len(rows) <= 2 * most_outliers(len(x)) and not _are_explained(rows, truth, numeric):
            x[rows, j] = np.nan
            cells = table[find_columns(table, [column.name])[0]].iloc[rows]
            texts = dict.fromkeys(as_text(plain(cell)) for cell in cells)
            notice(
                f"The column {column.name!r} holds {listed(list(texts), 5)}, far beyond all its other values. "
                f"{'That is taken for a typo' if len(rows) == 1 else 'Those are taken for typos'}, and so for blank."
            )


def _are_explained(rows: np.ndarray, truth: np.ndarray, numeric: bool) -> bool:
    """Whether these rows gather in one class, as a rare disease's marker does, or at one end of a number."""
    if numeric:
        ranks = scipy.stats.rankdata(truth)[rows]
        return bool(min(ranks.max(), len(truth) + 1 - ranks.min()) <= 2 * len(rows) + _CHANCE * len(truth))
    counts = np.bincount(truth[rows], minlength=truth.max() + 1)
    return bool((scipy.stats.binom.sf(counts - 1, len(rows), np.bincount(truth) / len(truth)) < _CHANCE).any())
