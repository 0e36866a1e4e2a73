"""A table's schema by itself, for those who split their own rows into a `Problem`."""

import dataclasses
from typing import Any

import numpy as np
import pandas as pd

from rafa_jax._src.core.prices import Prices
from rafa_jax._src.data.tables.columns import NumberColumn
from rafa_jax._src.data.tables.schema import TableSchema, fit_schema

_UNSCALED_ENDS = np.array([-1e4, 1e4])


def fit_table_schema(table: pd.DataFrame, costs: Any = None, *, scaled: bool = True) -> tuple[TableSchema, Prices]:
    """The encoding of `table`, which holds no target, and the prices of its features; `costs` is as in `rafa.fit`.

    `schema.encode(rows)` then gives encoded rows. Unless `scaled`, numbers within ±10,000 are left as they are.
    """
    schema, prices = fit_schema(table, costs, None)
    columns = tuple(
        dataclasses.replace(column, knots=_UNSCALED_ENDS, scores=_UNSCALED_ENDS)
        if isinstance(column, NumberColumn) and not scaled
        else column
        for column in schema.columns
    )
    return dataclasses.replace(schema, columns=columns), prices
