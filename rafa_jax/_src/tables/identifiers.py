"""Columns that name a row or a person, and measure nothing."""

import re

import numpy as np
import pandas as pd

from rafa_jax._src.support.errors import notice
from rafa_jax._src.tables.frames import factorized

_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|key|index|no|number|mrn|unnamed: 0))$|(?i:^id[\W_])|[a-z]I[dD]$")
_OWNER_NAME = re.compile(
    r"(?i:(^|[\W_])(p?id|uuid|mrn)|^(patient|subject|person|participant|customer|client|user|name)"
    r"[\W_]?(id|no|nr|nbr|num|number|code|key|name)?)$|(?i:^id[\W_])|[a-z]I[dD]$"
)
_SERIAL = re.compile(r"[A-Za-z]+[-_ ]?[0-9]{2,}|0[0-9]{3,}|[0-9a-f-]{16,}")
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


def notice_repeated_identifiers(table: pd.DataFrame) -> None:
    """Also looks at columns that the model leaves out, since their rows leak across a split all the same."""
    for name, first in zip(table, table.iloc[:1].to_numpy(object)[0], strict=True):
        named = bool(_OWNER_NAME.search(str(name)))
        if np.ndim(first) or isinstance(first, dict) or not (named or _SERIAL.fullmatch(str(first))):
            continue
        codes, distinct = factorized(table[name])
        filled = int((codes >= 0).sum())
        if (_LEAST_DISTINCT // 2 if named else _LEAST_DISTINCT) <= len(distinct) <= 0.9 * filled:
            notice(
                f"The column {name!r} looks like a repeated identifier, with {len(distinct):,} values in {filled:,} "
                f"rows. If its rows belong together, give groups={name!r}, or validation will be too optimistic."
            )
