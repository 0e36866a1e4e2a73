"""What a single name or cell means, however it was typed."""

import datetime
import decimal
import re
import unicodedata
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

_ERRORS = frozenset({"#ref!", "#div/0!", "#value!", "#name?", "#num!", "#null!", "#spill!", "#calc!", "#error!"})
BLANKS = frozenset({"", "na", "n/a", "#n/a", "?", "nan", "null", "<na>"}) | _ERRORS
YES_NO = dict.fromkeys(("yes", "y", "true", "t", "1"), "1") | dict.fromkeys(("no", "n", "false", "f", "0"), "0")
PADDED = re.compile(r"0[0-9]")

_PLAIN_NUMBER = re.compile(r"[+-]?[0-9]{1,30}(?:[.,][0-9]{1,30})?")
_ESCAPE = re.compile(r"_x(000[9AD])_")


def name_key(name: object) -> str:
    """Equal for names that differ only in letter case, spacing, or how a number is written."""
    text = " ".join(unicodedata.normalize("NFC", unescaped(as_text(name))).casefold().split())
    if _PLAIN_NUMBER.fullmatch(text):
        return f"{decimal.Decimal(text.replace(',', '.')).normalize(decimal.Context(prec=64)):f}"
    return text


def unescaped(text: str) -> str:
    """A workbook writes a line break as `_x000D_`, which its readers hand on."""
    return _ESCAPE.sub(lambda code: chr(int(code[1], 16)), text) if "_x" in text else text


def shortest(value: object) -> object:
    """The number that a float32 stands for: -999.9 for -999.9000244. Anything else is left as it is."""
    if isinstance(value, float | np.floating) and abs(float(value)) < 1e38 and float(np.float32(value)) == value:
        return float(str(np.float32(value)))
    return value


def is_error(value: object) -> bool:
    """Whether a spreadsheet wrote this for a formula that failed."""
    return isinstance(value, str) and value.strip().casefold() in _ERRORS


def is_blank(value: object, blanks: Collection[str] = ()) -> bool:
    """`blanks` are the name keys of what the user declared blank, beside the usual spellings."""
    if blanks and (name_key(value) in blanks or name_key(shortest(value)) in blanks):
        return True
    if isinstance(value, str):
        return value.strip().casefold() in BLANKS
    return value is None or value is np.ma.masked or (np.ndim(value) == 0 and bool(pd.isna(value)))  # type: ignore[arg-type]


def plain(value: object) -> Any:
    """A value as JSON can hold it, with None for a blank."""
    if isinstance(value, Mapping | pd.Series):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if hasattr(value, "tolist") and not isinstance(value, np.datetime64 | np.timedelta64):
        return plain(value.tolist())
    if not isinstance(value, str) and is_blank(value):
        return None
    return value if isinstance(value, bool | int | float | str) else as_text(value)


def as_text(value: object) -> str:
    """A spreadsheet's cell as it would be saved to CSV."""
    if isinstance(value, tuple):
        return str(tuple(map(plain, value)))
    if isinstance(value, datetime.timedelta | np.timedelta64):
        return str(pd.Timedelta(value))
    if isinstance(value, datetime.datetime) and value is not pd.NaT and value.time() == datetime.time():
        return value.date().isoformat()
    return "" if value is None else str(value)
