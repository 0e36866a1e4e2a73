"""Frozen dataclasses of settings: checked for range when made, and addressed by dotted paths."""

import copy
import dataclasses
import inspect
import math
import numbers
import types
import typing
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Self

from rafa_jax._src.support.errors import InputError, suggestion


class _Range(typing.NamedTuple):
    low: float
    high: float
    words: str


Count = Annotated[int, _Range(1, math.inf, "1 or more")]
Whole = Annotated[int, _Range(0, math.inf, "0 or more")]
Weight = Annotated[float, _Range(0, math.inf, "0 or more")]
Positive = Annotated[float, _Range(math.ulp(0), math.inf, "a number above 0")]
Share = Annotated[float, _Range(0, 1, "a number from 0 to 1")]
Rate = Annotated[float, _Range(math.ulp(0), 1 - math.ulp(1), "a number between 0 and 1")]

FROM_DATA: Any = None  # The default of a setting that `Method.sized_for` fills in.
_PLAIN = (bool, numbers.Real, str, types.NoneType)


@dataclasses.dataclass(frozen=True)
class Settings:
    """The base of every group of settings. Each field is checked against its annotation.

    Annotate a number as `Count` (a whole number from 1), `Weight` (from 0), `Share` (from 0 to 1) or `Rate` (between
    0 and 1), and a value out of range raises `InputError`.

    A group remembers which fields it was given. Inside a method, the others take the values that the method would have
    used without it, and the defaults in its signature apply only where the method has none.

    >>> schedule = rafa.methods.Schedule(steps=100).updated({"batch": "32"})
    >>> schedule.fields()
    {'steps': 100, 'batch': 32, 'learning_rate': 0.002, 'weight_decay': 0.0}
    """

    _open = frozenset[str]()  # The fields that were not given, which a method may size from the data.

    def __new__(cls, *arguments: Any, **options: Any) -> Self:
        fields = [field for field in dataclasses.fields(cls) if field.init]
        given = [field.name for field in fields if not field.kw_only][: len(arguments)] + list(options)
        return super().__new__(cls)._leaving(field.name for field in fields if field.name not in given)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update({"_open": frozenset()} | state)  # An earlier release's pickle gives every field.

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if value is not None or field.default is not None:
                object.__setattr__(self, field.name, _checked(f"{type(self).__name__}.{field.name}", field.type, value))
        self.check()

    def check(self) -> None:
        """Raises `InputError` if fields that are each in range do not go together."""

    def fields(self) -> dict[str, Any]:
        """Every plain value by its dotted path. A group that comes in several kinds also gives its kind."""
        found: dict[str, Any] = {}
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if not field.metadata.get("listed", True):
                continue
            if isinstance(value, Settings):
                found |= {field.name: value.kind} if hasattr(value, "kind") else {}
                found |= {f"{field.name}.{path}": inner for path, inner in value.fields().items()}
            elif all(isinstance(item, _PLAIN) for item in (value if isinstance(value, tuple) else [value])):
                found[field.name] = value
        return found

    def updated(self, values: Mapping[str, Any], _prefix: str = "") -> Self:
        """A copy with these paths set, all at once. A value may be text, as on a command line."""
        kinds = {field.name: field.type for field in dataclasses.fields(self)}
        changes = {}
        for name in dict.fromkeys(path.partition(".")[0] for path in values):
            inner = {path.partition(".")[2]: value for path, value in values.items() if path.startswith(f"{name}.")}
            value = getattr(self, name, None)
            if name in self._open and isinstance(value, Settings):  # A default, of which nothing was given.
                value = copy.copy(value)._leaving(field.name for field in dataclasses.fields(value))
            if name not in kinds or (inner and not isinstance(value, Settings)):
                path = next(path for path in values if path.partition(".")[0] == name)
                nearest = suggestion(_prefix + path, [_prefix + known for known in self.fields()])
                raise InputError(f"There is no setting {_prefix + path!r}. {nearest}")
            if name in values and values[name] is None and getattr(type(self), name, ...) is None:
                value = None
            elif name in values and hasattr(value, "kind"):
                value = _of_kind(_prefix + name, kinds[name], value, values[name])
            elif name in values and (values[name] is not None or value is not None):
                value = _checked(_prefix + name, kinds[name], values[name], parse=True)
            changes[name] = value.updated(inner, f"{_prefix}{name}.") if inner and value is not None else value
        return dataclasses.replace(self, **changes)._leaving(self._open - changes.keys())

    def completed(self, defaults: Mapping[str, Any]) -> Self:
        """A copy that takes from `defaults` each field that is None, and whatever a group in it was not given."""
        values = {}
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            value = defaults.get(field.name) if value is None else value
            if field.init:
                values[field.name] = _filled(value, defaults.get(field.name, field.default))
        return dataclasses.replace(self, **values)

    def pinned(self) -> Self:
        """A copy in which every value counts as given, so that a method sizes only those that are None."""
        groups = {name: value.pinned() for name, value in vars(self).items() if isinstance(value, Settings)}
        return dataclasses.replace(self, **groups)

    def given(self) -> list[str]:
        """The paths of the values and groups that were given, and not left to a default."""
        paths = []
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if field.name not in self._open and value is not None:
                inner = value.given() if isinstance(value, Settings) else []
                paths += [field.name, *(f"{field.name}.{path}" for path in inner)]
        return paths

    def _left_to(self, default: Self) -> frozenset[str]:
        """The fields that take their values from `default`. A subclass keeps back any that could not work."""
        return self._open

    def _leaving(self, names: Iterable[str]) -> Self:
        object.__setattr__(self, "_open", frozenset(names))
        return self


