"""What a live case needs from its model."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import numpy as np

from rafa_jax._src.core import money
from rafa_jax._src.core.course import Move
from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.sharding import Devices
from rafa_jax._src.core.types import Observation
from rafa_jax._src.data.rules import Rules
from rafa_jax._src.data.schema import Label, Schema
from rafa_jax._src.data.tables.cells import name_key, plain
from rafa_jax._src.support.errors import InputError, suggestion


@dataclasses.dataclass(frozen=True)
class Setting:
    """`thresholds` takes a case's moves and whether it is still open, and gives one for each answer."""

    agent: Agent
    schema: Schema
    classes: Sequence[Label]
    rules: Rules
    usual_rows: Callable[[], np.ndarray]
    devices: Devices
    agent_knowing: Callable[[Sequence[int]], Agent]
    thresholds: Callable[[tuple[Move, ...], bool], np.ndarray]
    fingerprint: Callable[[], str]
    resume: Callable[[str], object]

    @functools.cached_property
    def features(self) -> tuple[Label, ...]:
        return self.schema.features

    @property
    def answers(self) -> list[Label]:
        return self.rules.labels(self.classes)

    @functools.cached_property
    def _indices(self) -> dict[Label, int]:
        exact = {name: i for i, name in enumerate(self.features)}
        return {name_key(name): i for name, i in exact.items()} | exact

    def is_ever_blank(self, feature: int) -> bool:
        return bool(np.isnan(self.usual_rows()[:, np.asarray(self.agent.prices.columns)[feature, 0]]).any())

    def index(self, feature: Label) -> int:
        key = plain(feature) if isinstance(feature, str | int | np.generic) else None
        found = self._indices.get(key, self._indices.get(name_key(key))) if key is not None else None
        if found is None:
            raise InputError(f"The model has no feature {feature!r}. {suggestion(feature, self.features)}")
        return found

    def money(self, units: int) -> float:
        return money.one_in_currency(units, self.agent.prices.unit)

    def why_illegal(self, index: int, observation: Observation) -> str:
        names = self.features
        prices = self.agent.prices
        if index in (prices.withdrawn or ()):
            return f"{names[index]!r} has been withdrawn from the price list; choose another feature."
        if pending := [names[i] for i in prices.given or () if observation.legal[i]]:
            return f"The model takes {' and '.join(map(repr, pending))} to be known; give or skip that first."
        needed = np.asarray(prices.requires[index]).tolist()
        missing = [names[i] for i in needed if i >= 0 and not observation.known[i]]
        if missing:
            return f"{names[index]!r} requires {' and '.join(map(repr, missing))} to be known first."
        price = self.money(int(observation.price[index]))
        left = self.rules.budget - self.money(int(observation.spent))
        return f"{names[index]!r} costs {price:g}, and only {left:g} of the budget is left."
