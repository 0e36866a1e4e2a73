"""`mnist_fast` beside a dense selector of GDFS's size, and with ten times the features."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

import rafa_jax as rafa
from experiments.afa.recipes import MNIST_FAST
from experiments.benchmark import numpy_episodes, scaling
from experiments.common.repeats import in_turn
from rafa_jax._src.core.types import Params
from rafa_jax._src.parts.compilation.policy import CompiledPolicy

_BUDGET = 25
_DENSE_BATCH = 1024
_MATRIX = 2048
_MNIST_ROWS = 57_000
_CONFIDENCE = 0.95


class Trained(NamedTuple):
    model: rafa.Model
    images: np.ndarray


def load(folder: str, data_dir: Path) -> Trained:
    return Trained(rafa.load(folder), rafa.datasets.load_images("mnist", data_dir).test)


def _flops(params: Params) -> int:
    return sum(
        2 * leaf.size for path, leaf in jax.tree.leaves_with_path(params) if "kernel" in jax.tree_util.keystr(path)
    )


def _method() -> rafa.methods.Compiled:
    return rafa.methods.Compiled().sized_for(scaling.random_problem((28, 28), _MNIST_ROWS, MNIST_FAST.budgets)).pinned()


def _untrained() -> rafa.Model:
    """Its tree is random and of the recipe's size, so that the look-ups miss the cache as a real one's do."""
    method = _method()
    model = scaling.untrained(method, scaling.random_problem((28, 28), 256, MNIST_FAST.budgets))
    policy = model.agent.policy
    assert isinstance(policy, CompiledPolicy)
    nodes = method.compilation.tree.nodes
    rng = np.random.default_rng(0)
    children = rng.integers(nodes, size=(nodes, policy.tree.children.shape[1]), dtype=np.int32)
    tree = policy.tree.replace(features=rng.integers(784, size=nodes, dtype=np.int32), children=children)
    return model.with_policy(policy.replace(tree=jax.device_put(tree)))


def beside_dense(rows: int, repeats: int, trained: Trained | None = None) -> dict[str, float]:
    model, x = trained or (_untrained(), scaling.random_problem((28, 28), rows, ()).train.x)
    x = np.resize(x, (rows, 784))
    agent: Any = model.agent
    selector, predictor = (numpy_episodes.dense_layers(1568, 512, 512, outputs) for outputs in (784, 10))
    batches = np.array_split(x / np.float32(255), -(-rows // _DENSE_BATCH))
    matrix = np.ones((_MATRIX, _MATRIX), np.float32)
    calls: dict[str, Callable[[], object]] = {
        "fast": functools.partial(model.acquire, x, _BUDGET, detect=False),
        "fast_detect": functools.partial(model.acquire, x, _BUDGET),
        "dense_numpy": lambda: [numpy_episodes.dense(selector, predictor, batch, _BUDGET) for batch in batches],
    }
    if trained:
        calls["fast_stopping"] = functools.partial(model.acquire, x, confidence=_CONFIDENCE, detect=False)
    seconds = in_turn({**calls, "product": lambda: matrix @ matrix}, repeats)
    peak = 2 * _MATRIX**3 / seconds["product"]
    passes = len(range(agent.policy.lead, _BUDGET, agent.policy.stride))
    ours = passes * _flops(agent.policy.params) + _flops(agent.surrogate.params)
    return {f"rows_per_second/{name}": rows / seconds[name] for name in calls} | {
        "ratio/fast_over_dense": seconds["dense_numpy"] / seconds["fast"],
        "ratio/fast_detect_over_dense": seconds["dense_numpy"] / seconds["fast_detect"],
        "gflops/matrix_product": peak / 1e9,
        "share_of_matrix_product_rate/fast": rows * ours / seconds["fast"] / peak,
    }


def _costs(stretch: int, repeats: int) -> dict[str, float]:
    """Bytes are the compiled programs'."""
    problem = scaling.random_problem((28, 28 * stretch), 256, MNIST_FAST.budgets)
    recorder = scaling.Recorder()
    model = scaling.untrained(_method(), problem, recorder)
    x = np.tile(problem.train.x, (8, 1))
    episodes = jax.vmap(functools.partial(rafa.rollout, budget=_BUDGET), (None, None, 0))
    programs: dict[str, scaling.Program] = {
        "acquire": jax.jit(episodes).lower(jax.random.key(0), model.agent, x[:256]).compile(),
        "distillation": recorder.program("compiled"),
    }
    calls: dict[str, Callable[[], object]] = {
        "acquire": functools.partial(model.acquire, x, _BUDGET),
        "distillation": recorder.updater("compiled"),
    }
    found = {f"time_{name}": seconds for name, seconds in in_turn(calls, repeats).items()}
    for name, program in programs.items():
        memory = program.memory_analysis()
        found[f"memory_{name}"] = memory.argument_size_in_bytes + memory.temp_size_in_bytes
    return found


def with_ten_times_the_features(repeats: int) -> dict[str, float]:
    narrow = _costs(1, repeats)
    wide = _costs(10, repeats)
    return {f"ratio_at_7840_features/{name}": wide[name] / narrow[name] for name in narrow}
