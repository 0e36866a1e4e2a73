"""Episodes that are played once and learnt from many times, for a policy too slow to play at every update."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.types import Array, Batch
from rafa_jax._src.train.driver import Driver, cached_partial
from rafa_jax._src.train.problem import Problem
from rafa_jax._src.train.sources import Augment, Episodes, Warp


class Recording(NamedTuple):
    """Rows, their classes, and the columns that each saw, in order and padded with -1. `Recorded` reads it."""

    x: np.ndarray
    y: np.ndarray
    columns: np.ndarray

    def with_random_masks(self, rng: np.random.Generator, problem: Problem, share: float) -> "Recording":
        """A `share` of the rows sees random features instead."""
        columns = self.columns.copy()
        rows = np.flatnonzero(rng.random(len(columns)) < share)
        if len(rows):
            columns[rows] = random_columns(rng, problem, len(rows))[:, : columns.shape[1]]
        return self._replace(columns=columns)


def random_columns(rng: np.random.Generator, problem: Problem, rows: int) -> np.ndarray:
    orders = [rng.choice(problem.prices.features, problem.steps, replace=False) for _ in range(rows)]
    return problem.prices.columns_of(np.array(orders))


def _warped(warp: Warp, seed: Array, chunk: Batch) -> Array:
    return jax.vmap(lambda row, number: warp(jax.random.fold_in(jax.random.key(seed), number), row))(*chunk)


def warped_rows(problem: Problem, driver: Driver, augment: Augment | None, count: int) -> np.ndarray:
    """The first `count` training rows. Images that are warped go round again, to make up the number."""
    warp = problem.warp(augment)
    x = problem.train.x[:count]
    if not warp.share:
        return x
    seeds = driver.rng("walkers").integers(2**31, size=-(-count // len(x)), dtype=np.uint32)
    numbered = x, np.arange(len(x))
    rounds = [driver.devices.map_rows(cached_partial(_warped, warp), seed, numbered) for seed in seeds]
    return np.concatenate(rounds)[:count]


def _seen_columns(episodes: Episodes, chunk: Batch) -> Array:
    trails = episodes.trails(jax.random.key(chunk[1][0]), chunk)[1]
    return jnp.where(trails.present, trails.columns, -1)


def record(problem: Problem, driver: Driver, explorers: Sequence[Agent], count: int) -> Recording:
    """The `explorers` share the first `count` training rows. They draw their actions as in training."""
    x, y = (rows[:count] for rows in problem.train)
    turns = len(explorers)
    columns = np.empty((len(x), min(problem.layout.columns, problem.steps * problem.prices.columns.shape[1])), np.int32)
    for turn, explorer in enumerate(explorers):
        episodes = problem.episodes(explorer.replace(detector=None)).replace(sample=True)
        rows = np.arange(turn, len(x), turns, dtype=np.int32)
        columns[rows] = driver.devices.map_rows(_seen_columns, episodes, (x[rows], rows))
    return Recording(x, y, columns)
