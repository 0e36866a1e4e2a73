"""The target column: its classes, and the split that holds out validation rows."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from rafa_jax._src.schemas.base import Label
from rafa_jax._src.support.errors import InputError
from rafa_jax._src.tables.cells import as_text, is_blank, name_key, plain
from rafa_jax._src.tables.columns import spellings

MOST_CLASSES = 500
_LEAST_ROWS = 20
_MOST_VALIDATION_ROWS = 4000


def find_classes(labels: pd.Series, what: str) -> list[Label]:
    """The sorted classes. Labels that differ only in case or spacing are one class."""
    numeric = labels.dtype.kind in "iuf"
    if numeric and np.isinf(labels.to_numpy(float, na_value=np.nan)).any():
        raise InputError(f"{what} holds an infinite value; replace it with a class.")
    classes = labels.dropna().unique().tolist() if numeric else [plain(label) for label, _ in spellings(labels)]
    fractional = any(isinstance(label, float) and not label.is_integer() for label in classes)
    rarely_repeats = len(classes) > max(20, labels.count() / 4)
    if numeric and ((fractional and len(classes) > 20) or rarely_repeats or len(classes) > MOST_CLASSES):
        raise InputError(
            f"{what} looks continuous, with {len(classes):,} distinct numbers; group it into classes first."
        )
    if rarely_repeats or len(classes) > MOST_CLASSES:
        raise InputError(
            f"{what} has {len(classes):,} classes in {labels.count():,} rows; the limit is {MOST_CLASSES}, "
            "with four rows a class on average. Check the target, or merge classes."
        )
    if len(classes) < 2:
        found = f"only one class, {classes[0]!r}" if classes else "only blanks"
        raise InputError(f"{what} has {found}; it needs at least two classes.")
    if numeric and not fractional:
        classes = [int(label) for label in classes]
    return sorted(classes, key=lambda label: (isinstance(label, str), label))


def encode_labels(labels: pd.Series, classes: Sequence[Label], what: str) -> np.ndarray:
    """Class indices, with -1 for a blank."""
    codes, distinct = pd.factorize(labels)
    known = {name_key(label): i for i, label in enumerate(classes)}
    for label in distinct:
        if not is_blank(label) and name_key(as_text(label)) not in known:
            raise InputError(
                f"{what} holds the class {plain(label)!r}, which training did not have; remove those rows."
            )
    return np.array([*(known.get(name_key(as_text(label)), -1) for label in distinct), -1], np.int32)[codes]


def check_enough(y: np.ndarray, what: str) -> None:
    if len(y) < _LEAST_ROWS:
        raise InputError(f"{what} has only {len(y)} labelled rows; at least {_LEAST_ROWS} are needed.")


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
    rng: np.random.Generator, y: np.ndarray, groups: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Training and validation indices in random order: a fifth of each class's rows or groups is held out."""
    order = rng.permutation(len(y))
    share = min(0.2, _MOST_VALIDATION_ROWS / len(y))
    held = _first_of_each(y[order], share) if groups is None else _held_groups(rng, y, groups, share)[order]
    if not held.any():
        raise InputError("No class has five rows, so none can be held out for validation; add rows or merge classes.")
    return rng.permutation(order[~held]), rng.permutation(order[held])
