"""`Model.schema`: each feature in plain values, for a form or a protocol."""

from typing import Any

import numpy as np

from rafa_jax._src.core import money
from rafa_jax._src.core.prices import Prices
from rafa_jax._src.data.schema import ImageSchema, Label, Schema
from rafa_jax._src.data.tables.columns import CategoryColumn, Column
from rafa_jax._src.data.tables.schema import TableSchema


def described(schema: Schema, prices: Prices) -> dict[Label, dict[str, Any]]:
    names = schema.features
    costs = money.in_currency(np.asarray(prices.cost), prices.unit).tolist()
    fees = money.in_currency(np.asarray(prices.charges) @ np.asarray(prices.fee), prices.unit).tolist()
    requires = np.asarray(prices.requires).tolist()
    return {
        name: {
            "price": costs[i],
            "fee": fees[i],
            "requires": [names[other] for other in requires[i] if other >= 0],
            "known": i in (prices.given or ()),
            "withdrawn": i in (prices.withdrawn or ()),
        }
        | _values(schema, i)
        for i, name in enumerate(names)
    }


def _values(schema: Schema, feature: int) -> dict[str, Any]:
    if isinstance(schema, ImageSchema):
        return {"kind": "pixel", "categories": None, "usual": [0, schema.white], "columns": []}
    columns = schema.columns_of(feature) if isinstance(schema, TableSchema) else []
    own = _column(columns[0]) if len(columns) == 1 else {"kind": "group", "categories": None, "usual": None}
    return own | {"columns": [{"name": column.name} | _column(column) for column in columns]}


def _column(column: Column) -> dict[str, Any]:
    if isinstance(column, CategoryColumn):
        return {"kind": "category", "categories": list(column.categories), "usual": None}
    usual = [0.0, 1.0] if column.is_flag else [float(column.rounded(end)) for end in column.usual]
    return {"kind": "flag" if column.is_flag else "number", "categories": None, "usual": usual}
