"""The stopping rules as a user states them, checked and put into an agent's units."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
import pandas as pd

from rafa_jax._src.core import money
from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.types import later
from rafa_jax._src.schemas.base import Label, Record
from rafa_jax._src.support.errors import InputError
from rafa_jax._src.tables.amounts import read_amounts
from rafa_jax._src.tables.files import read_list
from rafa_jax._src.tables.frames import as_pandas
from rafa_jax._src.tables.spellings import Vocabulary


@dataclasses.dataclass(frozen=True)
class Rules(Record):
    """Amounts are in the price list's currency. `error_cost` is by true class, then by answer; for a numeric target
    it is the cost of one unit of absolute error.
    """

    budget: float
    error_cost: tuple[tuple[float, ...], ...] | float | None = None
    confidence: float | None = None
    tolerance: float | None = later(None)

    @classmethod
    def of(
        cls,
        classes: Sequence[Label],
        budget: Any,
        error_cost: Any = None,
        confidence: Any = None,
        tolerance: Any = None,
        numeric: bool = False,
    ) -> "Rules":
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
        if error_cost is not None:
            what = "The error_cost of one unit of the target"
            error_cost = money.checked_amount(error_cost, what) if numeric else _error_matrix(error_cost, classes)
        return cls(money.checked_amount(budget, "The budget"), error_cost, confidence, tolerance)

    def as_dict(self) -> dict[str, Any]:
        """As a saved case and a work folder hold them. Those of the first release have no `tolerance`."""
        return {key: value for key, value in dataclasses.asdict(self).items() if (key, value) != ("tolerance", None)}

    def applied_to(self, agent: Agent) -> Agent:
        error_cost = None
        if self.error_cost is not None:
            matrix = np.array(self.error_cost) * (1 if agent.bins is None else agent.bins.distances)
            error_cost = jnp.asarray(np.minimum(matrix / agent.prices.unit, 1e30), jnp.float32)
        confidence = None if self.confidence is None else jnp.float32(self.confidence)
        tolerance = None if self.tolerance is None else jnp.float32(self.tolerance)
        return agent.replace(error_cost=error_cost, confidence=confidence, tolerance=tolerance)


def _error_matrix(error_cost: Any, classes: Sequence[Label]) -> tuple[tuple[float, ...], ...]:
    if isinstance(error_cost, str) or hasattr(error_cost, "__fspath__"):
        error_cost = _rows_named(read_list(error_cost), classes)
    if isinstance(error_cost, Mapping):
        if not all(isinstance(row, Mapping) for row in error_cost.values()):
            raise InputError("error_cost as a mapping is {true class: {predicted class: cost}}.")
        error_cost = pd.DataFrame.from_dict(dict(error_cost), orient="index")
    if isinstance(table := as_pandas(error_cost), pd.DataFrame):
        error_cost = _by_label(table, classes, has_index=table is error_cost)
    matrix = np.array(error_cost, dtype=object)
    if matrix.ndim == 0:
        matrix = money.checked_amount(matrix.item(), "error_cost") * (1 - np.eye(len(classes)))
    if matrix.shape != (len(classes),) * 2:
        raise InputError(f"error_cost has shape {matrix.shape}; give one number, or a row and a column for each class.")
    return tuple(
        tuple(
            money.checked_amount(cost, f"error_cost of answering {b!r} for {a!r}")
            for b, cost in zip(classes, row, strict=True)
        )
        for a, row in zip(classes, matrix, strict=True)
    )


def _rows_named(table: pd.DataFrame, classes: Sequence[Label]) -> pd.DataFrame:
    """Indexed by the first column that is not named after a class."""
    known = Vocabulary(classes)
    column = next((i for i, name in enumerate(table.columns) if known.find(name) is None), 0)
    return table.set_axis(table.iloc[:, column])


def _by_label(table: pd.DataFrame, classes: Sequence[Label], has_index: bool) -> np.ndarray:
    """The rows are named by the index or by a column; with neither, they are in the order of the columns."""
    source = table.attrs.get("source", "The error_cost table")
    known = Vocabulary(classes)
    if isinstance(table.index, pd.RangeIndex) and len(table.columns) > len(table):
        table = _rows_named(table, classes)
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
    matrix = read_amounts(table.iloc[positions[0], positions[1]], source)
    return np.where(np.isnan(matrix) & np.eye(len(classes), dtype=bool), 0.0, matrix)
