"""One live case, whose values must be fetched one at a time."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

import jax
import numpy as np

from rafa_jax._src.core import money
from rafa_jax._src.core.course import PROPOSED, Move, Way
from rafa_jax._src.core.episode import Agent, State
from rafa_jax._src.core.outcome import Outcome
from rafa_jax._src.core.precision import methods_in_own_config
from rafa_jax._src.core.types import STOP, StopReason
from rafa_jax._src.data.rules import Rules
from rafa_jax._src.data.schema import Label
from rafa_jax._src.data.tables.cells import plain
from rafa_jax._src.data.tables.schema import TableSchema
from rafa_jax._src.model.calibration import alarm
from rafa_jax._src.model.case import outlook, steps
from rafa_jax._src.model.case.history import Effect, Entry, SavedCase, damaged
from rafa_jax._src.model.case.outlook import Candidate, Outlook
from rafa_jax._src.model.fitted import FittedAgent
from rafa_jax._src.support.errors import InputError
from rafa_jax._src.support.process import require_unforked

if TYPE_CHECKING:
    from rafa_jax._src.model.model import Model


@methods_in_own_config
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Case:
    """Made by `Model.start`. It is immutable: `observe`, `skip` and `undo` return another case.

    `prediction`, `interval`, `probabilities`, `spent`, `stop_reason` and `is_ood` are those of a `Result`, so far. An
    open case's `stop_reason` is None. `history` is the itemised bill, with the values.
    A pickle of it holds its model too.
    """

    _model: "Model"
    _rules: Rules
    _agent: Agent
    _state: State
    _status: steps.Status
    history: tuple[Entry, ...] = ()
    _moves: tuple[Move, ...] = ()
    _previous: "Case | None" = None
    name: str | None = None

    def __reduce__(self) -> tuple[Callable[[str], "Case"], tuple[str]]:
        return self._model.resume, (self.to_json(),)

    def __repr__(self) -> str:
        return f"Case(prediction={self.prediction!r}, spent={self.spent:g}, next_feature={self.next_feature!r})"

    @property
    def next_feature(self) -> Label | None:
        """What the policy would buy next, or None once the case has stopped."""
        action = int(self._status.action)
        return None if action == STOP else self._fitted.features[action]

    @property
    def stop_reason(self) -> str | None:
        reason = StopReason(int(self._status.stop_reason))
        return reason.name.lower() if reason else None

    @property
    def prediction(self) -> Label:
        bins = self._agent.bins
        if bins is None:
            return self._answers[int(self._status.prediction)]
        return bins.in_units(self._status.estimate)[0].item()

    @property
    def interval(self) -> tuple[float, float] | None:
        bins = self._agent.bins
        return None if bins is None else tuple(bins.in_units(self._status.estimate)[1:].tolist())

    @property
    def probabilities(self) -> np.ndarray:
        return np.exp(self._status.log_probs)

    @property
    def reconstruction(self) -> np.ndarray | None:
        """The row so far: flat pixels from 0 to 1, or a table's values in their own units. None for a classifier."""
        if not self._agent.reconstructs:
            return None
        row = np.asarray(self._outcome.reconstruction)
        schema = self._fitted.schema
        return np.asarray(schema.decode(row[None]))[0] if isinstance(schema, TableSchema) else row

    @property
    def spent(self) -> float:
        return min(self._money(int(self._status.spent)), self._rules.budget)

    @property
    def ood_score(self) -> float | None:
        """Higher is more unusual; None if the model has no detector."""
        return None if self._outcome.ood_score is None else float(self._outcome.ood_score)

    @property
    def is_ood(self) -> bool:
        score = self.ood_score
        if score is None or int(self._outcome.count) == 0:
            return False
        thresholds = self._fitted.alarm.of_case(self._rules, self._moves, self.stop_reason is None)
        return bool(score > thresholds[int(self._status.prediction)])

    @property
    def ood_causes(self) -> list[Label]:
        """The features whose values raise the alarm, worst first; empty without an alarm."""
        if not self.is_ood:
            return []
        seen = jax.tree.map(np.asarray, self._state.observation)
        columns = np.where(seen.trail.present, seen.trail.columns, -1)
        (found,) = alarm.causes(self._fitted.devices, self._agent, seen.values[None], columns[None])
        return [self._fitted.features[i] for i in found]

    @property
    def can_undo(self) -> bool:
        """Whether anything has been recorded since the case was started."""
        return len(self.history) > self._opening

    @property
    def _fitted(self) -> FittedAgent:
        return self._model._fitted

    @property
    def _answers(self) -> list[Label]:
        return self._rules.labels(self._fitted.classes)

    @property
    def _opening(self) -> int:
        """How many features it was started with."""
        return sum(way == Way.KNOWN for _, way in self._moves)

    @functools.cached_property
    def _outcome(self) -> Outcome:
        require_unforked()
        return steps.conclude(self._agent, self._state, True)

    def candidates(self, count: int = 3) -> list[Candidate]:
        """The proposed feature, then the other legal ones by expected gain for their price."""
        require_unforked()
        legal = np.asarray(self._state.observation.legal)
        price = np.asarray(self._state.observation.price)
        try:
            bits = np.asarray(steps.gains(self._agent, self._state)) / np.log(2)
        except NotImplementedError:
            bits = None
        rate = (1.0 if bits is None else bits) / np.maximum(price, 1e-6)
        ranked = sorted(np.flatnonzero(legal), key=lambda i: (i != self._status.action, -rate[i]))
        return [
            Candidate(self._fitted.features[i], self._money(price[i]), None if bits is None else float(bits[i]))
            for i in ranked[:count]
        ]

    def outlook(self, feature: Label) -> Outlook:
        """What buying a feature now is expected to be worth, and which of its results would change the answer.

        >>> [change.prediction for change in model.start().outlook(3).changes if "or more" in change.result]
        [2]
        """
        require_unforked()
        agent = self._agent
        if agent.reconstructs:
            raise InputError("A reconstruction model has no answer to change; read case.reconstruction.")
        index = self._unasked(feature)
        trial = outlook.try_results(agent, self._state, index, self._fitted.usual_rows)
        schema = self._fitted.schema
        columns = schema.columns_of(index) if isinstance(schema, TableSchema) else []
        column = columns[0] if len(columns) == 1 else None
        return Outlook(
            self._fitted.features[index],
            self._money(np.asarray(self._state.observation.price)[index]),
            outlook.worth(agent, trial),
            outlook.changes(agent, trial, self._status, column, self._answers),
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
        if self._agent.bins is None:
            answer = int(self._status.prediction)
            followed = answer if answer < len(self.probabilities) else self.probabilities.argmax()
            levels = [float(case.probabilities[followed]) for case in cases]
        else:
            levels = [case.prediction for case in cases]
        return [
            Effect(*entry, levels[i], levels[i + 1], cases[i + 1].prediction) for i, entry in enumerate(self.history)
        ]

    def observe(self, feature: Label, value: object) -> "Case":
        """Pays for any legal feature and takes in its value: for many columns, a mapping.

        A blank is a `skip`, unless the model was fitted with `charge_blanks` or `informative_blanks`.
        """
        index = self._unasked(feature)
        if not np.asarray(self._state.observation.legal)[index]:
            raise InputError(self._why_illegal(index))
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
        saved = SavedCase(self._fitted.fingerprint, self._rules.as_dict(), self._opening, self.history, self.name)
        return saved.to_json()

    def _unasked(self, feature: Label) -> int:
        index = self._fitted.index(feature)
        for entry in self.history:
            if entry.feature == self._fitted.features[index]:
                raise InputError(f"{entry.feature!r} is already recorded as {entry.kind}; choose another feature.")
        return index

    def _money(self, units: int) -> float:
        return money.one_in_currency(units, self._agent.prices.unit)

    def _is_ever_blank(self, index: int) -> bool:
        return bool(np.isnan(self._fitted.usual_rows[:, np.asarray(self._agent.prices.columns)[index, 0]]).any())

    def _why_illegal(self, index: int) -> str:
        names, prices, observation = self._fitted.features, self._agent.prices, self._state.observation
        if index in (prices.withdrawn or ()):
            return f"{names[index]!r} has been withdrawn from the price list; choose another feature."
        if pending := [names[i] for i in prices.given or () if observation.legal[i]]:
            return f"The model takes {' and '.join(map(repr, pending))} to be known; give or skip that first."
        needed = np.asarray(prices.requires[index]).tolist()
        if missing := [names[i] for i in needed if i >= 0 and not observation.known[i]]:
            return f"{names[index]!r} requires {' and '.join(map(repr, missing))} to be known first."
        price = self._money(int(observation.price[index]))
        left = self._rules.budget - self._money(int(observation.spent))
        return f"{names[index]!r} costs {price:g}, and only {left:g} of the budget is left."

    def _after(self, index: int, value: object, way: Way) -> "Case":
        require_unforked()
        prices = self._agent.prices
        tells = value is not None or (prices.first_flag and way != Way.SKIPPED)
        encoded = self._fitted.schema.encode_feature(index, value) if tells else ()
        state, status = steps.advance(self._agent, self._state, index, encoded, free=way != Way.ASKED)
        price = self._money(int(status.spent - self._status.spent))
        blanks_count = prices.charges_blanks or prices.first_flag
        if np.asarray(state.observation.known)[index]:
            kind = "known" if way == Way.KNOWN or index in (prices.given or ()) else "bought"
            entry = Entry(self._fitted.features[index], kind, plain(value), price)
        else:
            entry = Entry(
                self._fitted.features[index],
                "blank" if blanks_count and way != Way.SKIPPED else "unavailable",
                None,
                price,
            )
        proposed = way != Way.KNOWN and index == self._status.action
        if entry.kind == "unavailable" and way != Way.KNOWN:
            # The rows of calibration meet blanks of their own, which stand for this one unless they never would.
            usual = proposed and not blanks_count and self._is_ever_blank(index)
            way = Way.ASKED if usual else Way.REFUSED if proposed else Way.SKIPPED
        moves = (*self._moves, (PROPOSED if proposed and way == Way.ASKED else index, way))
        return Case(
            self._model, self._rules, self._agent, state, status, (*self.history, entry), moves, self, self.name
        )

    @classmethod
    def _opened(cls, model: "Model", rules: Rules, known: Mapping[Label, object]) -> "Case":
        if not hasattr(known, "items"):
            raise InputError("known must be a mapping from feature to value.")
        fitted = model._fitted
        agent = fitted.agent_for(rules, fitted.beyond_training([fitted.index(name) for name, _ in known.items()]))
        case = cls(model, rules, agent, *steps.start(agent, rules.budget, len(known)))
        for feature, value in known.items():
            case = case._after(case._unasked(feature), value, Way.KNOWN)
        return case

    @classmethod
    def _resumed(cls, model: "Model", text: str | bytes) -> "Case":
        try:
            _, rules, known, history, name = SavedCase.read(text, model._fitted.fingerprint)
            values = {entry.feature: entry.value for entry in history[:known]}
            case = cls._opened(model, model._fitted.rules_for(**rules), values)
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
