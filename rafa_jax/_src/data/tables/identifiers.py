"""Columns that name a row, and measure nothing."""

import re

import numpy as np

_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|key|index|no|number|mrn|unnamed: 0))$|(?i:^id[\W_])|[a-z]I[dD]$")
_LEAST_DISTINCT = 20


def text_identifies(distinct: int, filled: int) -> bool:
    return distinct >= max(_LEAST_DISTINCT, filled / 2)


def numbers_identify(name: object, numbers: np.ndarray) -> bool:
    """Whole numbers that hardly ever repeat, and that count the rows or are named like an ID."""
    numbers = numbers[np.isfinite(numbers)]
    if (numbers != np.round(numbers)).any() or len(np.unique(numbers)) < max(_LEAST_DISTINCT, 0.95 * len(numbers)):
        return False
    counts_rows = np.ptp(numbers) < 2 * len(numbers) or bool((np.diff(numbers) > 0).all())
    return counts_rows or bool(_ID_NAME.search(str(name)))
