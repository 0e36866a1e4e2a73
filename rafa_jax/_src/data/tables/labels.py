"""The target column: its classes."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from rafa_jax._src.data.schema import Label
from rafa_jax._src.data.tables.cells import plain
from rafa_jax._src.data.tables.frames import is_numeric, listed
from rafa_jax._src.data.tables.numerals import read_cells, read_number
from rafa_jax._src.data.tables.spellings import (
    Vocabulary,
    are_versions,
    case_matters,
    exact_key,
    filled_values,
    loose_key,
    merged,
    notice_codes,
)
from rafa_jax._src.support.errors import InputError, notice

MOST_CLASSES = 500
LEAST_ROWS = 20
_MOST_FRACTIONS = 20


class ContinuousTarget(InputError):
    """A target whose numbers are too many to be classes."""


def find_classes(labels: pd.Series, what: str, blanks: Collection[str] = (), declared: bool = False) -> list[Label]:
    """The sorted classes. Spellings are merged as in a category, and a `declared` one stays as it was written."""
    values = filled_values(labels, blanks, declared)
    if labels.dtype.kind == "m" and not declared:
        raise ContinuousTarget(f"{what} holds durations; group them into classes first.")
    if not declared:
        notice_codes(values, what)
    as_written = declared or _are_numbered(values)
    # A file has no types, so its numerals are numbers unless they are codes, like `007`.
    numeric = is_numeric(labels) or (
        "source" in labels.attrs
        and not as_written
        and not isinstance(labels.dtype, pd.CategoricalDtype)
        and all(loose_key(label) == loose_key(read_number(label)) for label, _ in values)
    )
    if numeric:
        classes = list({label if isinstance(label, int) else read_number(label) for label, _ in values})
        if np.isinf(np.array(classes, float)).any():
            raise InputError(f"{what} holds an infinite value; replace it with a class.")
    else:
        classes = [plain(label) for label, _ in merged(values, what, as_written or case_matters(values))]
    fractional = any(isinstance(label, float) and not label.is_integer() for label in classes)
    rarely_repeats = len(classes) > max(20, labels.count() / 4)
    too_many = rarely_repeats or len(classes) > MOST_CLASSES
    if (numeric and fractional and len(classes) > _MOST_FRACTIONS) or (too_many and _are_mostly_numbers(classes)):
        raise ContinuousTarget(
            f"{what} looks continuous, with {len(classes):,} distinct numbers; group it into classes first."
        )
    if too_many:
        raise InputError(
            f"{what} has {len(classes):,} classes in {labels.count():,} rows; the limit is {MOST_CLASSES}, "
            "with four rows a class on average. Check the target, merge classes, or ask for regression."
        )
    if len(classes) < 2:
        found = f"only one class, {classes[0]!r}" if classes else "only blanks"
        raise InputError(f"{what} has {found}; it needs at least two classes.")
    if numeric and not fractional:
        classes = [int(label) for label in classes]
    return sorted(classes, key=lambda label: (isinstance(label, str), label))


def _are_numbered(values: Sequence[tuple[Any, int]]) -> bool:
    """Whether a last zero tells classes apart, as in `2.1` and `2.10`. Among whole numbers, `1.0` is `1`."""
    if len(values) > MOST_CLASSES:
        return False
    numerals = {exact_key(value): read_number(value) for value, _ in values if np.isfinite(read_number(value))}
    fractions = [number for number in numerals.values() if not number.is_integer()]
    are_measured = len(numerals) == len(values) > _MOST_FRACTIONS
    return are_versions(values) or (len(set(fractions)) < len(fractions) and not are_measured)


def _are_mostly_numbers(labels: Sequence[Label]) -> bool:
    """Such as with decimal commas, or with a stray word that the reader of numbers will then point out."""
    reading = read_cells(labels[:1000])
    return bool(np.isfinite(reading.values).mean() > 0.8 and not reading.padded.any())


def encode_labels(labels: pd.Series, classes: Sequence[Label], what: str, blanks: Collection[str] = ()) -> np.ndarray:
    """Class indices, with -1 for a blank."""
    codes = Vocabulary(classes).codes(labels, blanks, np.inf)
    if np.isinf(codes).any():
        label = plain(labels.iloc[np.isinf(codes).argmax()])
        raise InputError(f"{what} holds the class {label!r}, which training did not have; remove those rows.")
    return np.nan_to_num(codes, nan=-1).astype(np.int32)


def notice_lone_classes(y: np.ndarray, classes: Sequence[Label], what: str) -> None:
    if lone := [repr(classes[k]) for k in np.flatnonzero(np.bincount(y) == 1).tolist()]:
        notice(f"{what} has only one row of the class {listed(lone)}, too few to learn from; check for a typo.")


def check_enough(y: np.ndarray, what: str) -> None:
    if len(y) < LEAST_ROWS:
        raise InputError(f"{what} has only {len(y)} labelled rows; at least {LEAST_ROWS} are needed.")
