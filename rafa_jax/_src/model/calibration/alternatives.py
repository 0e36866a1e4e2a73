"""Other ways of buying, for a budget, an error cost or prices that a policy was not trained for."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core import episode
from rafa_jax._src.core.batch import predict, run_episodes
from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.outcome import Outcome
from rafa_jax._src.core.prices import Prices
from rafa_jax._src.core.sharding import Devices
from rafa_jax._src.core.types import Array
from rafa_jax._src.data.microaggregation import as_numbers
from rafa_jax._src.data.sample import Sample
from rafa_jax._src.data.schema import Label
from rafa_jax._src.data.tables.frames import listed
from rafa_jax._src.model.calibration.anchors import Choice, Known
from rafa_jax._src.parts.policies.greedy import Greedy
from rafa_jax._src.parts.policies.orders import FixedOrder
from rafa_jax._src.parts.policies.planner import USUAL_OPTIMISM, Planner
from rafa_jax._src.parts.stack.guided import Guided
from rafa_jax._src.parts.stack.model import Stack
from rafa_jax._src.parts.stack.product import ProductOfExperts
from rafa_jax._src.parts.trees.model import FollowTree

_PLANNERS = (Choice("planner", USUAL_OPTIMISM), Choice("planner", 1.0))
_PANEL_LENGTHS = 8
_TRUST_IN_LABELS = 0.5


def is_tied(agent: Agent) -> bool:
    """Whether its policy has the money of training built in."""
    return agent.policy.learnt_money and not agent.policy.exhaustive


def following(agent: Agent) -> Agent:
    """The agent with a policy that weighs prices and error cost as they are now, if its surrogate allows one."""
    if not is_tied(agent) or not isinstance(agent.surrogate, Guided | ProductOfExperts):
        return agent
    if isinstance(agent.surrogate, Guided) and type(agent.surrogate.predictor) is Stack:
        return agent.replace(policy=Planner.of(np.zeros(agent.prices.features), ordered=agent.bins is not None))
    return agent.replace(policy=Greedy())


def are_same(prices: Prices, other: Prices) -> bool:
    """Apart from the currency."""
    other = other.replace(unit=prices.unit)
    return all(np.array_equal(value, vars(other)[name]) for name, value in vars(prices).items())


def most_bought(prices: Prices, order: np.ndarray) -> list[int]:
    """The features by how often these episodes bought them, then by how early, then by price."""
    bought = order >= 0
    counts = np.bincount(order[bought], minlength=prices.features)
    steps = np.bincount(order[bought], np.nonzero(bought)[1], prices.features)
    return np.lexsort((np.asarray(prices.cost), steps, -counts)).tolist()


def chosen(agent: Agent, panel: Agent | None, choice: Choice) -> Agent:
    """`agent` buying as `choice` says. A panel predicts as the one that was trained, if there is such a `panel`."""
    if choice.kind == "panel":
        order = FixedOrder.of(list(choice.order), agent.prices.features).replace(exhaustive=True)
        other = panel or agent
        length = jnp.asarray(np.int32(len(choice.order)))
        return agent.replace(policy=order.replace(length=length), surrogate=other.surrogate, regressor=other.regressor)
    if choice.kind == "planner":
        agent = following(agent)
        if isinstance(policy := agent.policy, Planner):  # It leaves its panel, which was chosen for other money.
            preference = jnp.asarray(np.zeros(agent.prices.features, np.float32))
            optimism = jnp.asarray(np.float32(choice.optimism)) if choice.optimism else policy.optimism
            return agent.replace(policy=policy.replace(preference=preference, optimism=optimism))
    return agent


def in_words(choice: Choice, features: Sequence[Label]) -> str:
    if choice.kind == "planner":
        return "a policy that weighs each purchase afresh"
    names = [str(features[i]) for i in choice.order]
    return f"the fixed panel ({listed(names, 6)})" if names else "buying nothing"


def info_of(choice: Choice, agent: Agent) -> dict[str, str]:
    """What changes in `Model.info` once `agent` buys as `choice` says."""
    if choice.kind == "trained":
        return {}
    return {"policy": "static" if choice.kind == "panel" else type(agent.policy).__name__.lower()}


def _posteriors(agent: Agent, log_probs: Array) -> Array:
    return jnp.exp(jax.vmap(lambda row: episode.posterior(agent, row, jnp.int32(1)))(log_probs))


@dataclasses.dataclass(frozen=True, eq=False)
class CostComparison:
    """Tries the obvious ways of buying beside `agent`'s own, on some rows and with a budget of `units`."""

    devices: Devices
    agent: Agent
    panel: Agent | None
    sample: Sample
    units: int
    known: Known
    trust: float = _TRUST_IN_LABELS

    def cheapest(self, own: Outcome, repriced: bool) -> Choice:
        """Another way, if `own` loses to buying nothing or to a panel; or at new prices, clearly to a planner."""
        incumbent = Choice()
        if isinstance(self.agent.policy, FollowTree) and following(self.agent) is not self.agent and self._binds(own):
            # A tree that cannot reach its leaves buys tests that lead nowhere.
            incumbent = Choice("planner", USUAL_OPTIMISM)
            own = self._played(incumbent)
        losses = self._losses(own)
        tried = list(self._panels(own, self._mean(losses)))
        beaten = any(self.beats(each, losses, 0.5) for _, each in tried)
        if (beaten or repriced) and (isinstance(self.agent.policy, Planner) or following(self.agent) is not self.agent):
            planners = [(each, self.losses_of(each)) for each in _PLANNERS]
            # A planner is flattered by the very probabilities that judge it.
            rivals = [losses, *(each for _, each in tried)]
            tried += [pair for pair in planners if all(self.beats(pair[1], each, 1 + repriced) for each in rivals)]
            beaten = beaten or any(choice.kind == "planner" for choice, _ in tried)
        return min(tried, key=lambda pair: self._mean(pair[1]))[0] if beaten else incumbent

    def _binds(self, own: Outcome) -> bool:
        """Whether any row would buy otherwise with money for everything."""
        units = [self.agent.prices.total]
        (free,) = run_episodes(self.devices, self.agent, self.sample.x, units, detect=False, known=self.known)
        return not np.array_equal(free.spent, own.spent)

    def _panels(self, own: Outcome, to_beat: float) -> Iterator[tuple[Choice, np.ndarray]]:
        prices = self.agent.prices
        if self.panel is not None and isinstance(self.panel.policy, FixedOrder):
            order = np.argsort(np.asarray(self.panel.policy.rank), kind="stable").tolist()
        else:
            order = most_bought(prices, own.order)
        if self.agent.error_cost is None:
            if self.panel is not None:
                whole = Choice("panel", order=tuple(order))
                yield whole, self.losses_of(whole)
            return
        trained = [] if self.panel is None else [min(int(self.panel.policy.length), len(order))]  # type: ignore[attr-defined]
        spent = -1.0
        for length in np.unique([0, *trained, *np.geomspace(1, len(order), _PANEL_LENGTHS).round().astype(int)]):
            choice = Choice("panel", order=tuple(order[:length]))
            outcome = self._played(choice)
            if self._mean(outcome.spent) > spent:
                yield choice, self._losses(outcome)
            if (spent := self._mean(outcome.spent)) >= to_beat:  # A longer panel would lose on its bill alone.
                return

    def losses_of(self, choice: Choice) -> np.ndarray:
        return self._losses(self._played(choice))

    def _played(self, choice: Choice) -> Outcome:
        agent = chosen(self.agent, self.panel, choice)
        return run_episodes(self.devices, agent, self.sample.x, [self.units], detect=False, known=self.known)[0]

    @functools.cached_property
    def _truth(self) -> np.ndarray:
        """Each label, blended with the probabilities that follow from its whole row, which are less noisy."""
        agent = self.agent
        log_probs = predict(self.devices, agent.surrogate, as_numbers(self.sample.x))
        believed = self.devices.map_rows(
            _posteriors, agent.replace(policy=None, surrogate=None, detector=None), log_probs
        )
        truth = self.sample.truth
        y = agent.bins.index(truth) if agent.bins is not None and truth.dtype.kind == "f" else truth
        trust = 0.0 if agent.bins is not None and y is truth else self.trust  # A synthetic row's range is rough.
        return trust * np.eye(believed.shape[1])[y] + (1 - trust) * believed

    def _losses(self, outcome: Outcome) -> np.ndarray:
        agent = self.agent
        if agent.error_cost is None:
            mistakes = 1 - np.eye(self._truth.shape[1]) if agent.bins is None else agent.bins.distances
            return (self._truth * mistakes.T[outcome.prediction]).sum(1)
        return outcome.spent + (self._truth * np.asarray(agent.error_cost, float).T[outcome.prediction]).sum(1)

    def _mean(self, values: np.ndarray) -> float:
        return float(np.average(values, weights=self.sample.weights))

    def beats(self, losses: np.ndarray, others: np.ndarray, standard_errors: float) -> bool:
        saving = others - losses
        weights = self.sample.weights / self.sample.weights.sum()
        error = np.linalg.norm(np.bincount(self.sample.groups, weights * (saving - self._mean(saving))))
        return bool(self._mean(saving) > standard_errors * error + 1e-9 * self._mean(others))
