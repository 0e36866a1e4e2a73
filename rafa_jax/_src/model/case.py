"""One live case, whose values must be fetched one at a time."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np

from rafa_jax._src.core.course import PROPOSED, Move, Way
from rafa_jax._src.core.episode import State
from rafa_jax._src.core.outcome import Outcome
from rafa_jax._src.core.precision import methods_in_own_config
from rafa_jax._src.core.types import STOP, StopReason
from rafa_jax._src.data.schema import Label
from rafa_jax._src.data.tables.cells import plain
from rafa_jax._src.data.tables.schema import TableSchema
from rafa_jax._src.model import alarm, outlook, stepping
from rafa_jax._src.model.history import Effect, Entry, SavedCase, damaged
from rafa_jax._src.model.outlook import Candidate, Outlook
from rafa_jax._src.model.setting import Setting
from rafa_jax._src.support.errors import InputError
from rafa_jax._src.support.process import require_unforked


@methods_in_own_config
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Case:
    """Made by `Model.start`. It is immutable: `observe`, `skip` and `undo` return another case.

    `prediction`, `interval`, `probabilities`, `spent`, `stop_reason` and `is_ood` are those of a `Result`, so far. An
    open case's `stop_reason` is None. `history` is the itemised bill, with the values.
    A pickle of it holds its model too.
    """

    _setting: Setting
    _state: State
    _status: stepping.Status
    history: tuple[Entry, ...] = ()
    _moves: tuple[Move, ...] = ()
    _previous: "Case | None" = None
    name: str | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return self._setting.resume, (self.to_json(),)

    def __repr__(self) -> str:
        return f"Case(prediction={self.prediction!r}, spent={self.spent:g}, next_feature={self.next_feature!r})"

    @property
    def next_feature(self) -> Label | None:
        """What the policy would buy next, or None once the case has stopped."""
        action = int(self._status.action)
        return None if action == STOP else self._setting.features[action]

    @property
    def stop_reason(self) -> str | None:
        reason = StopReason(int(self._status.stop_reason))
        return reason.name.lower() if reason else None

    @property
    def prediction(self) -> Label:
        bins = self._setting.agent.bins
        if bins is None:
            return self._setting.answers[int(self._status.prediction)]
        return bins.in_units(self._status.estimate)[0].item()

    @property
    def interval(self) -> tuple[float, float] | None:
        bins = self._setting.agent.bins
        return None if bins is None else tuple(bins.in_units(self._status.estimate)[1:].tolist())

    @property
    def probabilities(self) -> np.ndarray:
        return np.exp(self._status.log_probs)

    @property
    def reconstruction(self) -> Any:
        """The row so far: flat pixels from 0 to 1, or a table's values in their own units. None for a classifier."""
        if not self._setting.agent.reconstructs:
            return None
        row = np.asarray(self._outcome.reconstruction)
        schema = self._setting.schema
        return np.asarray(schema.decode(row[None]))[0] if isinstance(schema, TableSchema) else row

    @property
    def spent(self) -> float:
        return min(self._setting.money(int(self._status.spent)), self._setting.rules.budget)

    @property
    def ood_score(self) -> float | None:
        """Higher is more unusual; None if the model has no detector."""
        return None if self._outcome.ood_score is None else float(self._outcome.ood_score)

    @property
    def is_ood(self) -> bool:
        score = self.ood_score
        if score is None or int(self._outcome.count) == 0:
            return False
        thresholds = self._setting.thresholds(self._moves, self.stop_reason is None)
        return bool(score > thresholds[int(self._status.prediction)])

    @property
    def ood_causes(self) -> list[Label]:
        """The features whose values raise the alarm, worst first; empty without an alarm."""
        if not self.is_ood:
            return []
        setting = self._setting
        seen = jax.tree.map(np.asarray, self._state.observation)
        columns = np.where(seen.trail.present, seen.trail.columns, -1)
        (found,) = alarm.causes(setting.devices, setting.agent, seen.values[None], columns[None])
        return [setting.features[i] for i in found]

    @property
    def can_undo(self) -> bool:
        """Whether anything has been recorded since the case was started."""
        return len(self.history) > self._opening

    @property
    def _opening(self) -> int:
        """How many features it was started with."""
        return sum(way == Way.KNOWN for _, way in self._moves)

    @functools.cached_property
    def _outcome(self) -> Outcome:
        require_unforked()
        return stepping.conclude(self._setting.agent, self._state, True)

    def candidates(self, count: int = 3) -> list[Candidate]:
        """The proposed feature, then the other legal ones by expected gain for their price."""
        require_unforked()
        legal = np.asarray(self._state.observation.legal)
        price = np.asarray(self._state.observation.price)
        try:
            bits = np.asarray(stepping.gains(self._setting.agent, self._state)) / np.log(2)
        except NotImplementedError:
            bits = None
        rate = (1.0 if bits is None else bits) / np.maximum(price, 1e-6)
        ranked = sorted(np.flatnonzero(legal), key=lambda i: (i != self._status.action, -rate[i]))
        return [
            Candidate(
                self._setting.features[i], self._setting.money(price[i]), None if bits is None else float(bits[i])
            )
            for i in ranked[:count]
        ]

    def outlook(self, feature: Label) -> Outlook:
        """What buying a feature now is expected to be worth, and which of its results would change the answer.

        >>> [change.prediction for change in model.start().outlook(3).changes if "or more" in change.result]
        [2]
        """
        require_unforked()
        setting = self._setting
        agent = setting.agent
        if agent.reconstructs:
            raise InputError("A reconstruction model has no answer to change; read case.reconstruction.")
        index = self._unasked(feature)
        trial = outlook.try_results(agent, self._state, index, setting.usual_rows())
        columns = setting.schema.columns_of(index) if isinstance(setting.schema, TableSchema) else []
        column = columns[0] if len(columns) == 1 else None
        return Outlook(
            setting.features[index],
            setting.money(np.asarray(self._state.observation.price)[index]),
            outlook.worth(agent, trial),
            outlook.changes(agent, trial, self._status, column, setting.answers),
        )

    def explain(self) -> list[Effect]:
        """How each line of the history moved the answer. A value's effect depends on what was known before it.

        >>> (effect,) = model.start().observe(3, 0.2).explain()
        >>> effect.prediction, round(effect.before, 2), effect.after > 0.9
        (0, 0.33, True)
        """
        cases = [self]
        while cases[0]._previous is not None:
            cases.insert(0, cases[0]._previous)
        if self._setting.agent.bins is None:
            answer = int(self._status.prediction)
            followed = answer if answer < len(self.probabilities) else self.probabilities.argmax()
            levels = [float(case.probabilities[followed]) for case in cases]
        else:
            levels = [case.prediction for case in cases]
        return [
            Effect(*entry, levels[i], levels[i + 1], cases[i + 1].prediction) for i, entry in enumerate(self.history)
        ]

    def observe(self, feature: Label, value: Any) -> "Case":
        """Pays for any legal feature and takes in its value: for many columns, a mapping.

        A blank is a `skip`, unless the model was fitted with `charge_blanks` or `informative_blanks`.
        """
        index = self._unasked(feature)
        if not np.asarray(self._state.observation.legal)[index]:
            raise InputError(self._setting.why_illegal(index, self._state.observation))
        return self._after(index, value, Way.ASKED)

    def skip(self, feature: Label) -> "Case":
        """Marks a feature as unavailable. That costs nothing, is no evidence, and blocks whatever requires it."""
        return self._after(self._unasked(feature), None, Way.SKIPPED)

    def undo(self) -> "Case":
        """The case as it was before the last `observe` or `skip`."""
        if not self.can_undo or self._previous is None:
            raise InputError("There is nothing to undo; to change a known value, start the case again.")
        return self._previous.named(self.name)

    def named(self, name: str | None) -> "Case":
        """The same case with a `name`, such as a record number, which is saved with it."""
        if not isinstance(name, str | None):
            raise InputError(f"A case's name is text, not {name!r}.")
        return self if name == self.name else dataclasses.replace(self, name=name)

    def to_json(self) -> str:
        """The format version, the model's fingerprint, the rules, and the itemised history with its values."""
        setting = self._setting
        return SavedCase(
            setting.fingerprint(), setting.rules.as_dict(), self._opening, self.history, self.name
        ).to_json()

    def _unasked(self, feature: Label) -> int:
        index = self._setting.index(feature)
        for entry in self.history:
            if entry.feature == self._setting.features[index]:
                raise InputError(f"{entry.feature!r} is already recorded as {entry.kind}; choose another feature.")
        return index

    def _after(self, index: int, value: Any, way: Way) -> "Case":
        require_unforked()
        setting = self._setting
        prices = setting.agent.prices
        tells = value is not None or (prices.first_flag and way != Way.SKIPPED)
        encoded = setting.schema.encode_feature(index, value) if tells else ()
        state, status = stepping.advance(setting.agent, self._state, index, encoded, free=way != Way.ASKED)
        price = setting.money(int(status.spent - self._status.spent))
        blanks_count = prices.charges_blanks or prices.first_flag
        if np.asarray(state.observation.known)[index]:
            kind = "known" if way == Way.KNOWN or index in (prices.given or ()) else "bought"
            entry = Entry(setting.features[index], kind, plain(value), price)
        else:
            entry = Entry(
                setting.features[index], "blank" if blanks_count and way != Way.SKIPPED else "unavailable", None, price
            )
        proposed = way != Way.KNOWN and index == self._status.action
        if entry.kind == "unavailable" and way != Way.KNOWN:
            # The rows of calibration meet blanks of their own, which stand for this one unless they never would.
            usual = proposed and not blanks_count and setting.is_ever_blank(index)
            way = Way.ASKED if usual else Way.REFUSED if proposed else Way.SKIPPED
        moves = (*self._moves, (PROPOSED if proposed and way == Way.ASKED else index, way))
        return Case(setting, state, status, (*self.history, entry), moves, self, self.name)

    @classmethod
    def _opened(cls, setting: Setting, known: Mapping[Label, Any]) -> "Case":
        if not hasattr(known, "items"):
            raise InputError("known must be a mapping from feature to value.")
        agent = setting.agent_knowing([setting.index(feature) for feature, _ in known.items()])
        setting = dataclasses.replace(setting, agent=agent)
        case = cls(setting, *stepping.start(agent, setting.rules.budget, len(known)))
        for feature, value in known.items():
            case = case._after(case._unasked(feature), value, Way.KNOWN)
        return case

    @classmethod
    def _resumed(cls, text: str | bytes, fingerprint: str, setting_for: Callable[[dict[str, Any]], Setting]) -> "Case":
        try:
            _, rules, known, history, name = SavedCase.read(text, fingerprint)
            case = cls._opened(setting_for(rules), {entry.feature: entry.value for entry in history[:known]})
            for entry in history[known:]:
                case = (
                    case.skip(entry.feature)
                    if entry.kind == "unavailable"
                    else case.observe(entry.feature, entry.value)
                )
            return case.named(name)
        except InputError:
            raise
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise damaged("one of its values or rules cannot be read") from error
