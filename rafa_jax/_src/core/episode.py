"""The one episode: look, choose a legal feature, pay, update the belief."""

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core import money, rounds
from rafa_jax._src.core.bins import Bins
from rafa_jax._src.core.policy import Policy, View
from rafa_jax._src.core.precision import full_precision
from rafa_jax._src.core.prices import Prices, quote
from rafa_jax._src.core.regressor import Regressor
from rafa_jax._src.core.state import Orders, State, Step, Trajectory
from rafa_jax._src.core.surrogate import Surrogate
from rafa_jax._src.core.types import (
    STOP,
    Array,
    Cells,
    Component,
    Evidence,
    Observation,
    StopReason,
    as_values,
    later,
    static,
)
from rafa_jax._src.support.errors import InputError

if TYPE_CHECKING:
    from rafa_jax._src.detector.combined import Detector


class Agent(Component):
    """Everything that an episode needs, as one pytree.

    Attributes:
      log_prior: `(classes,)`, the answer while nothing has been seen.
      horizon: The default length of `rollout`'s scan.
      error_cost: `(true class, answer)` in price units. It allows the stop action and decides the answer.
      confidence: The episode stops once a class is this likely.
      bins: For a numeric target, the ranges that serve as its classes.
      tolerance: The episode stops once half the target's interval is this narrow.
      stakes: Under a recall floor, the error cost that purchases are weighed against.
      decision: Under a recall floor, the error cost that decides the answer.
      regressor: For a numeric target, what predicts the number.
      prior_shift: `(classes,)`, added to the surrogate's log probabilities if it trained on an uneven sample.
      rounds: The most times that a case waits for results. With None, it sees each before it chooses the next.
    """

    prices: Prices
    surrogate: Surrogate
    policy: Policy
    log_prior: Array
    horizon: int = static()
    detector: "Detector | None" = None
    error_cost: Array | None = None
    confidence: Array | None = None
    bins: Bins | None = later(None, leaf=True)
    tolerance: Array | None = later(None, leaf=True)
    stakes: Array | None = later(None, leaf=True)
    decision: Array | None = later(None, leaf=True)
    regressor: Regressor | None = later(None, leaf=True)
    prior_shift: Array | None = later(None, leaf=True)
    rounds: Array | None = later(None, leaf=True)

    @property
    def reconstructs(self) -> bool:
        """An agent with no classes to tell apart answers with the whole row."""
        return len(self.log_prior) == 1

    @property
    def answers(self) -> int:
        """How many there are: the classes, and then any other columns of the error cost."""
        return len(self.log_prior) if self.error_cost is None else self.error_cost.shape[1]


def start(agent: Agent, units: Array | int, purchases: int) -> State:
    """The empty state with a budget of `units`, and room for `purchases` features."""
    prices = agent.prices
    nothing = jnp.zeros(prices.features, bool)
    zero = jnp.zeros((), jnp.int32)
    observation = Observation(
        values=jnp.zeros(prices.column_count),
        seen=jnp.zeros(prices.column_count, bool),
        trail=Cells.empty(min(prices.column_count, purchases * prices.columns.shape[1])),
        count=zero,
        known=nothing,
        unavailable=jnp.asarray(prices.mask(prices.withdrawn)),
        price=prices.cost,
        legal=nothing,
        spent=zero,
        budget=zero,
    )
    fees_paid = jnp.zeros(prices.fee.shape, bool)
    order = jnp.full(purchases, STOP, jnp.int32)
    state = State(observation, nothing, fees_paid, agent.surrogate.start(), agent.policy.start(), order, zero)
    if agent.rounds is not None:
        unordered = jnp.zeros(prices.features, jnp.int32)
        observation = observation.replace(pending=nothing, waits_left=jnp.asarray(agent.rounds, jnp.int32))
        state = state.replace(observation=observation, orders=Orders(unordered, unordered, zero))
    return with_budget(agent, state, units)


