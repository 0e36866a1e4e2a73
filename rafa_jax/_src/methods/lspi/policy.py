"""The budget paper's policy: the legal action with the highest linear Q value."""

import jax.numpy as jnp

from rafa_jax._src.core.distributions import Ranked
from rafa_jax._src.core.policy import Policy, View
from rafa_jax._src.core.prices import Prices
from rafa_jax._src.core.types import Array, Memory, static


class LinearPolicy(Policy):
    """Buys the legal feature `a` with the highest `Q(s, a) = w_a · φ(s)`, which `lspi_iteration` fits.

    A `dynamic` one reads `[mask, values, C / B, 1]`, a static one `[mask, 1]`.

    Attributes:
      weights: `(features, state features)`.
      budget: The `B` that it was trained for, in price units. At a lower one it is an anytime policy, cut short.
    """

    weights: Array
    budget: Array
    dynamic: bool = static()

    @classmethod
    def zeros(cls, features: int, columns: int, budget: int, dynamic: bool) -> "LinearPolicy":
        """An untrained one."""
        return cls(jnp.zeros((features, features + 1 + dynamic * (columns + 1))), jnp.asarray(budget), dynamic)

    @property
    def anytime(self) -> bool:
        return True

    def in_units(self, old: Prices, new: Prices) -> "LinearPolicy":
        return self.replace(budget=jnp.asarray(new.units(int(self.budget) * old.unit)))

    def notes(self, view: View) -> Array:
        """The state features."""
        seen = view.observation
        dynamic = [seen.values, (seen.spent / jnp.maximum(self.budget, 1))[None]] if self.dynamic else []
        return jnp.concatenate([seen.known, *dynamic, jnp.ones(1)])

    def choose(self, memory: Memory, view: View) -> Ranked:
        return Ranked(self.weights @ self.notes(view), view.observation.legal)
