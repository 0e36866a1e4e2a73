"""Sets rows aside, by class and by group."""

import numpy as np
import pandas as pd

from rafa_jax._src.support.errors import InputError, notice

_MOST_VALIDATION_ROWS = 4000


def _first_of_each(strata: np.ndarray, share: float) -> np.ndarray:
    rank = pd.Series(strata).groupby(strata).cumcount().to_numpy()
    return rank < np.floor(share * np.bincount(strata))[strata]


def _held_groups(rng: np.random.Generator, y: np.ndarray, groups: np.ndarray, share: float) -> np.ndarray:
    """Whether each row is held out. A group counts under its rarest class, and every class keeps a training group."""
    groups = np.unique(groups, return_inverse=True)[1]
    groups = rng.permutation(groups.max() + 1)[groups]
    rarity = np.bincount(y).argsort().argsort()
    held = _first_of_each(pd.Series(rarity[y]).groupby(groups).min().to_numpy(), share)
    spare = np.setdiff1d(groups, pd.Series(groups).groupby(y).max())
    if not len(spare):
        raise InputError("No group can be held out for validation without losing a class; give more groups.")
    return np.isin(groups, spare[held[spare]] if held[spare].any() else spare[:1])


def hold_out(
    rng: np.random.Generator, y: np.ndarray, groups: np.ndarray | None = None, share: float | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Training and validation indices in random order: a `share` of each class's rows or groups, or a fifth."""
    order = rng.permutation(len(y))
    share = share or min(0.2, _MOST_VALIDATION_ROWS / len(y))
    held = _first_of_each(y[order], share) if groups is None else _held_groups(rng, y, groups, share)[order]
    if not held.any():
        raise InputError("No class has five rows, so none can be held out for validation; add rows or merge classes.")
    return rng.permutation(order[~held]), rng.permutation(order[held])


def validation_rows(rows: int) -> int:
    return min(rows // 5, _MOST_VALIDATION_ROWS)


def apart(
    rng: np.random.Generator, y: np.ndarray, groups: np.ndarray | None, is_given: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """As `hold_out`, for validation rows that the user gave. Those that belong with a training row are of no use."""
    own = np.flatnonzero(~is_given)
    held = np.flatnonzero(is_given if groups is None else ~np.isin(groups, groups[own]))
    if lost := int(is_given.sum()) - len(held):
        notice(f"Left out {lost:,} validation rows that belong with training rows, as copies or by their identifier.")
    if len(held) < lost:
        notice("Too few validation rows are left, so some training rows are held out in their place.")
        train, held = hold_out(rng, y[own], None if groups is None else groups[own])
        return own[train], own[held]
    return own[rng.permutation(len(own))], held[rng.permutation(len(held))]


def shares_to_keep(y: np.ndarray, most: int) -> np.ndarray:
    """The share of each class in a sample of about `most` rows. It is the same for all, but higher for a rare class."""
    counts = np.bincount(y)
    floor = np.minimum(most / (2 * np.count_nonzero(counts) * np.maximum(counts, 1)), 1)
    rare = floor > most / len(y)
    rest = (most - floor[rare] @ counts[rare]) / max(counts[~rare].sum(), 1)
    return np.where(rare, floor, np.minimum(rest, 1))


def first_rows(y: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The first rows of each class, up to its share, in their own order."""
    rank = pd.Series(y).groupby(y).cumcount().to_numpy()
    return np.flatnonzero(rank < shares[y] * np.bincount(y)[y] - 1e-6)
