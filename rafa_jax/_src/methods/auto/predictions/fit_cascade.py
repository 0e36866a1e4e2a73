"""Measures how asking each voter changes the doubt, after each set of others."""

import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core.prices import Prices
from rafa_jax._src.methods.auto.predictions.cascade import KNOTS, Cascade, all_sets
from rafa_jax._src.methods.auto.predictions.fit_pool import Votes

_MOST_VOTERS = 8
_BANDWIDTH = 0.3  # In roots of the doubt, for one row. It shrinks with the fifth root of their number.
_ROWS_TO_TRUST_LABELS = 10_000
# The best of many noisy plans is overrated, and more so the longer it is. So each purchase is charged for some noise.
_TOLL = 0.6


def best_buys(prices: np.ndarray, losses: np.ndarray) -> np.ndarray:
    """An order: first those that the fewest others beat in both price and loss, and among them the best."""
    beaten = ((prices <= prices[:, None]) & (losses < losses[:, None])).sum(1)
    return np.lexsort((losses, beaten))


def fit_cascade(prices: Prices, units: int, error_cost: np.ndarray | None, votes: Votes) -> Cascade:
    """Mistakes are judged mostly by the whole pool's probabilities, which are far less noisy than the labels."""
    classes, rows = votes.labels.shape
    costs = 1 - np.eye(classes) if error_cost is None else error_cost / (error_cost.max(0).min() + 1e-20)
    costs = costs.T.astype(np.float32)
    trust = rows / (rows + _ROWS_TO_TRUST_LABELS)
    losses = costs @ (trust * votes.labels + (1 - trust) * votes.probs(np.ones(len(votes.features), bool)))
    at_hand = prices.mask(prices.first)[votes.features]
    ranked = _ranked(prices, units, votes, at_hand)
    features = _with_prerequisites(prices, ranked)
    voters = features[:, None] == votes.features
    sets = all_sets(len(features))
    doubts, mistakes = np.empty((2, len(sets), rows), np.float32)
    for number, asked in enumerate(sets):
        risks = costs @ votes.probs(voters[asked].any(0) | at_hand)
        doubts[number] = np.clip(risks.min(0), 1e-9, 1)
        mistakes[number] = losses[risks.argmin(0), np.arange(rows)]

    distances = np.abs(np.sqrt(doubts)[:, None] - KNOTS[:, None])
    nearness = np.stack([np.interp(doubts, KNOTS**2, knot) for knot in np.eye(len(KNOTS))], -1).astype(np.float32)
    # Asking for a blank is free, so it does not count.
    counted = (voters @ votes.voted) | ~voters.any(1, keepdims=True) | prices.charges_blanks
    removed = np.zeros((len(sets), len(features), len(KNOTS)), np.float32)
    moves = np.zeros((*removed.shape, len(KNOTS)), np.float32)
    for number, asked in enumerate(sets):
        # Its tails are heavy, so a knot that no row is near follows the nearest ones.
        kernel = (1 + (distances[number] * rows**0.2 / _BANDWIDTH) ** 2 / 8) ** -4
        for voter in np.flatnonzero(~asked & counted.any(1)):
            after = number | 1 << voter
            weights = kernel * counted[voter]
            weights /= weights.sum(1, keepdims=True)
            share = weights @ (mistakes[number] - mistakes[after]) / (weights @ doubts[number])
            removed[number, voter] = share * KNOTS**2 - _TOLL * KNOTS / np.sqrt(rows)
            # Only the change is smoothed, or else a useless voter would spread the doubt, and seem worth asking.
            moves[number, voter] = np.eye(len(KNOTS)) + weights @ (nearness[after] - nearness[number])
    left = units - prices.least()
    rank = np.full(prices.features, len(ranked), np.int32)
    rank[ranked] = np.arange(len(ranked))
    return Cascade(*map(jnp.asarray, (features.astype(np.int32), removed, moves, np.float32(left), rank)))


def _ranked(prices: Prices, units: int, votes: Votes, at_hand: np.ndarray) -> np.ndarray:
    """The voters' features, the best buys first, and those beyond the budget or at hand last."""
    alone = np.eye(len(at_hand), dtype=bool)
    losses = np.array([-np.log((votes.probs(each | at_hand) * votes.labels).sum(0)).mean() for each in alone])
    cost = (np.asarray(prices.cost) + np.asarray(prices.charges) @ np.asarray(prices.fee))[votes.features]
    order = best_buys(cost, np.where(at_hand, np.inf, losses))
    return votes.features[order[np.argsort((cost[order] > units) + 2 * at_hand[order], kind="stable")]]


def _with_prerequisites(prices: Prices, ranked: np.ndarray) -> np.ndarray:
    """The first of these features that fit in a cascade, with all that they require."""
    requires = np.asarray(prices.requires)
    given = set(prices.first)
    chosen: set[int] = set()
    for feature in ranked.tolist():
        needed = {feature}
        for _ in range(prices.depth):
            needed |= set(requires[list(needed)].ravel().tolist()) - {-1} - given
        if len(wider := chosen | needed) <= _MOST_VOTERS:
            chosen = wider
    return np.array(sorted(chosen - given) or ranked[:1])
