"""Which values that a person types look like slips, in the form and in `rafa ask` alike."""

import re

import numpy as np

from rafa_jax._src.data.tables.cells import name_key
from rafa_jax._src.data.tables.columns import Column, NumberColumn, doubt

# A table's column of T and F explains itself, but a lone F may as well mean female. Nor is "<1" a 1.
_UNCLEAR = re.compile(r"[ftny]|[<>≤≥].*")


def suspicion(column: Column, cell: object, encoded: float) -> str | None:
    """Why a cell that can be read deserves a second look."""
    if np.isnan(encoded):
        return None
    if isinstance(column, NumberColumn) and len(column.knots) == 2:
        if _UNCLEAR.fullmatch(name_key(cell)) or not np.isclose(encoded, column.scores, rtol=0, atol=1e-6).any():
            low, high = column.knots
            return f"is neither {low:g} nor {high:g}, the only values in training"
        return None
    return doubt(column, encoded)
