"""Static selection: one order of purchases for every case."""

import dataclasses

from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.policy import Policy
from rafa_jax._src.driver.driver import Driver
from rafa_jax._src.methods.mixture_based import MixtureMethod
from rafa_jax._src.policies.baselines import FixedOrder
from rafa_jax._src.policies.fit_order import select_order
from rafa_jax._src.stages.problem import Problem

_SELECTION_ROWS = 1024


@dataclasses.dataclass(frozen=True)
class Static(MixtureMethod):
    """Buys a fixed panel, found by forward selection: each feature adds the most, on average, to those before it."""

    def _policy(self, problem: Problem, driver: Driver, teacher: Agent) -> Policy:
        return best_order(problem, driver, teacher)


def best_order(problem: Problem, driver: Driver, agent: Agent) -> FixedOrder:
    x = problem.validation.x[:_SELECTION_ROWS]
    order = driver.cached("static_order", lambda: select_order(driver.devices, agent, x, problem.steps, problem.units))
    return FixedOrder.of(order, problem.prices.features)
