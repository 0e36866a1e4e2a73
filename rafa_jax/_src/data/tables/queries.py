"""Conditions on a table's columns, as text for `DataFrame.query` that picks the rows that the encoding would."""

import keyword
import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from rafa_jax._src.core.prices import Prices
from rafa_jax._src.data.schema import Label
from rafa_jax._src.data.tables.columns import CategoryColumn, Column
from rafa_jax._src.data.tables.numerals import read_number
from rafa_jax._src.data.tables.schema import TableSchema
from rafa_jax._src.support.errors import InputError


class Condition(NamedTuple):
    """The numbers `above` one and `up_to` another, or the categories that are not `barred`; and a `blank` or not.

    A category that the model does not know counts as a blank.
    """

    above: float = -math.inf
    up_to: float = math.inf
    barred: frozenset[int] = frozenset()
    blank: bool = True

    def around(self, cut: float | None, blank_is_low: bool) -> tuple["Condition", "Condition"]:
        """Its parts up to `cut` and above it. With None, every number is low."""
        cut = math.inf if cut is None else cut
        return (
            self._replace(up_to=min(cut, self.up_to), blank=self.blank and blank_is_low),
            self._replace(above=max(cut, self.above), blank=self.blank and not blank_is_low),
        )

    def among(self, column: CategoryColumn, is_low: np.ndarray) -> tuple["Condition", "Condition"]:
        """Its parts for which `is_low` is true and false, which has an entry for each category and then for a blank."""
        count = len(column.categories)
        low, high = (
            Condition(
                barred=self.barred | {*np.flatnonzero(~side[:count]).tolist()}, blank=self.blank and bool(side[count])
            )
            for side in (is_low, ~is_low)
        )
        return low, high

    def allowed(self, column: CategoryColumn) -> list[int]:
        return [code for code in range(len(column.categories)) if code not in self.barred]

    def in_words(self, column: Column) -> str:
        if isinstance(column, CategoryColumn):
            return "anything else" if self.blank else " or ".join(column.categories[i] for i in self.allowed(column))
        if self.above >= self.up_to:
            return "no result"
        if self.up_to == math.inf:
            return "any result" if self.above == -math.inf else "yes" if column.is_flag else f"above {self.above:.15g}"
        if self.above == -math.inf:
            return "no" if column.is_flag else f"{self.up_to:.15g} or less"
        return f"above {self.above:.15g}, up to {self.up_to:.15g}"


def rule(schema: TableSchema, prices: Prices, conditions: Mapping[int, Condition]) -> str:
    """For the rows that meet the condition on each of some columns. One whose prerequisite is blank is blank too."""
    if not conditions:
        on_offer = [column for i, column in enumerate(schema.value_columns) if i not in (schema.optional or ())]
        name = min(
            (_quoted(column.name) for column in on_offer),
            key=lambda name: (not (name.isascii() and name.isprintable()), "`" in name),
        )
        return f"{name}.isna() or {name}.notna()"
    filled = {place for place, condition in conditions.items() if not condition.blank}
    terms = []
    for place, condition in conditions.items():
        column = schema.columns[place]
        needed = [schema.purchases[feature][1] for feature in _prerequisites(prices, int(prices.owners[place]))]
        needed = [places for places in needed if filled.isdisjoint(places)]
        if condition.blank:
            blocked = [_joined("and", [_is_blank(schema, schema.columns[i]) for i in places]) for places in needed]
            terms.append(_joined("or", [*_or_blank(schema, column, condition), *blocked]))
        else:
            terms += _not_blank(schema, column, condition)
            for places in needed:
                each = [_joined("and", _not_blank(schema, schema.columns[i], Condition())) for i in places]
                terms.append(_joined("or", each))
    return " and ".join(dict.fromkeys(terms))


def check_names(schema: TableSchema, rules: Sequence[str]) -> None:
    """Which names `DataFrame.query` can refer to depends on the release of pandas, so each is tried."""
    for column in schema.value_columns:
        name = _quoted(column.name)
        if any(re.search(rf"(?<![\w`']){re.escape(name)}(?![\w`'])", rule) for rule in rules):
            table = pd.DataFrame([[1.0]], columns=pd.Index([_label(column.name)], tupleize_cols=False))
            try:
                table.query(f"{name} > 0 and {name}.notna()")
            except Exception as error:
                raise InputError(
                    f"The protocol reads the column {column.name!r}, a name that DataFrame.query cannot refer to; "
                    "rename the column and fit again."
                ) from error


def _prerequisites(prices: Prices, feature: int) -> list[int]:
    direct = [other for other in np.asarray(prices.requires)[feature].tolist() if other >= 0]
    return sorted({*direct, *(far for other in direct for far in _prerequisites(prices, other))})


def _label(name: Label) -> Label:
    return tuple(name) if isinstance(name, list) else name


def _quoted(name: Label) -> str:
    text = str(_label(name))
    return text if text.isidentifier() and not keyword.iskeyword(text) else f"`{text.replace('`', '``')}`"


def _joined(word: str, terms: Sequence[str]) -> str:
    return terms[0] if len(terms) == 1 else f"({f' {word} '.join(terms)})"


def _blank_numbers(schema: TableSchema, column: Column) -> list[str]:
    """Those that the user declared blank, such as -999."""
    numbers = [] if isinstance(column, CategoryColumn) else map(read_number, schema.blanks or ())
    return [f"{number:.15g}" for number in numbers if math.isfinite(number)]


def _blank_terms(schema: TableSchema, column: Column) -> list[str]:
    name = _quoted(column.name)
    return [f"{name}.isna()", *(f"{name} == {number}" for number in _blank_numbers(schema, column))]


def _is_blank(schema: TableSchema, column: Column) -> str:
    return _joined("or", _blank_terms(schema, column))


def _or_blank(schema: TableSchema, column: Column, condition: Condition) -> list[str]:
    """Terms of which one must hold."""
    if isinstance(column, CategoryColumn):
        return [f"{_quoted(column.name)} not in {_spelt(column, sorted(condition.barred))}"]
    return [_within(column, condition)] * (condition.above < condition.up_to) + _blank_terms(schema, column)


def _not_blank(schema: TableSchema, column: Column, condition: Condition) -> list[str]:
    """Terms that must all hold."""
    name = _quoted(column.name)
    if isinstance(column, CategoryColumn) and not condition.blank:
        return [f"{name} in {_spelt(column, condition.allowed(column))}"]
    return [_within(column, condition), *(f"{name} != {number}" for number in _blank_numbers(schema, column))]


def _within(column: Column, condition: Condition) -> str:
    name = _quoted(column.name)
    if condition.up_to == math.inf:
        return f"{name}.notna()" if condition.above == -math.inf else f"{name} > {condition.above:.15g}"
    return f"{condition.above:.15g} < " * (condition.above > -math.inf) + f"{name} <= {condition.up_to:.15g}"


def _spelt(column: CategoryColumn, codes: Sequence[int]) -> str:
    """The categories in each spelling of training, and as the numbers or truth values that pandas may read them as."""
    values: list[object] = []
    for text in (*column.categories, *(column.spellings or ())):
        typed: object = {"true": True, "false": False}.get(text.strip().casefold(), read_number(text))
        if isinstance(typed, float):
            typed = None if not math.isfinite(typed) else int(text) if text.isdecimal() else typed
        values += [each for each in (text, typed) if each is not None and column.vocabulary.find(each) in codes]
    # pandas takes a doubled backslash before a quote for an escape of the quote.
    return repr(list(dict.fromkeys(values))).replace("\\\\", "\\x5c")
