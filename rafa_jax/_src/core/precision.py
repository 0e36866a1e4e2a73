"""The arithmetic that the package computes in, whatever the program around it has set.

It is written for 32 bits, and for float32 products that stay float32: by default a TPU rounds their factors to
bfloat16, and a GPU to TF32. JAX's settings belong to a thread, and are put back after each call.
"""

import contextlib
import contextvars
import functools
import inspect
import operator
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, TypeVar

import jax
import numpy as np

from rafa_jax._src.core import platform
from rafa_jax._src.core.types import Tree

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")
Class = TypeVar("Class", bound=type)

_USUAL = {
    "enable_x64": False,
    "numpy_rank_promotion": "allow",
    "numpy_dtype_promotion": "standard",
    "default_prng_impl": "threefry2x32",
}
_USUAL_VALUES = tuple(_USUAL.values())
_settings_of = operator.attrgetter(*(f"jax_{name}" for name in _USUAL))
_callers: contextvars.ContextVar[dict[str, object] | None] = contextvars.ContextVar("callers", default=None)


@contextlib.contextmanager
def _usual_types() -> Iterator[None]:
    with jax.enable_x64(False), jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield


def narrowed(tree: Tree) -> Tree:
    """With 32 bits in each JAX array that had 64."""

    def narrow(leaf: Any) -> Any:
        is_wide = isinstance(leaf, jax.Array) and leaf.dtype in (np.float64, np.int64, np.uint64)
        return leaf.astype(f"{leaf.dtype.kind}4") if is_wide else leaf

    return jax.tree.map(narrow, tree)


def full_precision(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """Covers all that `function` traces, and its gradients. Each entry to the JAX code wears it."""

    @functools.wraps(function)
    def wrapped(*arguments: Arguments.args, **options: Arguments.kwargs) -> Returned:
        if jax.config.values["jax_enable_x64"]:
            arguments, options = narrowed((arguments, options))
        with _usual_types(), jax.default_matmul_precision("highest"):
            return function(*arguments, **options)

    return wrapped


def training_precision(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """For a network's update, which needs less than `full_precision`. The episodes that it plays still get that."""

    @functools.wraps(function)
    def wrapped(*arguments: Arguments.args, **options: Arguments.kwargs) -> Returned:
        with jax.default_matmul_precision(platform.tuning().training_precision):
            return function(*arguments, **options)

    return full_precision(wrapped)


def own_config(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """For an entry that makes its own arrays and keys, so that a seed gives one result in every program.

    Under `vmap`, `rbg` draws all rows from the first row's key, so a row's purchases would depend on its batch.
    """

    @functools.wraps(function)
    def wrapped(*arguments: Arguments.args, **options: Arguments.kwargs) -> Returned:
        if (settings := _settings_of(jax.config)) == _USUAL_VALUES:
            return function(*arguments, **options)
        token = _callers.set(_callers.get() or dict(zip(_USUAL, settings, strict=True)))
        try:
            with _usual_types(), jax.default_prng_impl("threefry2x32"):
                return function(*arguments, **options)
        finally:
            _callers.reset(token)

    return wrapped


@contextlib.contextmanager
def callers_config() -> Iterator[None]:
    """Undoes `own_config`, for a function of the user's that computes a feature."""
    with contextlib.ExitStack() as stack:
        for name, value in (_callers.get() or {}).items():
            stack.enter_context(getattr(jax, name)(value))
        yield


def methods_in_own_config(cls: Class) -> Class:
    """Puts `own_config` on the constructor of a class, and on each of its public methods and properties."""
    for name, member in list(vars(cls).items()):
        if name.startswith("_") and name not in ("__init__", "__repr__", "_repr_html_"):
            continue
        if isinstance(member, functools.cached_property):
            member.func = own_config(member.func)
        elif isinstance(member, property) and member.fget:
            setattr(cls, name, member.getter(own_config(member.fget)))
        elif inspect.isfunction(member):
            setattr(cls, name, own_config(member))
    return cls
