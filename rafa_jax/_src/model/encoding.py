"""Values as JSON plus arrays, and back. What would not come back as it was is refused."""

import collections
import dataclasses
import enum
import functools
import hashlib
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.core import FrozenDict

from rafa_jax._src.model import registry
from rafa_jax._src.model.format_1.classes import upgraded
from rafa_jax._src.support.errors import InputError

Arrays = dict[str, np.ndarray]
Json = Any  # What `json.loads` gives.
_MAPPINGS: dict[str, type] = {"pairs": dict, "ordered_dict": collections.OrderedDict, "frozen_dict": FrozenDict}
_COLLECTIONS: dict[str, type] = {"list": list, "set": set, "frozenset": frozenset}
_TAGS = {cls: tag for tag, cls in (_MAPPINGS | _COLLECTIONS).items()}


def digest(array: np.ndarray) -> str:
    hashed = hashlib.sha256(f"{array.dtype.str}{array.shape}".encode())
    hashed.update(array.tobytes())
    return hashed.hexdigest()[:24]


def describe(value: Any, arrays: Arrays, as_read: bool = False) -> Json:
    """`value` as JSON. Its arrays go into `arrays` under their digests, so that one used twice is stored once.

    With `as_read`, what was upgraded from format 1 is described as its file had it.
    """
    kind = type(value)
    inner = functools.partial(describe, arrays=arrays, as_read=as_read)
    if value is None or kind in (bool, int, float, str):
        return value
    if as_read and hasattr(value, "_as_read"):
        return value._as_read
    if isinstance(value, np.bool_ | np.integer | np.floating | np.str_) and value.dtype.char not in "gm":
        return value.item()  # Python has no type for a long double or a timedelta64.
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        return _described_array(value, arrays)
    if isinstance(value, registry.BASES) or registry.is_own(kind):
        fields = {name: inner(item) for name, item in _stored_fields(value).items()}
        return {"type": registry.type_name(kind), "fields": fields}
    if isinstance(value, enum.Enum):
        return {"type": registry.type_name(kind), "member": inner(value.value)}
    if kind is tuple:
        return [inner(item) for item in value]
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return {"type": registry.type_name(kind), "items": inner(tuple(value))}
    if kind is dict and all(type(key) is str for key in value):
        return {"dict": {key: inner(item) for key, item in value.items()}}
    if kind in _TAGS:
        items = [inner(item) for item in (value.items() if isinstance(value, Mapping) else value)]
        return {_TAGS[kind]: sorted(items, key=repr) if isinstance(value, set | frozenset) else items}
    for name, function in registry.FUNCTIONS.items():
        if value is function:
            return {"function": name}
    raise InputError(
        f"A {kind.__name__} cannot be saved. A model can hold arrays, numbers, text, tuples, lists, sets and dicts, "
        "Flax Linen modules, the functions of jax.nn, and classes derived from rafa_jax.Surrogate or rafa_jax.Policy."
    )


def _stored_fields(value: Any) -> dict[str, object]:
    """A `later` field is left out while unset, so that an older model keeps its fingerprint and its saved cases."""
    fields = {}
    for field in dataclasses.fields(value):
        item = getattr(value, field.name)
        is_default = item is field.default
        skipped = field.metadata.get("later") and is_default
        if isinstance(value, nn.Module):  # Its initialisers have done their work, and have no names.
            is_spent = field.name.endswith("_init") and field.default is not dataclasses.MISSING
            skipped = skipped or field.name == "parent" or (callable(item) and (is_default or is_spent))
            skipped = skipped or (field.name == "name" and item is None)
        if field.init and not skipped:
            fields[field.name] = item
    return fields


def _described_array(value: np.ndarray | np.generic | jax.Array, arrays: Arrays) -> Json:
    if isinstance(value, jax.Array) and jnp.issubdtype(value.dtype, jax.dtypes.prng_key):
        return {"key": describe(jax.random.key_data(value), arrays), "generator": str(jax.random.key_impl(value))}
    array = np.asarray(value)
    if array.dtype.hasobject or np.ma.isMaskedArray(value):
        raise InputError("An array with a mask, or of Python objects, cannot be saved; use a plain one, or a tuple.")
    node = {}
    if array.dtype.isbuiltin == 2:  # Such as bfloat16, whose name NumPy's files lose.
        node["dtype"] = array.dtype.name
        array = array.view(f"u{array.dtype.itemsize}")
    arrays[name := digest(array)] = array
    tag = "array" if isinstance(value, jax.Array) else "host_array" if isinstance(value, np.ndarray) else "scalar"
    return {tag: name} | node


def build(node: Json, arrays: Arrays) -> Any:
    """The inverse of `describe`."""
    if isinstance(node, list):
        return tuple(build(item, arrays) for item in node)
    if not isinstance(node, dict):
        return node
    if "type" in node:
        return _built_instance(node, arrays)
    if "key" in node:
        return jax.random.wrap_key_data(build(node["key"], arrays), impl=node["generator"])
    if "function" in node:
        return registry.FUNCTIONS[node["function"]]
    if "dict" in node:
        return {key: build(item, arrays) for key, item in node["dict"].items()}
    (tag,) = node.keys() - {"dtype"}
    if tag in ("array", "host_array", "scalar"):
        array = arrays[node[tag]].view(node["dtype"]) if "dtype" in node else arrays[node[tag]]
        if tag != "array":
            return array[()] if tag == "scalar" else array
        with jax.enable_x64(True):  # Or an array of 64 bits would be rounded.
            return jax.device_put(array)  # jnp.asarray would compile a program for each shape.
    items = build(node[tag], arrays)
    return _MAPPINGS[tag](dict(items)) if tag in _MAPPINGS else _COLLECTIONS[tag](items)


def _built_instance(node: Json, arrays: Arrays) -> object:
    if "member" in node:
        return registry.named_type(node["type"])(build(node["member"], arrays))
    if "items" in node:
        cls = registry.named_type(node["type"])
        return tuple.__new__(cls, build(node["items"], arrays))
    stored = {key: build(item, arrays) for key, item in node["fields"].items()}
    name, fields = upgraded(node["type"], stored)
    value = registry.named_type(name)(**fields)
    if name != node["type"] or fields is not stored:
        object.__setattr__(value, "_as_read", node)
    return value
