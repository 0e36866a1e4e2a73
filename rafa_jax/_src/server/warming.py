"""Compiles every program that a request can need, so that no client waits for the compiler."""

from typing import Any

import numpy as np
import pandas as pd

from rafa_jax._src.core import batch
from rafa_jax._src.server.messages import Batch, Turn
from rafa_jax._src.server.service import Service
from rafa_jax._src.tables.cells import plain

_BATCH_SIZES = (8, 32)  # A few rows and many have programs of their own.
_TURNS = 3


def warm(service: Service) -> None:
    """Finding an alarm's causes is compiled at the first alarm, so a twin whose alarm nearly always rings goes too."""
    model = service.model
    twin = Service(model._with(false_alarm_rate=0.999), service.schema, service.rules)
    rows = _rows(service)
    for count in _known_counts(service):
        known = model.features[:count]
        for size in _BATCH_SIZES:
            twin.predict(Batch(rows=rows[:size], known=known, causes=True))
        _walk(twin, rows[0], known)
    service.predict(Batch(rows=rows))
    _walk(service, rows[0], [])


def _rows(service: Service) -> list[dict[str, Any]]:
    """Calibration rows in the user's units, the most complete first."""
    x = service.model._calibration
    x = x[np.resize(np.argsort(np.isnan(x).sum(1), kind="stable"), max(_BATCH_SIZES))]
    table = pd.DataFrame(service.schema.decode(x), columns=list(service.schema.inputs))
    return list(map(plain, table.to_dict("records")))


def _known_counts(service: Service) -> list[int]:
    """No known feature, and the least count of them for each size of an episode's buffers."""
    agent = service.model.agent
    purchases = agent.prices.most_purchases(agent.prices.units(service.rules["budget"]))
    counts = {batch.room_for(agent, purchases + count): count for count in range(agent.prices.features, 0, -1)}
    return [0, *counts.values()]


def _walk(service: Service, row: dict[str, Any], known: list[Any]) -> None:
    def value(feature: Any) -> dict[str, Any]:
        columns = service.schema.columns_of(service.model.features.index(feature))
        return {str(column.name): row[str(column.name)] for column in columns}

    standing = service.advance(Turn(known={str(name): value(name) for name in known}, explain=True))
    for _ in range(_TURNS):
        if standing.candidates:
            feature = standing.candidates[0].feature
            standing = service.advance(Turn(case=standing.case, feature=feature, value=value(feature), explain=True))
