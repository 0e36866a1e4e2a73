"""Finds the column that says whose row it is, such as a patient's number, by its name or by how its rows behave."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from rafa_jax._src.data.schema import Label
from rafa_jax._src.data.tables.columns import MOST_CATEGORIES
from rafa_jax._src.data.tables.frames import factorized
from rafa_jax._src.data.tables.numerals import read_cells

_OWNER_NAME = re.compile(
    r"(?i:(^|[\W_])(p?id|uuid|mrn)|^(patient|subject|person|participant|customer|client|user|name)"
    r"[\W_]?(id|no|nr|nbr|num|number|code|key|name)?)$|(?i:^id[\W_])|[a-z]I[dD]$"
)
_SERIAL = re.compile(r"[A-Za-z]+[-_ ]?[0-9]+|[0-9]{5,}|0[0-9]{3,}|[0-9a-f-]{16,}")
_LEAST_NAMED_OWNERS = 10
_LEAST_OWNERS = 20
_SMALL_GROUP = 20
_MOST_WITNESSES = 40
_STANDARD_ERRORS = 5.0


class Owner(NamedTuple):
    """A column whose equal values mark rows that belong together. One that `measures` something stays a feature."""

    name: Label
    measures: bool


class _Candidate(NamedTuple):
    """`codes` rise with the value if the column holds whole `numbers`, and are -1 for a blank."""

    name: Label
    codes: np.ndarray
    numbers: np.ndarray | None
    named: bool
    serial: bool

    @property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.codes[self.codes >= 0])


def find_owner(table: pd.DataFrame, truth: np.ndarray, features: Collection[Label]) -> Owner | None:
    """The finest such column, if there is one. The user has said that `features` are none."""
    candidates = [found for name in table if name not in features and (found := _candidate(name, table[name]))]
    if not candidates:
        return None
    names = [name for name in table.columns[:_MOST_WITNESSES] if not _is_nested(table[name])]
    witnesses = _ranks([*(_ordered(table[name]) for name in names), truth])
    for candidate in sorted(candidates, key=lambda each: (not each.named, -len(each.sizes))):
        others = witnesses[:, [name != candidate.name for name in names] + [True]]
        if candidate.named:
            return Owner(candidate.name, False)
        if _rows_are_alike(candidate, others):
            return Owner(candidate.name, _measures(candidate, others))
    return None


def _is_nested(cells: pd.Series) -> bool:
    return bool(np.ndim(cells.iloc[0])) or isinstance(cells.iloc[0], dict)


def _head(cells: pd.Series) -> np.ndarray:
    return np.nan_to_num(cells.iloc[:1000].to_numpy(float, na_value=0))


def _ordered(cells: pd.Series) -> np.ndarray:
    """A column's numbers, or else codes for its texts."""
    codes, distinct = factorized(cells)
    numbers = read_cells(list(distinct)).values
    return np.append(np.arange(len(numbers)) if np.isinf(numbers).any() else numbers, np.nan)[codes]


def _ranks(columns: Sequence[np.ndarray]) -> np.ndarray:
    """Standardised, with 0 for a blank."""
    ranks = pd.DataFrame(np.column_stack(columns).astype(float)).rank()
    return ((ranks - ranks.mean()) / ranks.std()).fillna(0).to_numpy()


def _candidate(name: Label, cells: pd.Series) -> _Candidate | None:
    """A column of texts or whole numbers that parts the rows into many groups, none of them large."""
    if _is_nested(cells) or cells.dtype.kind in "bmM" or (cells.dtype.kind == "f" and (_head(cells) % 1 > 0).any()):
        return None
    codes, distinct = factorized(cells)
    named = bool(_OWNER_NAME.search(str(name)))
    if not (_LEAST_NAMED_OWNERS if named else _LEAST_OWNERS) <= len(distinct) <= 0.9 * len(cells):
        return None
    values = read_cells(list(distinct)).values
    numbers = None if np.isinf(values).any() else np.unique(values[~np.isnan(values)])
    if numbers is not None and (numbers % 1).any():
        return None
    places = np.cumsum(~np.isnan(values)) - 1 if numbers is None else np.searchsorted(numbers, values)
    codes = np.append(np.where(np.isnan(values), -1, places), -1)[codes]
    serial = np.mean([bool(_SERIAL.fullmatch(str(value))) for value in distinct[:200]]) > 0.8
    found = _Candidate(name, codes, numbers, named, bool(serial))
    sizes = found.sizes
    return found if len(sizes) and 1 < sizes.max() <= (0.25 if named else 0.1) * len(cells) else None


def _group_means(candidate: _Candidate, witnesses: np.ndarray) -> np.ndarray:
    filled = candidate.codes >= 0
    return pd.DataFrame(witnesses[filled]).groupby(candidate.codes[filled]).mean().to_numpy()


def _rows_are_alike(candidate: _Candidate, witnesses: np.ndarray) -> bool:
    """Whether rows with one value agree far more than rows with neighbouring values, which no measurement does.

    The last of the `witnesses` is the target. An ordinary category does this too, so more is asked of a column with
    few values, or with very uneven counts.
    """
    codes = candidate.codes
    sizes = candidate.sizes
    order = np.lexsort((np.random.default_rng(0).random(len(codes)), codes))
    same = (codes[order[1:]] == codes[order[:-1]]) & (codes[order[1:]] >= 0)
    within = (witnesses[order[1:][same]] * witnesses[order[:-1][same]]).mean(0)
    spread = (witnesses[order[1:][same]] ** 2).mean(0) + 1e-9
    alike = within / spread > max(_STANDARD_ERRORS / np.sqrt(same.sum()), 0.1)
    unevenness = (sizes**2).mean() / sizes.mean() ** 2
    if len(sizes) <= MOST_CATEGORIES or sizes.mean() > _SMALL_GROUP:
        in_runs = (np.diff(codes) != 0).sum() < 1.2 * len(sizes)
        if not (alike[:-1].any() and unevenness < 1.3 and (candidate.serial or in_runs)):
            return False
    elif not alike.any() or (unevenness > 2.5 and (within / spread).max() < 0.9):
        return False
    means = _group_means(candidate, witnesses[:, alike])
    return candidate.numbers is None or bool((means[1:] * means[:-1]).mean() < within[alike].mean() / 2)


def _measures(candidate: _Candidate, witnesses: np.ndarray) -> bool:
    """Whether the size of the number says something, as a patient's birth weight does. A running number does not."""
    numbers = candidate.numbers
    if numbers is None or np.ptp(numbers) < 1.1 * len(numbers):
        return False
    place = np.arange(len(numbers))
    trends = _ranks([place, np.abs(place - place.mean())])
    correlations = trends.T @ _ranks(list(_group_means(candidate, witnesses).T)) / len(numbers)
    return bool(np.abs(correlations).max() > 4 / np.sqrt(len(numbers)))
