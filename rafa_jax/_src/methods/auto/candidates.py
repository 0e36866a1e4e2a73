"""The surrogates of one set of a table's rows, and the policies that follow them."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import numpy as np

from rafa_jax._src.core.policy import Policy
from rafa_jax._src.core.surrogate import Surrogate
from rafa_jax._src.core.types import Rows
from rafa_jax._src.methods.auto.gain_network import GainNetwork
from rafa_jax._src.methods.auto.predictions.cascade import Cascade
from rafa_jax._src.methods.auto.predictions.fit_cascade import fit_cascade
from rafa_jax._src.methods.auto.predictions.fit_pool import Votes
from rafa_jax._src.methods.auto.predictions.pool import Pool
from rafa_jax._src.methods.auto.predictors import Predictors
from rafa_jax._src.methods.auto.rollouts import Explorer, Simulator, bought_at
from rafa_jax._src.methods.auto.scoring import Candidate, over_budgets
from rafa_jax._src.parts.policies.orders import FixedOrder
from rafa_jax._src.parts.policies.planner import Planner
from rafa_jax._src.parts.trees.model import FollowTree
from rafa_jax._src.train.problem import Problem

_PANEL_BONUS = 0.35  # A feature off the panel must tell 1.4 times as much for its price.
_STRICT = 50.0
_OPENINGS = 4
_OPENING_ROWS = 1152
_LEAST_OPENING_ROWS = 5000

_promise = jax.jit(lambda network, nothing: network.forecast(nothing, nothing > 0).promise)


@dataclasses.dataclass(eq=False)
class FoldModels:
    """Each is fitted when it is first needed.

    Attributes:
      warm_start: A network goes on from this one.
    """

    problem: Problem
    predictors: Predictors
    simulator: Simulator
    grow_tree: Callable[[np.ndarray, np.ndarray], FollowTree]
    scope: str
    rows: Rows
    groups: np.ndarray
    warm_start: GainNetwork | None = None
    members: dict[str, Surrogate] = dataclasses.field(default_factory=dict)
    _panels: dict[str, FixedOrder] = dataclasses.field(default_factory=dict)

    @functools.cached_property
    def tree(self) -> FollowTree:
        return self.grow_tree(*self.rows)

    @functools.cached_property
    def _pooled(self) -> tuple[Pool, Votes]:
        return self.predictors.pool(self.rows)

    @functools.cached_property
    def _cascade(self) -> Cascade:
        error_cost = self.problem.agent(Surrogate(), Policy()).error_cost
        costs = None if error_cost is None else np.asarray(error_cost)
        return fit_cascade(self.problem.prices, self.problem.units, costs, self._pooled[1])

    def member(self, name: str) -> Surrogate:
        if name not in self.members:
            predictors = self.predictors
            builders: dict[str, Callable[[], Surrogate]] = {
                "linear": lambda: predictors.linear(*self.rows),
                "forest": lambda: predictors.forest(*self.rows, self.groups),
                "mixture": lambda: predictors.mixture(self.scope, *self.rows, self.groups),
                "mlp": self._network,
                "tree": lambda: self.tree.tree,
                "pool": lambda: self._pooled[0],
            }
            self.members[name] = builders[name]()
        return self.members[name]

    def panel(self, source: str) -> FixedOrder:
        if source not in self._panels:
            # The noise in a network's foresight would make any cheap feature look a bargain.
            policy = "lookahead" if self.problem.prices.uniform else "greedy"
            order = self.simulator.panel_order(self.explorer(Candidate(policy, source)), self.rows.x)
            self._panels[source] = FixedOrder.of(order, self.problem.prices.features)
        return self._panels[source]

    def explorer(self, candidate: Candidate) -> Explorer:
        """With an error cost, `anchored` keeps to the panel's order, and departs from it only in where it stops."""
        prices = self.problem.prices
        stops = self.problem.error_cost is not None
        if candidate.policy == "tree":
            return Explorer(self.tree)
        if candidate.policy == "cascade":
            return Explorer(self._cascade, self.member("pool"))
        if candidate.policy == "static":
            return Explorer(self.panel(candidate.source))
        preference: np.ndarray = np.zeros(prices.features)
        if candidate.policy == "anchored":
            rank = np.asarray(self.panel(candidate.source).rank)
            preference = -_STRICT * rank if stops else _PANEL_BONUS * (rank < prices.most_purchases(self.problem.units))
        return Explorer(
            self._planner(preference), self.member(candidate.source), float(candidate.policy == "lookahead")
        )

    def _planner(self, preference: np.ndarray) -> Planner:
        prices = self.problem.prices
        availability = prices.obtained(self.rows.x).mean(0) if prices.charges_blanks else 1.0
        return Planner.of(preference, availability, self.problem.ordered)

    def _network(self) -> GainNetwork:
        network = self.warm_start or self._with_opening(self.predictors.network(self.scope, *self.rows))
        purchases = self._own_purchases(network)
        network = self.predictors.trained(self.scope, "network_on_policy", network, *self.rows, purchases)
        return self._with_opening(network)

    def _with_opening(self, network: GainNetwork) -> GainNetwork:
        """The first purchase is the same for all, so it can be tried out. Its estimates are often too close to call."""
        prices = self.problem.prices
        if not prices.uniform or self.simulator.steps < 3 or len(self.rows.y) < _LEAST_OPENING_ROWS:
            return network
        x = self.rows.x[:_OPENING_ROWS]
        planner = self._planner(np.zeros(prices.features))

        def entropy(candidate: GainNetwork) -> float:
            actions = self.simulator.rollout(Explorer(planner, candidate, 1), x).actions
            log_probs = self.simulator.opinions(candidate, x, actions)
            return float(over_budgets(-(np.exp(log_probs) * log_probs).sum(-1)).mean())

        nothing = np.zeros(prices.column_count, np.float32)
        promise = np.asarray(_promise(network, nothing))
        openings = [nothing + (np.arange(len(nothing)) == column) for column in np.argsort(-promise)[:_OPENINGS]]
        return min((network.replace(opening=jax.device_put(opening)) for opening in openings), key=entropy)

    def _own_purchases(self, network: GainNetwork) -> np.ndarray:
        """Every other row is bought with foresight."""
        planner = self._planner(np.zeros(self.problem.prices.features))
        actions = np.empty((len(self.rows.y), self.simulator.steps), np.int32)
        for foresight in (0, 1):
            explorer = Explorer(planner, network, foresight)
            actions[foresight::2] = self.simulator.rollout(explorer, self.rows.x[foresight::2]).actions
        return bought_at(self.problem.prices, actions)
