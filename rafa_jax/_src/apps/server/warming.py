"""Compiles what a request can need before it is asked for."""

import functools
from collections.abc import Callable, Iterator

from rafa_jax._src.apps.server.messages import Batch, Turn
from rafa_jax._src.apps.server.service import Service
from rafa_jax._src.core import batch
from rafa_jax._src.data.schema import Label
from rafa_jax._src.model.description import ValueDescription
from rafa_jax._src.model.model import Model

_TURNS = 3
_FAR_WIDTHS = 1000


def rehearsals(service: Service) -> Iterator[Callable[[], object]]:
    """Made-up requests, the likeliest first. An alarm's causes have a program too, so an absurd row goes along."""
    model = service.model
    rows = [example_row(model, absurd=True), example_row(model)]
    for count in _known_counts(service):
        known = model.features[:count]
        yield functools.partial(service.predict, Batch(rows=rows, known=known, causes=True))
        for row in rows:
            yield functools.partial(_walk, service, row, known)
        yield functools.partial(service.predict, Batch(rows=rows * batch.FEW_ROWS, known=known, causes=True))


def _known_counts(service: Service) -> list[int]:
    """No known feature, and the least count of them for each size of an episode's buffers."""
    agent = service.model.agent
    purchases = agent.prices.most_purchases(agent.prices.units(service.rules["budget"]))
    counts = {batch.room_for(agent, purchases + count): count for count in range(agent.prices.features, 0, -1)}
    return [0, *counts.values()]


def _walk(service: Service, row: dict[str, object], known: list[Label]) -> None:
    def value(feature: Label) -> dict[str, object]:
        columns = service.schema.given_columns(service.model.features.index(feature))
        return {str(column.name): row[str(column.name)] for column in columns}

    standing = service.advance(Turn(known={str(name): value(name) for name in known}, explain=True))
    for _ in range(_TURNS):
        if standing.candidates:
            feature = standing.candidates[0].feature
            standing = service.advance(Turn(case=standing.case, feature=feature, value=value(feature), explain=True))


def example_row(model: Model, absurd: bool = False) -> dict[str, object]:
    """Made up from the model's schema. An `absurd` one should raise the alarm."""
    columns = [column for feature in model.schema.values() for column in feature["columns"]]
    return {str(column["name"]): _example(column, absurd) for column in columns}


def _example(column: ValueDescription, absurd: bool) -> str | float | list[float] | None:
    if column["kind"] == "vector":
        return [float(absurd * _FAR_WIDTHS)] * column["width"]
    if column["usual"] is None:
        return "unheard of" if absurd else next(iter(column["categories"] or ()), None)
    low, high = column["usual"]
    if absurd:
        return min(high + _FAR_WIDTHS * (high - low or abs(high) or 1), 1e300)
    return 0 if column["kind"] == "flag" else float(f"{low / 2 + high / 2:.12g}")
