"""Columns that only repeat the target."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from rafa_jax._src.data.schema import Label
from rafa_jax._src.data.tables.cells import YES_NO, name_key
from rafa_jax._src.data.tables.numerals import read_number
from rafa_jax._src.support.errors import notice

_SCREENED_ROWS = 64
_LEAST_ROWS_A_CLASS = 10


def copies_of_target(table: pd.DataFrame, target: pd.Series) -> list[Label]:
    """The columns that equal the target wherever it is filled, or that relabel it and are named after it.

    Any other column that matches it one to one may be a perfect test, so it only gets a notice.
    """
    rows = np.flatnonzero(target.notna().to_numpy())
    screened = rows[np.linspace(0, len(rows) - 1, min(len(rows), _SCREENED_ROWS)).astype(int)]
    labels = target.iloc[screened].tolist()
    copies = []
    for name, cells in zip(table, table.iloc[screened].to_numpy(object).T, strict=True):
        try:
            if not len(set(zip(cells, labels, strict=True))) == len(set(cells)) == len(set(labels)) > 1:
                continue
        except TypeError:  # It holds lists.
            continue
        if len(set(labels)) > len(labels) / 2 and not _are_equal(cells[0], labels[0]):
            continue  # Any two measurements match one to one.
        pairs = pd.DataFrame({0: table[name].array[rows], 1: target.array[rows]}).drop_duplicates()
        if all(_are_equal(*pair) for pair in pairs.itertuples(index=False)):
            copies.append(name)
        elif len(pairs) == pairs[0].nunique() == pairs[1].nunique() <= len(rows) / _LEAST_ROWS_A_CLASS:
            if isinstance(target.name, str) and len(target.name) > 2 and name_key(target.name) in name_key(name):
                copies.append(name)
            else:
                notice(f"The column {name!r} matches the target one to one. If it only relabels it, ignore it.")
    return copies


def without_copies(names: list[Label], copies: Collection[Label], wanted: Collection[Label]) -> list[Label]:
    """A copy that is `wanted` is a test that is never wrong."""
    for name in filter(copies.__contains__, names):
        if name in wanted:
            notice(f"The column {name!r} is a copy of the target. If it is no test that can be bought, ignore it.")
        else:
            notice(f"Left out the column {name!r}: it is a copy of the target. To keep it, give it a price.")
    return [name for name in names if name in wanted or name not in copies]


def _are_equal(cell: object, label: object) -> bool:
    first, second = (YES_NO.get(key, key) for key in map(name_key, (cell, label)))
    number = read_number(cell)
    return first == second or bool(np.isfinite(number) and np.isclose(number, read_number(label), 1e-6, 0))
