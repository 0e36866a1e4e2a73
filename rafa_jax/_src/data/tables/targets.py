"""The target: its classes or its numbers, the rows that have one, and the columns that only repeat it."""

import collections
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from rafa_jax._src.data.schema import Label, Table, Target
from rafa_jax._src.data.tables.cells import YES_NO, name_key, plain
from rafa_jax._src.data.tables.frames import Counts, is_numeric
from rafa_jax._src.data.tables.inputs import Declarations, as_table, split_off
from rafa_jax._src.data.tables.kinds import blank_words, settled_numbers
from rafa_jax._src.data.tables.numerals import read_cells, read_columns, read_number
from rafa_jax._src.data.tables.schema import TableSchema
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

_LARGEST_TARGET = 1e30
MOST_CLASSES = 500
LEAST_ROWS = 20
_MOST_FRACTIONS = 20
_SCREENED_ROWS = 64
_LEAST_ROWS_A_CLASS = 10


def find_classes(
    labels: pd.Series, what: str, blanks: Collection[str] = (), declared: bool = False, regression: bool | None = False
) -> list[Label]:
    """The sorted classes, or none for a numeric target. `regression` is as in `fit`.

    Spellings are merged as in a category, unless the target was `declared` categorical.
    """
    if regression and declared:
        raise InputError(f"{what} is declared categorical; leave that out, or leave out regression.")
    if regression:
        return []

    def continuous(cause: str) -> list[Label]:
        if regression is not None or declared:
            raise InputError(f"{what} {cause} into classes first.")
        notice(f"{what} looks continuous, so the model predicts a number (regression).")
        return []

    values = filled_values(labels, blanks, declared)
    if labels.dtype.kind == "m" and not declared:
        return continuous("holds durations; group them")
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
        return continuous(f"looks continuous, with {len(classes):,} distinct numbers; group it")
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


def _are_numbered(values: Counts) -> bool:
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


def read_labels(
    column: pd.Series | None, rows: int, classes: list[Label], what: str, blanks: Collection[str] = ()
) -> tuple[np.ndarray, np.ndarray]:
    """Whether each row has a label, and the class indices of those that do.

    With no `classes` it gives their numbers, before `target_values` has settled the decimal mark.
    """
    if column is None:
        return np.ones(rows, bool), np.zeros(rows, np.int32)
    truth = encode_labels(column, classes, what, blanks) if classes else next(read_columns([column], blanks))[1].values
    blank = truth < 0 if classes else np.isnan(truth)
    if blank.any():
        words = blank_words(column, blank)
        notice(f"Left out {int(blank.sum()):,} rows whose target is blank{f', counting {words}' * bool(words)}.")
    return ~blank, truth[~blank]


def target_values(column: pd.Series, schema: TableSchema, declared: Declarations) -> np.ndarray:
    """A numeric target, with NaN for a blank. The features' decimal mark settles a cell that reads two ways."""
    ((_, reading, _),) = read_columns([column], declared.blanks)
    same_source = schema.decimal and column.attrs.get("delimiter") == schema.delimiter
    shown = collections.Counter(2 * (schema.decimal or "") if same_source else "")
    values = settled_numbers(column.rename("target") if column.name is None else column, reading, shown, declared)[0]
    if np.nanmax(np.abs(values), initial=0) > _LARGEST_TARGET:
        raise InputError(f"The target holds numbers above {_LARGEST_TARGET:g}; give it in larger units.")
    return values


def labelled_table(
    schema: TableSchema, classes: list[Label], data: Table, target: Target, what: str
) -> tuple[pd.DataFrame, np.ndarray]:
    """The rows of `data` that have a label, and their class indices; with no `classes`, the target's values.

    With no `target`, it is the column of training.
    """
    if target is None and classes != [None] and (target := schema.target) is None:
        raise InputError(f"{what} need labels, and the model does not know its target's name; give the target.")
    table, column, _ = split_off(as_table(data, schema.inputs), target, "target")
    declared = Declarations(blanks=schema.blanks or ())
    subject = f"{table.attrs.get('source', what)}: the target"
    kept, truth = read_labels(column, len(table), classes, subject, declared.blanks)
    if not kept.any():
        raise InputError(f"{what} have no labelled row; give some.")
    return table if kept.all() else table[kept], truth if classes else target_values(column, schema, declared)[kept]


def check_enough(y: np.ndarray, what: str) -> None:
    if len(y) < LEAST_ROWS:
        raise InputError(f"{what} has only {len(y)} labelled rows; at least {LEAST_ROWS} are needed.")


def one_each(values: Target, rows: int, what: str) -> pd.Series:
    """The labels or groups that come beside an array of images."""
    array = np.asanyarray(values)
    if array.shape not in ((rows,), (rows, 1)):
        raise InputError(f"There are {rows} images but {what} of shape {array.shape}; give one for each image.")
    return pd.Series(array.ravel()).infer_objects()


def labelled_images(target: Target, rows: int, classes: list[Label]) -> np.ndarray:
    """Class indices, with -1 for a blank label."""
    if classes == [None]:
        return np.zeros(rows, np.int32)
    return encode_labels(one_each(target, rows, "labels"), classes, "The target")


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


def _are_equal(cell: object, label: object) -> bool:
    first, second = (YES_NO.get(key, key) for key in map(name_key, (cell, label)))
    number = read_number(cell)
    return first == second or bool(np.isfinite(number) and np.isclose(number, read_number(label), 1e-6, 0))
