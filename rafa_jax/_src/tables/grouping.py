"""Rows that belong together, such as the visits of one patient."""

import numpy as np
import pandas as pd

from rafa_jax._src.schemas.base import Label
from rafa_jax._src.support.errors import InputError
from rafa_jax._src.tables.cells import is_blank, name_key
from rafa_jax._src.tables.frames import factorized


def _keys(members: pd.Series) -> np.ndarray:
    """Loose keys, since taking two groups for one is harmless and the reverse is a leak. None for a blank."""
    codes, distinct = factorized(members)
    return np.array([*(None if is_blank(value) else name_key(value) for value in distinct), None], object)[codes]


def group_codes(members: pd.Series) -> np.ndarray:
    """An integer for each row. A row whose group is blank is a group of its own."""
    codes = pd.factorize(_keys(members))[0]
    return np.where(codes >= 0, codes, codes.max() + np.cumsum(codes < 0))


def check_apart(members: pd.Series, validation: pd.DataFrame, name: Label) -> None:
    """Validation rows that name their group must share none with the training rows."""
    for column in validation:
        if name_key(column) == name_key(name):
            shared = np.flatnonzero(pd.Series(_keys(members)).isin(set(_keys(validation[column])) - {None}))
            if len(shared):
                raise InputError(
                    f"The group {members.iloc[shared[0]]} of {name!r} has rows both in the table and in the validation "
                    "rows; keep each group on one side."
                )
