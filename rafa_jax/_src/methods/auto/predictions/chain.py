"""The baseline that is usually tuned by hand: a chain of predictions, each of which answers if it is sure enough."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core.distributions import Ranked
from rafa_jax._src.core.policy import Policy, View
from rafa_jax._src.core.prices import Prices
from rafa_jax._src.core.sharding import Devices
from rafa_jax._src.core.surrogate import Surrogate
from rafa_jax._src.core.types import Array, Belief, Evidence, Memory, Rows
from rafa_jax._src.methods.auto.predictions.fit_cascade import best_buys
from rafa_jax._src.methods.auto.predictions.readings import Readings

_MOST_LINKS = 3
_MOST_PREDICTIONS = 12
_MOST_ROWS = 10_000
_THRESHOLDS = 20  # Even steps in the share of cases that go on.
_STAKES_IN_BUDGETS = 1e4  # With no error cost, a mistake outweighs any bill.


class Chain(Surrogate):
    """The first link whose sureness reaches its threshold answers, or else the last that was seen.

    Attributes:
      readings: Of the links, in order.
      thresholds: `(links,)`.
      trust: `(links,)`, the weight of a link's own probabilities against even ones.
    """

    readings: Readings
    thresholds: Array
    trust: Array

    def links(self, values: Array, seen: Array) -> tuple[Array, Array, Array]:
        """Whether each was seen, its probabilities, and its sureness: the largest of them, and then its confidence."""
        voted, probs, ranks = self.readings(values, seen)
        sureness = probs.max(1) + jnp.where(probs.max(1) > 1 - 1e-6, (1 + ranks[:, 0]), 0.0)
        trust = self.trust[:, None]
        return voted, trust * probs + (1 - trust) / probs.shape[1], jnp.where(voted, sureness, -1.0)

    def log_probs(self, belief: Belief, evidence: Evidence) -> Array:
        voted, probs, sureness = self.links(evidence.values, evidence.seen)
        sure = sureness >= self.thresholds
        return jnp.log(probs[jnp.where(sure.any(), sure.argmax(), (voted * jnp.arange(len(voted))).argmax())])


class FollowChain(Policy):
    """Buys the links in order, until one is sure enough."""

    chain: Chain

    exhaustive = True

    def choose(self, memory: Memory, view: View) -> Ranked:
        seen = view.observation
        features = self.chain.readings.features
        sure = self.chain.links(seen.values, seen.seen)[2] >= self.chain.thresholds
        wanted = seen.legal[features] & (jnp.cumsum(sure) == 0)
        is_next = jnp.arange(len(seen.legal)) == features[wanted.argmax()]
        return Ranked(30.0 * is_next, seen.legal, ~wanted.any())


def _links(chain: Chain, x: Array) -> tuple[Array, Array, Array]:
    return jax.vmap(chain.links)(jnp.nan_to_num(x), jnp.isfinite(x))


def tuned_chains(
    prices: Prices, units: int, error_cost: np.ndarray | None, readings: Readings, rows: Rows
) -> dict[str, Chain]:
    """The cheapest on these rows, of one link and of up to three, by trying every order with every threshold."""
    x, y = (part[:_MOST_ROWS] for part in rows)
    features = np.asarray(readings.features)
    ones = jnp.asarray(np.ones(len(features), np.float32))
    voted, probs, sureness = Devices.local().map_rows(_links, Chain(readings, ones, ones), x)
    classes = probs.shape[-1]
    if error_cost is None:
        error_cost = _STAKES_IN_BUDGETS * max(min(units, prices.total), 1) * (1 - np.eye(classes))
    # Probabilities that claim more than their accuracy, as every bare answer does, are flattened to it.
    right, claimed = (((each - 1 / classes) * voted).sum(0) for each in (probs.argmax(-1) == y[:, None], probs.max(-1)))
    trust = np.clip(right / (claimed + 1e-9), 0.01, 0.999)
    answers = ((trust[:, None] * probs + (1 - trust[:, None]) / classes) @ error_cost).argmin(-1)
    unasked = error_cost[y, error_cost[y].mean(0).argmin()]
    losses = np.where(voted, error_cost[y[:, None], answers], unasked[:, None])
    quantiles = np.quantile(sureness, np.arange(1, _THRESHOLDS) / _THRESHOLDS, axis=0, method="higher").T
    cuts = np.pad(np.maximum(quantiles, 0), [(0, 0), (1, 1)], constant_values=(0, np.inf))
    passed = (sureness[..., None] >= cuts).sum(-1)  # A row goes on under this threshold and all later ones.

    def tuned(links: tuple[int, ...]) -> tuple[float, tuple[int, ...], list[float]]:
        total: np.ndarray = np.zeros(())  # For each threshold of each link so far.
        before: np.ndarray = np.zeros(len(y))
        cells: np.ndarray = np.zeros(len(y), int)
        bill = 0.0
        for place, link in enumerate(links):
            price = _bill(prices, features[list(links[: place + 1])]) - bill
            if (bill := bill + price) > units:
                return np.inf, links, []
            after = np.where(voted[:, link] | (place == 0), losses[:, link], before)
            change = price * (voted[:, link] | prices.charges_blanks) + after - before
            grid = np.bincount(cells, change, cuts.shape[1] ** place).reshape(cuts.shape[1:] * place)
            for axis in range(place):
                grid = grid.cumsum(axis)
            total, cells, before = total[..., None] + grid, cells * cuts.shape[1] + passed[:, link], after
        best = np.unravel_index(total.argmin(), total[0].shape)
        return total.min(), links, [*(cuts[link, cut] for link, cut in zip(links, best, strict=False)), 0.0]

    def chain(links: tuple[int, ...], thresholds: list[float]) -> Chain:
        own = jax.tree.map(lambda table: jnp.asarray(np.asarray(table)[list(links)]), readings)
        return Chain(own, *(jnp.asarray(np.array(part, np.float32)) for part in (thresholds, trust[list(links)])))

    likely = best_buys(np.asarray(prices.cost)[features], losses.mean(0))[:_MOST_PREDICTIONS].tolist()
    tried = [[tuned(links) for links in itertools.permutations(likely, size + 1)] for size in range(_MOST_LINKS)]
    found = {"best_single": tried[0], "threshold_chain": list(itertools.chain(*tried))}
    cheapest = {name: min(each, key=lambda one: one[0]) for name, each in found.items()}
    return {name: chain(links, thresholds) for name, (loss, links, thresholds) in cheapest.items() if np.isfinite(loss)}


def _bill(prices: Prices, features: np.ndarray) -> float:
    """Infinite if the last lacks a prerequisite."""
    held = list({*features.tolist(), *prices.first})
    if set(np.asarray(prices.requires)[features[-1]].tolist()) - {-1, *held}:
        return np.inf
    cost, charges, fee = map(np.asarray, (prices.cost, prices.charges, prices.fee))
    return cost[held].sum() + charges[held].any(0) @ fee
