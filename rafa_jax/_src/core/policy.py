"""The interface of every policy."""

from typing import TYPE_CHECKING, Protocol, Self

import jax.numpy as jnp
from flax import struct

from rafa_jax._src.core.precision import full_precision
from rafa_jax._src.core.prices import Prices
from rafa_jax._src.core.surrogate import Surrogate
from rafa_jax._src.core.types import (
    Array,
    Belief,
    Cells,
    Component,
    Memory,
    Notes,
    Observation,
)

if TYPE_CHECKING:
    from rafa_jax._src.core.episode import Agent

HOLDS_ITS_ROWS = "The method aaco is its training rows, so its model holds them; share it as you would the table."


class Distribution(Protocol):
    def mode(self) -> Array: ...
    def sample(self, key: Array) -> Array: ...
    def log_prob(self, action: Array) -> Array: ...


class View(struct.PyTreeNode):
    """All that a policy may look at. Whatever it does not read is never computed.

    Attributes:
      log_probs: `log p(y | x_o)`.
      error_cost: `(true class, answer)` in price units, or None if only the budget ends a case.
    """

    observation: Observation
    log_probs: Array
    prices: Prices
    error_cost: Array | None
    surrogate: Surrogate
    belief: Belief

    @full_precision
    def risk(self) -> Array:
        """The expected cost of the best answer now."""
        assert self.error_cost is not None
        return (jnp.exp(self.log_probs) @ self.error_cost).min()

    @full_precision
    def gains(self) -> Array:
        """The information in nats expected from each feature."""
        own = self.surrogate.feature_gains(self.belief, self.observation)
        return self._by_feature(self.surrogate.gains(self.belief, self.observation)) if own is None else own

    def _by_feature(self, column_gains: Array) -> Array:
        gains = self.prices.by_feature(column_gains)
        return gains[:, 0] if gains.shape[1] == 1 else self.joint_gain(gains, self.prices.columns >= 0)

    @full_precision
    def entropy(self) -> Array:
        """`H(y | x_o)`, which bounds every gain."""
        return jnp.maximum(self.surrogate.entropy(self.belief, self.observation), 1e-6)

    def joint_gain(self, gains: Array, members: Array) -> Array:
        """The gain of several things bought together, if each removes its share of the entropy independently."""
        kept = jnp.log1p(-jnp.minimum(gains / self.entropy(), 1 - 1e-6))
        return -self.entropy() * jnp.expm1(jnp.where(members, kept, 0.0).sum(-1))

    def imputations(self) -> tuple[Array, Array]:
        """Each column's mean and spread. To a surrogate that cannot impute, an unseen column is a standard normal."""
        if self.surrogate.imputes:
            return self.surrogate.impute(self.belief, self.observation)
        return self.observation.filled_in(jnp.zeros(()), jnp.ones(()))


class Policy(Component):
    """Chooses the next action. A subclass needs only `choose`; `start` and `update` let it carry a memory."""

    exhaustive = False  # Whether it buys on even when no test could pay for itself, as a fixed panel does.
    learnt_money = False  # Whether it has the prices and the error cost of training built in.
    blind = False  # Whether no result changes what it buys, so that it need not wait for any.
    holds_rows = False  # Whether it keeps training rows as they are.
    longest_shortcut = 0  # The most purchases that `shortcut` can name.

    @property
    def samples(self) -> bool:
        """Whether it draws its action even at prediction time."""
        return False

    @property
    def anytime(self) -> bool:
        """Whether it ignores the budget, so that at equal prices a longer episode extends a shorter one."""
        return False

    def start(self) -> Memory:
        """The memory before anything is seen."""
        return ()

    def update(self, memory: Memory, cells: Cells) -> Memory:
        """The memory after new cells. Absent cells must leave it as it is."""
        return memory

    def own_view(self, view: View, agent: "Agent") -> View:
        """What the episode goes by. A policy that is a whole model puts its own probabilities there."""
        return view

    def choose(self, memory: Memory, view: View) -> Distribution:
        """The distribution of the next action, such as `Ranked`."""
        raise NotImplementedError

    def choose_round(self, memory: Memory, view: View) -> Array | None:
        """Under rounds, the tests to order together, `(features,)` bool. With None, they are taken from `choose`."""
        return None

    def notes(self, view: View) -> Notes:
        """What a trajectory keeps of each state, for training this policy."""
        return ()

    def shortcut(self, prices: Prices, x: Array, steps: int) -> Array:
        """The purchases from a whole image at equal prices, for a policy that is faster without the general step."""
        raise NotImplementedError

    def in_units(self, old: Prices, new: Prices) -> Self:
        """The same policy for prices that count money in another unit."""
        return self
