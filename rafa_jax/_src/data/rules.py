"""The stopping rules as a user states them, checked and put into an agent's units."""

import dataclasses
import numbers
import os
from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd

from rafa_jax._src.core import money
from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.prices import Prices
from rafa_jax._src.core.types import later
from rafa_jax._src.data.schema import ErrorCost, Label, Record
from rafa_jax._src.data.tables.cells import is_blank
from rafa_jax._src.data.tables.files import read_list
from rafa_jax._src.data.tables.inputs import as_pandas
from rafa_jax._src.data.tables.layout import TOTAL
from rafa_jax._src.data.tables.price_list import read_amounts
from rafa_jax._src.data.tables.spellings import Vocabulary
from rafa_jax._src.support import files
from rafa_jax._src.support.errors import InputError

Matrix = tuple[tuple[float, ...], ...]


@dataclasses.dataclass(frozen=True)
class Rules(Record):
    """Amounts are in the price list's currency. `error_cost` is by true class, then by answer; for a numeric target
    it is the cost of one unit of absolute error. If some answers are no class, such as a referral, `answers` lists
    them after the classes.
    """

    budget: float
    error_cost: Matrix | float | None = None
    confidence: float | None = None
    tolerance: float | None = later(None)
    answers: tuple[Label, ...] | None = later(None)
    rounds: int | None = later(None)

    @classmethod
    def of(
        cls,
        classes: Sequence[Label],
        budget: float,
        error_cost: ErrorCost | None = None,
        confidence: float | None = None,
        tolerance: float | None = None,
        numeric: bool = False,
        rounds: float | None = None,
    ) -> "Rules":
        rounds = None if rounds is None else _checked_rounds(rounds)
        if numeric and confidence is not None:
            raise InputError("confidence is for classes, and the target is a number; give tolerance in its place.")
        if tolerance is not None:
            if not numeric:
                raise InputError("tolerance is for a numeric target; fit with regression, or give confidence.")
            tolerance = money.checked_amount(tolerance, "tolerance")
        if confidence is not None:
            confidence = money.checked_amount(confidence, "confidence")
            if not 0 < confidence <= 1:
                raise InputError(f"confidence is {confidence:g}; give a probability above 0 and at most 1.")
        others: tuple[Label, ...] = ()
        costs: Matrix | float | None = None
        if error_cost is not None and numeric:
            costs = money.checked_amount(error_cost, "The error_cost of one unit of the target")
        elif error_cost is not None:
            costs, others = _error_matrix(error_cost, classes)
        answers = (*classes, *others) if others else None
        return cls(money.checked_amount(budget, "The budget"), costs, confidence, tolerance, answers, rounds)

    def check_mandatory(self, prices: Prices, known: Sequence[int] = ()) -> None:
        """Refuses rules under which a case could not have its mandatory tests."""
        prices.check_budget(prices.units(self.budget), known)
        prices.check_rounds(self.rounds, known)

    def labels(self, classes: Sequence[Label]) -> list[Label]:
        """Of every answer."""
        return list(self.answers or classes)

    def options(self) -> files.Json:
        """As plain keywords that give these rules again."""
        error_cost: Any = self.error_cost
        if self.answers:
            names = list(map(str, self.answers))
            error_cost = {
                name: dict(zip(names, row, strict=True)) for name, row in zip(names, error_cost, strict=False)
            }
        return {
            "budget": self.budget,
            "error_cost": error_cost,
            "confidence": self.confidence,
            "tolerance": self.tolerance,
            "rounds": self.rounds,
        }

    def as_dict(self) -> files.Json:
        """As a saved case and a work folder hold them. Those of earlier releases lack the later rules."""
        unset = ("tolerance", None), ("rounds", None)
        return {key: value for key, value in self.options().items() if (key, value) not in unset}

    def applied_to(self, agent: Agent) -> Agent:
        error_cost = None
        if self.error_cost is not None:
            matrix = np.array(self.error_cost) * (1 if agent.bins is None else agent.bins.distances)
            error_cost = jnp.asarray(np.minimum(matrix / agent.prices.unit, 1e30), jnp.float32)
        confidence = None if self.confidence is None else jnp.float32(self.confidence)
        tolerance = None if self.tolerance is None else jnp.float32(self.tolerance)
        return self.in_rounds(agent.replace(error_cost=error_cost, confidence=confidence, tolerance=tolerance))

    def in_rounds(self, agent: Agent) -> Agent:
        most = None if self.rounds is None else jnp.asarray(np.int32(min(self.rounds, agent.prices.features)))
        return agent.replace(rounds=most)


