"""Rounds: several tests are ordered together, before any of their results is seen.

The order is fixed when its round opens. The episode then takes in one result a step, and consults neither the policy
nor the stopping rules until none is pending.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core.policy import Policy, View
from rafa_jax._src.core.prices import Prices, bundle_prices, quote
from rafa_jax._src.core.state import Orders, State
from rafa_jax._src.core.types import STOP, Array, Observation, Tree

Pick = Callable[[Array, View], Array]  # The policy's action, from how many it has listed and what it may look at.


class _Wishes(NamedTuple):
    """Each feature's `place` on the list, or -1, and the bill of those `before` it."""

    place: Array
    before: Array
    goes_on: Array


def supposing(prices: Prices, state: State, ordered: Array) -> Observation:
    """The account as it will be if all that is `ordered` gives a value. The values themselves stay unseen."""
    seen = state.observation
    known = seen.known | ordered
    spent = seen.spent + bundle_prices(prices, ordered[None], seen.price)[0]
    fees_paid = state.fees_paid | (prices.charges & ordered[:, None]).any(0)
    price, _, legal = quote(prices, known, seen.unavailable, fees_paid, seen.budget - spent)
    return seen.replace(known=known, spent=spent, price=price, legal=legal)


def beside(prices: Prices, state: State, ordered: Array) -> tuple[Array, Array]:
    """What each feature would add to the bill of the open round `ordered`, and whether it can join that round."""
    after = supposing(prices, state, ordered)
    return after.price, jnp.where(ordered.any(), after.legal & state.offered, state.observation.legal)


def placed(prices: Prices, state: State, place: Array) -> State:
    """With the features pending that have a `place` of 0 or more. The first priced test of a round takes a wait."""
    seen, orders = state.observation, state.orders
    assert orders is not None and seen.pending is not None and seen.waits_left is not None
    new = place >= 0
    waits = (new & ~prices.free).any() & ~seen.pending.any()
    opened = orders.opened + waits
    return state.replace(
        observation=seen.replace(pending=seen.pending | new, waits_left=seen.waits_left - waits),
        orders=Orders(jnp.where(new, place, orders.place), jnp.where(new, opened - 1, orders.round), opened),
    )


def next_pending(state: State) -> Array:
    pending = state.observation.pending
    assert state.orders is not None and pending is not None
    return jnp.where(pending.any(), jnp.where(pending, state.orders.place, len(pending)).argmin(), STOP)


def opened(policy: Policy, state: State, view: View, pick: Pick, due: Array, at_once: bool) -> State:
    """With the next round pending, if one is `due`; or with a free feature, which is better seen first.

    Any policy gives a list of wishes, when it is asked again and again and sees no result. Unless that list is ordered
    `at_once`, the round takes an even share of its bill, and leaves the rest to be decided on the results.
    """
    prices, seen = view.prices, state.observation
    assert seen.waits_left is not None
    features = jnp.arange(prices.features)
    mandatory = jnp.asarray(prices.mask(prices.mandatory))
    # Nothing is bought for the sake of a test that no round is left for.
    too_late = prices.waits_for(seen.known) > seen.waits_left
    reachable = state.replace(observation=seen.replace(unavailable=seen.unavailable | too_late))
    own = policy.choose_round(state.memory, view)

    def at_hand(listed: Array) -> Array:
        return listed & prices.free & state.offered & (mandatory | ~(listed & mandatory).any())

    def wish(wishes: _Wishes) -> _Wishes:
        listed = wishes.place >= 0
        after = supposing(prices, reachable, listed)
        if own is None:
            action = pick(listed.sum(), _discounted(policy, view, listed).replace(observation=after))
        else:
            action = jnp.where((own & after.legal).any(), (own & after.legal).argmax(), STOP)
        new = features == enforced(prices, after.legal, action)
        before = jnp.where(new, after.spent - seen.spent, wishes.before)
        return _Wishes(jnp.where(new, listed.sum(), wishes.place), before, new.any() & ~at_hand(listed | new).any())

    nothing = _Wishes(jnp.full(prices.features, -1, jnp.int32), jnp.zeros(prices.features, jnp.int32), due)
    place, before, _ = jax.lax.while_loop(lambda wishes: wishes.goes_on, wish, nothing)
    listed = place >= 0
    taken = listed & state.offered & ~prices.free
    if own is None and not at_once:
        bill = bundle_prices(prices, listed[None], seen.price)[0]
        taken &= mandatory | (before < bill / jnp.maximum(seen.waits_left, 1))
    taken = jnp.where(at_hand(listed).any(), at_hand(listed), taken)
    return placed(prices, state, jnp.where(taken, place, -1))


def _discounted(policy: Policy, view: View, listed: Array) -> View:
    """A further test is worth only its share of the doubt that those `listed` will leave."""
    if view.error_cost is None or policy.learnt_money or policy.exhaustive:
        return view
    return view.replace(error_cost=view.error_cost * (1 - view.joint_gain(view.gains(), listed) / view.entropy()))


def enforced(prices: Prices, legal: Array, action: Array) -> Array:
    """The action if it is legal; else a feature that every case takes first, or `STOP`. So it holds for any policy."""
    otherwise: Array | int = STOP
    if prices.first:
        owed = legal & prices.mask(prices.first)
        otherwise = jnp.where(owed.any(), owed.argmax(), STOP)
    return jnp.where((action >= 0) & (action < prices.features) & legal[action], action, otherwise).astype(jnp.int32)


def of_state(prices: Prices, state: State) -> Array | None:
    """The round of each purchase in `state.order`, or None without rounds."""
    if state.orders is None:
        return None
    priced = jnp.where(prices.free, 0, state.orders.round)[state.order]
    return jnp.where(state.order >= 0, jax.lax.cummax(priced), -1)


def of_purchases(prices: Prices, order: np.ndarray, rounds: Tree) -> np.ndarray:
    """For a batch of outcomes. Without `rounds`, every priced test was waited for."""
    if rounds is not None:
        return rounds
    priced = (np.asarray(prices.cost) + np.asarray(prices.charges) @ np.asarray(prices.fee) > 0)[order]
    return np.where(order >= 0, np.maximum(np.cumsum(priced, 1, np.int32) - 1, 0), -1)
