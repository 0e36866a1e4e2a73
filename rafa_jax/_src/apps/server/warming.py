"""Compiles every program that a request can need, so that no client waits for the compiler."""

from typing import Any

from rafa_jax._src.apps.server.examples import absurd_row, usual_row
from rafa_jax._src.apps.server.messages import Batch, Turn
from rafa_jax._src.apps.server.service import Service
from rafa_jax._src.core import batch

_BATCH_SIZES = (8, 32)  # A few rows and many have programs of their own.
_TURNS = 3


def warm(service: Service) -> None:
    """Finding an alarm's causes is compiled at the first alarm, so an absurd row goes too."""
    model = service.model
    rows = [absurd_row(model), usual_row(model)]
    for count in _known_counts(service):
        known = model.features[:count]
        for size in _BATCH_SIZES:
            service.predict(Batch(rows=rows * (size // len(rows)), known=known, causes=True))
        for row in rows:
            _walk(service, row, known)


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
