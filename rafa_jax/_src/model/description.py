"""`Model.schema`: each feature in plain values, for a form or a protocol."""

from collections.abc import Sequence
from typing import Literal, NotRequired, TypedDict

import numpy as np

from rafa_jax._src.core import money
from rafa_jax._src.core.prices import Prices
from rafa_jax._src.data.schema import ImageSchema, Label, Schema
from rafa_jax._src.data.tables.columns import CategoryColumn, Column
from rafa_jax._src.data.tables.nested import VectorColumn
from rafa_jax._src.data.tables.schema import TableSchema


class ValueDescription(TypedDict):
    """What a feature or a column holds. Only a column has its `name` here, and only a vector a `width`."""

    name: NotRequired[Label]
    kind: Literal["number", "flag", "category", "vector", "group", "pixel", "patch"]
    categories: list[str] | None
    usual: list[float] | None
    width: NotRequired[int]


class FeatureDescription(ValueDescription):
    price: float
    fee: float
    requires: list[Label]
    known: bool
    withdrawn: bool
    mandatory: bool
    columns: list[ValueDescription]


def described(schema: Schema, prices: Prices) -> dict[Label, FeatureDescription]:
    names = schema.features
    costs = money.in_currency(np.asarray(prices.cost), prices.unit).tolist()
    fees = money.in_currency(np.asarray(prices.charges) @ np.asarray(prices.fee), prices.unit).tolist()
    requires = np.asarray(prices.requires).tolist()

    def feature(i: int) -> FeatureDescription:
        columns = schema.given_columns(i) if isinstance(schema, TableSchema) else []
        return {
            "price": costs[i],
            "fee": fees[i],
            "requires": [names[other] for other in requires[i] if other >= 0],
            "known": i in (prices.given or ()),
            "withdrawn": i in (prices.withdrawn or ()),
            "mandatory": i in (prices.mandatory or ()),
            **_values(schema, columns),
            "columns": [{"name": column.name, **_values(schema, [column])} for column in columns],
        }

    return {name: feature(i) for i, name in enumerate(names)}


def _values(schema: Schema, columns: Sequence[Column | VectorColumn]) -> ValueDescription:
    if isinstance(schema, ImageSchema):
        return {"kind": "pixel" if schema.patch == 1 else "patch", "categories": None, "usual": [0, schema.white]}
    if len(columns) != 1:
        return {"kind": "group", "categories": None, "usual": None}
    (column,) = columns
    if isinstance(column, VectorColumn):
        return {"kind": "vector", "categories": None, "usual": None, "width": column.width}
    if isinstance(column, CategoryColumn):
        return {"kind": "category", "categories": list(column.categories), "usual": None}
    usual = [0.0, 1.0] if column.is_flag else [float(column.rounded(end)) for end in column.usual]
    return {"kind": "flag" if column.is_flag else "number", "categories": None, "usual": usual}
