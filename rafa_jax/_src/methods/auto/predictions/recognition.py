"""Finds the features that are predictions of the target, from their values alone."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
import scipy.optimize
import scipy.special

from rafa_jax._src.data.tables.columns import CategoryColumn, Column, NumberColumn
from rafa_jax._src.data.tables.schema import TableSchema
from rafa_jax._src.methods.auto.predictions.readings import CONFIDENCES, Readings
from rafa_jax._src.train.problem import Problem

_MOST_ROWS = 5000
_LEAST_ROWS = 30
_STANDARD_ERRORS = 3.0
_CLEAR_KAPPA = 0.3
_MOSTLY = 0.8
_FAR = 50.0  # The most by which an encoded number lies beyond those of training.
_SAME_CODE = 1e-3


class _Slot(NamedTuple):
    column: int
    encoded: np.ndarray
    meant: np.ndarray

    def read(self, x: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(x[:, self.column]), np.nan, np.interp(x[:, self.column], self.encoded, self.meant))


class _Prediction(NamedTuple):
    """`is_plain` if no ordinary measurement has this form. A symptom, a score or a panel may look like the others."""

    slots: Sequence[_Slot]
    is_log: bool
    is_plain: bool


def recognised(problem: Problem) -> Readings | None:
    """A doubtful prediction counts beside a plain one, or if nothing else has a price."""
    if problem.ordered or not isinstance(problem.schema, TableSchema):
        return None
    reader = _Reader(problem, problem.schema, *(part[:_MOST_ROWS] for part in problem.train))
    found = {feature: each for feature in range(problem.prices.features) if (each := reader.prediction(feature))}
    priced = set(np.flatnonzero(np.asarray(problem.prices.cost)).tolist()) - set(problem.prices.given or ())
    if not found or not (any(each.is_plain for each in found.values()) or priced <= set(found)):
        return None
    empty = _Slot(-1, np.zeros(1), np.zeros(1))
    rows = [[*each.slots, *[empty] * CONFIDENCES][: len(problem.classes) + CONFIDENCES] for each in found.values()]
    knots = max(len(slot.encoded) for row in rows for slot in row)

    def padded(table: np.ndarray) -> np.ndarray:
        return np.pad(table, (0, knots - len(table)), "edge").astype(np.float32)

    return Readings(
        features=jnp.asarray(np.array(list(found), np.int32)),
        columns=jnp.asarray(np.array([[slot.column for slot in row] for row in rows], np.int32)),
        encoded=jnp.asarray(np.array([[padded(slot.encoded) for slot in row] for row in rows])),
        meant=jnp.asarray(np.array([[padded(slot.meant) for slot in row] for row in rows])),
        is_log=jnp.asarray(np.array([each.is_log for each in found.values()])),
    )


def _decoding(position: int, column: NumberColumn) -> _Slot:
    encoded = np.concatenate([column.scores[:1] - _FAR, column.scores, column.scores[-1:] + _FAR])
    return _Slot(position, encoded, column.decode(encoded))


def _significance(one: np.ndarray, other: np.ndarray) -> float:
    """The correlation, in standard errors."""
    spread = one.std() * other.std() if len(one) else 0
    return float((one - one.mean()) @ other / spread / np.sqrt(len(one))) if spread > 1e-9 else 0.0


class _Reader:
    def __init__(self, problem: Problem, schema: TableSchema, x: np.ndarray, y: np.ndarray) -> None:
        self._schema = schema
        self._labels = problem.classes
        self._classes = len(problem.classes)
        self._x = x
        self._y = y

    def prediction(self, feature: int) -> _Prediction | None:
        """The first reading of the feature that agrees with the target beyond chance."""
        columns = {position: self._schema.columns[position] for position in self._schema.purchases[feature][1]}
        for form in (*self._probabilities(columns), *self._answers(columns)):
            scores = np.column_stack([slot.read(self._x) for slot in form.slots])
            rows = np.isfinite(scores).any(1)
            if rows.sum() < _LEAST_ROWS:
                continue
            answers = np.nan_to_num(scores[rows], nan=-np.inf).argmax(1)
            right = answers == self._y[rows]
            shares = (np.bincount(each, minlength=self._classes) / rows.sum() for each in (answers, self._y[rows]))
            chance = min(np.dot(*shares), 1 - 1e-9)
            kappa = (right.mean() - chance) / (1 - chance)
            # The columns may have been matched to the classes in the best of all orders.
            if kappa < (2 + np.sqrt(2 * scipy.special.gammaln(self._classes + 1))) * np.sqrt(
                chance / (1 - chance) / rows.sum()
            ):
                continue
            if not form.is_plain and kappa < _CLEAR_KAPPA:
                continue
            others = {p: column for p, column in columns.items() if all(p != slot.column for slot in form.slots)}
            confidences = self._confidences(others, self._x[rows], right)
            # A measurement that speaks for one answer speaks against another. A confidence speaks for each.
            ranks = [np.nan_to_num(slot.read(self._x[rows])) for slot in confidences[:1]]
            commonest = [answers == answer for answer in np.argsort(-np.bincount(answers, minlength=2))[:2]]
            vouched = any(
                all(_significance(each[own], right[own]) > _STANDARD_ERRORS for own in commonest) for each in ranks
            )
            return _Prediction([*form.slots, *confidences], form.is_log, form.is_plain or vouched)
        return None

    def _probabilities(self, columns: dict[int, Column]) -> Iterator[_Prediction]:
        """A run of columns that add up to 1 or 100, or their logarithms; logits; or one probability for two classes."""
        slots = [_decoding(p, column) for p, column in columns.items() if isinstance(column, NumberColumn)]
        if len(slots) < self._classes and self._classes > 2:
            return
        numbers = np.array([slot.read(self._x) for slot in slots]).reshape(len(slots), len(self._x)).T
        for first in range(len(slots) - self._classes + 1):
            run = slice(first, first + self._classes)
            scores = numbers[:, run]
            rows = np.isfinite(scores).any(1)
            if not rows.any():
                continue
            logits = np.nan_to_num(scores[rows], nan=-np.inf)
            is_log = np.nanmin(scores) < -1e-3
            # Probabilities that were picked from more answers than these add up to a little less.
            sums = np.exp(np.minimum(logits, 9)).sum(1) if is_log else np.maximum(logits, 0).sum(1)
            is_plain = any(np.mean((sums > 0.9 * all_) & (sums < 1.03 * all_)) > _MOSTLY for all_ in (1, 100))
            if is_plain or len(slots) == self._classes:
                is_log = is_log or (not is_plain and sums.max() > 1.03)
                probs = scipy.special.softmax(logits, 1) if is_log else np.maximum(logits, 0) / (sums[:, None] + 1e-9)
                agreement = np.eye(self._classes)[self._y[rows]].T @ probs + np.eye(self._classes)
                order = scipy.optimize.linear_sum_assignment(agreement, maximize=True)[1]
                yield _Prediction([slots[run][i] for i in order], bool(is_log), is_plain)
        is_share = (np.abs(np.nan_to_num(numbers) - 0.5) < 0.501).all()
        if self._classes == 2 and len(columns) == len(slots) == 1 and is_share:
            pair = [slots[0]._replace(meant=1 - slots[0].meant), slots[0]]
            yield from (_Prediction(each, False, False) for each in (pair, pair[::-1]))

    def _answers(self, columns: dict[int, Column]) -> Iterator[_Prediction]:
        """A column that mostly holds the classes' own labels."""
        for position, column in columns.items():
            cells = self._x[np.isfinite(self._x[:, position]), position]
            is_category = isinstance(column, CategoryColumn)
            if not len(cells) or (not is_category and len(np.unique(cells)) > 2 * self._classes):
                continue
            codes = np.array([self._schema.encode_cell(column, label) for label in self._labels], float)
            if isinstance(column, CategoryColumn):
                codes[codes == len(column.categories)] = np.nan
            window = _SAME_CODE * np.array([-2, -1, 1, 2])
            slots = [
                _Slot(position, code + window, np.array([0, 1, 1, 0]))
                if np.isfinite(code)
                else _Slot(position, window, np.zeros(4))
                for code in codes
            ]
            if (np.abs(cells[:, None] - codes) < _SAME_CODE).any(1).mean() > _MOSTLY:
                yield _Prediction(slots, False, is_category and self._classes > 2)

    @staticmethod
    def _confidences(columns: dict[int, Column], x: np.ndarray, right: np.ndarray) -> list[_Slot]:
        """Each rises with the chance of being right. The most telling comes first."""
        found = []
        for position, column in columns.items():
            rows = np.isfinite(x[:, position])
            if (cells := x[rows, position]).size < _LEAST_ROWS:
                continue
            if isinstance(column, CategoryColumn):  # Such as `low` and `high`, which the data put in order.
                encoded = np.arange(len(column.categories) + 1.0)
                counts, hits = (np.bincount(cells.astype(int), each, len(encoded)) for each in (None, right[rows]))
                levels = (hits + right.mean()) / (counts + 1)
            else:
                encoded = levels = column.scores
            ordered = np.sort(np.interp(cells, encoded, levels))
            ranks = (np.searchsorted(ordered, levels - 1e-6) + np.searchsorted(ordered, levels + 1e-6)) / len(cells) - 1
            telling = _significance(np.interp(cells, encoded, ranks), right[rows])
            found.append((abs(telling), _Slot(position, encoded, np.sign(telling) * ranks)))
        return [slot for _, slot in sorted(found, key=lambda pair: -pair[0])]
