"""Frozen dataclasses of settings: checked by pydantic when made, and addressed by dotted paths."""

import builtins
import collections
import copy
import dataclasses
import functools
import inspect
import numbers
import sys
import types
import typing
from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated, Any, ClassVar, Self

import pydantic

from rafa_jax._src.support.errors import InputError, suggestion

Count = Annotated[int, pydantic.Field(ge=1)]
Whole = Annotated[int, pydantic.Field(ge=0)]
Weight = Annotated[float, pydantic.Field(ge=0)]
Positive = Annotated[float, pydantic.Field(gt=0)]
Share = Annotated[float, pydantic.Field(ge=0, le=1)]
Rate = Annotated[float, pydantic.Field(gt=0, lt=1)]

FROM_DATA: Any = None  # The default of a setting that `Method.sized_for` fills in.

_PLAIN = (bool, numbers.Real, str, types.NoneType)


def added(default: Any) -> Any:
    """A setting that the work folders of some release lack. They resume with this default."""
    return dataclasses.field(default=default, kw_only=True, metadata={"added": True})


@dataclasses.dataclass(frozen=True)
class Settings:
    """The base of every group of settings. Each field is checked against its annotation.

    Annotate a number as `Count` (a whole number from 1), `Weight` (from 0), `Share` (from 0 to 1) or `Rate` (between
    0 and 1), and a value out of range raises `InputError`.

    A group remembers which fields it was given. Inside a method, the others take the values that the method would have
    used without it, and the defaults in its signature apply only where the method has none.

    >>> schedule = rafa.methods.Schedule(steps=100).updated({"batch": "32"})
    >>> schedule.fields()
    {'steps': 100, 'batch': 32, 'learning_rate': 0.002, 'weight_decay': 0.0, 'averaging': 0.0}
    """

    _open = frozenset[str]()  # The fields that were not given, which a method may size from the data.
    _for_images: ClassVar[tuple[str, ...]] = ()  # The fields that must be off for a table.

    def __init_subclass__(cls) -> None:
        for name in inspect.get_annotations(cls):
            if inspect.isfunction(getattr(super(cls, cls), name, None)):
                raise InputError(f"{cls.__name__}.{name} hides the method of that name; rename the setting.")

    def __new__(cls, *arguments: object, **options: object) -> Self:
        fields = [field for field in dataclasses.fields(cls) if field.init]
        given = [field.name for field in fields if not field.kw_only][: len(arguments)] + list(options)
        return super().__new__(cls)._leaving(field.name for field in fields if field.name not in given)

    def __post_init__(self) -> None:
        for name, value in _items(self):
            object.__setattr__(self, name, _checked(type(self), name, value, f"{type(self).__name__}."))
        self.check()

    @classmethod
    def __get_pydantic_core_schema__(cls, *_: object) -> dict[str, object]:
        return {"type": "is-instance", "cls": cls}

    def check(self) -> None:
        """Raises `InputError` if fields that are each in range do not go together."""

    def fields(self) -> dict[str, Any]:
        """Every plain value by its dotted path. A group that comes in several kinds also gives its kind."""
        found: dict[str, Any] = {}
        for name, value in _items(self):
            if isinstance(value, Settings):
                found |= {name: kind} if (kind := _kind(type(value))) else {}
                found |= {f"{name}.{path}": inner for path, inner in value.fields().items()}
            elif all(isinstance(item, _PLAIN) for item in (value if isinstance(value, tuple) else [value])):
                found[name] = value
        return found

    def updated(self, values: Mapping[str, object], _prefix: str = "") -> Self:
        """A copy with these paths set, all at once. A value may be text, as on a command line."""
        changes = _changes(type(self), self, values, _prefix)
        return dataclasses.replace(self, **changes)._leaving(self._open - changes.keys())

    def completed(self, defaults: Mapping[str, object]) -> Self:
        """A copy that takes from `defaults` each field that is None, and whatever a group in it was not given."""
        return _filled(self, defaults, [name for name, value in _items(self) if value is None])

    def pinned(self) -> Self:
        """A copy in which every value counts as given, so that a method sizes only those that are None."""
        groups = {name: value.pinned() for name, value in _items(self) if isinstance(value, Settings)}
        return dataclasses.replace(self, **groups)

    def given(self) -> list[str]:
        """The paths of the values and groups that were given, and not left to a default."""
        paths = []
        for name, value in _items(self):
            if name not in self._open and value is not None:
                inner = value.given() if isinstance(value, Settings) else []
                paths += [name, *(f"{name}.{path}" for path in inner)]
        return paths

    def _added(self) -> dict[str, object]:
        """The default of each `added` setting, by its path."""
        found = {field.name: field.default for field in dataclasses.fields(self) if field.metadata.get("added")}
        groups = [(name, value) for name, value in _items(self) if isinstance(value, Settings) and name not in found]
        return found | {f"{name}.{path}": each for name, group in groups for path, each in group._added().items()}

    def _needing_images(self) -> Iterator[str]:
        """Each `path=value` that a table cannot have."""
        for name, value in _items(self):
            if isinstance(value, Settings):
                yield from [f"{name}={_kind(type(value))}"] * ("kind" in value._for_images)
                yield from (f"{name}.{inner}" for inner in value._needing_images())
            elif value and name in self._for_images:
                yield f"{name}={value}"

    def _left_to_default(self) -> frozenset[str]:
        """The fields that take the method's values. A subclass keeps back any that could not work."""
        return self._open

    def _leaving(self, names: Iterable[str]) -> Self:
        object.__setattr__(self, "_open", set(names))  # joblib hashes a frozenset by the order of its items.
        return self


