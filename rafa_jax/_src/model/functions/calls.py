"""Calls a user's function, and checks what comes back."""

import concurrent.futures
import datetime
import decimal
import enum
import inspect
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from rafa_jax._src.core.precision import callers_config
from rafa_jax._src.data.schema import Label
from rafa_jax._src.data.tables.cells import plain
from rafa_jax._src.data.tables.inputs import as_pandas
from rafa_jax._src.data.tables.nested import as_vector, in_brief, is_empty
from rafa_jax._src.model.functions.feature import Feature, Item
from rafa_jax._src.support.errors import InputError

Cell = bool | int | float | str | np.ndarray | None
Value = Cell | dict[str, Cell]
Calls = Iterator[None]  # Makes one call of a function each time that it is advanced.

_PLAIN = (float, int, str, bool, type(None))
_SINGLE = int | float | str | decimal.Decimal | enum.Enum | datetime.date | datetime.timedelta


def call(name: Label, feature: Feature, items: list[Item]) -> tuple[list[Value], float]:
    """One value for each item, in plain types that share no memory with the function's; and the seconds it took."""
    count = len(items)
    with callers_config():
        began = time.perf_counter()
        returned = feature.function(items)
        if inspect.iscoroutine(returned):
            returned.close()
            raise InputError(f"The function of {name!r} is async; wrap it in one that calls asyncio.run.")
        values = _listed(name, returned)  # A generator, or an array on a device, may do its work only now.
        seconds = time.perf_counter() - began
    if len(values) != count:
        raise InputError(
            f"The function of {name!r} returned {len(values):,} values for {count:,} items; give one each."
        )
    return [value if type(value) in _PLAIN else _value(name, value) for value in values], seconds


def _listed(name: Label, returned: object) -> list[Any]:
    returned = as_pandas(returned)
    if isinstance(returned, pd.DataFrame):
        return list(returned.to_dict("records"))
    if hasattr(returned, "toarray"):
        returned = returned.toarray()
    elif hasattr(returned, "__array__") and not isinstance(returned, pd.Series):
        returned = np.asarray(returned.detach().cpu() if hasattr(returned, "detach") else returned)
    if not isinstance(returned, Iterable) or isinstance(returned, str | bytes | Mapping | set) or _is_0d(returned):
        raise InputError(
            f"The function of {name!r} returned a {type(returned).__name__}; it takes a list of items, and must return "
            "a list or an array with one value for each."
        )
    is_flat = isinstance(returned, np.ndarray) and returned.ndim == 1 and returned.dtype.kind in "biufU"
    return returned.tolist() if is_flat else list(returned)  # type: ignore[attr-defined]


def _is_0d(value: object) -> bool:
    return getattr(value, "ndim", None) == 0


def _value(name: Label, value: object) -> Value:
    if type(value) is np.ndarray and value.ndim == 1 and value.dtype.kind == "f" and len(value):
        return value.copy()
    if isinstance(value, Mapping | pd.Series) and len(value):
        return {str(key): _cell(name, cell) for key, cell in value.items()}
    return _cell(name, value)


def _cell(name: Label, cell: object) -> Cell:
    if isinstance(cell, _SINGLE) or _is_0d(cell) or is_empty(cell):
        return plain(cell)
    if (vector := as_vector(cell)) is None or not len(vector):
        raise InputError(
            f"The function of {name!r} returned {in_brief(cell)} for an item; give a number, a text, a flat vector of "
            "numbers, a mapping from column to one of those, or None."
        )
    return vector.copy()


def run_all(work: Sequence[tuple[Feature, Calls]]) -> None:
    """In order in this thread, apart from `concurrent` features. After an exception, calls under way still finish."""
    failed = threading.Event()

    def drain(calls: Calls) -> None:
        try:
            while not failed.is_set() and next(calls, True) is None:
                pass
        except BaseException:
            failed.set()
            raise

    apart = [calls for feature, calls in work if feature.concurrent and len(work) > 1]
    with concurrent.futures.ThreadPoolExecutor(len(apart) + 1) as pool:
        try:
            threads = [pool.submit(drain, calls) for calls in apart]
            for _, calls in work:
                if calls not in apart:
                    drain(calls)
            for thread in threads:
                thread.result()
        finally:
            failed.set()
