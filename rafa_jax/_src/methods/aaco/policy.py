"""AACO's policy: it tries sets of further features on the training rows that are nearest to the case."""

import jax
import jax.numpy as jnp

from rafa_jax._src.core.distributions import Ranked
from rafa_jax._src.core.masks import first_max
from rafa_jax._src.core.policy import Policy, View
from rafa_jax._src.core.prices import bundle_prices
from rafa_jax._src.core.types import Array, Cells, as_values
from rafa_jax._src.detector.neighbours import Neighbours
from rafa_jax._src.parts.mlp.ramps import DenseClassifier
from rafa_jax._src.parts.policies.bundles import Bundles

_TINY = 1e-6


class NeighbourOracle(Policy):
    """Finds the set with the least loss plus price, and buys the member that matters most for its price.

    Its memory is the squared distance to each training row. With an error cost, a set is taken to remove the same
    share of the risk as of the loss, and the case ends when no set saves its price.

    Attributes:
      judge: Predicts a neighbour's class from some of its features.
      neighbours: The training rows.
      targets: `(groups, rows in each, classes)`, their class probabilities. Each group gives its nearest row.
      owners: `(columns,)`, the feature of each.
      sets: `(rounds, sets, largest)`, feature indices padded with -1. The steps of an episode take the rounds in turn.
      penalty: The nats that a feature of the mean price must save, if there is no error cost.
    """

    judge: DenseClassifier
    neighbours: Neighbours
    targets: Array
    owners: Array
    sets: Array
    penalty: Array

    holds_rows = True

    @property
    def anytime(self) -> bool:
        return True

    def start(self) -> Array:
        return jnp.zeros(self.neighbours.rows.shape[1])

    def update(self, memory: Array, cells: Cells) -> Array:
        return memory + self.neighbours.squares(cells)

    def losses(self, memory: Array, seen: Array, sets: Array) -> Array:
        """The judge's mean cross-entropy on the neighbours, given `seen` and each of `sets` `(n, features)`."""
        groups, size, _ = self.targets.shape
        nearest = first_max(-memory.reshape(groups, size))
        rows = as_values(self.neighbours.rows.T[jnp.arange(groups) * size + nearest])
        masks = seen | sets[:, self.owners]

        def add(total: Array, neighbour: tuple[Array, Array]) -> tuple[Array, None]:
            row, target = neighbour
            log_probs = self.judge.predict(jnp.nan_to_num(row), masks & ~jnp.isnan(row))
            return total - log_probs @ target, None

        # One neighbour at a time keeps a batch of episodes within the cache.
        return jax.lax.scan(add, jnp.zeros(len(sets)), (rows, self.targets[jnp.arange(groups), nearest]))[0] / groups

    def choose(self, memory: Array, view: View) -> Ranked:
        observation = view.observation
        prices = view.prices
        listed = self.sets[(observation.known | observation.unavailable).sum() % len(self.sets)]
        sets = _completed(view, (listed[..., None] == jnp.arange(prices.features)).any(1))
        losses = self.losses(memory, observation.seen, jnp.pad(sets, ((1, 0), (0, 0))))
        now, after = losses[0], losses[1:]
        price = bundle_prices(prices, sets, observation.price)
        if view.error_cost is None:
            mean_price = (prices.cost.sum() + prices.fee.sum()) / prices.features
            surplus = now - after - self.penalty * price / jnp.maximum(mean_price, _TINY)
        else:
            surplus = view.risk() * (now - after) / (now + _TINY) - price
        surplus = jnp.where((sets & observation.legal).any(1), surplus, -jnp.inf)
        best = first_max(surplus)

        # A member's worth is the mean of what it adds first and last, which sees features that need others.
        members = jnp.nonzero(sets[best] & observation.legal, size=listed.shape[1], fill_value=-1)[0]
        alone = members[:, None] == jnp.arange(prices.features)
        trials = jnp.concatenate([alone, sets[best] & ~alone])
        first, without = jnp.split(self.losses(memory, observation.seen, trials), 2)
        worth = ((now - first + without - after[best]) / 2) @ alone
        # Above 0 the cheaper feature wins, and below 0 the more useful.
        rate = jnp.where(worth > 0, worth / jnp.maximum(observation.price, _TINY), worth)
        stop = view.error_cost is not None and surplus[best] < 0
        return Ranked(jnp.where(alone.any(0), rate, -jnp.inf), observation.legal, stop)


def _completed(view: View, sets: Array) -> Array:
    """The features of `sets` `(n, features)` that can still be had, with their missing prerequisites."""
    observation = view.observation
    if not view.prices.requires.size:
        return sets & observation.legal
    plans = Bundles.of(view.prices, observation.known)
    wanted = sets & plans.offer(view.prices, observation)[1]
    return jnp.zeros_like(sets).at[:, plans.listed].max(wanted[:, :, None] & plans.held)