Group = typing.TypeVar("Group", bound=Settings)


def _items(settings: Settings) -> list[tuple[str, Any]]:
    return [(field.name, getattr(settings, field.name)) for field in dataclasses.fields(settings) if field.init]


def _kind(cls: type) -> str | None:
    """What tells a group from the others that could stand in its place. A setting named `kind` is no such thing."""
    return None if "kind" in _annotations(cls) else getattr(cls, "kind", None)


def _filled(settings: Group, defaults: Mapping[str, object], taken: Iterable[str]) -> Group:
    """With the `taken` fields from `defaults`. A group of another kind than its default keeps its class's values."""
    values = dict(_items(settings)) | {name: defaults[name] for name in taken if name in defaults}
    for name, value in values.items():
        default = defaults.get(name, getattr(type(settings), name, ...))
        if isinstance(value, Settings) and default is not None:
            alike = isinstance(default, Settings) and isinstance(value, type(default))
            values[name] = _filled(value, vars(default) if alike else {}, value._left_to_default())
    return dataclasses.replace(settings, **values)


def _changes(cls: type, old: Settings | None, values: Mapping[str, object], prefix: str) -> dict[str, Any]:
    """The fields of `cls` that these paths change. A path into a group that is absent makes the group."""
    changes = {}
    for name in dict.fromkeys(path.partition(".")[0] for path in values):
        inner = {path.partition(".")[2]: value for path, value in values.items() if path.startswith(f"{name}.")}
        annotation = _annotations(cls).get(name)
        groups = [each for each in typing.get_args(annotation) or [annotation] if _is_group(each)]
        value = getattr(old, name, None)
        if annotation is None or (inner and not groups and not isinstance(value, Settings)):
            path = prefix + next(path for path in values if path.partition(".")[0] == name)
            known = old.fields() if old is not None else _annotations(cls)
            raise InputError(f"There is no setting {path!r}. {suggestion(path, [prefix + each for each in known])}")
        if old is not None and name in old._open and isinstance(value, Settings):  # Nothing of a default was given.
            value = copy.copy(value)._leaving(dict(_items(value)))
        if isinstance(kind := values.get(name), str) and any(map(_kind, groups)):
            value = _of_kind(prefix + name, groups, value, kind)
        elif name in values:
            value = _checked(cls, name, _parsed(annotation, values[name]), prefix)
        if inner and value is not None:
            value = value.updated(inner, f"{prefix}{name}.")
        elif inner and name not in values:
            value = _made(groups, inner, f"{prefix}{name}.")
        changes[name] = value
    return changes


