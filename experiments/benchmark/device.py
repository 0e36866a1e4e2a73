"""Episodes and updates a second on any device, and the share of its peak that they reach."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np

import rafa_jax as rafa
from experiments.benchmark import scaling
from experiments.common.repeats import timed
from rafa_jax._src.core import episode, platform
from rafa_jax.training import Driver, Problem

_MATRIX = 2048
_UPDATES = 20


def peak_flops(repeats: int) -> float:
    """What a large matrix product reaches, at the precision of training."""
    side = _MATRIX * (1 if platform.tuning().is_host else 4)
    matrix = jnp.ones((side, side))
    product = jax.jit(functools.partial(jnp.matmul, precision=platform.tuning().training_precision))
    return 2 * side**3 / timed(lambda: product(matrix, matrix), repeats)[1]


def _episode_flops(agent: rafa.Agent, x: np.ndarray, steps: int) -> float:
    def step(agent: rafa.Agent, state: episode.State, row: jax.Array) -> episode.State:
        return episode.step(jax.random.key(0), agent, state, row)[0]

    state = jax.eval_shape(lambda: episode.start(agent, steps, steps))
    return steps * jax.jit(step).lower(agent, state, x[0]).compile().cost_analysis()["flops"]  # type: ignore[index]


def throughput(method: rafa.Method, problem: Problem, repeats: int) -> dict[str, float]:
    """XLA counts the arithmetic, and a loop's body only once, so an update's share is a lower bound."""
    peak = peak_flops(repeats)
    recorder = scaling.Recorder()
    model = scaling.untrained(method, problem, recorder)
    x = problem.train.x
    rate = len(x) / timed(functools.partial(model.acquire, x, detect=False), repeats)[1]
    found = {
        "gflops/peak": peak / 1e9,
        "episodes_per_second/acquire": rate,
        "share_of_peak/acquire": rate * _episode_flops(model.agent, x, problem.steps) / peak,
    }
    steps = _UPDATES * platform.tuning().updates_a_call ** 2
    for name, (stage, *inputs) in recorder.stages.items():
        run = functools.partial(Driver(0).run, dataclasses.replace(stage, steps=steps, validate=None), *inputs)
        rate = found[f"updates_per_second/{name}"] = steps / timed(run, 1)[1]
        found[f"share_of_peak/{name}"] = rate * recorder.program(name).cost_analysis()["flops"] / peak
    return found
