"""Plays rows from the way that a live case began, and scores every step, so that its alarm can be calibrated."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from rafa_jax._src.core import batch
from rafa_jax._src.core.batch import Move, Way
from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.outcome import Outcome
from rafa_jax._src.core.sharding import Devices
from rafa_jax._src.core.types import Batch, Tree

PROPOSED = -1  # In a `Move`, whichever feature the policy wants.
MOST_STEPS = 64  # Scoring every step of a long episode would take time in the square of its length.


class Course(NamedTuple):
    """Each field is `(rows, steps + 1)`: after so many of the policy's proposals, and last at the end.

    `seen` is `(rows, columns)` at the end.
    """

    score: Tree
    answer: Tree
    count: Tree
    is_open: Tree
    seen: Tree


def play_course(devices: Devices, agent: Agent, x: np.ndarray, units: int, opening: Sequence[Move]) -> Course:
    """Every row makes the moves of the `opening`, and then follows the policy."""
    known = sum(way == Way.KNOWN for _, way in opening)
    room = batch.room_for(agent, agent.prices.most_purchases(units) + known)
    steps = min(agent.horizon, MOST_STEPS)
    rules = np.int32(units), np.uint32(0)

    def play(agent: Agent, chunk: Batch) -> Tree:
        episodes = batch.Episodes(devices.by_rows, agent, chunk, rules[0], room, batch.padded_moves(agent, opening))

        def standing(outcome: Outcome) -> Tree:
            return episodes.scored(outcome).ood_score, outcome.prediction, outcome.count

        now = standing(episodes.play(*rules, steps=0)[0])
        found: list[Tree] = []
        while len(found) < steps:
            outcome, moved = episodes.play(*rules, steps=1, reopen=False)
            found.append((*now, moved))
            if not devices.gathered(moved).any():
                return found + found[-1:] * (steps + 1 - len(found)), episodes.states.observation.seen
            now = standing(outcome)
        return [*found, (*standing(episodes.play(*rules, reopen=False)[0]), moved)], episodes.states.observation.seen

    found, seen = devices.map_chunks(play, agent, (x, np.arange(len(x), dtype=np.int32)))
    score, answer, count, is_open = jax.tree.map(lambda *columns: np.stack(columns, 1), *found)
    is_open[:, -1] = False
    return Course(score, answer, count, is_open, seen)
