"""`mnist_fast` beside a dense selector of GDFS's size, and with ten times the features."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import numpy as np

from experiments import _numpy_episodes, _scaling, _timing
from experiments._afa_configs import MNIST_FAST
from rafa_jax._src.core.batch import Sweep, run_episodes
from rafa_jax._src.core.types import Tree
from rafa_jax._src.model.model import Model
from rafa_jax._src.model.rules import Rules

_BUDGET = 25
_DENSE_BATCH = 1024
_MATRIX = 2048


def _flops(params: Tree) -> int:
    return sum(
        2 * leaf.size for path, leaf in jax.tree.leaves_with_path(params) if "kernel" in jax.tree_util.keystr(path)
    )


def beside_dense(rows: int, repeats: int) -> dict[str, float]:
    task = _scaling.random_task(28, rows)
    x = task.train[0]
    small = _scaling.random_task(28, 256)
    agent: Tree = _scaling.untrained_agents(MNIST_FAST, small)["robust"]
    model = Model(agent, task.schema, task.classes, Rules(_BUDGET), calibration=x[:256])
    selector, predictor = (_numpy_episodes.dense_layers(1568, 512, 512, outputs) for outputs in (784, 10))
    batches = np.array_split(x / np.float32(255), -(-rows // _DENSE_BATCH))
    matrix = np.ones((_MATRIX, _MATRIX), np.float32)
    calls: dict[str, Callable[[], Tree]] = {
        "fast": functools.partial(model.acquire, x, detect=False),
        "fast_detect": functools.partial(model.acquire, x),
        "dense_numpy": lambda: [_numpy_episodes.dense(selector, predictor, batch, _BUDGET) for batch in batches],
    }
    seconds = _timing.in_turn({**calls, "product": lambda: matrix @ matrix}, repeats)
    peak = 2 * _MATRIX**3 / seconds["product"]
    ours = _BUDGET * _flops(agent.policy.params) + _flops(agent.surrogate.predictor.params)
    return {f"rows_per_second/{name}": rows / seconds[name] for name in calls} | {
        "ratio/fast_over_dense": seconds["dense_numpy"] / seconds["fast"],
        "ratio/fast_detect_over_dense": seconds["dense_numpy"] / seconds["fast_detect"],
        "gflops/matrix_product": peak / 1e9,
        "share_of_matrix_product_rate/fast": rows * ours / seconds["fast"] / peak,
    }


def _costs(stretch: int, repeats: int) -> dict[str, float]:
    """With one restart of the mixture, so that the wide case fits in memory. Bytes are the compiled programs'."""
    recipe = dataclasses.replace(MNIST_FAST, mixture=dataclasses.replace(MNIST_FAST.mixture, restarts=1))
    task = _scaling.random_task(28, 256, stretch)
    recorder = _scaling.Recorder()
    agent = _scaling.untrained_agents(recipe, task, recorder)["robust"]
    x = np.tile(task.train[0], (8, 1))
    stage, state, shared, data = recorder.stages["distillation"]
    key, step, batch = recorder.feed(stage, 0, data)
    sweep = (agent, np.array([_BUDGET], np.int32), np.uint32(0)), (x[:256], np.arange(256, dtype=np.int32))
    programs = {
        "acquire": jax.jit(Sweep(agent.horizon, True, False)).lower(*sweep),
        "distillation": recorder.compile(stage).lower(key, step, *recorder.devices.replicate((state, shared)), batch),
    }
    calls: dict[str, Callable[[], Tree]] = {
        "acquire": functools.partial(run_episodes, recorder.devices, agent, x, [_BUDGET]),
        "distillation": _timing.updater(recorder, stage, state, shared, data),
    }
    found = {f"time_{name}": seconds for name, seconds in _timing.in_turn(calls, repeats).items()}
    for name, program in programs.items():
        memory = program.compile().memory_analysis()
        found[f"memory_{name}"] = memory.argument_size_in_bytes + memory.temp_size_in_bytes
    return found


def with_ten_times_the_features(repeats: int) -> dict[str, float]:
    narrow = _costs(1, repeats)
    wide = _costs(10, repeats)
    return {f"ratio_at_7840_features/{name}": wide[name] / narrow[name] for name in narrow}
