"""How one column of a table is encoded."""

import dataclasses
import functools
import re
from typing import Any

import numpy as np
import pandas as pd
import scipy.special

from rafa_jax._src.schemas.base import Label, Record
from rafa_jax._src.support.errors import InputError
from rafa_jax._src.tables.cells import YES_NO, as_text, is_blank, name_key, read_number
from rafa_jax._src.tables.files import place

MOST_CATEGORIES = 63
_KNOTS = 128
_MARKED_NUMBER = re.compile(r"[-+−(<>=≤≥$€£¥\s]*[0-9][0-9.,]*[-)%$€£¥\s]*")
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|uuid|key|index|no|number|mrn|unnamed: 0))$|(?i:^id[\W_])|[a-z]I[dD]$")


@dataclasses.dataclass(frozen=True, eq=False)
class NumberColumn(Record):
    """A rising map through `knots` to `scores`, half rank and half standard score, which tames skew but keeps gaps.

    Attributes:
      usual: The 1st and 99th percentiles.
    """

    name: Label
    knots: np.ndarray
    scores: np.ndarray
    usual: tuple[float, float]

    @classmethod
    def fit(cls, name: Label, values: np.ndarray) -> "NumberColumn":
        values = np.sort(values[np.isfinite(values)]) if np.isfinite(values).any() else np.zeros(1)
        knots = np.unique(values[np.linspace(0, len(values) - 1, _KNOTS).round().astype(int)])
        rank = (np.searchsorted(values, knots, "left") + np.searchsorted(values, knots, "right")) / (2 * len(values))
        scale = np.abs(values).max() or 1.0
        standard = np.clip((knots / scale - np.mean(values / scale)) / (np.std(values / scale) or 1.0), -4, 4)
        low, high = np.quantile(values, [0.01, 0.99], method="nearest").tolist()
        return cls(name, knots, (scipy.special.ndtri(rank) + standard) / 2, (low, high))

    @property
    def is_flag(self) -> bool:
        return self.knots.tolist() == [0, 1]

    def read(self, value: Any) -> float:
        return read_number(YES_NO.get(name_key(value), value) if self.is_flag and isinstance(value, str) else value)

    def beyond(self, numbers: Any) -> Any:
        """How far outside the training range, in widths of that range; negative below it."""
        return (numbers - np.clip(numbers, self.knots[0], self.knots[-1])) / self._width

    @property
    def _width(self) -> float:
        return self.knots[-1] - self.knots[0] or abs(self.knots[-1]) or 1.0

    def encode_numbers(self, numbers: Any) -> Any:
        with np.errstate(over="ignore", invalid="ignore"):
            encoded = np.interp(numbers, self.knots, self.scores) + np.clip(2 * self.beyond(numbers), -50, 50)
        return np.where(np.isinf(numbers), np.inf, encoded)

    def encode_cell(self, value: Any) -> float:
        return float(self.encode_numbers(self.read(value)))

    def encode(self, cells: pd.Series) -> np.ndarray:
        return self.encode_numbers(_numbers(cells) if _is_numeric(cells) else _by_distinct(cells, self.read))

    def decode(self, encoded: np.ndarray) -> np.ndarray:
        outside = encoded - np.clip(encoded, self.scores[0], self.scores[-1])
        return np.interp(encoded, self.scores, self.knots) + outside / 2 * self._width

    def describe(self) -> str:
        return "0 or 1" if self.is_flag else f"usually {self.usual[0]:g} to {self.usual[1]:g}"


@dataclasses.dataclass(frozen=True, eq=False)
class CategoryColumn(Record):
    """Codes in the order of `categories`, the commonest first; one more stands for everything else.

    Attributes:
      open_ended: Whether other categories were common in training, so that a new one is no surprise.
    """

    name: Label
    categories: tuple[str, ...]
    open_ended: bool

    @classmethod
    def fit(cls, name: Label, cells: pd.Series) -> "CategoryColumn":
        counts = spellings(cells, yes_no=True)
        # A category seen once is treated as unseen, which teaches the model what to do with new ones.
        kept = [(text, count) for text, count in counts if count > 1][:MOST_CATEGORIES]
        others = sum(count for _, count in counts) - sum(count for _, count in kept)
        return cls(name, tuple(as_text(text) for text, _ in kept), others > max(2, 0.02 * len(cells)))

    @functools.cached_property
    def _codes(self) -> dict[str, int]:
        codes = {name_key(text): code for code, text in enumerate(self.categories)}
        if all(key in YES_NO for key in codes):
            meanings = {YES_NO[key]: code for key, code in codes.items()}
            return {word: meanings[meaning] for word, meaning in YES_NO.items() if meaning in meanings} | codes
        return codes

    def encode_cell(self, value: Any) -> float:
        return np.nan if is_blank(value) else self._codes.get(name_key(as_text(value)), len(self.categories))

    def encode(self, cells: pd.Series) -> np.ndarray:
        return _by_distinct(cells, self.encode_cell)

    def decode(self, encoded: np.ndarray) -> np.ndarray:
        codes = np.clip(np.round(encoded), 0, max(len(self.categories) - 1, 0))
        return np.array([*self.categories, None], object)[np.nan_to_num(codes, nan=-1).astype(int)]

    def describe(self) -> str:
        return ", ".join(self.categories[:8]) + (", ..." if len(self.categories) > 8 else "")


