"""`acquire` with functions: all items take a step, and each function is called on those that want its feature."""

import itertools
import math
import time
from collections.abc import Hashable, Iterable
from typing import Any

import jax
import numpy as np

from rafa_jax._src.core import money
from rafa_jax._src.core.batch import Way
from rafa_jax._src.core.course import PROPOSED
from rafa_jax._src.core.outcome import Outcome
from rafa_jax._src.core.stepwise import Stepwise, Turn
from rafa_jax._src.core.types import STOP, StopReason
from rafa_jax._src.data.rules import Rules
from rafa_jax._src.data.tables.values import encode_values
from rafa_jax._src.model.calibration.anchors import Known
from rafa_jax._src.model.fitted import FittedAgent
from rafa_jax._src.model.functions.calls import Calls, call, run_all
from rafa_jax._src.model.functions.feature import Feature, Features, Item, each_item, functions_for, table_schema
from rafa_jax._src.model.functions.resuming import resumable
from rafa_jax._src.model.result import Result, result_of
from rafa_jax._src.support.errors import InputError, notice

_WINDOW = 4096
_GROWTH = 4


class _Clock:
    """A call cannot be cut short, so under a deadline each is sized by the pace of its feature's last one."""

    def __init__(self, seconds: float | None) -> None:
        self._end = time.monotonic() + (math.inf if seconds is None else seconds)
        self._last: dict[int, tuple[int, float]] = {}

    def room(self, feature: int, most: int) -> int:
        """How many items the next call may take; 0 once the time is up."""
        left = self._end - time.monotonic()
        if left <= 0 or left == math.inf:
            return most * (left > 0)
        count, seconds = self._last.get(feature, (0, 0.0))
        return max(1, int(min(most, _GROWTH * count, count * left / 2 / max(seconds, 1e-9))))

    def record(self, feature: int, count: int, seconds: float) -> None:
        self._last[feature] = count, seconds


class _Window:
    """Items that take their steps together. `x` holds their encoded values, for the features that are `computed`."""

    def __init__(self, items: list[Item], fitted: FittedAgent) -> None:
        self.items = items
        self.x = np.full((len(items), fitted.agent.prices.column_count), np.nan, np.float32)
        self.computed = np.zeros((len(items), len(fitted.features)), bool)


