"""Numbers as people write them: with decimal points or commas, and with thousands separators."""

import collections
import contextlib
import datetime
import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rafa_jax._src.data.tables.cells import PADDED, is_blank
from rafa_jax._src.data.tables.frames import factorized, is_numeric, is_text

_EXPONENT = r"(?:[eE][+-]?[0-9]+)?"
_PATTERNS = {
    mark: re.compile(
        rf"[+-]?(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{group} '][0-9]{{3}})+)(?:[{mark}][0-9]*)?|[{mark}][0-9]+){_EXPONENT}"
    )
    for mark, group in ((".", ","), (",", "."))
}
_UNGROUPED = rf"^-?[0-9]+(?:\.[0-9]+)?{_EXPONENT}$"
_TYPOGRAPHY = str.maketrans("\u00a0\u202f\u2009\u2019\u2212０１２３４５６７８９．，＋－＜＞", "   '-0123456789.,+-<>")
_BOUND = re.compile(r"(?:[<>]=?|[≤≥]) *")
_DURATION = re.compile(r"-?[0-9]{1,5} days \+?[0-9]{2}:[0-9]{2}:[0-9]{2}(?:\.[0-9]+)?")  # As pandas writes one.
_SECOND = pd.Timedelta(seconds=1)
_BATCH_CELLS = 2**16


class Reading(NamedTuple):
    """A column's cells as numbers.

    Attributes:
      values: NaN for a blank, and infinity for what is no finite number. A two-way cell has its smaller value.
      point: Whether the cell has that value only if the decimal mark is a point.
      comma: The same for a comma.
      two_way: Whether the other mark gives a number too, as with `1,234`.
      padded: Whether the cell has a leading zero, as in `007`.
      bounded: Whether the value is only a bound, as in `<0.1`.
    """

    values: np.ndarray
    point: np.ndarray
    comma: np.ndarray
    two_way: np.ndarray
    padded: np.ndarray
    bounded: np.ndarray

    def needing(self, mark: str) -> np.ndarray:
        return self.point if mark == "." else self.comma

    @property
    def marks(self) -> str:
        """The decimal marks that the clear cells show."""
        return "." * bool((self.point > self.two_way).any()) + "," * bool((self.comma > self.two_way).any())

    @property
    def larger(self) -> np.ndarray:
        return np.round(np.where(self.two_way, self.values, 0) * 1000)

    def read(self, mark: str | None) -> np.ndarray:
        """The values under this decimal mark. With none, a two-way cell is unreadable."""
        if mark is None:
            return np.where(self.two_way, np.inf, self.values)
        grouped = self.two_way > self.needing(mark)
        return np.where(grouped, self.larger, self.values) if grouped.any() else self.values

    @property
    def looks_grouped(self) -> bool:
        """`950` beside `1.200`: what writes decimals gives all of them a mark, or none of them a last zero."""
        bare = np.isfinite(self.values) & ~self.point & ~self.comma
        return bool(bare.any() and (self.larger[self.two_way] % 10 == 0).any())


def _read_cell(value: Any, blanks: Collection[str] = ()) -> tuple[float, bool, bool, bool, bool, bool]:
    """One entry of a `Reading`. A duration is its seconds."""
    number = np.inf
    if type(value) is float and not blanks:
        number = value
    elif is_blank(value, blanks):
        number = np.nan
    elif isinstance(value, str):
        text = value.translate(_TYPOGRAPHY).strip()
        if bound := _BOUND.match(text):
            text = text[bound.end() :]
        if marks := [mark for mark, pattern in _PATTERNS.items() if pattern.fullmatch(text)]:
            mark = "," if marks == [","] or (len(marks) == 2 and "," in text) else "."
            number = float(re.sub(rf"[^0-9eE+\-{mark}]", "", text).replace(",", "."))
            marked = "." in text or "," in text
            two_way = marked and len(marks) == 2 and "e" not in text.lower()
            padded = bool(PADDED.match(text))
            return number, marked and mark == ".", marked and mark == ",", two_way, padded, bool(bound)
        if not bound and _DURATION.fullmatch(text):
            number = pd.Timedelta(text) / _SECOND
    elif isinstance(value, datetime.timedelta | np.timedelta64):
        number = pd.Timedelta(value) / _SECOND
    else:
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            number = float(value)
    return number, False, False, False, False, False


def read_cells(cells: Iterable[object], blanks: Collection[str] = ()) -> Reading:
    found = np.array([_read_cell(cell, blanks) for cell in cells], float).reshape(-1, len(Reading._fields)).T
    return Reading(found[0], *found[1:].astype(bool))


def read_number(value: object) -> float:
    """A lone cell as a number: NaN if blank, and infinity if it is no number, a bound, or could be two."""
    number, _, comma, two_way, _, bounded = _read_cell(value)
    return np.inf if bounded or (comma and two_way) else number


def _by_distinct(cells: pd.Series, blanks: Collection[str]) -> Reading:
    codes, distinct = factorized(cells)
    return Reading(*(field[codes] for field in read_cells([*distinct, None], blanks)))


def _filled(array: pa.Array, default: float) -> np.ndarray:
    return (array.fill_null(default) if array.null_count else array).to_numpy(zero_copy_only=False, writable=True)