Column = NumberColumn | CategoryColumn


def _is_numeric(cells: pd.Series) -> bool:
    return cells.dtype.kind in "iuf"


def _numbers(cells: pd.Series) -> np.ndarray:
    return cells.to_numpy(float, na_value=np.nan)


def _factorized(cells: pd.Series) -> tuple[np.ndarray, Any]:
    try:
        return pd.factorize(cells)
    except TypeError as error:
        raise InputError(f"Column {cells.name!r} holds lists or mappings; give one value in each cell.") from error


def _by_distinct(cells: pd.Series, function: Any) -> np.ndarray:
    codes, distinct = _factorized(cells)
    return np.array([*map(function, distinct), np.nan], float)[codes]


def spellings(cells: pd.Series, yes_no: bool = False) -> list[tuple[Any, int]]:
    """Each distinct value that is not blank, in its commonest spelling, with its count; the commonest first."""
    codes, distinct = _factorized(cells)
    counted = zip(distinct, np.bincount(codes[codes >= 0], minlength=len(distinct)).tolist(), strict=True)
    filled = sorted(((v, n, name_key(as_text(v))) for v, n in counted if not is_blank(v)), key=lambda t: -t[1])
    aliases = YES_NO if yes_no and all(key in YES_NO for *_, key in filled) else {}
    merged: dict[str, list[Any]] = {}
    for value, count, key in filled:
        merged.setdefault(aliases.get(key, key), [value.strip() if isinstance(value, str) else value, 0])[1] += count
    return [(value, count) for _, (value, count) in sorted(merged.items(), key=lambda item: (-item[1][1], item[0]))]


def _meant_as_numbers(cells: pd.Series) -> bool:
    """Whether text is mostly numbers, counting ones like `(1.5)`, `<0.1` and `12%`, and has too many to be codes."""
    texts = [as_text(cell) for cell in cells.dropna().head(5000) if not is_blank(cell)]
    numbers = [text for text in texts if _MARKED_NUMBER.fullmatch(text) or np.isfinite(read_number(text))]
    return len(numbers) >= 0.8 * len(texts) and len(set(numbers)) > 10


def fit_column(table: pd.DataFrame, name: Label) -> Column:
    cells = table[name]
    if _is_numeric(cells):
        numbers = _numbers(cells)
    elif cells.dtype.kind == "b" or isinstance(cells.dtype, pd.CategoricalDtype):
        return CategoryColumn.fit(name, cells)
    else:
        numbers = _by_distinct(
            cells, lambda value: np.inf if isinstance(value, bool | np.bool_) else read_number(value)
        )
        if np.isinf(numbers).any() and not _meant_as_numbers(cells):
            return CategoryColumn.fit(name, cells)
    if np.isinf(numbers).any():
        raise InputError(unreadable_cell(table, int(np.isinf(numbers).argmax()), name))
    return NumberColumn.fit(name, numbers)


def unreadable_cell(table: pd.DataFrame, row: int, name: Label) -> str:
    value = table[name].iloc[row]
    cause = "an infinite value" if "inf" in str(value).lower() else f"{value!r}, in a column of numbers"
    return f"{place(table, row, name)} holds {cause}; replace it with a plain, finite number, or leave it blank."


def looks_like_identifier(name: Label, cells: pd.Series) -> bool:
    """Text that rarely repeats, or whole numbers that never do and that count the rows or are named like an ID."""
    codes, distinct = _factorized(cells)
    filled = int((codes >= 0).sum())
    if len(distinct) < 20 or len(distinct) < filled / 2:
        return False
    numbers = _numbers(cells) if _is_numeric(cells) else _by_distinct(cells.head(1000), read_number)
    if not _is_numeric(cells) and np.isinf(numbers).sum() > np.isfinite(numbers).sum():
        return not _meant_as_numbers(cells)
    numbers = numbers[np.isfinite(numbers)]
    if len(distinct) < 0.95 * filled or len(numbers) < 20 or (numbers != np.round(numbers)).any():
        return False
    counts_rows = np.ptp(numbers) < 2 * len(numbers) or bool((np.diff(numbers) > 0).all())
    return counts_rows or bool(_ID_NAME.search(str(name)))