class _Acquisition:
    """Items are taken some thousands at a time, so that memory does not grow with them. A deadline needs them all."""

    def __init__(
        self,
        fitted: FittedAgent,
        items: Iterable[Item],
        rules: Rules,
        known: Known,
        detect: bool,
        seconds: float | None,
    ) -> None:
        self._fitted = fitted
        self._schema = table_schema(fitted)
        self._items = each_item(items)
        self._rules = rules
        self._known = known
        self._detect = detect
        self._seconds = seconds
        self._said: set[Hashable] = set()
        self._window: _Window | None = None
        self._is_reading = False
        self._finished: list[tuple[Outcome, np.ndarray, np.ndarray]] = []

    def __call__(self, features: Features) -> Result:
        """After a failure, the last window is played again from the values that it holds."""
        clock = _Clock(self._seconds)
        functions = functions_for(self._fitted, features)
        while window := self._window or self._next_window():
            self._window = window
            self._finished.append(self._played(window, functions, clock))
            self._window = None
        if not self._finished:
            raise InputError("There are no items to predict; give at least one.")
        outcome, x, steps = jax.tree.map(lambda *parts: np.concatenate(parts), *self._finished)
        return result_of(self._fitted, outcome, self._rules, (), x, self._known, self._alarms(outcome, steps))

    def _next_window(self) -> _Window | None:
        if self._is_reading:  # A generator that has raised would seem to have ended.
            raise InputError("Reading the items failed, so they cannot be resumed; call acquire again.")
        self._is_reading = True
        items = list(itertools.islice(self._items, _WINDOW if self._seconds is None else None))
        self._is_reading = False
        return _Window(items, self._fitted) if items else None

    def _played(
        self, window: _Window, functions: dict[int, Feature], clock: _Clock
    ) -> tuple[Outcome, np.ndarray, np.ndarray]:
        """The outcomes, the encoded rows, and how many of the policy's proposals each item took."""
        fitted = self._fitted
        agent = fitted.agent_for(self._rules, self._known)
        first = sum(len(steps) for *_, steps in self._finished)
        rows = np.arange(len(window.items))
        episodes = Stepwise(agent, fitted.units(self._rules), window.x, first, len(self._known))
        costs = np.asarray(agent.prices.cost)
        steps = np.zeros(len(rows), np.int32)

        def turn(wanted: np.ndarray, free: bool = False, decides: bool = True) -> Turn:
            """Computes as much of what is `wanted` as there is time for, cheap features first."""
            asked = sorted(np.unique(wanted[wanted != STOP]).tolist(), key=costs.__getitem__)
            groups = {i: np.flatnonzero((wanted == i) & ~window.computed[:, i]) for i in asked}
            run_all([(functions[i], self._calls(window, i, functions[i], group, clock)) for i, group in groups.items()])
            late = (wanted != STOP) & ~window.computed[rows, wanted]
            return Turn(np.where(late, STOP, wanted), late, free, decides)

        for feature in self._known:
            if feature not in functions:
                raise InputError(f"features has no function for the known {fitted.features[feature]!r}; give one.")
        for feature in self._known or [STOP]:
            wanted = episodes.advance(turn(np.full(len(rows), feature), True, feature == (STOP, *self._known)[-1]))
        while (wanted != STOP).any():
            made = turn(wanted)
            steps += made.feature != STOP
            wanted = episodes.advance(made)
        return episodes.outcome(self._detect), window.x, steps

    def _calls(self, window: _Window, index: int, feature: Feature, rows: np.ndarray, clock: _Clock) -> Calls:
        columns = np.asarray(self._fitted.agent.prices.columns)[index]
        while len(rows) and (size := clock.room(index, feature.batch_size)):
            now, rows = rows[:size], rows[size:]
            began = time.perf_counter()
            values, _ = call(self._fitted.features[index], feature, [window.items[row] for row in now.tolist()])
            window.x[np.ix_(now, columns[columns >= 0])] = encode_values(self._schema, index, values, self._say)
            window.computed[now, index] = True
            clock.record(index, len(now), time.perf_counter() - began)
            yield

    def _say(self, topic: Hashable, message: str) -> None:
        if topic not in self._said:
            self._said.add(topic)
            notice(message)

    def _alarms(self, outcome: Outcome, steps: np.ndarray) -> np.ndarray | None:
        """An item that the deadline stopped has the thresholds of a live case after as many steps."""
        if outcome.ood_score is None:
            return None
        alarm = self._fitted.alarm
        is_ood = outcome.is_ood(alarm.of_finished([self._rules], self._fitted.devices, self._known)[0])
        late = (outcome.stop_reason == StopReason.DEADLINE) & (outcome.count > 0)
        for count in np.unique(steps[late]).tolist():
            moves = [(feature, Way.KNOWN) for feature in self._known] + [(PROPOSED, Way.ASKED)] * count
            rows = late & (steps == count)
            is_ood[rows] = outcome.ood_score[rows] > alarm.of_case(self._rules, moves, True)[outcome.prediction[rows]]
        return is_ood


def acquire(
    fitted: FittedAgent,
    items: Any,
    features: Features | None,
    rules: Rules,
    known: Known,
    detect: bool,
    deadline: float | None,
) -> Result:
    if features is None:
        raise InputError("A deadline limits the time that functions take; give features= too, or leave it out.")
    functions_for(fitted, features)
    rules.check_mandatory(fitted.agent.prices, known)
    seconds = None if deadline is None else money.checked_amount(deadline, "The deadline")
    return resumable(_Acquisition(fitted, items, rules, known, detect, seconds), features)
