"""Where training gets its partly seen rows."""

import dataclasses

import jax
import jax.numpy as jnp
from flax import struct

from rafa_jax._src.core import episode, shortcut
from rafa_jax._src.core.episode import Agent, Trajectory
from rafa_jax._src.core.policy import Policy
from rafa_jax._src.core.types import Array, Batch, Cells, as_values, static
from rafa_jax._src.support.settings import Settings, Share, Weight


@dataclasses.dataclass(frozen=True)
class Augment(Settings):
    """Small random affine warps of images, so that episodes on training rows are as hard as on new ones.

    `Augment()`, with nothing given, turns them off.

    Attributes:
      share: The share of rows that are warped.
      shift: The standard deviation of the shift, in pixels.
      distortion: That of each entry of the linear map.
    """

    share: Share = 0.0
    shift: Weight = 0.4
    distortion: Weight = 0.06

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.given():
            self._leaving(self._open - {"share"})


@dataclasses.dataclass(frozen=True)
class Warp(Augment):
    """For images of `shape`."""

    shape: tuple[int, ...] = ()

    def __call__(self, key: Array, x: Array) -> Array:
        """Warps one flat row. Taking the nearest pixel leaves the distribution of grey levels as it was."""
        if not self.share:
            return x
        height, width = self.shape[:2]
        gate, draw = jax.random.split(key)
        noise = jax.random.normal(draw, (2, 3)) * (jax.random.uniform(gate) < self.share)
        row, column = jnp.divmod(jnp.arange(height * width), width)
        down = row - (height - 1) / 2
        across = column - (width - 1) / 2
        moves = [self.distortion * (a * down + b * across) + self.shift * c for a, b, c in noise]
        row = jnp.clip(jnp.round(row + moves[0]), 0, height - 1).astype(jnp.int32)
        column = jnp.clip(jnp.round(column + moves[1]), 0, width - 1).astype(jnp.int32)
        return x.reshape(height * width, -1).at[row * width + column].get(mode="promise_in_bounds").ravel()


class Episodes(struct.PyTreeNode):
    """Fresh episodes of an agent, each with a budget drawn from `budgets`, in price units.

    In `trails`, a `borrowed_share` of rows takes another row's mask. A predictor that only ever sees its own row's
    mask learns to read the mask, and fails when a user departs from the policy. A `random_share` takes random features.
    """

    agent: Agent
    budgets: Array
    steps: int = static()
    augment: Warp = static(Warp())
    sample: bool = static(False)
    borrowed_share: float = static(0.0)
    random_share: float = static(0.0)

    def play(self, key: Array, x: Array) -> tuple[Array, Trajectory]:
        """For a batch of rows: the rows as augmented, and their trajectories."""
        quick = len(self.budgets) == 1 and self.agent.confidence is None and shortcut.applies(self.agent, x, self.steps)

        def one(key: Array, row: Array) -> tuple[Array, Trajectory]:
            warp, budget, actions = jax.random.split(key, 3)
            row = self.augment(warp, row)
            if quick:
                return row, shortcut.play(self.agent, row, self.budgets[0], self.steps)
            state = episode.start(self.agent, jax.random.choice(budget, self.budgets), self.steps)
            return row, episode.play(actions, self.agent, state, row, self.steps, self.sample)

        return jax.lax.stop_gradient(jax.vmap(one)(jax.random.split(key, len(x)), x))

    def trails(self, key: Array, batch: Batch) -> tuple[Array, Cells]:
        """For a batch `(x, ...)`: the rows as float32, and the cells that each episode saw, in order."""
        x, trajectories = self.play(key, batch[0])
        x = as_values(x)
        trails = trajectories.observation.trail
        if self.borrowed_share:
            trails = _replaced(jax.random.fold_in(key, 1), self.borrowed_share, trails, other_rows_masks(x, trails))
        if self.random_share:
            prices = self.agent.prices
            pick, shuffle = jax.random.split(jax.random.fold_in(key, 2))
            features = jax.lax.top_k(jax.random.uniform(shuffle, (len(x), prices.features)), self.steps)[1]
            columns = prices.columns[features].reshape(len(x), -1)[:, : trails.columns.shape[1]]
            trails = _replaced(pick, self.random_share, trails, jax.vmap(Cells.of)(x, columns))
        return x, trails


def _replaced(key: Array, share: float, trails: Cells, others: Cells) -> Cells:
    chosen = jax.random.uniform(key, (len(trails.present), 1)) < share
    return jax.tree.map(lambda own, other: jnp.where(chosen, other, own), trails, others)


class OneOf(struct.PyTreeNode):
    """`episodes` played, for each batch, by one of several `policies` of one structure."""

    episodes: Episodes
    policies: tuple[Policy, ...]

    def trails(self, key: Array, batch: Batch) -> tuple[Array, Cells]:
        pick, play = jax.random.split(key)
        which = jax.random.randint(pick, (), 0, len(self.policies))
        policy = jax.tree.map(lambda *leaves: jax.lax.select_n(which, *leaves), *self.policies)
        return self.episodes.replace(agent=self.episodes.agent.replace(policy=policy)).trails(play, batch)


class Recorded(struct.PyTreeNode):
    """Reads batches of a `Recording`. A share of rows takes another row's mask."""

    borrowed_share: float = static(0.0)

    def trails(self, key: Array, batch: Batch) -> tuple[Array, Cells]:
        x, columns = batch[0], batch[-1]
        borrows = jax.random.uniform(key, (len(x), 1)) < self.borrowed_share
        columns = jnp.where(borrows, jnp.roll(columns, 1, 0), columns)
        values = as_values(jnp.take_along_axis(x, jnp.maximum(columns, 0), 1))
        return as_values(x), Cells.holding(columns, values)


Source = Episodes | OneOf | Recorded


def other_rows_masks(x: Array, trails: Cells) -> Cells:
    """Each row's values under its neighbour's mask. A row's own mask depends on its values, which biases a density."""
    return jax.vmap(Cells.of)(x, jnp.roll(jnp.where(trails.present, trails.columns, -1), 1, 0))


def draw_counts(key: Array, trails: Cells, each: int, small_bias: float = 1.0) -> Array:
    """`(rows, each)` prefix lengths from 1 to each trail's, one from each stratum; a bias above 1 favours the short."""
    length = jnp.where(trails.present, jnp.arange(trails.present.shape[1]) + 1, 1).max(1, keepdims=True)
    return jnp.minimum(stratified(jax.random.uniform(key, (len(length), each)), length, small_bias) + 1, length)


def stratified(draws: Array, length: Array, early_bias: float = 1.0) -> Array:
    """For uniform `draws` along the last axis, one step from each equal stretch of `length` steps."""
    position = (jnp.arange(draws.shape[-1]) + draws) / draws.shape[-1]
    return (position**early_bias * length).astype(jnp.int32)
