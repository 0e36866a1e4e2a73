"""A live case takes a plain number by a short way, which must give what the table's reader gives."""

import hypothesis
import numpy as np
import pandas as pd
import pytest
from hypothesis import strategies

from rafa_jax._src.data.tables.columns import NumberColumn
from rafa_jax._src.data.tables.schema import TableSchema

DOSE = NumberColumn.fit("dose", np.random.default_rng(0).lognormal(size=200))
FLAG = NumberColumn.fit("flag", np.array([0.0, 1.0, 1.0]))


@pytest.mark.parametrize("column", [DOSE, FLAG], ids=["number", "flag"])
@pytest.mark.parametrize("extras", [{}, {"blanks": ("1",)}, {"flagged": (0,)}], ids=str)
@hypothesis.given(strategies.integers(-2, 2) | strategies.floats(-1e300, 1e300))
def test_a_number_alone_is_encoded_as_in_a_table(column, extras, number):
    columns = (column, FLAG)[: 1 + ("flagged" in extras)]
    schema = TableSchema(columns, ((column.name, (0,)),), (column.name,), **extras)
    np.testing.assert_array_equal(
        schema.encode_feature(0, number), schema.encode(pd.DataFrame({column.name: [number]}))[0]
    )
