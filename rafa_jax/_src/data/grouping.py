"""Rows that belong together, such as the visits of one patient: by a given column, by an identifier, or as copies."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy

from rafa_jax._src.data.microaggregation import as_numbers
from rafa_jax._src.data.schema import Label
from rafa_jax._src.data.tables.cells import is_blank, name_key
from rafa_jax._src.data.tables.columns import MOST_CATEGORIES
from rafa_jax._src.data.tables.frames import factorized
from rafa_jax._src.data.tables.nested import first_filled
from rafa_jax._src.data.tables.numerals import read_cells
from rafa_jax._src.support.errors import InputError, notice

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
_CHANCE_COPIES = 0.05
_FEW_VALUED_CHANCE = 1e-4
_MEASURED_VALUES = 20
_LEAST_DISTINCT_SHARE = 0.15
_MOST_COLUMNS = 32
_MOST_NEAR_COPIES = 12
_NEIGHBOURS = 40
_TRIAL_ROWS = 500
_LEAST_SHARE = 0.1
_CHANCE_GAP = 2e-3


def group_codes(members: pd.Series) -> np.ndarray:
    """An integer for each row. A row whose group is blank is a group of its own."""
    positions, distinct = factorized(members)
    # Loose keys, since taking two groups for one is harmless and the reverse is a leak.
    keys = np.array([*(None if is_blank(value) else name_key(value) for value in distinct), None], object)
    codes = pd.factorize(keys[positions])[0]
    return np.where(codes >= 0, codes, codes.max() + np.cumsum(codes < 0))


def codes_with(members: pd.Series, theirs: pd.Series, must_differ: bool) -> np.ndarray:
    """`group_codes` of the training rows, and then of the validation rows, which name their groups too."""
    codes = group_codes(pd.concat([members.astype(object), theirs.astype(object)]))
    shared = np.isin(codes[: len(members)], codes[len(members) :])
    if must_differ and shared.any():
        raise InputError(
            f"The group {members.iloc[shared.argmax()]} of {members.name!r} has rows both in the table and in the "
            "validation rows; keep each group on one side."
        )
    return codes


def with_copies(codes: np.ndarray | None, x: np.ndarray, categories: tuple[int, ...]) -> np.ndarray | None:
    """The groups `codes` of the encoded rows `x`, joined wherever they hold copies. None if every row stands alone."""
    own = np.arange(len(x)) if codes is None else np.unique(codes, return_inverse=True)[1]
    pairs = own[_copies(x, categories)]
    pairs = pairs[pairs[:, 0] != pairs[:, 1]]
    if not len(pairs):
        return codes
    graph = scipy.sparse.coo_array((np.ones(len(pairs)), tuple(pairs.T)), (own.max() + 1,) * 2)
    count, component = scipy.sparse.csgraph.connected_components(graph, directed=False)
    if codes is not None and count < (own.max() + 1) / 2 and np.bincount(component[own]).max() > len(x) / 4:
        return codes  # Chance matches between large groups would chain them all into one.
    notice(f"Some rows are copies or near copies of others, so the {len(x):,} rows count as {count:,} groups.")
    return component[own]


def named_members(table: pd.DataFrame, name: Label) -> pd.Series | None:
    return next((table[column] for column in table if name_key(column) == name_key(name)), None)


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
    """The finest column that says whose row it is, by its name or by how its rows behave. `features` are none."""
    candidates = [found for name in table if name not in features and (found := _candidate(name, table[name]))]
    if not candidates:
        return None
    names = [name for name in table.columns[:_MOST_WITNESSES] if not _is_nested(table[name])]
    witnesses = _ranks([*(_ordered(table[name]) for name in names), truth])
    for candidate in sorted(candidates, key=lambda each: (not each.named, -len(each.sizes))):
        others = witnesses[:, [name != candidate.name for name in names] + [True]]
        if candidate.named or _rows_are_alike(candidate, others):
            measures = not candidate.named and _measures(candidate, others)
            notice(
                f"The column {candidate.name!r} looks like a repeated identifier, so rows that share a value stay on "
                f"one side of every split{', and it is no feature' * (not measures)}. If that is wrong, declare it "
                "numeric or categorical."
            )
            return Owner(candidate.name, measures)
    return None


def _is_nested(cells: pd.Series) -> bool:
    return pd.api.types.is_list_like(first_filled(cells, ()))


def _ordered(cells: pd.Series) -> np.ndarray:
    """A column's numbers, or else codes for its texts."""
    codes, distinct = factorized(cells)
    numbers = read_cells(distinct).values
    return np.append(np.arange(len(numbers)) if np.isinf(numbers).any() else numbers, np.nan)[codes]


def _ranks(columns: Sequence[np.ndarray]) -> np.ndarray:
    """Standardised, with 0 for a blank."""
    ranks = pd.DataFrame(np.column_stack(columns).astype(float)).rank()
    return ((ranks - ranks.mean()) / ranks.std()).fillna(0).to_numpy()


