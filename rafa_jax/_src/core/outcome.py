"""How an episode ended, and what the agent makes of it."""

import numpy as np
from flax import struct

from rafa_jax._src.core import episode, rounds
from rafa_jax._src.core.episode import Agent, State
from rafa_jax._src.core.precision import full_precision
from rafa_jax._src.core.prices import Prices
from rafa_jax._src.core.types import Array, Tree


class Outcome(struct.PyTreeNode):
    """How episodes ended. The fields are traced, or NumPy arrays. `spent` is in price units;
    the OOD fields are None without detection. A numeric target has an `estimate` with its interval, made of
    `quantiles`. `columns` lists the cells seen, padded with -1, where some can come without a purchase.
    `met_gap` says whether a test that can usually be had gave nothing. `round` is None without rounds.
    """

    order: Tree
    log_probs: Tree
    prediction: Tree
    spent: Tree
    count: Tree
    stop_reason: Tree
    ood_score: Tree = None
    ood_parts: Tree = None
    unreadable: Tree = None
    reconstruction: Tree = None
    estimate: Tree = None
    columns: Tree = None
    quantiles: Tree = None
    met_gap: Tree = None
    round: Tree = None

    def is_ood(self, thresholds: Array | np.ndarray) -> Tree:
        """`thresholds` is `(2, answers)`; the second row is for a case that met a gap."""
        row = 0 if self.met_gap is None else 1 * self.met_gap
        return (self.count > 0) & (self.ood_score > thresholds[row, self.prediction])

    def seen_columns(self, prices: Prices) -> np.ndarray:
        """For each row, the columns that it was shown, in order, padded with -1."""
        return prices.columns_of(self.order) if self.columns is None else self.columns


def answered(agent: Agent, state: State) -> Outcome:
    """Without the reconstruction and the alarm."""
    observation = state.observation
    log_probs = episode.look(agent, state).log_probs
    prediction = episode.answer(agent, log_probs)
    outcome = Outcome(state.order, log_probs, prediction, observation.spent, observation.count, state.stop_reason)
    outcome = outcome.replace(round=rounds.of_state(agent.prices, state))
    if agent.bins is not None:
        quantiles = episode.quantiles(agent, log_probs, observation)
        outcome = outcome.replace(estimate=agent.bins.interval(quantiles), quantiles=quantiles)
    if agent.prices.orderable:
        wanted = agent.prices.mask(agent.prices.orderable) & ~agent.prices.mask(agent.prices.withdrawn)
        outcome = outcome.replace(met_gap=(observation.unavailable & wanted).any())
    return outcome


@full_precision
def conclude(agent: Agent, state: State, detect: bool) -> Outcome:
    outcome = answered(agent, state)
    if agent.reconstructs:
        outcome = outcome.replace(reconstruction=agent.surrogate.impute(state.belief, state.observation)[0])
    if not detect or agent.detector is None:
        return outcome
    score, parts = agent.detector.score(agent.surrogate, state.belief, state.observation)
    return outcome.replace(ood_score=score, ood_parts=parts)
