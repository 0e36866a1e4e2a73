"""One live case, whose values must be fetched one at a time."""

import dataclasses
import functools
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from rafa_jax._src.core import batch, episode, money
from rafa_jax._src.core.episode import Agent, State
from rafa_jax._src.core.types import STOP, Array, StopReason
from rafa_jax._src.model.rules import Rules
from rafa_jax._src.schemas.base import Label, Schema
from rafa_jax._src.support.errors import InputError, suggestion
from rafa_jax._src.support.process import require_unforked
from rafa_jax._src.tables.cells import name_key, plain
from rafa_jax._src.tables.schema import TableSchema

FORMAT_VERSION = 1


class Candidate(NamedTuple):
    """A feature that could be bought next: its price now, and the bits of information about the class to expect."""

    feature: Label
    price: float
    gain: float | None


class Entry(NamedTuple):
    """One line of a case's history. `kind` is `known`, `bought` or `unavailable`."""

    feature: Label
    kind: str
    value: Any
    price: float


@dataclasses.dataclass(frozen=True)
class Setting:
    """What a case needs from its model."""

    agent: Agent
    schema: Schema
    classes: Sequence[Label]
    rules: Rules
    threshold: Callable[[], float]
    fingerprint: Callable[[], str]

    @functools.cached_property
    def features(self) -> tuple[Label, ...]:
        return self.schema.features

    @functools.cached_property
    def _indices(self) -> dict[Label, int]:
        exact = {name: i for i, name in enumerate(self.features)}
        return {name_key(name): i for name, i in exact.items()} | exact

    def index(self, feature: Label) -> int:
        key = plain(feature) if isinstance(feature, str | int | np.generic) else None
        found = self._indices.get(key, self._indices.get(name_key(key))) if key is not None else None
        if found is None:
            raise InputError(f"The model has no feature {feature!r}. {suggestion(feature, self.features)}")
        return found

    def money(self, units: int) -> float:
        return money.one_in_currency(units, self.agent.prices.unit)


class _Status(NamedTuple):
    """Traced in `_advance`, and NumPy arrays in a case."""

    action: Any
    stop_reason: Any
    log_probs: Any
    prediction: Any
    spent: Any


@jax.jit
def _advance(agent: Agent, state: State, feature: Array, values: Array, free: Array) -> tuple[State, _Status]:
    """The two halves of `episode.step` in the other order, since the value comes from outside."""
    state = episode.reveal(agent, state, feature, values, free)
    decided, record = episode.decide(batch.step_key(jax.random.key(0), state), agent, state)
    prediction = episode.answer(agent, record.log_probs)
    return state, _Status(record.action, decided.stop_reason, record.log_probs, prediction, record.spent)