def with_budget(agent: Agent, state: State, units: Array | int) -> State:
    """Reopens an episode with another budget."""
    observation = state.observation.replace(budget=jnp.asarray(units, jnp.int32))
    return _requoted(agent, state.replace(observation=observation, stop_reason=jnp.zeros((), jnp.int32)))


def _requoted(agent: Agent, state: State) -> State:
    seen = state.observation
    price, offered, legal = quote(agent.prices, seen.known, seen.unavailable, state.fees_paid, seen.budget - seen.spent)
    if seen.waits_left is not None:
        legal &= agent.prices.free | (seen.waits_left > 0)
    return state.replace(observation=seen.replace(price=price, legal=legal), offered=offered)


def posterior(agent: Agent, log_probs: Array, count: Array) -> Array:
    """The agent's own log probabilities, from its surrogate's after `count` cells."""
    if agent.prior_shift is not None:
        log_probs = jax.nn.log_softmax(log_probs + agent.prior_shift)
    return jnp.where(count > 0, log_probs, agent.log_prior)


@full_precision
def quantiles(agent: Agent, log_probs: Array, evidence: Evidence) -> Array:
    """For a numeric target, what `Bins.interval` takes."""
    assert agent.bins is not None
    ranges = agent.bins.quantiles(log_probs)
    return ranges if agent.regressor is None else agent.regressor(evidence, ranges)


@full_precision
def look(agent: Agent, state: State) -> View:
    observation = state.observation
    log_probs = posterior(agent, agent.surrogate.log_probs(state.belief, observation), observation.count)
    stakes = agent.error_cost if agent.stakes is None else agent.stakes
    view = View(observation, log_probs, agent.prices, stakes, agent.surrogate, state.belief)
    return agent.policy.own_view(view, agent)


@full_precision
def answer(agent: Agent, log_probs: Array) -> Array:
    costs = agent.error_cost if agent.decision is None else agent.decision
    if costs is None:
        return log_probs.argmax(-1)
    return (jnp.exp(log_probs) @ costs).argmin(-1)


def stop_reason(agent: Agent, state: State, view: View) -> Array:
    """The first stopping rule that fires, or 0."""
    observation = state.observation
    rules = [(state.stop_reason > 0, state.stop_reason)]
    affordable = observation.legal
    if observation.pending is not None:
        rules.append((observation.pending.any(), jnp.int32(StopReason.OPEN)))
        affordable = state.offered & (observation.price <= observation.budget - observation.spent)
    if agent.prices.first:
        rules.append(((observation.legal & agent.prices.mask(agent.prices.first)).any(), jnp.int32(StopReason.OPEN)))
    if agent.tolerance is not None and agent.bins is not None:
        _, low, high = agent.bins.interval(quantiles(agent, view.log_probs, observation))
        rules.append((high - low <= 2 * agent.tolerance, jnp.int32(StopReason.CONFIDENT)))
    if agent.confidence is not None:
        rules.append((jnp.exp(view.log_probs.max()) >= agent.confidence, jnp.int32(StopReason.CONFIDENT)))
    rules.append((~state.offered.any(), jnp.int32(StopReason.EXHAUSTED)))
    rules.append((~affordable.any(), jnp.int32(StopReason.BUDGET)))
    if agent.error_cost is not None and not agent.policy.exhaustive:
        # Not even a perfect test could pay for itself.
        rules.append((~(affordable & (observation.price <= view.risk())).any(), jnp.int32(StopReason.NOT_WORTH_IT)))
    if observation.pending is not None:
        rules.append((~observation.legal.any(), jnp.int32(StopReason.ROUNDS)))
    reason = jnp.zeros((), jnp.int32)
    for fires, why in reversed(rules):
        reason = jnp.where(fires, why, reason)
    return reason


