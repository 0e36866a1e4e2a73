import dataclasses

import numpy as np
import pytest

from rafa_jax._src.data.tables.columns import NumberColumn
from tests.apps.server.serving import serving
from tests.model.test_rules import build


@pytest.fixture(scope="package")
def model():
    """One class and one feature are named in markup, and alarms are common."""
    plain = build("greedy_mixture")
    purchases = [("<img src=x>" if name == "scan" else name, columns) for name, columns in plain._schema.purchases]
    schema = dataclasses.replace(plain._schema, purchases=tuple(purchases))
    return plain._with(schema=schema, classes=["fine", "<b>flu", "gout"], false_alarm_rate=0.9)


@pytest.fixture(scope="package")
def address(model):
    with serving(model) as address:
        yield address


@pytest.fixture(scope="package")
def other_address(model):
    """Of another model, whose `salt` is 0 or 1, under the path /rafa."""
    flag = NumberColumn.fit("salt", np.array([0.0, 1.0]))
    columns = tuple(flag if column.name == "salt" else column for column in model._schema.columns)
    with serving(model._with(schema=dataclasses.replace(model._schema, columns=columns)), "/rafa") as address:
        yield address