_start = jax.jit(episode.start, static_argnums=2)
_conclude = jax.jit(batch.conclude, static_argnums=2)
_gains = jax.jit(lambda agent, state: episode.look(agent, state).gains())


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Case:
    """Made by `Model.start`. It is immutable: `observe` and `skip` return a new case.

    `prediction`, `probabilities`, `spent`, `stop_reason` and `is_ood` are those of a `Result`, so far. An open case's
    `stop_reason` is None. `history` is the itemised bill, with the values.
    """

    _setting: Setting
    _state: State
    _status: _Status
    history: tuple[Entry, ...] = ()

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
        return self._setting.classes[int(self._status.prediction)]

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
        return score is not None and int(self._outcome.count) > 0 and score > self._setting.threshold()

    @functools.cached_property
    def _outcome(self) -> batch.Outcome:
        require_unforked()
        return _conclude(self._setting.agent, self._state, True)

    def candidates(self, count: int = 3) -> list[Candidate]:
        """The proposed feature, then the other legal ones by expected gain for their price."""
        require_unforked()
        legal = np.asarray(self._state.observation.legal)
        price = np.asarray(self._state.observation.price)
        try:
            bits = np.asarray(_gains(self._setting.agent, self._state)) / np.log(2)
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

    def observe(self, feature: Label, value: Any) -> "Case":
        """Pays for any legal feature and takes in its value: for many columns, a mapping. A blank is a `skip`."""
        index = self._unasked(feature)
        if not np.asarray(self._state.observation.legal)[index]:
            raise InputError(self._why_illegal(index))
        return self._after(index, value, free=False)

    def skip(self, feature: Label) -> "Case":
        """Marks a feature as unavailable. That costs nothing, and blocks whatever requires it."""
        return self._after(self._unasked(feature), None, free=False)

    def to_json(self) -> str:
        """The format version, the model's fingerprint, the rules, and the itemised history with its values."""
        saved = {
            "format_version": FORMAT_VERSION,
            "model": self._setting.fingerprint(),
            "rules": dataclasses.asdict(self._setting.rules),
            "history": [entry._asdict() for entry in self.history],
        }
        return json.dumps(saved, indent=1, allow_nan=False)

    def _unasked(self, feature: Label) -> int:
        index = self._setting.index(feature)
        for entry in self.history:
            if entry.feature == self._setting.features[index]:
                raise InputError(f"{entry.feature!r} is already recorded as {entry.kind}; choose another feature.")
        return index

    def _why_illegal(self, index: int) -> str:
        observation = self._state.observation
        names = self._setting.features
        needed = np.asarray(self._setting.agent.prices.requires[index]).tolist()
        missing = [names[i] for i in needed if i >= 0 and not observation.known[i]]
        if missing:
            return f"{names[index]!r} requires {' and '.join(map(repr, missing))} to be known first."
        price = self._setting.money(int(observation.price[index]))
        left = self._setting.rules.budget - self.spent
        return f"{names[index]!r} costs {price:g}, and only {left:g} of the budget is left."

    def _after(self, index: int, value: Any, free: bool) -> "Case":
        require_unforked()
        setting = self._setting
        values = np.full(setting.agent.prices.columns.shape[1], np.nan, np.float32)
        if value is not None:
            encoded = setting.schema.encode_feature(index, value)
            values[: len(encoded)] = encoded
        state, status = _advance(setting.agent, self._state, np.int32(index), values, np.bool_(free))
        status = _Status(*map(np.asarray, status))
        entry = Entry(setting.features[index], "unavailable", None, 0.0)
        if not np.isnan(values).all():
            price = setting.money(int(status.spent - self._status.spent))
            entry = Entry(entry.feature, "known" if free else "bought", plain(value), price)
        return Case(setting, state, status, (*self.history, entry))

    @classmethod
    def _opened(cls, setting: Setting, known: Mapping[Label, Any]) -> "Case":
        if not hasattr(known, "items"):
            raise InputError("known must be a mapping from feature to value.")
        agent = setting.agent
        units = setting.agent.prices.units(setting.rules.budget)
        state = _start(agent, np.int32(units), batch.room_for(agent, agent.prices.most_purchases(units) + len(known)))
        nothing = np.full(agent.prices.columns.shape[1], np.nan, np.float32)
        state, status = _advance(agent, state, np.int32(STOP), nothing, np.bool_(False))
        case = cls(setting, state, _Status(*map(np.asarray, status)))
        for feature, value in known.items():
            case = case._after(case._unasked(feature), value, free=True)
        return case

    @classmethod
    def _resumed(cls, text: str, fingerprint: str, setting_for: Callable[[dict[str, Any]], Setting]) -> "Case":
        try:
            saved = json.loads(text)
            if saved["format_version"] > FORMAT_VERSION:
                raise InputError("The case was saved by a newer release; upgrade rafa_jax.")
            if saved["model"] != fingerprint:
                raise InputError("The case was saved by another model; resume it with the model that started it.")
            history = [Entry(**entry) for entry in saved["history"]]
            rules = saved["rules"]
            given = max((i + 1 for i, entry in enumerate(history) if entry.kind == "known"), default=0)
            if not isinstance(rules["error_cost"], list | None):
                raise TypeError("error_cost must be a table")
            case = cls._opened(setting_for(rules), {entry.feature: entry.value for entry in history[:given]})
            for entry in history[given:]:
                case = (
                    case.skip(entry.feature)
                    if entry.kind == "unavailable"
                    else case.observe(entry.feature, entry.value)
                )
            return case
        except InputError:
            raise
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"The saved case is damaged ({type(error).__name__}: {error}); restore it from a copy."
            ) from error