def _read_text(text: pa.Array, blanks: Collection[str]) -> Reading:
    """What `read_cells` gives, with Arrow's kernels for the cells that are plain numbers."""
    comma = _filled(pc.match_substring(text, ","), False)
    pointed = pc.replace_substring(text, ",", ".") if comma.any() else text
    try:
        pointed[:256].cast(pa.float64())  # A failing cast is slow, so a sample goes first.
        numbers = pointed.cast(pa.float64())
    except pa.ArrowInvalid:
        pointed = pc.ascii_trim_whitespace(pointed)
        numbers = pc.if_else(pc.match_substring_regex(pointed, _UNGROUPED), pointed, None).cast(pa.float64())
    values = _filled(numbers, np.nan)
    position = _filled(pc.find_substring(pointed, "."), -1)
    length = _filled(pc.binary_length(pointed), 0)
    marked = position >= 0
    zero_first = _filled(pc.starts_with(pointed, "0"), False)
    two_way = marked & (length - position == 4) & (np.abs(values) >= 1) & (np.abs(values) < 1000) & ~zero_first
    if two_way.any():
        two_way &= _filled(pc.ascii_is_decimal(pc.utf8_slice_codeunits(pointed, -3)), False)
    padded = zero_first & (np.where(marked, position, length) > 1)
    reading = Reading(values, marked & ~comma, comma, two_way, padded, np.zeros_like(padded))
    others = ~np.isfinite(values) & (length > 0)
    if others.any():
        rest = _by_distinct(pd.Series(pd.arrays.ArrowExtensionArray(text.filter(others))), blanks)
        for field, found in zip(reading, rest, strict=True):
            field[others] = found
    return reading


def _read_batch(columns: list[pd.Series], blanks: Collection[str]) -> Iterator[Reading]:
    texts = {i: pa.chunked_array(pa.array(cells.array)) for i, cells in enumerate(columns) if is_text(cells)}
    alike = (text if text.type == pa.string() else text.cast(pa.string()) for text in texts.values())
    joined = pa.chunked_array([chunk for text in alike for chunk in text.chunks], pa.string())
    together = _read_text(joined.combine_chunks(), blanks) if texts else ()
    end = 0
    for i, cells in enumerate(columns):
        if i in texts:
            part = slice(end, end := end + len(texts[i]))
            yield Reading(*[field[part] for field in together])
        elif is_numeric(cells) or cells.dtype.kind == "m":
            numbers = cells if is_numeric(cells) else pd.Series(cells.to_numpy()) / _SECOND
            yield Reading(numbers.to_numpy(float, na_value=np.nan), *np.zeros((5, len(cells)), bool))
        else:
            yield _by_distinct(cells, blanks)


def read_columns(
    columns: list[pd.Series], blanks: Collection[str] = ()
) -> Iterator[tuple[int, Reading, collections.Counter[str]]]:
    """Each column's position and reading, with how many of the columns so far show each decimal mark.

    A column whose own cells cannot settle its mark comes last, so that its count covers all the others.
    """
    blank_numbers = [number for number in map(read_number, blanks) if np.isfinite(number)]
    shown: collections.Counter[str] = collections.Counter()
    unsettled = []
    # Short columns are read many at a time, since each call of a kernel has a fixed cost.
    size = _BATCH_CELLS // (max(map(len, columns), default=0) + 1) + 1
    for start in range(0, len(columns), size):
        for position, reading in enumerate(_read_batch(columns[start : start + size], blanks), start):
            if blank_numbers:
                blank = np.isin(reading.values, _as_stored(blank_numbers, columns[position])) & ~reading.bounded
                reading = Reading(np.where(blank, np.nan, reading.values), *(field > blank for field in reading[1:]))
            marks = reading.marks
            # Text that only happens to hold a number, like the list `1,2` beside `1,2,3`, is no witness.
            if marks and not np.isinf(reading.values).any():
                shown.update(marks)
            if not marks and reading.two_way.any():
                unsettled.append((position, reading, shown))
            else:
                yield position, reading, shown
    yield from unsettled


def _as_stored(numbers: list[float], cells: pd.Series) -> np.ndarray:
    """These numbers, and what is left of them in a column that is float32 or once was."""
    with np.errstate(over="ignore"):
        rounded = np.array(numbers, np.float16 if cells.dtype == np.float16 else np.float32)
    return np.append(numbers, rounded[np.isfinite(rounded)])


def bound_taken(cell: object, number: float) -> str:
    return f"took {cell!r} for its bound, {number:g}"


def decimal_mark(reading: Reading, shown: collections.Counter[str], delimiter: str | None) -> str | None:
    """A column's mark by its own cells, else by the other columns, else by custom; None if that would be a guess."""
    if len(marks := reading.marks) == 1:
        return marks
    if not marks and len(shown) == 1:
        (mark,) = shown
        # One column with the likes of `1,2` may hold lists, which must not turn `1.015` into a thousand.
        doubtful = mark == "," and shown[mark] == 1 and delimiter != ";" and reading.point.any()
        return None if doubtful else mark
    mark = "," if delimiter == ";" else "."
    return None if (reading.two_way > reading.needing(mark)).any() or reading.looks_grouped else mark


def is_infinity(cell: object) -> bool:
    return str(cell).strip(" +-").lower() in ("inf", "infinity")


def unreadable(cell: object) -> str:
    """Why a cell gives no number, and what to write in its place."""
    smaller, _, _, two_way, _, _ = _read_cell(cell)
    if two_way:
        choices = f"{smaller:.4f} or {smaller * 1000:.0f}"
        return f"{cell!r}, which reads two ways: its mark could be for decimals or thousands; write {choices}"
    cause = "an infinite value" if is_infinity(cell) else f"{cell!r}, in a column of numbers"
    return f"{cause}; replace it with a plain, finite number, or leave it blank"
