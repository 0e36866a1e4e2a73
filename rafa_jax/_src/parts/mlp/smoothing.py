"""An optimiser for the first layer of a network on images, in which what one pixel learns reaches its neighbours."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax

from rafa_jax._src.core.types import Array, Params
from rafa_jax._src.train.descent import Schedule
from rafa_jax._src.train.problem import Problem

_OWN_RATE = 0.3


def _upsampling(size: int, knots: int) -> np.ndarray:
    """`(size, knots)` Gaussian weights, with rows of unit length."""
    distance = (np.arange(size)[:, None] + 0.5) * knots / size - (np.arange(knots) + 0.5)
    weights = np.exp(-(distance**2))
    return (weights / np.linalg.norm(weights, axis=1, keepdims=True)).astype(np.float32)


def _is_table(path: jax.tree_util.KeyPath) -> bool:
    return jax.tree_util.keystr(path).endswith("['encoder']['table']")


@dataclasses.dataclass(frozen=True)
class SmoothedSchedule(Schedule):
    """Trains the encoder's table as if it were its own entries plus an upsampled `knots` × `knots` table.

    Only the steps are upsampled, so the network and its cost at prediction time stay as they are.
    """

    shape: tuple[int, ...] = ()
    knots: int = 12

    def optimiser(self, updates_a_step: int = 1) -> optax.GradientTransformation:
        adam = super().optimiser(updates_a_step)
        height, width = self.shape[:2]
        down = _upsampling(height, self.knots)
        across = _upsampling(width, self.knots)

        def coarse(tree: Params) -> Array:
            (table,) = (leaf for path, leaf in jax.tree.leaves_with_path(tree) if _is_table(path))
            return jnp.einsum("hi,wj,hwn->ijn", down, across, table.reshape(height, width, -1))

        def init(params: Params) -> optax.OptState:
            return adam.init((params, coarse(params)))

        def update(grads: Params, state: optax.OptState, params: Params = None) -> tuple[Params, optax.OptState]:
            shared = coarse(grads)
            (changes, shared), state = adam.update((grads, shared), state, (params, jnp.zeros_like(shared)))
            spread = jnp.einsum("hi,wj,ijn->hwn", down, across, shared)

            def joined(path: jax.tree_util.KeyPath, change: Array) -> Array:
                return _OWN_RATE * change + spread.reshape(change.shape) if _is_table(path) else change

            return jax.tree.map_with_path(joined, changes), state

        return optax.GradientTransformation(init, update)


def smoothed(schedule: Schedule, problem: Problem, knots: int | None) -> Schedule:
    return SmoothedSchedule(**schedule.fields(), shape=problem.image_shape, knots=knots) if knots else schedule
