"""`mnist_fast` beside a dense selector of GDFS's size, and with ten times the features."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

import rafa_jax as rafa
from experiments import _numpy_episodes, _scaling, _timing
from experiments._afa_recipes import MNIST_FAST

_BUDGET = 25
_DENSE_BATCH = 1024
_MATRIX = 2048


def _flops(params: Any) -> int:
    return sum(
        2 * leaf.size for path, leaf in jax.tree.leaves_with_path(params) if "kernel" in jax.tree_util.keystr(path)
    )


def beside_dense(rows: int, repeats: int) -> dict[str, float]:
    x = _scaling.random_problem((28, 28), rows, ()).train.x
    model = _scaling.untrained(MNIST_FAST.method, _scaling.random_problem((28, 28), 256, MNIST_FAST.budgets))
    agent: Any = model.agent
    selector, predictor = (_numpy_episodes.dense_layers(1568, 512, 512, outputs) for outputs in (784, 10))
    batches = np.array_split(x / np.float32(255), -(-rows // _DENSE_BATCH))
    matrix = np.ones((_MATRIX, _MATRIX), np.float32)
    calls: dict[str, Callable[[], Any]] = {
        "fast": functools.partial(model.acquire, x, _BUDGET, detect=False),
        "fast_detect": functools.partial(model.acquire, x, _BUDGET),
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
    problem = _scaling.random_problem((28, 28 * stretch), 256, MNIST_FAST.budgets)
    recorder = _scaling.Recorder()
    model = _scaling.untrained(MNIST_FAST.method.updated({"mixture.restarts": 1}), problem, recorder)
    x = np.tile(problem.train.x, (8, 1))
    stage, state, shared, data = recorder.stages["distillation"]
    key, step, batch = recorder.feed(stage, 0, data)
    episodes = jax.vmap(functools.partial(rafa.rollout, budget=_BUDGET), (None, None, 0))
    programs = {
        "acquire": jax.jit(episodes).lower(jax.random.key(0), model.agent, x[:256]),
        "distillation": recorder.compile(stage).lower(key, step, *recorder.devices.replicate((state, shared)), batch),
    }
    calls: dict[str, Callable[[], Any]] = {
        "acquire": functools.partial(model.acquire, x, _BUDGET),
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
