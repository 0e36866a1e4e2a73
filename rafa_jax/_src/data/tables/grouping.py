"""Rows that belong together, such as the visits of one patient."""

import numpy as np
import pandas as pd
import scipy

from rafa_jax._src.data.schema import Label
from rafa_jax._src.data.tables.cells import is_blank, name_key
from rafa_jax._src.data.tables.copies import copies
from rafa_jax._src.data.tables.frames import factorized
from rafa_jax._src.support.errors import InputError, notice


def _keys(members: pd.Series) -> np.ndarray:
    """Loose keys, since taking two groups for one is harmless and the reverse is a leak. None for a blank."""
    codes, distinct = factorized(members)
    return np.array([*(None if is_blank(value) else name_key(value) for value in distinct), None], object)[codes]


def group_codes(members: pd.Series) -> np.ndarray:
    """An integer for each row. A row whose group is blank is a group of its own."""
    codes = pd.factorize(_keys(members))[0]
    return np.where(codes >= 0, codes, codes.max() + np.cumsum(codes < 0))


def codes_with(members: pd.Series, validation: pd.DataFrame, name: Label | None) -> np.ndarray:
    """`group_codes` of the training rows, and then of the validation rows, which may name their groups too."""
    theirs = None if name is None else named_members(validation, name)
    theirs = pd.Series([None] * len(validation)) if theirs is None else theirs
    return group_codes(pd.concat([members.astype(object), theirs.astype(object)]))


def with_copies(codes: np.ndarray | None, x: np.ndarray, categories: tuple[int, ...] = ()) -> np.ndarray | None:
    """The groups `codes` of the encoded rows `x`, joined wherever they hold copies. None if every row stands alone."""
    own = np.arange(len(x)) if codes is None else np.unique(codes, return_inverse=True)[1]
    pairs = own[copies(x, categories)]
    pairs = pairs[pairs[:, 0] != pairs[:, 1]]
    if not len(pairs):
        return codes
    graph = scipy.sparse.coo_array((np.ones(len(pairs)), tuple(pairs.T)), (own.max() + 1,) * 2)
    count, component = scipy.sparse.csgraph.connected_components(graph, directed=False)
    if codes is not None and count < (own.max() + 1) / 2 and np.bincount(component[own]).max() > len(x) / 4:
        return codes  # Chance matches between large groups would chain them all into one.
    notice(f"Some rows are copies or near copies of others, so the {len(x):,} rows count as {count:,} groups.")
    return component[own]


def check_apart(members: pd.Series, validation: pd.DataFrame, name: Label) -> None:
    """Validation rows that name their group must share none with the training rows."""
    if (theirs := named_members(validation, name)) is not None:
        shared = np.flatnonzero(pd.Series(_keys(members)).isin(set(_keys(theirs)) - {None}))
        if len(shared):
            raise InputError(
                f"The group {members.iloc[shared[0]]} of {name!r} has rows both in the table and in the validation "
                "rows; keep each group on one side."
            )


def named_members(table: pd.DataFrame, name: Label) -> pd.Series | None:
    return next((table[column] for column in table if name_key(column) == name_key(name)), None)
