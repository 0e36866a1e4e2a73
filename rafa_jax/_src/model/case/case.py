"""One live case, whose values must be fetched one at a time, or in rounds."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from rafa_jax._src.core import money
from rafa_jax._src.core.batch import Move, Way
from rafa_jax._src.core.course import PROPOSED
from rafa_jax._src.core.episode import Agent, State
from rafa_jax._src.core.precision import methods_in_own_config
from rafa_jax._src.core.types import STOP, StopReason
from rafa_jax._src.data.rules import Rules
from rafa_jax._src.data.schema import Label
from rafa_jax._src.data.tables.cells import plain
from rafa_jax._src.data.tables.schema import TableSchema
from rafa_jax._src.model.calibration import alarm
from rafa_jax._src.model.case import outlook, refusals, replay, rounds, steps
from rafa_jax._src.model.case.history import Effect, Entry, SavedCase, damaged
from rafa_jax._src.model.case.outlook import Candidate, Outlook
from rafa_jax._src.model.case.rounds import Arrival, Held, Order
from rafa_jax._src.model.fitted import FittedAgent
from rafa_jax._src.support.errors import InputError
from rafa_jax._src.support.process import require_unforked

if TYPE_CHECKING:
    from rafa_jax._src.model.model import Model


@methods_in_own_config
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Case:
    """Made by `Model.start`. It is immutable: `observe`, `skip`, `amend` and `undo` return another case.

    `prediction`, `interval`, `probabilities`, `spent`, `stop_reason` and `is_ood` are those of a `Result`, so far. An
    open case's `stop_reason` is None. `history` is the itemised bill, with the values. Under `rounds`, a result
    is billed when it is recorded, and counts once the whole round is in. A pickle of it holds its model too.
    """

    _model: "Model"
    _rules: Rules
    _agent: Agent
    _point: steps.Point
    history: tuple[Entry, ...] = ()
    _moves: tuple[Move, ...] = ()
    _previous: "Case | None" = None
    name: str | None = None
    _effects: Mapping[int, tuple[steps.Status, steps.Status]] = dataclasses.field(default_factory=dict)
    _orders: tuple[Order, ...] = ()
    _held: Held | None = None
    _amended: tuple[Label, ...] = ()

    def __reduce__(self) -> tuple[Callable[[str], "Case"], tuple[str]]:
        return self._model.resume, (self.to_json(),)

    def __repr__(self) -> str:
        return f"Case(prediction={self.prediction!r}, spent={self.spent:g}, next_feature={self.next_feature!r})"

    @property
    def next_feature(self) -> Label | None:
        """What the policy would buy next, or None once the case has stopped."""
        return next(iter(self.next_features), None)

    @property
    def next_features(self) -> list[Label]:
        """What to order now, together, less what has come back. Without `rounds` it is one feature; at the end none."""
        proposed = self._awaited or [int(self._status.action)]
        return [self._fitted.features[i] for i in proposed if i != STOP]

    @property
    def round(self) -> int | None:
        """The round of `next_features`, from 0. None without `rounds`, for a free feature, and at the end."""
        return len(self._orders) - bool(self._held) if self._awaited else None

    @property
    def stop_reason(self) -> str | None:
        reason = StopReason(int(self._status.stop_reason))
        return reason.name.lower() if reason else None

    @property
    def prediction(self) -> Label:
        return self._answer(self._status)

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
        require_unforked()
        row = np.asarray(steps.imputed(self._agent, self._state))
        schema = self._fitted.schema
        return np.asarray(schema.decode(row[None]))[0] if isinstance(schema, TableSchema) else row

    @property
    def spent(self) -> float:
        return min(self._money(self._billed), self._rules.budget)

    @property
    def ood_score(self) -> float | None:
        """Higher is more unusual; None if the model has no detector."""
        return None if self._status.ood_score is None else float(self._status.ood_score)

    @property
    def is_ood(self) -> bool:
        score = self.ood_score
        if score is None or int(self._status.cells) == 0:
            return False
        require_unforked()
        thresholds = self._fitted.alarm.of_case(self._rules, self._moves, self.stop_reason is None)
        return bool(score > thresholds[int(self._status.prediction)])

    @property
    def ood_causes(self) -> list[Label]:
        """The features whose values raise the alarm, worst first; empty without an alarm."""
        if not self.is_ood:
            return []
        seen = self._state.observation
        columns = np.where(seen.trail.present, seen.trail.columns, -1)
        (found,) = alarm.causes(self._fitted.devices, self._agent, np.asarray(seen.values)[None], columns[None])
        return [self._fitted.features[i] for i in found]

    @property
    def can_undo(self) -> bool:
        """Whether anything has been recorded since the case was started."""
        return len(self.history) > self._opening

    @property
    def _state(self) -> State:
        return self._point.state

    @property
    def _status(self) -> steps.Status:
        return self._point.status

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

    @property
    def _ledger(self) -> steps.Point:
        return self._held.ledger if self._held else self._point

    @property
    def _billed(self) -> int:
        return int(self._ledger.status.spent)

    @functools.cached_property
    def _proposed(self) -> Order:
        """The round that the policy wants. A free feature makes none."""
        place = self._status.place
        if place is None:
            return ()
        wanted = np.flatnonzero((place >= 0) & ~np.asarray(self._agent.prices.free))
        return tuple(sorted(wanted.tolist(), key=place.__getitem__))

    @property
    def _awaited(self) -> Order:
        return tuple(i for i in self._orders[-1] if i not in self._held.arrivals) if self._held else self._proposed

    @functools.cached_property
    def _account(self) -> rounds.Account:
        return rounds.account(self._agent, self._point, self._held, self._awaited)

    @property
    def _order_price(self) -> float:
        """Of the tests that are awaited, with each fee once."""
        return self._money(self._account.committed - self._billed)

    def candidates(self, count: int = 3) -> list[Candidate]:
        """The proposed features, then the other legal ones by expected gain for their price."""
        require_unforked()
        price, legal, _ = self._account
        try:
            bits = np.asarray(steps.gains(self._agent, self._state)) / np.log(2)
        except NotImplementedError:
            bits = None
        rate = (1.0 if bits is None else bits) / np.maximum(price, 1e-6)
        places = {self._fitted.index(feature): place for place, feature in enumerate(self.next_features)}
        ranked = sorted(np.flatnonzero(legal).tolist(), key=lambda i: (places.get(i, len(places)), -rate[i]))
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
            self._money(self._account.price[index]),
            outlook.worth(agent, trial),
            outlook.changes(agent, trial, self._status, column, self._answers),
        )

    def explain(self) -> list[Effect]:
        """How each line of the history moved the answer. A value's effect depends on what was known before it.

        >>> (effect,) = model.start().observe(3, 0.2).explain()
        >>> effect.prediction, round(effect.before, 2), effect.after > 0.9
        (0, 0.33, True)
        """
        answer = int(self._status.prediction)
        followed = answer if answer < len(self.probabilities) else self.probabilities.argmax()

        def level(status: steps.Status) -> float:
            return self._answer(status) if self._agent.bins else float(np.exp(status.log_probs)[followed])

        effects = [self._effects.get(self._fitted.index(e.feature), (self._status,) * 2) for e in self.history]
        return [
            Effect(*entry, level(before), level(after), self._answer(after))
            for entry, (before, after) in zip(self.history, effects, strict=True)
        ]

    def observe(self, feature: Label, value: object) -> "Case":
        """Pays for any legal feature and takes in its value: for many columns, a mapping.

        A blank is a `skip`, unless the model was fitted with `charge_blanks` or `informative_blanks`. Under
        `rounds`, a test that was not proposed joins the round.
        """
        index = self._unasked(feature)
        if not self._account.legal[index]:
            raise InputError(refusals.why_illegal(self, index))
        return self._after(index, value, Way.ASKED, self._order_with(index, bought=True))

    def skip(self, feature: Label) -> "Case":
        """Marks a feature as unavailable. That costs nothing, is no evidence, and blocks whatever requires it."""
        index = self._unasked(feature)
        return self._after(index, None, Way.SKIPPED, self._order_with(index, bought=False))

    def amend(self, feature: Label, value: object) -> "Case":
        """Corrects a recorded value, or gives one that was skipped, which is then billed. Money spent stays spent.

        >>> case = model.start().observe(3, 2.0).amend(3, 0.2)
        >>> case.prediction, case.spent
        (0, 1.0)
        """
        index = self._fitted.index(feature)
        name = self._fitted.features[index]
        if all(entry.feature != name for entry in self.history):
            raise InputError(f"{name!r} has not been recorded, so there is nothing to amend; observe it.")
        if value is not None:
            self._fitted.schema.encode_feature(index, value)
        history = [e._replace(kind="bought", value=value) if e.feature == name else e for e in self.history]
        return self._replayed(
            self._model, self._rules, self._saved._replace(history=history, amended=(*self._amended, name))
        )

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
        return self._saved.to_json()

    @property
    def _saved(self) -> SavedCase:
        orders = [[self._fitted.features[i] for i in order] for order in self._orders]
        rules = self._rules.as_dict()
        return SavedCase(self._fitted.fingerprint, rules, self._opening, self.history, self.name, orders, self._amended)

    def _is_held(self, feature: Label) -> bool:
        return self._held is not None and self._fitted.index(feature) in self._held.arrivals

    def _answer(self, status: steps.Status) -> Label:
        bins = self._agent.bins
        return self._answers[int(status.prediction)] if bins is None else bins.in_units(status.estimate)[0].item()

    def _order_with(self, index: int, bought: bool) -> Order:
        """The round that a feature's result belongs to, if it is held back for one."""
        order = self._orders[-1] if self._held else self._proposed
        waits = bought and self._rules.rounds is not None and not np.asarray(self._agent.prices.free)[index]
        return order if index in order else (*order, index) if waits or self._held else ()

    def _unasked(self, feature: Label) -> int:
        index = self._fitted.index(feature)
        for entry in self.history:
            if entry.feature == self._fitted.features[index]:
                raise InputError(f"{entry.feature!r} is already recorded as {entry.kind}; amend it, or choose another.")
        return index

    def _money(self, units: int) -> float:
        return money.one_in_currency(units, self._agent.prices.unit)

    def _is_ever_blank(self, index: int) -> bool:
        return bool(np.isnan(self._fitted.usual_rows[:, np.asarray(self._agent.prices.columns)[index, 0]]).any())

    def _after(self, index: int, value: object, way: Way, order: Order = (), paid: bool = False) -> "Case":
        """With an `order`, the result is held back until all of those are in."""
        require_unforked()
        prices = self._agent.prices
        tells = value is not None or (prices.first_flag and way != Way.SKIPPED)
        encoded = self._fitted.schema.encode_feature(index, value) if tells else ()
        free = way != Way.ASKED
        point = steps.advance(self._agent, self._ledger.packed, index, encoded, free, paid)
        price = self._money(int(point.status.spent) - self._billed)
        blanks_count = prices.charges_blanks or prices.first_flag
        if point.status.known[index]:
            kind = "known" if way == Way.KNOWN or index in (prices.given or ()) else "bought"
            entry = Entry(self._fitted.features[index], kind, plain(value), price)
        else:
            kind = "blank" if (blanks_count or paid) and way != Way.SKIPPED else "unavailable"
            entry = Entry(self._fitted.features[index], kind, None, price)
        proposed = way != Way.KNOWN and (index == self._status.action or index in self._proposed)
        if entry.kind == "unavailable" and way != Way.KNOWN:
            # The rows of calibration meet blanks of their own, which stand for this one unless they never would.
            usual = proposed and not blanks_count and self._is_ever_blank(index)
            way = Way.ASKED if usual else Way.REFUSED if proposed else Way.SKIPPED
        arrival = Arrival(index, encoded, free, paid, (PROPOSED if proposed and way == Way.ASKED else index, way))
        recorded: dict[str, Any] = {"history": (*self.history, entry), "_previous": self}
        if not order:
            return self._seeing(arrival, point, **recorded)
        arrivals = (self._held.arrivals if self._held else {}) | {index: arrival}
        orders = (*self._orders[: -1 if self._held else None], order)
        if len(arrivals) < len(order):
            return dataclasses.replace(self, _orders=orders, _held=Held(arrivals, point), **recorded)
        case = dataclasses.replace(self, _orders=orders, _held=None, _point=steps.after_a_wait(self._point), **recorded)
        for arrival in map(arrivals.__getitem__, order):
            case = case._seeing(arrival, steps.advance(self._agent, case._point.packed, *arrival[:-1]))
        return case

    def _seeing(self, arrival: Arrival, point: steps.Point, **changes: Any) -> "Case":
        effects = {**self._effects, arrival.feature: (self._status, point.status)}
        moves = (*self._moves, arrival.move)
        return dataclasses.replace(self, _point=point, _moves=moves, _effects=effects, **changes)

    @classmethod
    def _opened(cls, model: "Model", rules: Rules, known: Mapping[Label, object]) -> "Case":
        if not hasattr(known, "items"):
            raise InputError("known must be a mapping from feature to value.")
        fitted = model._fitted
        given = fitted.beyond_training([fitted.index(name) for name, _ in known.items()])
        rules.check_mandatory(fitted.agent.prices, given)
        case = cls(model, rules, *fitted.empty_case(rules, given, len(known)))
        for feature, value in known.items():
            case = case._after(case._unasked(feature), value, Way.KNOWN)
        return case

    @classmethod
    def _replayed(cls, model: "Model", rules: Rules, saved: SavedCase) -> "Case":
        known = {entry.feature: entry.value for entry in saved.history[: saved.known]}
        return replay.replayed(cls._opened(model, rules, known), saved)

    @classmethod
    def _resumed(cls, model: "Model", text: str | bytes) -> "Case":
        try:
            saved = SavedCase.read(text, model._fitted.fingerprint)
            return cls._replayed(model, model._fitted.rules_for(**{"rounds": None} | saved.rules), saved)
        except InputError:
            raise
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise damaged("one of its values or rules cannot be read") from error