def _made(groups: list[type[Settings]], values: Mapping[str, object], prefix: str) -> Settings:
    if len(groups) > 1:
        raise InputError(f"Set {prefix[:-1]} too, to one of {', '.join(str(_kind(each)) for each in groups)}.")
    changes = _changes(groups[0], None, values, prefix)
    for name, parameter in inspect.signature(groups[0].__init__).parameters.items():
        if parameter.default is parameter.empty and name not in ("self", *changes):
            raise InputError(f"{prefix[:-1]} is absent, so set {prefix}{name} too.")
    return groups[0](**changes)


def _of_kind(path: str, groups: list[type[Settings]], old: Settings | None, kind: str) -> Settings:
    """Settings of another kind, which keep the values that the two kinds inherit."""
    choices = {_kind(group): group for group in groups}
    if kind not in choices:
        raise InputError(f"{path} cannot be {kind!r}: choose from {', '.join(map(str, choices))}.")
    if old is None or _kind(type(old)) == kind:
        return old or choices[kind]()
    common = next(base for base in type(old).__mro__ if issubclass(choices[kind], base))
    return choices[kind](**{field.name: getattr(old, field.name) for field in dataclasses.fields(common)})


def _parsed(annotation: object, value: object) -> object:
    """What pydantic does not read from text: None, and tuples."""
    if not isinstance(value, str):
        return value
    text = value.strip().strip("'\"")
    options = [annotation, *typing.get_args(annotation)]
    if text.lower() in ("none", "null") and types.NoneType in options:
        return None
    if tuple in map(typing.get_origin, options):
        return [item.strip(" '\"") for item in text.strip("()[]").split(",") if item.strip()]
    return text


def _checked(cls: type, name: str, value: object, prefix: str) -> Any:
    validator = _validator(cls, name)
    if validator is None or (value is None and getattr(cls, name, ...) is None):
        return value
    try:
        return validator.validate_python(value)
    except pydantic.ValidationError as error:
        wishes = dict.fromkeys(each["msg"].removeprefix("Input should ") for each in error.errors())
        raise InputError(f"{prefix}{name} cannot be {value!r}: it should {' or '.join(wishes)}.") from None


@functools.cache
def _validator(cls: type, name: str) -> pydantic.TypeAdapter | None:
    annotation = _annotations(cls)[name]
    return _adapter(annotation) if _is_checked(annotation) else None


@functools.cache
def _adapter(annotation: Any) -> pydantic.TypeAdapter:
    return pydantic.TypeAdapter(annotation, config=None if _is_group(annotation) else {"allow_inf_nan": False})


def _is_group(annotation: object) -> typing.TypeGuard[type[Settings]]:
    return isinstance(annotation, type) and issubclass(annotation, Settings)


def _is_checked(annotation: object) -> bool:
    """Plain values, groups, and collections of those. A function, an array or a module is taken as it comes."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin in (tuple, list, dict, typing.Union, types.UnionType, Annotated):
        return all(map(_is_checked, arguments[:1] if origin is Annotated else arguments))
    return (
        origin is typing.Literal or annotation in (bool, int, float, str, types.NoneType, ...) or _is_group(annotation)
    )


@functools.cache
def _annotations(cls: type) -> dict[str, object]:
    """Those written as text are resolved one by one, so that a name that is out of reach spoils no other field."""
    found: dict[str, object] = {}
    for field in dataclasses.fields(cls):
        owner = next(base for base in cls.__mro__ if field.name in inspect.get_annotations(base))
        module = getattr(sys.modules.get(owner.__module__), "__dict__", {})
        holder = types.SimpleNamespace(__annotations__={field.name: field.type})
        try:
            names = collections.ChainMap(module, vars(builtins), globals())
            found |= typing.get_type_hints(holder, {}, names, include_extras=True)
        except (NameError, AttributeError):
            found[field.name] = object
    return found
