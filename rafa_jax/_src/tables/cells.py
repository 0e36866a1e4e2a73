"""What a single name or cell means, however it was typed."""

import contextlib
import datetime
import decimal
import re
import unicodedata
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

BLANKS = frozenset({"", "na", "n/a", "#n/a", "?", "nan", "null", "<na>"})
YES_NO = dict.fromkeys(("yes", "y", "true", "t", "1"), "1") | dict.fromkeys(("no", "n", "false", "f", "0"), "0")

_EXPONENT = r"(?:[eE][+-]?[0-9]+)?"
_PATTERNS = {
    mark: rf"[+-]?(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{group} ][0-9]{{3}})+)(?:[{mark}][0-9]*)?|[{mark}][0-9]+)"
    rf"{_EXPONENT}|[+-]?(?:[iI]nf(?:inity)?|INF)"
    for mark, group in ((".", ","), (",", "."))
}
_PLAIN_NUMBER = re.compile(r"[+-]?[0-9]{1,30}(?:[.,][0-9]{1,30})?")


def name_key(name: object) -> str:
    """Equal for names that differ only in letter case, spacing, or how a number is written."""
    text = " ".join(unicodedata.normalize("NFC", str(name)).casefold().split())
    if _PLAIN_NUMBER.fullmatch(text):
        return f"{decimal.Decimal(text.replace(',', '.')).normalize(decimal.Context(prec=64)):f}"
    return text


def is_blank(value: object) -> bool:
    if isinstance(value, str):
        return value.strip().casefold() in BLANKS
    return value is None or (np.ndim(value) == 0 and bool(pd.isna(value)))  # type: ignore[arg-type]


def plain(value: Any) -> Any:
    """A value as JSON can hold it, with None for a blank."""
    if isinstance(value, Mapping | pd.Series):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if hasattr(value, "tolist") and not isinstance(value, np.datetime64):
        return plain(value.tolist())
    if not isinstance(value, str) and is_blank(value):
        return None
    return value if isinstance(value, bool | int | float | str) else as_text(value)


def as_text(value: object) -> str:
    """A spreadsheet's cell as it would be saved to CSV."""
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    return "" if value is None else str(value)


def tidy(text: pd.Series) -> pd.Series:
    """Text without outer spaces, with plain spaces and minus signs, and NaN for blanks."""
    text = text.str.replace("[\u00a0\u202f]", " ", regex=True).str.replace("\u2212", "-").str.strip()
    return text.mask(text.str.lower().isin(BLANKS))


def read_numbers(text: pd.Series, mark: str) -> np.ndarray:
    """Tidy text as numbers with this decimal mark; NaN where it is not one."""
    valid = text.str.fullmatch(f"(?:{_PATTERNS[mark]})").to_numpy(bool, na_value=False)
    digits = text[valid].str.replace("[, ]" if mark == "." else "[. ]", "", regex=True).str.replace(",", ".")
    numbers = np.full(len(text), np.nan)
    numbers[valid] = digits.astype(float)
    return numbers


def read_number(value: object) -> float:
    """A lone cell as a number: NaN if blank, and infinity if it is no number or could be two, like `1,234`."""
    if is_blank(value):
        return np.nan
    if not isinstance(value, str):
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            return float(value)  # type: ignore[arg-type]
        return np.inf
    text = value.strip().replace("\u2212", "-")
    point, comma = (re.fullmatch(_PATTERNS[mark], text) for mark in ".,")
    if point and not (comma and "," in text):
        return float(re.sub("[, ]", "", text))
    return float(re.sub("[. ]", "", text).replace(",", ".")) if comma and not point else np.inf
