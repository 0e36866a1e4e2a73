"""Computes every feature once for every item, as `fit` and `evaluate` need, and measures what that costs."""

import contextlib
import graphlib
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from rafa_jax._src.data.schema import Label
from rafa_jax._src.data.tables.nested import as_column, in_brief, is_empty
from rafa_jax._src.model.functions.calls import Calls, Value, call, run_all
from rafa_jax._src.model.functions.feature import Feature, Item, each_item
from rafa_jax._src.model.functions.store import Call, Store
from rafa_jax._src.support.errors import InputError, notice
from rafa_jax._src.train.driver import progress_bar

_LEAST_MEASURED_CALLS = 4
_LEAST_MILLISECONDS = 0.001


class Recording:
    """The values of some items. `compute` adds those that are missing, so it can be called again after a failure."""

    def __init__(
        self,
        items: Sequence[Item],
        blanks: Collection[str] = (),
        progress: bool = False,
        check: Callable[[Label, Sequence[Value]], None] | None = None,
    ) -> None:
        self._check = check
        self._items = items
        self._blanks = blanks
        self._progress = progress
        self._calls: dict[Label, list[Call]] = {}
        self._forms: dict[tuple[Label, str | None], str] = {}

    def compute(
        self,
        features: Mapping[Label, Feature],
        requires: Mapping[Label, Sequence[Label]],
        measured: Collection[Label] = (),
        store: Store | None = None,
    ) -> None:
        """An item gets no feature whose prerequisite is blank for it. A `measured` feature runs alone."""
        with store.claimed() if store else contextlib.nullcontext():
            for name in features:
                if name not in self._calls:
                    self._calls[name] = [self._checked(name, each) for each in (store.read(name) if store else [])]
            if store and any(self._calls.values()):
                notice(
                    f"Using the values kept in {store.path}. If a function has changed, choose another workdir.",
                    kept="",
                )
            order = graphlib.TopologicalSorter({name: requires[name] for name in features})
            order.prepare()
            while ready := order.get_ready():
                work = {
                    n: (features[n], self._missing(n, features[n], requires[n], n in measured, store)) for n in ready
                }
                for name in filter(measured.__contains__, ready):
                    run_all([work.pop(name)])
                run_all(list(work.values()))
                order.done(*ready)

    def values(self, name: Label) -> list[Value]:
        found: list[Value] = [None] * len(self._items)
        for each in self._calls.get(name, ()):
            for row, value in zip(each.rows, each.values, strict=True):
                found[row] = value
        return found

    def milliseconds(self, name: Label) -> float:
        """For each item. The first call is left out, and so is a short last one, since a new shape may compile."""
        calls = self._calls[name]
        if not calls:
            raise InputError(f"No item has what {name!r} requires, so its cost cannot be measured; leave it out.")
        warm = [each for each in calls if each.warm] or calls
        size = max(len(each.rows) for each in warm)
        mean = 1000 * np.mean([each.seconds for each in warm if len(each.rows) == size]) / size
        return max(round(float(f"{mean:.3g}"), 3), _LEAST_MILLISECONDS)

    def _missing(
        self, name: Label, feature: Feature, requires: Sequence[Label], measured: bool, store: Store | None
    ) -> Calls:
        needed = np.ones(len(self._items), bool)
        for other in requires:
            needed &= [not self._is_blank(value) for value in self.values(other)]
        total = int(needed.sum())
        size = min(feature.batch_size, math.ceil(total / _LEAST_MEASURED_CALLS)) if measured else feature.batch_size
        for each in self._calls[name]:
            needed[each.rows] = False
        missing = np.flatnonzero(needed).tolist()
        with progress_bar(str(name), total, total - len(missing), self._progress) as bar:
            for first in range(0, len(missing), size or 1):
                rows = missing[first : first + size]
                values, seconds = call(name, feature, [self._items[row] for row in rows])
                made = self._checked(name, Call(rows, values, seconds, first > 0))
                self._calls[name].append(made)
                if store:
                    store.write(name, made)
                bar.update(len(rows))
                yield

    def _is_blank(self, value: Value) -> bool:
        if isinstance(value, dict):
            return all(map(self._is_blank, value.values()))
        return bool(np.isnan(value).all()) if isinstance(value, np.ndarray) else is_empty(value, self._blanks)

    def _checked(self, name: Label, made: Call) -> Call:
        """A function's values must all have one form. This says so at once, and before anything wrong is kept."""
        if self._check:  # A fitted model knows the forms.
            self._check(name, made.values)
            return made
        forms = dict(self._forms)
        for row, value in zip(made.rows, made.values, strict=True):
            for key, part in [(None, value), *(value.items() if isinstance(value, dict) else ())]:
                if is_empty(part, self._blanks):
                    continue
                start = f"The function of {name!r} returned" + ("" if key is None else f", as {key!r},")
                if isinstance(part, float | np.ndarray) and np.isinf(part).any():
                    raise InputError(f"{start} an infinite number for item {row}; give finite ones, or None.")
                if (form := _form(part)) != (usual := forms.setdefault((name, key), form)):
                    raise InputError(f"{start} {form} for item {row}, and {usual} for others; keep to one form.")
        self._forms |= forms
        return made


def _form(value: Value) -> str:
    if isinstance(value, dict):
        return f"a mapping with the keys {sorted(value)}"
    return in_brief(value) if isinstance(value, np.ndarray) else "one value"


def listed(items: Iterable[Item]) -> list[Item]:
    if not (found := list(each_item(items))):
        raise InputError("There are no items; give at least one.")
    return found


def table_of(columns: Mapping[Label, Sequence[object]], items: Iterable[Item]) -> pd.DataFrame:
    """With the index of the `items` if they have one, by which labels are paired."""
    table = pd.DataFrame({name: as_column(cells) for name, cells in columns.items()})
    if isinstance(items, pd.Series | pd.DataFrame):
        return table.set_axis(items.index)
    table.attrs["unindexed"] = True
    return table
