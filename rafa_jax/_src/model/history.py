"""A case's itemised history, and the JSON that stores it."""

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from rafa_jax._src.schemas.base import Label
from rafa_jax._src.support.errors import InputError

FORMAT_VERSION = 1


class Entry(NamedTuple):
    """One line of a case's history. `kind` is `known`, `bought` or `unavailable`; or `blank` for a feature that was
    asked for in vain, if the model charges for that or takes it as evidence.
    """

    feature: Label
    kind: str
    value: Any
    price: float


class Effect(NamedTuple):
    """An `Entry`, and how it moved the answer.

    `before` and `after` are the probability of the case's present answer, or the estimate of a numeric target.
    `prediction` is the answer just after it.
    """

    feature: Label
    kind: str
    value: Any
    price: float
    before: float
    after: float
    prediction: Label


class SavedCase(NamedTuple):
    """The first `known` entries of the `history` are those that the case was started with."""

    model: str
    rules: dict[str, Any]
    known: int
    history: Sequence[Entry]
    name: str | None = None

    def to_json(self) -> str:
        history = [entry._asdict() for entry in self.history]
        saved = {"format_version": FORMAT_VERSION} | self._asdict() | {"history": history}
        return json.dumps(saved, indent=1, allow_nan=False)

    @classmethod
    def read(cls, text: str, fingerprint: str) -> "SavedCase":
        """Damage raises what `json` and indexing do."""
        saved = json.loads(text)
        if saved["format_version"] > FORMAT_VERSION:
            raise InputError("The case was saved by a newer release; upgrade rafa_jax.")
        if saved["model"] != fingerprint:
            raise InputError(
                "The case was saved by another model, or at other prices; resume it with the model that started it."
            )
        history = [Entry(**entry) for entry in saved["history"]]
        rules = {"tolerance": None} | saved["rules"]
        if not isinstance(rules["error_cost"], list | float | int | None):
            raise TypeError("error_cost must be a table or a number")
        marked = max((i + 1 for i, entry in enumerate(history) if entry.kind == "known"), default=0)
        known = saved.get("known", marked)  # The first release did not write it.
        if known not in range(len(history) + 1):
            raise ValueError("known must count entries of the history")
        if not isinstance(name := saved.get("name"), str | None):
            raise TypeError("name must be text")
        return cls(fingerprint, rules, known, history, name)