def _filled(value: Any, default: Any) -> Any:
    """A group with the values of `default` where it was given none. One of another kind keeps its class's own."""
    if not isinstance(value, Settings) or default is None:
        return value
    defaults = vars(default) if isinstance(default, Settings) and isinstance(value, type(default)) else {}
    taken = value._left_to(default) & defaults.keys() if defaults else set()
    values = {}
    for field in dataclasses.fields(value):
        own = defaults[field.name] if field.name in taken else getattr(value, field.name)
        if field.init:
            values[field.name] = _filled(own, defaults.get(field.name, field.default))
    return dataclasses.replace(value, **values)


def _of_kind(path: str, union: Any, old: Any, kind: str) -> Settings:
    """Settings of another kind, which keep the values that the two kinds inherit."""
    if kind == old.kind:
        return old
    choices = {choice.kind: choice for choice in typing.get_args(union)}
    if kind not in choices:
        raise InputError(f"{path} cannot be {kind!r}: choose from {', '.join(choices)}.")
    common = next(base for base in type(old).__mro__ if issubclass(choices[kind], base))
    return choices[kind](**{field.name: getattr(old, field.name) for field in dataclasses.fields(common)})


def _checked(path: str, kind: Any, value: Any, parse: bool = False) -> Any:
    try:
        return _converted(kind, value, parse)
    except ValueError as error:
        raise InputError(f"{path} cannot be {value!r}: {error}.") from None


def _converted(kind: Any, value: Any, parse: bool) -> Any:
    origin = typing.get_origin(kind)
    arguments = typing.get_args(kind)
    text = value.strip().strip("'\"") if parse and isinstance(value, str) else None
    value = value if text is None else text
    if origin in (types.UnionType, typing.Union) and types.NoneType in arguments:
        if value is None or (text or "").lower() in ("none", "null"):
            return None
        return _converted(arguments[0], value, parse) if len(arguments) == 2 else value
    if origin is Annotated and isinstance(limits := arguments[1], _Range):
        if not limits.low <= (value := _converted(arguments[0], value, parse)) <= limits.high:
            raise ValueError(f"give {limits.words}")
    elif origin is tuple and arguments[-1] is ...:
        items = value if text is None else [item for item in text.strip("()[]").split(",") if item.strip()]
        if not isinstance(items, tuple | list):
            raise ValueError("give a tuple")
        return tuple(_converted(arguments[0], item, parse) for item in items)
    elif origin is typing.Literal and value not in arguments:
        raise ValueError(f"choose from {', '.join(map(str, arguments))}")
    elif kind is bool:
        if (text.lower() if text else value) not in (True, False, *(("true", "false", "1", "0") if parse else ())):
            raise ValueError("give true or false")
        return text.lower() in ("true", "1") if text else bool(value)
    elif kind in (int, float):
        return _number(kind, value, text is not None)
    elif all(inspect.isclass(k) and issubclass(k, Settings) for k in arguments or [kind]) and not isinstance(
        value, kind
    ):
        raise ValueError(f"give a {' or '.join(one.__name__ for one in arguments or [kind])}")
    return value


def _number(kind: type, value: Any, is_text: bool) -> Any:
    complaint = ValueError("give a whole number" if kind is int else "give a number")
    if not is_text and not isinstance(value, numbers.Integral if kind is int else numbers.Real):
        raise complaint
    try:
        number = kind(value)
    except ValueError:
        raise complaint from None
    if not math.isfinite(number):
        raise ValueError("give a finite number")
    return number
