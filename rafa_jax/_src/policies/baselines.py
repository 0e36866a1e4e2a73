"""Policies that do not look at values."""

import jax.numpy as jnp

from rafa_jax._src.core.distributions import Ranked
from rafa_jax._src.core.policy import Policy, View
from rafa_jax._src.core.types import Array, Tree


class RandomOrder(Policy):
    """Buys a uniformly random legal feature."""

    @property
    def samples(self) -> bool:
        return True

    @property
    def anytime(self) -> bool:
        return True

    def choose(self, memory: Tree, view: View) -> Ranked:
        legal = view.observation.legal
        return Ranked(jnp.zeros(legal.shape), legal)


class FixedOrder(Policy):
    """Buys the legal feature of lowest `rank`. Where stopping is allowed, it stops at the rank `length`."""

    rank: Array
    length: Array

    @classmethod
    def of(cls, order: list[int], features: int) -> "FixedOrder":
        rank = jnp.full(features, features).at[jnp.array(order, int)].set(jnp.arange(len(order)))
        return cls(rank, jnp.asarray(len(order)))

    @property
    def anytime(self) -> bool:
        return True

    def choose(self, memory: Tree, view: View) -> Ranked:
        legal = view.observation.legal
        finished = view.error_cost is not None and ~(legal & (self.rank < self.length)).any()
        return Ranked(-30.0 * self.rank, legal, finished)
