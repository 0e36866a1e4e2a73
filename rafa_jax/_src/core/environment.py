"""The episode turned inside out, for a user's own reinforcement learning: the caller chooses each action."""

import jax
import jax.numpy as jnp
from flax import struct

from rafa_jax._src.core import episode, rounds
from rafa_jax._src.core.distributions import Ranked
from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.masks import entropy, masked_mean
from rafa_jax._src.core.policy import Policy, View
from rafa_jax._src.core.precision import full_precision
from rafa_jax._src.core.types import STOP, Array, Memory, Observation, StopReason, as_values, static


class _Chosen(Policy):
    """Takes the caller's action."""

    action: Array

    def choose(self, memory: Memory, view: View) -> Ranked:
        asked = jnp.arange(view.prices.features) == self.action
        return Ranked(jnp.zeros(asked.shape), asked, ~asked.any())


def _in_rounds(agent: Agent, state: episode.State, row: Array, action: Array) -> episode.State:
    prices, pending = agent.prices, state.observation.pending
    assert pending is not None
    action = rounds.enforced(prices, rounds.beside(prices, state, pending)[1] & (state.stop_reason == 0), action)
    state = rounds.placed(prices, state, jnp.where(jnp.arange(prices.features) == action, pending.sum(), -1))
    stops = (action == STOP) & ~pending.any() & (state.stop_reason == 0)
    state = state.replace(stop_reason=jnp.where(stops, jnp.int32(StopReason.NOT_WORTH_IT), state.stop_reason))
    waits = (action == STOP) | (prices.free[action] & ~pending.any())
    return jax.lax.while_loop(
        lambda state: waits & (rounds.next_pending(state) != STOP),
        lambda state: episode.step(jax.random.key(0), agent, state, row)[0],
        state,
    )


class State(struct.PyTreeNode):
    """What `Environment.step` carries on with. It holds the hidden `row` and `label`, so show it to no policy."""

    episode: episode.State
    row: Array
    label: Array


class TimeStep(struct.PyTreeNode):
    """What a policy may look at after a step.

    Attributes:
      observation: The values bought, the account, and which features are `legal`.
      log_probs: `(classes,)`, the surrogate's `log p(y | x_o)`.
      reward: For the action just taken; 0 once the episode is over.
      done: Whether the episode is over.
      stop_reason: A `StopReason`.
    """

    observation: Observation
    log_probs: Array
    reward: Array
    done: Array
    stop_reason: Array


class Environment(struct.PyTreeNode):
    """Prices, stopping rules and predictions come from `agent`; its policy is not used. Both methods are pure.

    With an error cost, the rewards add up to minus the bill and the cost of the answer, in the user's currency.
    Without one, a step earns its drop in `H(y | x_o)`, and the last also `log p(label | x_o)`. If the agent
    reconstructs, the last step earns minus the mean squared error.

    If the agent has `rounds`, a priced action joins the open round, as `observation.pending` shows. `STOP` then waits
    for the results of that round, and ends the episode only when nothing is pending.

    Attributes:
      agent: Such as `model.agent`.
      purchases: The most features that an episode will buy, by default all. A lower bound is faster on wide rows.

    >>> environment = rafa.Environment(model.agent)
    >>> state, step = environment.reset(jax.random.key(0), model.encode(x)[0], y[0], 2)
    >>> state, step = jax.jit(environment.step)(state, 3)
    >>> step.observation.legal.tolist(), bool(step.done)
    ([True, True, True, False], False)
    >>> bool(environment.step(state, rafa.STOP)[1].done)
    True
    """

    agent: Agent
    purchases: int | None = static(None)

    @full_precision
    def reset(self, key: Array, row: Array, label: Array | int | None, budget: Array | float) -> tuple[State, TimeStep]:
        """Starts on one `row` of `Model.encode` with its class index. Nothing is random, so `key` is not read."""
        prices = self.agent.prices
        first = episode.start(self._agent, episode.budget_units(prices, budget), self.purchases or prices.features)
        state = State(first, episode.checked_row(prices, row), jnp.asarray(0 if label is None else label, jnp.int32))
        return self._concluded(first, state)

    @full_precision
    def step(self, state: State, action: Array | int) -> tuple[State, TimeStep]:
        """Asks for a feature by its index. `STOP` ends the episode, and so does an action that is not legal."""
        agent = self.agent.replace(policy=_Chosen(jnp.asarray(action)))
        if agent.rounds is None:
            after, _ = episode.step(jax.random.key(0), agent, state.episode, state.row)
        else:
            after = _in_rounds(agent, state.episode, state.row, jnp.asarray(action))
        return self._concluded(state.episode, state.replace(episode=after))

    @property
    def _agent(self) -> Agent:
        return self.agent.replace(policy=Policy())

    def _concluded(self, before: episode.State, state: State) -> tuple[State, TimeStep]:
        agent = self._agent
        view = episode.look(agent, state.episode)
        reason = episode.stop_reason(agent, state.episode, view)
        if agent.error_cost is not None:
            earned = (before.observation.spent - view.observation.spent) * agent.prices.unit
            final = -agent.error_cost[state.label, episode.answer(agent, view.log_probs)] * agent.prices.unit
        elif agent.reconstructs:
            earned = jnp.zeros(())
            errors = agent.surrogate.impute(view.belief, view.observation)[0] - as_values(state.row)
            final = -masked_mean(errors**2, jnp.isfinite(errors))
        else:
            earned = entropy(episode.look(agent, before).log_probs) - entropy(view.log_probs)
            final = view.log_probs[state.label]
        reward = jnp.where(before.stop_reason > 0, 0.0, earned + jnp.where(reason > 0, final, 0.0))
        shown = view.observation
        if shown.pending is not None:
            price, legal = rounds.beside(agent.prices, state.episode, shown.pending)
            shown = shown.replace(price=price, legal=legal)
        step = TimeStep(shown, view.log_probs, reward, reason > 0, reason)
        return state.replace(episode=state.episode.replace(stop_reason=reason)), step
