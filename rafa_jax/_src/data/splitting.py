"""Samples rows and sets some aside, by class and by group."""

import numpy as np
import pandas as pd

from rafa_jax._src.support.errors import InputError, notice

_MOST_VALIDATION_ROWS = 4000
_MOST_TRAINING_ROWS = 100_000
_MOST_TRAINING_CELLS = 20_000_000
_ENOUGH_COMMON_ROWS = 30_000
_COMMON_ROWS_FOR_A_RARE_ONE = 150


def _rank_in_class(y: np.ndarray) -> np.ndarray:
    return pd.Series(y).groupby(y).cumcount().to_numpy()


def _first_of_each(strata: np.ndarray, share: float) -> np.ndarray:
    return _rank_in_class(strata) < np.floor(share * np.bincount(strata))[strata]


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
    return np.flatnonzero(_rank_in_class(y) < shares[y] * np.bincount(y)[y] - 1e-6)


def sampled(
    rng: np.random.Generator, y: np.ndarray, is_given: np.ndarray, columns: int, classes: int
) -> tuple[np.ndarray, np.ndarray | None]:
    """The rows to use and, if a rare class keeps more than its share, how many rows of the table each stands for."""
    own = y[~is_given]
    most = int(np.clip(_MOST_TRAINING_CELLS // columns, 5000, _MOST_TRAINING_ROWS))
    most += 0 if is_given.any() else min(len(y) // 5, _MOST_VALIDATION_ROWS)
    strata = y if classes > 1 else np.zeros(len(y), int)
    if classes > 1:  # More common rows teach little, and would crowd the rare ones out of validation.
        most = min(most, max(_COMMON_ROWS_FOR_A_RARE_ONE * int(len(own) - np.bincount(own).max()), _ENOUGH_COMMON_ROWS))
    if len(own) <= most and is_given.sum() <= _MOST_TRAINING_ROWS:
        return np.arange(len(y)), None
    shares = np.ones(max(classes, 1))
    shares[: strata[~is_given].max() + 1] = shares_to_keep(strata[~is_given], most)
    rows, held = (rng.permutation(np.flatnonzero(side)) for side in (~is_given, is_given))
    rows = rows[first_rows(strata[rows], shares)]
    held = held[first_rows(strata[held], shares / shares.max())][:_MOST_TRAINING_ROWS] if len(held) else held
    enriched = bool(shares.max() > shares.min())
    if len(rows) < len(own):
        rare = ", with more than their share of the rare classes" * enriched
        notice(f"Training on a random {len(rows):,} of the {len(own):,} rows{rare}.")
    return np.sort(np.append(rows, held)), 1 / shares if enriched else None
