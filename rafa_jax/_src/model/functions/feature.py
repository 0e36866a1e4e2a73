"""A feature that is a function, and the items that it is called on."""

import dataclasses
import math
import numbers
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pandas as pd

from rafa_jax._src.core import money
from rafa_jax._src.data.schema import Label
from rafa_jax._src.data.tables.cells import name_key
from rafa_jax._src.data.tables.inputs import as_list, as_pandas
from rafa_jax._src.data.tables.schema import TableSchema
from rafa_jax._src.support.errors import InputError

if TYPE_CHECKING:
    from rafa_jax._src.model.fitted import FittedAgent

Item = Any  # Whatever the user's functions take.
Function: TypeAlias = Callable[[list[Item]], object]


@dataclasses.dataclass(frozen=True)
class Feature:
    """A function of a list of items, which returns one value for each.

    A value is a number, a category, a vector, or a mapping from column to one of those; None is a blank.

    Attributes:
      function: It is never given an item that does not need it.
      cost: For each item, in any one unit. By default `fit` measures it, in milliseconds.
      requires: The features that must be known first.
      batch_size: The most items in one call.
      concurrent: Whether it may run in a thread of its own while other features are computed, as suits a function
        that waits on a network. Its own calls never overlap, and none does while a cost is measured.

    >>> features = {i: rafa.Feature(lambda rows, i=i: [row[i] for row in rows]) for i in range(4)}
    >>> bool((model.acquire(x, features=features).order == model.acquire(x).order).all())
    True
    """

    function: Function
    cost: float | None = None
    requires: Sequence[Label] = ()
    batch_size: int = 128
    concurrent: bool = False

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise InputError(f"A Feature takes a function of a list of items, not a {type(self.function).__name__}.")
        if self.cost is not None:
            money.checked_amount(self.cost, "A Feature's cost")
        if not isinstance(self.batch_size, numbers.Integral) or self.batch_size < 1:
            raise InputError(f"batch_size is {self.batch_size!r}; give a whole number of 1 or more.")
        object.__setattr__(self, "requires", tuple(as_list(self.requires, "requires")))


Features: TypeAlias = Mapping[Label, Feature | Function]


def as_features(features: Features) -> dict[Label, Feature]:
    if not isinstance(features, Mapping) or not features:
        raise InputError("features must map one or more names to functions, or to rafa_jax.Feature objects.")
    for name, feature in features.items():
        if not isinstance(name, str | int):
            raise InputError(f"A feature's name is text or a whole number, not {name!r}.")
        if not isinstance(feature, Feature) and not callable(feature):
            raise InputError(f"The feature {name!r} is a {type(feature).__name__}; give a function of a list of items.")
    if len(set(map(name_key, features))) < len(features):
        raise InputError(f"Two of the features {list(features)} differ only in letter case or spacing; rename one.")
    return {name: each if isinstance(each, Feature) else Feature(each) for name, each in features.items()}


def table_schema(fitted: "FittedAgent") -> TableSchema:
    if not isinstance(fitted.schema, TableSchema):
        raise InputError(
            "features= needs a model that was fitted on functions or on a table, and this one takes images."
        )
    return fitted.schema


def functions_for(fitted: "FittedAgent", features: Features) -> dict[int, Feature]:
    """By the model's feature indices. Every feature on offer needs one."""
    left_out = set(map(name_key, table_schema(fitted).inputs)) - set(map(name_key, fitted.features))
    found = {fitted.index(name): each for name, each in as_features(features).items() if name_key(name) not in left_out}
    for index, name in enumerate(fitted.features):
        if index not in found and index not in (fitted.agent.prices.withdrawn or ()):
            raise InputError(f"features has no function for {name!r}; give one, or withdraw it with model.with_costs.")
    prices = fitted.agent.prices
    for index, feature in found.items():
        price = money.one_in_currency(np.asarray(prices.cost)[index], prices.unit)
        if feature.cost is not None and price and not math.isclose(feature.cost, price, rel_tol=1e-3):
            fitted.notice_once(
                f"The model's price of {fitted.features[index]!r} is {price:g}, not the Feature's {feature.cost:g}; "
                "model.with_costs changes it."
            )
    return found


def each_item(items: Iterable[Item]) -> Iterator[Item]:
    """The items of a data frame are its rows, as dicts."""
    if isinstance(items, pd.DataFrame) or hasattr(items, "columns") and hasattr(items, "__arrow_c_stream__"):
        table = as_pandas(items)
        return (dict(zip(table.columns, row, strict=True)) for row in table.itertuples(index=False, name=None))
    is_sequence = isinstance(items, Iterable) or hasattr(items, "__getitem__")
    if not is_sequence or isinstance(items, str | bytes | os.PathLike | Mapping | set | frozenset):
        raise InputError(f"With features=, give the items in a list or another sequence, not a {type(items).__name__}.")
    return iter(items)
