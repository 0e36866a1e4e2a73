"""Which spellings of a category or a class mean the same."""

import collections
import re
import unicodedata
from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from rafa_jax._src.data.schema import Label
from rafa_jax._src.data.tables.cells import PADDED, YES_NO, as_text, is_blank, is_error, name_key, shortest
from rafa_jax._src.data.tables.frames import Counts, counted, factorized, listed
from rafa_jax._src.data.tables.numerals import read_number
from rafa_jax._src.support.errors import notice

_GENOTYPE = re.compile(r"(?:([a-z])/?\1)+")
_VERSION = re.compile(r"[0-9]+\.([12]?[0-9])")
_MOST_VERSIONS = 20
# Blanks that are also codes, each with the look of the other codes: North America, or Namibia; and sodium.
_CODES = {"NA": re.compile(r"[A-Z][A-Z&/_-]{1,5}"), "Na": re.compile(r"[A-Z][a-z]?")}
_RESULTS = {*YES_NO, "pos", "neg", "low", "high", "m", "f", "male", "female"}


def exact_key(value: object) -> str:
    return unicodedata.normalize("NFC", as_text(value)).strip()


def loose_key(value: object) -> str:
    """Ignores case, spacing, letter width and how a number is written, but keeps the leading zeros of a code."""
    text = unicodedata.normalize("NFKC", exact_key(value))
    return text.casefold() if PADDED.match(text) else name_key(text)


def filled_values(cells: pd.Series, blanks: Collection[str], declared: bool = False) -> Counts:
    """Each value that is not blank, with its count.

    `NA` is a value like any other in a declared category, and among codes like it in a column with no other blank.
    """
    values = counted(cells)
    blank = {value for value, _ in values if isinstance(value, str) and is_blank(value, blanks)}
    words = {value for value in blank if exact_key(value) and name_key(value) not in blanks and not is_error(value)}
    if declared or (blank == words and _is_a_code(words, values) and not cells.hasnans):
        blank -= words
    return [(v, count) for v, count in values if not (v in blank if isinstance(v, str) else is_blank(v, blanks))]


def _is_a_code(words: Collection[str], values: Counts) -> bool:
    spellings = set(map(exact_key, words))
    if len(spellings) != 1 or (look := _CODES.get(spellings.pop())) is None:
        return False
    others = {exact_key(value) for value, _ in values if value not in words}
    return all(map(look.fullmatch, others)) and not all(text.casefold() in _RESULTS for text in others)


def notice_codes(values: Counts, what: str) -> None:
    """For a column that was not declared categorical."""
    if word := next((value for value, _ in values if is_blank(value)), None):
        notice(f"{what}: took {word!r} for a code like the others; if it means a blank, declare it in blanks.")


def are_versions(values: Counts) -> bool:
    """Whether a few numerals count after their point, so that `2.10` follows `2.9` and is not `2.1`."""
    if len(values) > _MOST_VERSIONS:
        return False
    found = [_VERSION.fullmatch(text) for value, _ in values if "." in (text := exact_key(value))]
    minors = {match[1] for match in found if match}
    return all(found) and bool(minors & {"10", "20"}) and any(len(minor) == 1 for minor in minors)


def case_matters(values: Counts) -> bool:
    """Whether letter case is all that tells values apart, as in the genotypes `AA`, `Aa` and `aa`."""
    texts = {exact_key(value) for value, _ in values}
    folded = collections.Counter(text.casefold() for text in texts)
    return any(count > 1 and (len(folded) == 1 or _GENOTYPE.fullmatch(text)) for text, count in folded.items())


def merged(values: Counts, what: str, exact: bool, yes_no: bool = False) -> Counts:
    """Each meaning in its commonest spelling, with its count; the commonest first. A merger gets a notice."""
    keys = [(exact_key if exact else loose_key)(value) for value, _ in values]
    aliases = YES_NO if yes_no and not exact and all(key in YES_NO for key in keys) else {}
    spellings: dict[str, list[object]] = {}
    counts: collections.Counter[str] = collections.Counter()
    for key, (value, count) in zip(keys, values, strict=True):
        spellings.setdefault(aliases.get(key, key), []).append(value.strip() if isinstance(value, str) else value)
        counts[aliases.get(key, key)] += count
    distinct = (list(dict.fromkeys(map(exact_key, group))) for group in spellings.values())
    if mergers := [" = ".join(map(repr, group)) for group in distinct if len(group) > 1]:
        notice(
            f"{what}: merged the spellings {listed(mergers, 5)}; declare it categorical to keep them apart.",
            kept=f"{what}: merged the spellings of {len(mergers):,} of its values.",
        )
    return [(spellings[key][0], counts[key]) for key in sorted(counts, key=lambda key: (-counts[key], key))]


class Vocabulary:
    """Finds a value among known ones: as written, or else by its loose key if that leaves no doubt.

    An `exact` one matches text only as written. A value that is not text has no spelling, so 7 finds `007`.
    """

    def __init__(self, known: Sequence[Label], exact: bool = False, yes_no: bool = False) -> None:
        self._written = {exact_key(value): i for i, value in enumerate(known)}
        self._loose = {} if exact else _unique(list(map(loose_key, known)))
        self._typed = _unique(list(map(name_key, known)))
        self._numbers = {name_key(value): i for i, value in enumerate(known) if not isinstance(value, str)}
        self._rounded = _unique([name_key(shortest(read_number(value))) for value in known])
        if yes_no and all(key in YES_NO for key in self._loose):
            meanings = {YES_NO[key]: i for key, i in self._loose.items()}
            self._loose = {word: meanings[to] for word, to in YES_NO.items() if to in meanings} | self._loose

    def find(self, value: object) -> int | None:
        if not isinstance(value, str) and is_blank(value):
            return None
        text = exact_key(int(value) if isinstance(value, float) and value.is_integer() else value)
        by_number = (self._numbers if isinstance(value, str) else self._typed).get(name_key(text))
        if by_number is None and isinstance(value, float | np.floating) and np.isfinite(value):
            by_number = self._rounded.get(name_key(shortest(value)))  # One of the two may have been a float32.
        return self._written.get(text, self._loose.get(loose_key(text), by_number))

    def code(self, value: object, blanks: Collection[str], unknown: float) -> float:
        """The value's position, NaN for a blank, or `unknown`."""
        found = self.find(value)
        return found if found is not None else np.nan if is_blank(value, blanks) else unknown

    def codes(self, cells: pd.Series, blanks: Collection[str], unknown: float) -> np.ndarray:
        positions, distinct = factorized(cells)
        return np.array([*(self.code(value, blanks, unknown) for value in distinct), np.nan], float)[positions]


def _unique(keys: list[str]) -> dict[str, int]:
    counts = collections.Counter(keys)
    return {key: i for i, key in enumerate(keys) if counts[key] == 1}
