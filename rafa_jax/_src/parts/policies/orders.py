"""Policies that do not look at values."""

import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core.distributions import Ranked
from rafa_jax._src.core.policy import Policy, View
from rafa_jax._src.core.types import Array, Memory, later
from rafa_jax._src.support.errors import InputError


class RandomOrder(Policy):
    """Buys a uniformly random legal feature. If `exhaustive`, it buys on even when no test could pay for itself."""

    exhaustive: bool = later(False)

    blind = True

    @property
    def samples(self) -> bool:
        return True

    @property
    def anytime(self) -> bool:
        return True

    def choose(self, memory: Memory, view: View) -> Ranked:
        legal = view.observation.legal
        return Ranked(jnp.zeros(legal.shape), legal)


class FixedOrder(Policy):
    """Buys the legal feature of lowest `rank`. Where stopping is allowed, it stops at the rank `length`.

    If `exhaustive`, it buys that far even when no test could pay for itself.
    """

    rank: Array
    length: Array
    exhaustive: bool = later(False)

    learnt_money = True
    blind = True

    @classmethod
    def of(cls, order: list[int], features: int) -> "FixedOrder":
        """Buys the feature indices in `order` first, then the others of the `features`, the lowest index first."""
        if len(set(order)) < len(order) or not all(0 <= feature < features for feature in order):
            raise InputError(f"order must hold feature indices from 0 to {features - 1}, each at most once.")
        rank = np.full(features, features, np.int32)
        rank[list(order)] = np.arange(len(order))
        return cls(jnp.asarray(rank), jnp.asarray(len(order)))

    @property
    def anytime(self) -> bool:
        return True

    def choose(self, memory: Memory, view: View) -> Ranked:
        legal = view.observation.legal
        finished = view.error_cost is not None and ~(legal & (self.rank < self.length)).any()
        return Ranked(-30.0 * self.rank, legal, finished)