def _checked_rounds(rounds: object) -> int:
    if isinstance(rounds, bool) or not isinstance(rounds, numbers.Integral) or int(rounds) < 1:
        raise InputError(f"rounds is {rounds!r}; give a whole number of 1 or more, or leave it out for no limit.")
    return int(rounds)


def _error_matrix(error_cost: ErrorCost, classes: Sequence[Label]) -> tuple[Matrix, tuple[Label, ...]]:
    others: tuple[Label, ...] = ()
    if isinstance(error_cost, str | os.PathLike):
        error_cost = _rows_named(read_list(error_cost), classes)
    if isinstance(error_cost, Mapping):
        if not all(isinstance(row, Mapping) for row in error_cost.values()):
            raise InputError("error_cost as a mapping is {true class: {predicted class: cost}}.")
        error_cost = pd.DataFrame.from_dict(dict(error_cost), orient="index")
    if isinstance(table := as_pandas(error_cost), pd.DataFrame):
        error_cost, others = _by_label(table, classes, has_index=table is error_cost)
    matrix = np.array(error_cost, dtype=object)
    if matrix.ndim == 0:
        matrix = money.checked_amount(matrix.item(), "error_cost") * (1 - np.eye(len(classes)))
    if matrix.shape != (len(classes), len(classes) + len(others)):
        raise InputError(f"error_cost has shape {matrix.shape}; give one number, or a row and a column for each class.")
    costs = tuple(
        tuple(
            money.checked_amount(cost, f"error_cost of answering {b!r} for {a!r}")
            for b, cost in zip((*classes, *others), row, strict=True)
        )
        for a, row in zip(classes, matrix, strict=True)
    )
    return costs, others


def _rows_named(table: pd.DataFrame, classes: Sequence[Label]) -> pd.DataFrame:
    """Indexed by the column that names the classes, and is not named after one."""
    known = Vocabulary(classes)
    others = [i for i, name in enumerate(table.columns) if known.find(name) is None]
    if not others:
        return table.set_axis(table.iloc[:, 0])
    column = max(others, key=lambda i: len({known.find(cell) for cell in table.iloc[:, i].tolist()} - {None}))
    return table.set_axis(table.iloc[:, column]).drop(columns=table.columns[column])


def _by_label(table: pd.DataFrame, classes: Sequence[Label], has_index: bool) -> tuple[np.ndarray, tuple[Label, ...]]:
    """The rows are named by the index or by a column; with neither, they are in the order of the columns."""
    source = table.attrs.get("source", "The error_cost table")
    known = Vocabulary(classes)

    def names_all(labels: pd.Index) -> bool:
        return {known.find(label) for label in labels.tolist()} >= set(range(len(classes)))

    if isinstance(table.index, pd.RangeIndex) and len(table.columns) > len(table):
        named = _rows_named(table, classes)
        # Classes that count from 0 are named by a plain index, and the further column is then an answer.
        table = table if names_all(table.index) and not names_all(named.index) else named
    elif not has_index and len(table.columns) == len(table):
        table = table.set_axis(table.columns)
    positions = []
    for axis, labels in (("row", table.index), ("column", table.columns)):
        found = [known.find(label) for label in labels.tolist()]
        for k, label in enumerate(classes):
            if found.count(k) > 1:
                raise InputError(f"{source} names the class {label!r} in more than one {axis}; keep one.")
            if k not in found:
                raise InputError(f"{source} has no {axis} for class {label!r}; it needs all of {list(classes)}.")
        positions.append([found.index(k) for k in range(len(classes))])
    rows, columns = positions
    others = [i for i in range(table.shape[1]) if i not in columns and not table.iloc[rows, i].map(is_blank).all()]
    others = [i for i in others if not TOTAL.fullmatch(str(table.columns[i]).strip())]
    matrix = read_amounts(table.iloc[rows, columns + others], source)
    names = tuple(str(table.columns[i]).strip() for i in others)
    return np.where(np.isnan(matrix) & (np.eye(len(rows), matrix.shape[1]) > 0), 0.0, matrix), names
