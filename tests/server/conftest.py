import dataclasses

import pytest

from tests.model.test_rules import build
from tests.server.serving import serving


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
