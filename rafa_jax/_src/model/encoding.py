"""Values as JSON plus arrays, and back. What would not come back as it was is refused."""

import collections
import enum
import hashlib
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax.core import FrozenDict

from rafa_jax._src.model import registry
from rafa_jax._src.support.errors import InputError

Arrays = dict[str, np.ndarray]
_MAPPINGS: dict[str, type] = {"pairs": dict, "ordered_dict": collections.OrderedDict, "frozen_dict": FrozenDict}
_COLLECTIONS: dict[str, type] = {"list": list, "set": set, "frozenset": frozenset}
_TAGS = {cls: tag for tag, cls in (_MAPPINGS | _COLLECTIONS).items()}


def digest(array: np.ndarray) -> str:
    hashed = hashlib.sha256(f"{array.dtype.str}{array.shape}".encode())
    hashed.update(array.tobytes())
    return hashed.hexdigest()[:24]


def describe(value: Any, arrays: Arrays) -> Any:
    """`value` as JSON. Its arrays go into `arrays` under their digests, so that one used twice is stored once."""
    kind = type(value)
    if value is None or kind in (bool, int, float, str):
        return value
    if isinstance(value, np.bool_ | np.integer | np.floating | np.str_) and value.dtype.char not in "gm":
        return value.item()  # Python has no type for a long double or a timedelta64.
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        return _described_array(value, arrays)
    if isinstance(value, registry.STORED_BASES):
        fields = {name: describe(item, arrays) for name, item in registry.stored_fields(value).items()}
        return {"type": registry.type_name(kind), "fields": fields}
    if isinstance(value, enum.Enum):
        return {"type": registry.type_name(kind), "member": describe(value.value, arrays)}
    if kind is tuple:
        return [describe(item, arrays) for item in value]
    if isinstance(value, tuple) and hasattr(value, "_fields"):
        return {"type": registry.type_name(kind), "items": describe(tuple(value), arrays)}
    if kind is dict and all(type(key) is str for key in value):
        return {"dict": {key: describe(item, arrays) for key, item in value.items()}}
    if kind in _TAGS:
        items = [describe(item, arrays) for item in (value.items() if isinstance(value, Mapping) else value)]
        return {_TAGS[kind]: sorted(items, key=repr) if isinstance(value, set | frozenset) else items}
    raise InputError(
        f"A {kind.__name__} cannot be saved. A model can hold arrays, numbers, text, tuples, lists, sets and dicts, "
        "and classes derived from rafa_jax.Surrogate or rafa_jax.Policy."
    )


def _described_array(value: np.ndarray | np.generic | jax.Array, arrays: Arrays) -> dict[str, Any]:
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


def build(node: Any, arrays: Arrays, types: Mapping[str, type]) -> Any:
    """The inverse of `describe`."""
    if isinstance(node, list):
        return tuple(build(item, arrays, types) for item in node)
    if not isinstance(node, dict):
        return node
    if "type" in node:
        return _built_instance(node, arrays, types)
    if "key" in node:
        return jax.random.wrap_key_data(build(node["key"], arrays, types), impl=node["generator"])
    if "dict" in node:
        return {key: build(item, arrays, types) for key, item in node["dict"].items()}
    (tag,) = node.keys() - {"dtype"}
    if tag in ("array", "host_array", "scalar"):
        array = arrays[node[tag]].view(node["dtype"]) if "dtype" in node else arrays[node[tag]]
        if tag != "array":
            return array[()] if tag == "scalar" else array
        with jax.enable_x64(True):  # Or an array of 64 bits would be rounded.
            return jax.device_put(array)  # jnp.asarray would compile a program for each shape.
    items = build(node[tag], arrays, types)
    return _MAPPINGS[tag](dict(items)) if tag in _MAPPINGS else _COLLECTIONS[tag](items)


def _built_instance(node: dict[str, Any], arrays: Arrays, types: Mapping[str, type]) -> Any:
    if node["type"] not in types:
        raise InputError(f"The model holds a {node['type']}; import the module that defines it before loading.")
    cls = types[node["type"]]
    if issubclass(cls, enum.Enum):
        return cls(build(node["member"], arrays, types))
    if issubclass(cls, tuple):
        return tuple.__new__(cls, build(node["items"], arrays, types))
    return registry.built(cls, {key: build(item, arrays, types) for key, item in node["fields"].items()})