@full_precision
def decide(key: Array, agent: Agent, state: State, sample: bool = False) -> tuple[State, Step]:
    """Applies the stopping rules, and asks the policy for an action if none fires."""
    view = look(agent, state)
    observation = state.observation
    reason = stop_reason(agent, state, view)
    valid = reason == 0
    samples = sample or agent.policy.samples
    if observation.pending is None:
        distribution = agent.policy.choose(state.memory, view)
        action = distribution.sample(key) if samples else distribution.mode()
        action = jnp.where(valid, rounds.enforced(agent.prices, observation.legal, action), STOP)
        log_prob = jnp.where(valid, distribution.log_prob(action), 0.0)
    else:

        def pick(listed: Array, view: View) -> Array:
            distribution = agent.policy.choose(state.memory, view)
            return distribution.sample(jax.random.fold_in(key, listed)) if samples else distribution.mode()

        at_once = agent.policy.blind and agent.confidence is None and agent.tolerance is None
        state = rounds.opened(agent.policy, state, view, pick, valid & ~observation.pending.any(), at_once)
        action, log_prob = rounds.next_pending(state).astype(jnp.int32), jnp.zeros(())
    reason = jnp.where(valid & (action == STOP), jnp.int32(StopReason.NOT_WORTH_IT), reason)
    record = Step(
        action, valid, log_prob, view.log_probs, observation.spent, observation.count, agent.policy.notes(view)
    )
    return state.replace(stop_reason=reason), record


@full_precision
def reveal(
    agent: Agent, state: State, feature: Array, values: Array, free: Array | bool = False, paid: Array | bool = False
) -> State:
    """Takes in the `values` of a feature's columns; `STOP` changes nothing.

    With no value it is unavailable, and costs nothing unless it has been `paid` for.
    """
    prices = agent.prices
    seen = state.observation
    cells = Cells.holding(jnp.where(feature >= 0, prices.columns[feature], -1), values)
    obtained = (cells.present & (cells.columns < prices.first_flag) if prices.first_flag else cells.present).any()
    asked = jnp.arange(prices.features) == feature
    billed = (feature >= 0 if prices.charges_blanks else obtained | paid) & ~jnp.asarray(free)
    if prices.given:
        billed &= ~jnp.asarray(prices.mask(prices.given))[feature]
    observation = seen.plus(cells).replace(
        known=seen.known | (asked & obtained),
        unavailable=jnp.where(asked, ~obtained, seen.unavailable),
        pending=None if seen.pending is None else seen.pending & ~asked,
        spent=seen.spent + jnp.where(billed, prices.cost[0] if prices.uniform else seen.price[feature], 0),
    )
    next_slot = jnp.arange(len(state.order)) == (state.order >= 0).sum()
    state = state.replace(
        observation=observation,
        fees_paid=state.fees_paid | (billed & prices.charges[feature]),
        belief=agent.surrogate.update(state.belief, cells),
        memory=agent.policy.update(state.memory, cells),
        order=jnp.where(billed & next_slot, feature, state.order),
    )
    return _requoted(agent, state)


def step(key: Array, agent: Agent, state: State, x: Array, sample: bool = False) -> tuple[State, Step]:
    """One decision and its purchase. This is the only place that reads the full row `x`."""
    state, record = decide(key, agent, state, sample)
    return reveal(agent, state, record.action, as_values(x[agent.prices.columns[record.action]])), record


def play(key: Array, agent: Agent, state: State, x: Array, steps: int, sample: bool = False) -> Trajectory:
    """Scans `steps` steps from `state`."""

    def body(state: State, index: Array) -> tuple[State, Step]:
        return step(jax.random.fold_in(key, index), agent, state, x, sample)

    state, records = jax.lax.scan(body, state, jnp.arange(steps))
    state, last = decide(jax.random.fold_in(key, steps), agent, state, sample)
    return Trajectory(
        actions=records.action,
        valid=records.valid,
        action_log_probs=records.log_prob,
        log_probs=jnp.concatenate([records.log_probs, last.log_probs[None]]),
        spent=jnp.append(records.spent, last.spent),
        counts=jnp.append(records.count, last.count),
        notes=records.notes,
        order=state.order,
        stop_reason=state.stop_reason,
        prediction=answer(agent, last.log_probs),
        observation=state.observation,
        round=rounds.of_state(agent.prices, state),
    )