def _candidate(name: Label, cells: pd.Series) -> _Candidate | None:
    """A column of texts or whole numbers that parts the rows into many groups, none of them large."""
    if _is_nested(cells) or cells.dtype.kind in "bmM":
        return None
    if cells.dtype.kind == "f" and (np.nan_to_num(cells.iloc[:1000].to_numpy(float, na_value=0)) % 1 > 0).any():
        return None
    codes, distinct = factorized(cells)
    named = bool(_OWNER_NAME.search(str(name)))
    if not (_LEAST_NAMED_OWNERS if named else _LEAST_OWNERS) <= len(distinct) <= 0.9 * len(cells):
        return None
    values = read_cells(distinct).values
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


def _copies(x: np.ndarray, categories: tuple[int, ...]) -> np.ndarray:
    """`(pairs, 2)`: the rows that are copies, or nearly, beyond what chance gives. `categories` are a `Layout`'s."""
    codes = pd.factorize(np.array([hash(row.tobytes()) for row in x]))[0]
    firsts = np.unique(codes, return_index=True)[1]
    later = np.flatnonzero(firsts[codes] != np.arange(len(x)))
    if len(later):
        expected = _chance_copies(x[firsts])
        # Columns of a few values that depend on each other, like indicators, give far more copies than they seem to.
        is_measured = any(len(pd.unique(column)) >= _MEASURED_VALUES for column in x[firsts].T)
        is_varied = len(firsts) >= _LEAST_DISTINCT_SHARE * len(x)
        improbable = expected < (_CHANCE_COPIES if is_measured else _FEW_VALUED_CHANCE * is_varied)
        later = later[improbable[codes[later]]]
        later = later[: None if len(later) > 2 * expected[improbable].sum() + 2 else 0]
    near = firsts[_near_copies(_points(x[firsts], categories))]
    return np.concatenate([np.column_stack([later, firsts[codes[later]]]), near])


def _chance_copies(distinct: np.ndarray) -> np.ndarray:
    """How many copies of each row chance would give. In a table of a few flags it gives many."""
    expected = np.full(len(distinct), float(len(distinct)))
    for column in distinct.T:
        if expected.sum() < _FEW_VALUED_CHANCE:
            break
        codes = pd.factorize(column, use_na_sentinel=False)[0]
        expected *= (np.bincount(codes)[codes] - 0.5) / (len(distinct) - 0.5)
    return expected


def _points(x: np.ndarray, categories: tuple[int, ...]) -> np.ndarray:
    """Rows as points in a few dimensions, where a blank and another category are far from any value."""
    rng = np.random.default_rng(0)
    directions = np.linalg.qr(rng.normal(size=(x.shape[1], min(x.shape[1], _MOST_COLUMNS))))[0].astype(np.float32)
    is_category = np.array(categories or (0,) * x.shape[1]) > 0
    points = []
    for first in range(0, len(x), 4096):
        values = as_numbers(x[first : first + 4096])
        points.append(
            np.nan_to_num(
                np.where(is_category, 2 * np.sin(2.4 * np.minimum(values, 1e3)), values), nan=-2.5, posinf=-2.5
            )
            @ directions
        )
    return np.concatenate(points).astype(float)


def _near_copies(points: np.ndarray) -> np.ndarray:
    """A few rows are near copies if a gap parts them from all others, too wide for the local dimension.

    A handful of such gaps arise by chance, so a sample of rows must first show that they are common.
    """
    from sklearn.neighbors import NearestNeighbors

    if len(points) <= _NEIGHBOURS:
        return np.zeros((0, 2), int)
    trial = np.random.default_rng(0).permutation(len(points))[:_TRIAL_ROWS]
    brute = NearestNeighbors(n_neighbors=_NEIGHBOURS + 1, algorithm="brute").fit(points)
    distances = brute.kneighbors(points[trial])[0][:, 1:] + 1e-6
    spacing = float(np.median(distances[:, _MOST_NEAR_COPIES]))
    if (_inside_gap(distances, spacing) > 0).mean() < _LEAST_SHARE:
        return np.zeros((0, 2), int)
    distances, neighbours = NearestNeighbors(n_neighbors=_NEIGHBOURS).fit(points).kneighbors()
    rows, places = np.nonzero(np.arange(_NEIGHBOURS) < _inside_gap(distances + 1e-6, spacing)[:, None])
    return np.column_stack([rows, neighbours[rows, places]])


def _inside_gap(distances: np.ndarray, spacing: float) -> np.ndarray:
    """For each row, how many neighbours lie inside such a gap. `spacing` is the usual distance to a stranger.

    Among points scattered in `m` dimensions, the ratio of the `k`th distance to the next is below `r` with probability
    `r ** (m k)`. The far neighbours give `m`.
    """
    logs = np.log(distances)
    far = logs[:, _MOST_NEAR_COPIES:]
    dimension = np.log(_NEIGHBOURS / (_MOST_NEAR_COPIES + 1)) / max(np.median(far[:, -1] - far[:, 0]), 1e-3)
    counts = np.arange(1, _MOST_NEAR_COPIES + 1)
    gaps = np.diff(logs)[:, :_MOST_NEAR_COPIES]
    close = (gaps > np.log(2)) & (distances[:, :_MOST_NEAR_COPIES] < spacing / 3)
    return (counts * (close & (gaps * dimension * counts > -np.log(_CHANCE_GAP)))).max(1)
