"""The best fixed order of purchases, by forward selection."""

import jax
import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core import episode, money
from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.sharding import Devices
from rafa_jax._src.core.types import Array, as_values
from rafa_jax._src.parts.policies.greedy import offers
from rafa_jax._src.parts.policies.orders import FixedOrder
from rafa_jax._src.train.driver import Driver
from rafa_jax._src.train.problem import Problem


def _rates(shared: tuple[Agent, Array, Array], x: Array) -> Array:
    """Each row's gain per unit of price from every feature, after the panel so far; -1 where it is not legal."""
    agent, order, units = shared

    def one(row: Array) -> Array:
        def buy(index: Array, state: episode.State) -> episode.State:
            feature = jnp.where(state.observation.legal[order[index]], order[index], -1)
            return episode.reveal(agent, state, feature, as_values(row[agent.prices.columns[feature]]))

        state = jax.lax.fori_loop(0, (order >= 0).sum(), buy, episode.start(agent, units, len(order)))
        view = episode.look(agent, state)
        gain, price = offers(view, view.gains())
        obtainable = jnp.isfinite(as_values(row[agent.prices.columns[:, 0]]))
        return jnp.where(state.observation.legal, obtainable * gain / jnp.maximum(price, 1e-6), -1.0)

    return jax.vmap(one)(x)


def select_order(
    devices: Devices, agent: Agent, x: np.ndarray, length: int, units: int = money.MOST_UNITS
) -> list[int]:
    """Adds, one at a time, the feature with the highest mean gain for its price given those before it."""
    order = np.full(min(length, agent.prices.features), -1, np.int32)
    agent = agent.replace(policy=FixedOrder.of([], agent.prices.features), detector=None)
    for position in range(len(order)):
        rates = devices.map_rows(_rates, (agent, order.copy(), np.int32(units)), x)
        mean = np.where((rates >= 0).any(0), np.maximum(rates, 0).mean(0), -1)
        mean[order[:position]] = -1
        if mean.max() < 0:
            break
        order[position] = mean.argmax()
    return order[order >= 0].tolist()


_SELECTION_ROWS = 1024


def best_order(problem: Problem, driver: Driver, agent: Agent) -> FixedOrder:
    x = problem.validation.x[:_SELECTION_ROWS]
    order = driver.cached("static_order", lambda: select_order(driver.devices, agent, x, problem.steps, problem.units))
    return FixedOrder.of(order, problem.prices.features)
