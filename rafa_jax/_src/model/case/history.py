"""A case's itemised history, and the JSON that stores it."""

import json
from collections.abc import Sequence
from types import UnionType
from typing import NamedTuple

from rafa_jax._src.data.schema import Label
from rafa_jax._src.model.encoding import Json
from rafa_jax._src.support.errors import InputError

FORMAT_VERSION = 2


class Entry(NamedTuple):
    """One line of a case's history. `kind` is `known`, `bought` or `unavailable`; or `blank` for a feature that was
    asked for in vain, if it was paid for or is evidence.
    """

    feature: Label
    kind: str
    value: object
    price: float


class Effect(NamedTuple):
    """An `Entry`, and how it moved the answer.

    `before` and `after` are the probability of the case's present answer, or the estimate of a numeric target.
    `prediction` is the answer just after it.
    """

    feature: Label
    kind: str
    value: object
    price: float
    before: float
    after: float
    prediction: Label


class SavedCase(NamedTuple):
    """The first `known` entries of the `history` are those that the case was started with.

    `orders` are the tests of each round that has begun, the pending ones included. `amended` are the features whose
    values were corrected, or came late.
    """

    model: str
    rules: dict[str, Json]
    known: int
    history: Sequence[Entry]
    name: str | None = None
    orders: Sequence[Sequence[Label]] = ()
    amended: Sequence[Label] = ()

    def to_json(self) -> str:
        history = [entry._asdict() for entry in self.history]
        parts = {key: part for key, part in self._asdict().items() if part or key not in ("orders", "amended")}
        # A case is written in the first format if that can hold it, since programs read these files too.
        version = FORMAT_VERSION if self.amended or "rounds" in self.rules else 1
        saved = {"format_version": version} | parts | {"history": history}
        return json.dumps(saved, indent=1, allow_nan=False)

    @classmethod
    def read(cls, text: str | bytes, fingerprint: str | None = None) -> "SavedCase":
        """Refuses whatever is not a whole case, and with a `fingerprint` the case of any other model."""
        saved = _parsed(text)
        if not isinstance(saved, dict) or not saved.keys() & {"model", "history"}:
            raise damaged("it holds no case")
        if _part(saved, "format_version", int | float) > FORMAT_VERSION:
            raise InputError("The case was saved by a newer release; upgrade rafa_jax.")
        model = _part(saved, "model", str)
        if fingerprint not in (None, model):
            raise InputError(
                "The case was saved by another model, or at other prices; resume it with the model that started it."
            )
        history = [_entry(entry, number) for number, entry in enumerate(_part(saved, "history", list), 1)]
        if len({entry.feature for entry in history}) < len(history):
            raise damaged("its history has a feature twice")
        marked = max((i + 1 for i, entry in enumerate(history) if entry.kind == "known"), default=0)
        known = _part({"known": marked} | saved, "known", int | float)  # The first release did not write it.
        if known not in range(len(history) + 1):
            raise damaged("its 'known' does not count entries of its history")
        name = _part({"name": None} | saved, "name", str | None)
        orders, amended = (_part({key: []} | saved, key, list) for key in ("orders", "amended"))
        if not all(map(_is_list_of_features, [*orders, amended])):
            raise damaged("its 'orders' or its 'amended' do not list features")
        return cls(model, _rules(_part(saved, "rules", dict)), int(known), history, name, tuple(orders), tuple(amended))


def _is_list_of_features(part: object) -> bool:
    return isinstance(part, list) and all(isinstance(feature, str | int | float) for feature in part)


def damaged(cause: str) -> InputError:
    return InputError(f"This is not a saved case, or it is damaged: {cause}. Choose another file, or restore a copy.")


def _parsed(text: str | bytes) -> Json:
    if not isinstance(text, str | bytes):
        raise InputError(f"A saved case is the text that to_json gives, not a {type(text).__name__}.")
    try:
        saved = json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text)
        json.dumps(saved, allow_nan=False)  # NaN would pass for a blank.
    except UnicodeDecodeError as error:
        raise damaged("its encoding is not UTF-8") from error
    except json.JSONDecodeError as error:
        raise damaged(f"it cannot be read from line {error.lineno} on" if text.strip() else "it is empty") from error
    except (ValueError, RecursionError) as error:
        raise damaged("a number or a list in it cannot be read") from error
    return saved


def _part(parts: dict[str, Json], key: str, kind: type | UnionType, whose: str = "its") -> Json:
    if key not in parts or not isinstance(parts[key], kind):
        raise damaged(f"{whose} {key!r} is {'wrong' if key in parts else 'missing'}")
    return parts[key]


def _entry(parts: object, number: int) -> Entry:
    whose = f"in entry {number} of its history, the"
    parts = parts if isinstance(parts, dict) else {}
    entry = Entry(
        _part(parts, "feature", str | int | float, whose),
        _part(parts, "kind", str, whose),
        _part(parts, "value", str | int | float | dict | list | None, whose),
        _part(parts, "price", int | float, whose),
    )
    if entry.kind not in (("blank", "unavailable") if entry.value is None else ("known", "bought")):
        raise damaged(f"{whose} 'kind' does not go with the 'value'")
    return entry


def _rules(parts: dict[str, Json]) -> dict[str, Json]:
    """A rule that is left out would silently become the model's own, and text would be taken for a file's name."""
    kinds = {
        "budget": int | float,
        "error_cost": dict | list | int | float | None,
        "confidence": int | float | None,
        "tolerance": int | float | None,
    } | ({"rounds": int} if "rounds" in parts else {})
    if strays := sorted(parts.keys() - kinds):
        raise damaged(f"it has an unknown rule, {strays[0]!r}")
    return {key: _part({"tolerance": None} | parts, key, kind, "its rule") for key, kind in kinds.items()}
