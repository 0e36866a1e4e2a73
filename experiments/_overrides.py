"""`--set a.b=value` on nested frozen dataclasses."""

import dataclasses
import math
import types
import typing
from collections.abc import Iterator, Sequence
from typing import Any

from rafa_jax._src.support.errors import InputError, suggestion

_SIGNED = {"beta"}
_MAY_BE_ZERO = {"steps"}


def field_paths(config: Any, prefix: str = "") -> Iterator[str]:
    for field in dataclasses.fields(config):
        value = getattr(config, field.name)
        if dataclasses.is_dataclass(value):
            yield from field_paths(value, f"{prefix}{field.name}.")
        else:
            yield prefix + field.name


def override(config: Any, assignments: Sequence[str]) -> Any:
    """All at once, so that fields which must agree can be set in any order."""
    texts = {}
    for assignment in assignments:
        path, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals:
            raise InputError(f"--set {assignment} has no value; write --set field=value.")
        if path not in (known := list(field_paths(config))):
            raise InputError(f"--set names an unknown field, {path!r}. {suggestion(path, known)}")
        texts[path] = text
    return _replaced(config, texts, "")


def _replaced(config: Any, texts: dict[str, str], prefix: str) -> Any:
    changes = {}
    for name in (field.name for field in dataclasses.fields(config)):
        if (path := prefix + name) in texts:
            try:
                changes[name] = _parsed(name, typing.get_type_hints(type(config))[name], texts[path])
            except ValueError as error:
                raise InputError(f"--set {path} cannot be {texts[path]!r}: {error}.") from None
        elif any(other.startswith(f"{path}.") for other in texts):
            changes[name] = _replaced(getattr(config, name), texts, f"{path}.")
    return dataclasses.replace(config, **changes) if changes else config


def _parsed(name: str, kind: Any, text: str) -> Any:
    origin = typing.get_origin(kind)
    arguments = typing.get_args(kind)
    text = text.strip().strip("'\"")
    if origin in (types.UnionType, typing.Union):
        return None if text.lower() in ("none", "null") else _parsed(name, arguments[0], text)
    if origin is tuple:
        return tuple(_parsed(name, arguments[0], part) for part in text.strip("()[]").split(",") if part.strip())
    if origin is typing.Literal:
        if text not in arguments:
            raise ValueError(f"choose from {', '.join(arguments)}")
        return text
    if kind is bool:
        if text.lower() not in ("true", "false", "1", "0"):
            raise ValueError("give true or false")
        return text.lower() in ("true", "1")
    return text if kind is str else _number(name, kind, text)


def _number(name: str, kind: type, text: str) -> Any:
    try:
        value = kind(text)
    except ValueError:
        raise ValueError("give a whole number" if kind is int else "give a number") from None
    if not math.isfinite(value) or (value < 0 and name not in _SIGNED):
        raise ValueError("give a finite number" + ("" if name in _SIGNED else " of 0 or more"))
    if kind is int and value == 0 and name not in _MAY_BE_ZERO:
        raise ValueError("give 1 or more")
    return value
