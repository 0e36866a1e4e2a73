"""A new price list for the features that a model was trained on."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from rafa_jax._src.core.prices import Prices
from rafa_jax._src.data.tables.cells import name_key
from rafa_jax._src.data.tables.declarations import Declarations
from rafa_jax._src.data.tables.frames import listed
from rafa_jax._src.data.tables.price_list import Item, prices_of, read_price_list
from rafa_jax._src.data.tables.schema import TableSchema
from rafa_jax._src.support.errors import InputError, notice


def repriced(schema: TableSchema, old: Prices, costs: Any) -> tuple[TableSchema, Prices]:
    """Every feature keeps its index and its columns. One that `costs` leaves out is withdrawn."""
    fitted = {name: [column.name for column in schema.columns_of(i)] for i, name in enumerate(schema.features)}
    if isinstance(costs, list | tuple | np.ndarray) and np.shape(costs) == (len(fitted),):
        costs = dict(zip(fitted, costs, strict=True))
    given = old.given or ()
    declared = Declarations(known=tuple(schema.features[i] for i in given), decimal=schema.decimal)
    offered = _matched(read_price_list(costs, schema.inputs, declared, fitted), fitted)
    withdrawn = tuple(i for i, name in enumerate(fitted) if name not in offered)
    if len(withdrawn) == len(fitted):
        raise InputError("The new price list has none of the model's features; list those that are on offer.")
    if withdrawn:
        names = listed([repr(schema.features[i]) for i in withdrawn], 100)
        notice(f"Withdrawn, because the new price list does not mention them: {names}.")
    items = [offered.get(name) or Item(name, 0.0, ()) for name in fitted]
    positions = [row[row >= 0].tolist() for row in np.asarray(old.columns)]
    prices = prices_of(items, positions, given).replace(first_flag=old.first_flag, withdrawn=withdrawn or None)
    optional = tuple(position for i in withdrawn for position in schema.purchases[i][1])
    return dataclasses.replace(schema, optional=optional or None), prices


def _matched(items: list[Item], fitted: Mapping[Any, list[Any]]) -> dict[Any, Item]:
    """The items that are features of the model, under the model's own spelling."""
    own = {name_key(name): name for name in fitted}
    owners = {column: name for name, columns in fitted.items() for column in columns}
    matched = {}
    for item in items:
        name = own.get(name_key(item.name))
        columns = [column for column in item.columns if column in owners]
        if name is None and not columns:
            notice(f"The model was not trained with {item.name!r}, so it cannot buy it; fit again to use it.")
            continue
        if name is None or set(columns) != set(fitted[name]):
            owner = owners[columns[0]] if name is None else name
            raise InputError(
                f"The model buys {fitted[owner]} as the one feature {owner!r}, and the new price list has "
                f"{item.name!r} with {list(item.columns)}; list it as in training, or fit again."
            )
        if lacking := [other for other in item.requires if name_key(other) not in own]:
            raise InputError(f"{name!r} requires {lacking[0]!r}, which the model was not trained with; fit again.")
        requires = tuple(own[name_key(other)] for other in item.requires)
        matched[name] = dataclasses.replace(item, name=name, requires=requires)
    return matched
