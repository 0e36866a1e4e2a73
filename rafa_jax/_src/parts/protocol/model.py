"""A flowchart as a policy. It gives the probabilities too, so that nothing but the chart decides a case."""

import dataclasses
from collections.abc import Iterable
from typing import NamedTuple

import jax.numpy as jnp

from rafa_jax._src.core.distributions import Ranked
from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.policy import Policy, View
from rafa_jax._src.core.prices import Prices
from rafa_jax._src.core.types import Array, Memory, Observation, static
from rafa_jax._src.data.schema import Schema
from rafa_jax._src.data.tables.columns import NumberColumn
from rafa_jax._src.data.tables.schema import TableSchema


class Terms(NamedTuple):
    """What the prices and the stopping rules make of each node.

    Attributes:
      tests: `(nodes, features)` bool, what has been ordered once its question can be answered, less what is known.
      bills: For those and all that was spent, if every test gives a result.
      goes_on: Whether its question is asked. Else it is an end.
      answerable: Whether its question's feature is on offer.
    """

    tests: Array
    bills: Array
    goes_on: Array
    answerable: Array


class Place(View):
    """With the features that a case waits for at its node."""

    awaited: Array


class FollowProtocol(Policy):
    """Every array has an entry for each node, which comes before those below it.

    A node whose tests the budget or the rounds do not allow is an end. That is reckoned as if every test gave a
    result, so that where a case ends depends on its path alone.

    Attributes:
      route: `(nodes, nodes)`: 1 if the first lies on the low branch of the second, -1 on its high branch, else 0.
      asks: `(nodes, features)` bool, what is ordered at a node or above it, without prerequisites.
      column: The one that a node asks about, or -1.
      threshold: Encoded numbers up to it are low.
      low_codes: `(nodes, codes)` bool, the low categories. With none, the column holds numbers.
      blank_is_low: Where a case goes that has no value.
      log_probs: `(nodes, classes)`.
      cases: How many training rows arrive.
      cuts: `threshold` in the user's units; None at a node that compares no number.
    """

    route: Array
    asks: Array
    column: Array
    threshold: Array
    low_codes: Array
    blank_is_low: Array
    log_probs: Array
    cases: Array
    cuts: tuple[float | None, ...] = static()

    exhaustive = True

    def terms(self, agent: Agent, observation: Observation) -> Terms:
        prices = agent.prices
        lost = _with_dependants(prices, jnp.asarray(prices.mask(prices.withdrawn)), observation.known)
        asks = self.asks & ~lost | prices.mask(prices.mandatory)
        tests = _with_prerequisites(prices, asks, observation.known)
        unpaid = tests & ~observation.unavailable if prices.charges_blanks else tests
        # Whoever paid a fee has none left on its price.
        due = prices.fee * (~prices.charges | (observation.price > prices.cost)[:, None]).all(0)
        bills = observation.spent + (unpaid * prices.cost).sum(1) + (_any(unpaid, prices.charges) * due).sum(1)
        whole = _with_prerequisites(prices, asks, jnp.asarray(prices.mask(prices.given)))
        new = whole & ~_any(self.route != 0, whole)
        allowed = bills <= observation.budget
        if agent.rounds is not None:
            waits = _waits(prices, new)
            allowed &= waits + ((self.route != 0) * waits).sum(1) <= agent.rounds
        if agent.confidence is not None:
            allowed &= jnp.exp(self.log_probs.max(1)) < agent.confidence
        revealed = (prices.columns == self.column[:, None, None]).any(2)
        return Terms(tests, bills, (self.column >= 0) & (allowed | ~new.any(1)), ~(revealed & lost).any(1))

    def own_view(self, view: View, agent: Agent) -> Place:
        seen = view.observation
        terms = self.terms(agent, seen)
        awaited = terms.tests & ~_with_dependants(agent.prices, seen.unavailable, seen.known)
        values = seen.values[self.column]
        codes = jnp.clip(values.astype(jnp.int32), 0, self.low_codes.shape[1] - 1)
        is_low = jnp.where(
            self.low_codes.any(1), self.low_codes[jnp.arange(len(codes)), codes], values <= self.threshold
        )
        turns = jnp.where(jnp.where(seen.seen[self.column], is_low, self.blank_is_low), 1, -1)
        turns *= terms.goes_on & ~awaited.any(1)
        node = (((self.route == 0) | (self.route == turns)).all(1) * jnp.arange(len(turns))).max()
        view = view.replace(log_probs=self.log_probs[node])
        return Place(**vars(view), awaited=awaited[node] & terms.goes_on[node])

    def choose_round(self, memory: Memory, view: View) -> Array:
        assert isinstance(view, Place)
        return view.awaited

    def choose(self, memory: Memory, view: View) -> Ranked:
        wanted = self.choose_round(memory, view) & view.observation.legal
        return Ranked(jnp.zeros(len(wanted)), wanted, ~wanted.any())


def _any(first: Array, second: Array) -> Array:
    """The product of two boolean matrices."""
    return (first[:, :, None] & second).any(1)


def _with_prerequisites(prices: Prices, sets: Array, known: Array) -> Array:
    """Of each of the `sets` of features, less those that are `known` and so need none."""
    sets &= ~known
    for _ in range(prices.depth):
        sets = sets.at[:, prices.requires].max(sets[:, :, None] & (prices.requires >= 0)) & ~known
    return sets


def _with_dependants(prices: Prices, lost: Array, known: Array) -> Array:
    for _ in range(prices.depth):
        lost |= (lost[prices.requires] & (prices.requires >= 0)).any(1)
        lost &= ~known
    return lost & ~known


def _waits(prices: Prices, sets: Array) -> Array:
    """For each set: a test is ordered once its prerequisites are in, and a free one takes no time."""
    own = (sets & ~prices.free).astype(jnp.int32)
    ready = own
    for _ in range(prices.depth):
        ready = own + sets * (ready[:, prices.requires] * (prices.requires >= 0)).max(2)
    return ready.max(1)


def with_cuts(schema: Schema, agents: Iterable[Agent]) -> Schema:
    """An encoding in which no number crosses a threshold of these agents' protocols."""
    cuts: dict[int, set[float]] = {}
    for policy in (agent.policy for agent in agents):
        if isinstance(policy, FollowProtocol):
            for column, cut in zip(policy.column.tolist(), policy.cuts, strict=True):
                if cut is not None:
                    cuts.setdefault(column, set()).add(cut)
    if not cuts or not isinstance(schema, TableSchema):
        return schema
    columns = (
        dataclasses.replace(column, cuts=tuple(sorted(cuts[i])))
        if isinstance(column, NumberColumn) and i in cuts
        else column
        for i, column in enumerate(schema.columns)
    )
    return dataclasses.replace(schema, columns=tuple(columns))
