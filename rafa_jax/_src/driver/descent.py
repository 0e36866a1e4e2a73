"""Gradient descent as a stage, for any model that keeps its weights in `params`."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
import optax

from rafa_jax._src.core.types import Array, Tree
from rafa_jax._src.driver.driver import Driver, Metrics, Stage, cached_partial

Model = TypeVar("Model", bound=Any)


@dataclasses.dataclass(frozen=True)
class Schedule:
    """AdamW with a short warm-up and a linear decay."""

    steps: int
    batch: int = 64
    learning_rate: float = 2e-3
    weight_decay: float = 0.0

    def optimiser(self, updates_a_step: int = 1) -> optax.GradientTransformation:
        total = max(self.steps * updates_a_step, 2)
        warm = max(total // 30, 1)
        rise = optax.linear_schedule(self.learning_rate / 10, self.learning_rate, warm)
        fall = optax.linear_schedule(self.learning_rate, self.learning_rate / 100, total - warm)
        return optax.adamw(optax.join_schedules([rise, fall], [warm]), b2=0.99, weight_decay=self.weight_decay)


def first_moments(optimiser: optax.GradientTransformation, params: Tree) -> Tree:
    """Adam starts from zeros, which need no compilation."""
    return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), jax.eval_shape(optimiser.init, params))


def _update(schedule: Schedule, loss: Any, key: Array, state: Tree, fixed: Tree, batch: Tree) -> tuple[Tree, Metrics]:
    params, moments = state
    frame, shared = fixed
    gradient = jax.value_and_grad(lambda p: loss(key, frame.replace(params=p), shared, batch), has_aux=True)
    (value, metrics), grads = gradient(params)
    changes, moments = schedule.optimiser().update(grads, moments, params)
    return (optax.apply_updates(params, changes), moments), {"loss": value, **metrics}


def descend(
    driver: Driver,
    name: str,
    schedule: Schedule,
    loss: Callable[[Array, Model, Tree, Tree], tuple[Array, Metrics]],
    model: Model,
    shared: Tree,
    data: Tree,
) -> Model:
    """Minimises `loss(key, model, shared, batch)`."""
    state = (model.params, first_moments(schedule.optimiser(), model.params))
    stage = Stage(name, cached_partial(_update, schedule, loss), schedule.steps, schedule.batch)
    return model.replace(params=driver.run(stage, state, (model.replace(params=None), shared), data)[0])
