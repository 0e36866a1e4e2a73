"""Sets rows aside, by class and by group."""

import numpy as np
import pandas as pd

from rafa_jax._src.support.errors import InputError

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
