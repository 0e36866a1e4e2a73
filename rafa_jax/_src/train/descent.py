"""Gradient descent as a stage, for any model that keeps its weights in `params`."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
import optax

from rafa_jax._src.core.precision import own_config, training_precision
from rafa_jax._src.core.types import Array, Batch, Params, Tree
from rafa_jax._src.support.settings import Count, Settings, Share, Weight, Whole, added
from rafa_jax._src.train.driver import Driver, Metrics, Stage, cached_partial

Model = TypeVar("Model", bound=Any)
Loss = Callable[[Array, Any, Tree, Tree], tuple[Array, Metrics]]  # Of a key, a model, what is shared and a batch.
Learner = tuple[Tree, ...]  # The weights, Adam's state, and then any moving average of the weights.


@dataclasses.dataclass(frozen=True)
class Schedule(Settings):
    """`steps` updates by AdamW on `batch` rows each, with a short warm-up and a linear decay.

    With an `averaging` above 0, the result is a moving average of the weights that keeps this share at each update.
    Where a stage can be left out, a schedule with no steps counts as None.
    """

    steps: Whole
    batch: Count = 64
    learning_rate: Weight = 2e-3
    weight_decay: Weight = 0.0
    averaging: Share = added(0.0)

    def __bool__(self) -> bool:
        return self.steps > 0

    def optimiser(self, updates_a_step: int = 1) -> optax.GradientTransformation:
        total = max(self.steps * updates_a_step, 2)
        warm = max(total // 30, 1)
        rise = optax.linear_schedule(self.learning_rate / 10, self.learning_rate, warm)
        fall = optax.linear_schedule(self.learning_rate, self.learning_rate / 100, total - warm)
        return optax.adamw(optax.join_schedules([rise, fall], [warm]), b2=0.99, weight_decay=self.weight_decay)


def first_moments(optimiser: optax.GradientTransformation, params: Params) -> optax.OptState:
    """Adam starts from zeros, which need no compilation."""
    return jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), jax.eval_shape(optimiser.init, params))


@training_precision
def _update(
    schedule: Schedule, loss: Loss, key: Array, state: Learner, fixed: Tree, batch: Batch
) -> tuple[Learner, Metrics]:
    params, moments, *averages = state
    frame, shared = fixed
    gradient = jax.value_and_grad(lambda p: loss(key, frame.replace(params=p), shared, batch), has_aux=True)
    (value, metrics), grads = gradient(params)
    changes, moments = schedule.optimiser().update(grads, moments, params)
    params = optax.apply_updates(params, changes)
    averages = [optax.incremental_update(params, each, 1 - schedule.averaging) for each in averages]
    return (params, moments, *averages), {"loss": value, **metrics}


def _several_updates(
    schedule: Schedule, loss: Loss, count: int, key: Array, state: Learner, fixed: Tree, batch: Batch
) -> tuple[Learner, Metrics]:
    batches = jax.tree.map(lambda leaf: leaf.reshape(-1, count, *leaf.shape[1:]).swapaxes(0, 1), batch)
    state, metrics = jax.lax.scan(
        lambda state, each: _update(schedule, loss, each[0], state, fixed, each[1]),
        state,
        (jax.random.split(key, count), batches),
    )
    return state, {name: values.mean() for name, values in metrics.items()}


@own_config
def descend(
    driver: Driver,
    name: str,
    schedule: Schedule,
    loss: Loss,
    model: Model,
    shared: Tree,
    data: Tree,
    updates_a_call: int = 1,
) -> Model:
    """Minimises `loss(key, model, shared, batch) -> (loss, metrics)` over `model.params`, as the stage `name`.

    `shared` is any pytree that the loss reads. `data` is a tuple of NumPy arrays, and a batch some rows of each.
    For a small model, several `updates_a_call` save the time that feeding each batch takes.
    """
    state = (
        model.params,
        first_moments(schedule.optimiser(), model.params),
        *[model.params] * bool(schedule.averaging),
    )
    stage = Stage(name, cached_partial(_update, schedule, loss), schedule.steps, schedule.batch)
    if updates_a_call > 1:
        update = cached_partial(_several_updates, schedule, loss, updates_a_call)
        stage = Stage(
            name, update, -(-schedule.steps // updates_a_call), schedule.batch * updates_a_call, updates_a_call
        )
    params, _, *averages = driver.run(stage, state, (model.replace(params=None), shared), data)
    return model.replace(params=averages[0] if averages else params)