@full_precision
def revisit(agent: Agent, trajectory: Trajectory, index: Array) -> State:
    """The state before step `index` of a trajectory, as this agent would hold it: how a teacher sees a student's."""
    prices = agent.prices
    final = trajectory.observation
    earlier = jnp.where(jnp.arange(len(trajectory.actions)) < index, trajectory.actions, prices.features)
    asked = jnp.zeros(prices.features, bool).at[jnp.where(earlier < 0, prices.features, earlier)].set(True, mode="drop")
    cells = final.trail.first(trajectory.counts[index])
    known = asked & final.known
    evidence = Evidence.of(cells, prices.column_count)
    observation = final.replace(
        values=evidence.values,
        seen=evidence.seen,
        trail=cells,
        count=evidence.count,
        known=known,
        unavailable=(asked | prices.mask(prices.withdrawn)) & final.unavailable,
        spent=trajectory.spent[index],
        pending=None,
        waits_left=None,
    )
    state = State(
        observation,
        offered=known,
        fees_paid=(prices.charges & (asked if prices.charges_blanks else known)[:, None]).any(0),
        # With the values left in place, all the states of an episode share one lookup.
        belief=agent.surrogate.update(agent.surrogate.start(), final.trail.replace(present=cells.present)),
        memory=agent.policy.update(agent.policy.start(), cells),
        order=trajectory.order,
        stop_reason=jnp.zeros((), jnp.int32),
    )
    return _requoted(agent, state)


def checked_row(prices: Prices, x: Array) -> Array:
    x = jnp.ravel(jnp.asarray(x))
    if x.size != prices.column_count:
        raise InputError(f"An episode takes one row of {prices.column_count} values, not {x.size}; batch it with vmap.")
    return x


def budget_units(prices: Prices, budget: Array | float) -> Array | int:
    if not isinstance(budget, jax.core.Tracer):
        units = prices.units(np.asarray(budget)[()])
        if not isinstance(prices.cost, jax.core.Tracer):
            prices.check_budget(units)
        return units
    # The margin covers float32's rounding of an amount that is a whole number of units.
    return jnp.clip(jnp.floor(budget / prices.unit * (1 + 3e-7)), 0, money.MOST_UNITS).astype(jnp.int32)


@full_precision
def rollout(
    key: Array, agent: Agent, x: Array, budget: Array | float, *, steps: int | None = None, sample: bool = False
) -> Trajectory:
    """Runs one episode as a `lax.scan`. Batch it with `vmap`; a traced `budget` never compiles again.

    Args:
      key: Used only by a policy that samples.
      agent: Such as `model.agent`.
      x: One row as `Model.encode` gives it, with NaN for a blank. A `uint8` image needs no encoding.
      budget: In the price list's currency.
      steps: The static length of the scan; a blank takes a step too. By default `agent.horizon`, or more if a
        budget that is not traced pays for more.
      sample: Whether to draw actions, as in training, in place of taking the mode.

    >>> play = jax.jit(jax.vmap(rafa.rollout, (None, None, 0, None)))
    >>> trajectories = play(jax.random.key(0), model.agent, model.encode(x), 2.0)
    >>> bool((trajectories.order[:, :2] == model.acquire(x).order).all())
    True
    """
    prices = agent.prices
    x = checked_row(prices, x)
    units = budget_units(prices, budget)
    needed = agent.horizon
    if isinstance(units, int):
        traced = isinstance(prices.cost, jax.core.Tracer)
        needed = max(needed, min(prices.features, units) if traced else prices.most_purchases(units))
    steps = needed if steps is None else steps
    return play(key, agent, start(agent, units, steps), x, steps, sample)
