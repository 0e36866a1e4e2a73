"""What a work folder records of the settings that are no plain values: classes, functions, arrays and the like."""

import dataclasses
import functools
import hashlib
import numbers
from collections.abc import Mapping

import jax
import numpy as np

from rafa_jax._src.support.settings import Settings


def outlines(settings: Settings) -> dict[str, str]:
    """By path: the class of each group, and a text for each value that `Settings.fields` cannot list."""
    listed = settings.fields()
    found = {}
    for field in dataclasses.fields(settings):
        value = getattr(settings, field.name)
        if not field.metadata.get("listed", True):
            continue
        if isinstance(value, Settings):
            found[field.name] = type(value).__name__
            found |= {f"{field.name}.{path}": text for path, text in outlines(value).items()}
        elif field.name not in listed:
            found[field.name] = _outline(value)
    return found


def _outline(value: object) -> str:
    """The same in every process, so it holds no address, and no module, which may be `__main__` in one."""
    if isinstance(value, numbers.Number | str | None):
        return str(value)
    if isinstance(value, functools.partial):
        return _outline([value.func, value.args, value.keywords])
    if hasattr(value, "__qualname__"):
        return str(value.__qualname__)
    if isinstance(value, Mapping):
        return f"{{{', '.join(sorted(f'{_outline(key)}: {_outline(item)}' for key, item in value.items()))}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_outline, value))}]"
    if dataclasses.is_dataclass(value):
        return type(value).__name__ + _outline(
            {f.name: getattr(value, f.name, None) for f in dataclasses.fields(value)}
        )
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        return _outline(jax.random.key_data(value))
    if hasattr(value, "__array__"):
        return f"array {hashlib.sha256(repr(np.asarray(value).tolist()).encode()).hexdigest()[:16]}"
    return type(value).__name__
