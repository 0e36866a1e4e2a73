"""The open round of a live case, whose results are billed as they arrive and seen only when all are in."""

from typing import NamedTuple

import jax
import numpy as np
from numpy.typing import ArrayLike

from rafa_jax._src.core import rounds
from rafa_jax._src.core.batch import Move
from rafa_jax._src.core.episode import Agent
from rafa_jax._src.model.case.steps import Point

Order = tuple[int, ...]  # The features of one round, in the order in which the episode takes them in.


class Arrival(NamedTuple):
    """A result, as `steps.advance` takes it, and the `move` that it was."""

    feature: int
    encoded: ArrayLike
    free: bool
    paid: bool
    move: Move


class Held(NamedTuple):
    """The results so far, by feature. `ledger` has taken them in, and serves for the bill alone."""

    arrivals: dict[int, Arrival]
    ledger: Point


class Account(NamedTuple):
    """What each feature would cost now, whether it may be bought, and the bill with all that is awaited."""

    price: np.ndarray
    legal: np.ndarray
    committed: int


_supposing = jax.jit(rounds.supposing)


def account(agent: Agent, point: Point, held: Held | None, awaited: Order) -> Account:
    """`awaited` are the tests of the open or the proposed round that have no result yet. Others may join them."""
    ledger = held.ledger if held else point
    seen = ledger.status
    if not awaited:
        return Account(seen.price, seen.legal, int(seen.spent))
    ordered = agent.prices.mask(awaited)
    after = _supposing(agent.prices, ledger.state, ordered)
    legal = ordered | (np.asarray(after.legal) & point.state.offered)
    return Account(np.where(ordered, seen.price, np.asarray(after.price)), legal, int(after.spent))
