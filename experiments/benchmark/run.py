"""The `benchmark` experiment. Speed does not depend on the weights, so most parts need no data and train nothing."""

import dataclasses
import functools
import os
import platform
import resource
import sys
from pathlib import Path
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

import rafa_jax as rafa
from experiments.afa.recipes import DIGITS, MNIST, Recipe, spelt_out
from experiments.benchmark import device, functions, numpy_episodes, peer, scaling, waiting
from experiments.benchmark.serving import ServingConfig, under_load
from experiments.common.repeats import timed
from experiments.common.runner import Experiment, Findings
from rafa_jax._src.support.settings import added
from rafa_jax.training import Count, Driver, Problem, Settings


@dataclasses.dataclass(frozen=True)
class BenchmarkConfig(Settings):
    """`recipe` sizes the networks for `training_rows` images of `side` pixels; each timing is the median of `repeats`.

    With `scaling`, each training update is compiled and read, and nothing is timed. `model` is the folder of a
    trained MNIST model, which then meets the dense selector on the test images, in place of an untrained one on noise.
    `against` is the folder of another checkout of the project, with which the `waits` are compared.
    """

    recipe: Recipe = MNIST
    side: Count = 28
    rows: Count = 1024
    training_rows: Count = 56_000
    repeats: Count = 5
    scaling: bool = False
    model: str = ""
    against: str = added("")
    parts: tuple[
        Literal["recipe", "budget", "live", "peer", "features", "functions", "serve", "waits", "device"], ...
    ] = (
        "recipe",
        "budget",
        "live",
        "peer",
    )
    serving: ServingConfig = ServingConfig()


CONFIGS = {
    "mnist": BenchmarkConfig(),
    "digits": BenchmarkConfig(
        DIGITS, side=8, rows=256, training_rows=1000, repeats=3, parts=("recipe", "budget", "live")
    ),
    "fast": BenchmarkConfig(parts=("peer",)),
    "features": BenchmarkConfig(parts=("features",), repeats=3),
    "functions": BenchmarkConfig(parts=("functions",), rows=10_000, repeats=2),
    "serve": BenchmarkConfig(parts=("serve",)),
    "waits": BenchmarkConfig(parts=("waits",), repeats=3),
    "device": BenchmarkConfig(parts=("device",), repeats=3),
    "scaling": BenchmarkConfig(scaling=True),
}


class _Inputs(NamedTuple):
    trained: peer.Trained | None
    thyroid: Path


def _load(config: BenchmarkConfig, data_dir: Path, _: int) -> _Inputs:
    thyroid = data_dir.resolve() / "thyroid"
    if "waits" in config.parts and not thyroid.is_dir():
        raise rafa.InputError(f"There is no folder {thyroid}; give the --data_dir that holds the thyroid table.")
    return _Inputs(peer.load(config.model, data_dir) if config.model else None, thyroid)


def _sized(config: BenchmarkConfig, _: object) -> BenchmarkConfig:
    problem = scaling.random_problem((config.side, config.side), config.training_rows, config.recipe.budgets)
    return dataclasses.replace(config, recipe=config.recipe.sized_for(problem))


def _recipe(config: BenchmarkConfig, problem: Problem) -> dict[str, float]:
    method = config.recipe.robust
    recorder = scaling.Recorder()
    robust = scaling.untrained(method.updated({"ppo.schedule.steps": 1}), problem, recorder)
    alone = {"surrogate": "mixture", "second_round": None, "actor.plays": True, "ppo.schedule.steps": 0}
    alone |= {"warm_start.residual": False, "stranger_prior": 0, "mixture.redundancy": 0}
    alone |= {f"actor.side_information.{name}": False for name in method.actor.side_information.fields()}
    actor = scaling.untrained(method.updated(alone | {"detector.weights": (0, 0, 0)}), problem)
    models = {"actor": actor, "robust": robust, "robust_detect": robust, "greedy": actor.with_policy(rafa.Greedy())}
    found = {"steps_per_second/actor_python_loop": problem.steps / _python_loop(actor, problem, 5 * config.repeats)}
    for name, model in models.items():
        run = functools.partial(model.acquire, problem.train.x, detect=name.endswith("detect"))
        found[f"compile_seconds/{name}"], seconds = timed(run, config.repeats)
        found[f"steps_per_second/{name}"] = config.rows * problem.steps / seconds
    if "ppo" in recorder.stages:
        found["compile_seconds/ppo"], seconds = timed(recorder.updater("ppo"), config.repeats)
        found["steps_per_second/ppo"] = method.ppo.schedule.batch * problem.steps / seconds
    return found


def _python_loop(model: rafa.Model, problem: Problem, repeats: int) -> float:
    """The seconds of one episode, with a call from Python for each step."""

    def whole() -> None:
        case = model.start()
        while (pixel := case.next_feature) is not None:
            case = case.observe(pixel, problem.train.x[0, pixel])

    return timed(whole, repeats)[1]


def _live_case(config: BenchmarkConfig) -> dict[str, float]:
    """A model from `fit` on a 20-column table; a step is `observe` and the next proposal."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(config.rows, 20))).add_prefix("test")
    model = rafa.fit(table, np.digitize(table.iloc[:, :4].sum(axis=1), [-1, 1]), budget=10)

    def whole() -> None:
        case = opened
        while (feature := case.next_feature) is not None:
            case = case.observe(feature, 0.3)

    opened = model.start()
    return {"milliseconds/live_step": 1000 * timed(whole, 10 * config.repeats)[1] / model.budget}


def _linear_paths(agent: rafa.Agent, x: jax.Array) -> tuple[jax.Array, jax.Array]:
    trajectories = jax.vmap(lambda row: rafa.rollout(jax.random.key(0), agent, row, 26, steps=agent.horizon))(x)
    return trajectories.order, trajectories.log_probs.argmax(-1)


def _budget_paper(config: BenchmarkConfig, driver: Driver) -> dict[str, float]:
    """A dynamic linear policy and a logistic classifier of ILSVRC-65's size, with an answer after every purchase."""
    rng = np.random.default_rng(0)
    size = 57
    budget = 26
    x = rng.random((8 * config.rows, size), np.float32)
    method = rafa.methods.Lspi(
        "logistic_mean", candidates=size, detector=rafa.methods.DetectorSettings(scores=None, weights=(0, 0, 0))
    )
    agent: Any = method.fit(scaling.random_problem((size, 1), 256, (budget,), size), scaling.Recorder()).agent
    parts = {"policy": agent.policy, "surrogate": agent.surrogate}
    for name, part in parts.items():
        agent = agent.replace(
            **{name: part.replace(weights=jnp.asarray(rng.normal(size=part.weights.shape), "float32"))}
        )
    compiled = functools.partial(driver.devices.map_rows, _linear_paths, agent, x, 512)
    plain = functools.partial(numpy_episodes.linear, agent, x[:200], budget)
    if (compiled()[0][:200] == plain()[0]).mean() < 0.98:
        raise AssertionError("The NumPy loop and the compiled episode buy different features.")
    fast = len(x) / timed(compiled, config.repeats)[1]
    slow = 200 / timed(plain, config.repeats)[1]
    return {
        "episodes_per_second/linear": fast,
        "episodes_per_second/linear_numpy_loop": slow,
        "ratio/linear_over_numpy": fast / slow,
    }


def _peak_megabytes() -> float:
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak / 2**20 if sys.platform == "darwin" else peak / 2**10


def _run(config: BenchmarkConfig, inputs: _Inputs, driver: Driver) -> Findings:
    jax.config.update("jax_enable_compilation_cache", False)  # A cache would hide the compile times.
    problem = scaling.random_problem((config.side, config.side), config.rows, config.recipe.budgets)
    machine = {
        "devices": [d.device_kind for d in jax.devices()],
        "cores": os.cpu_count(),
        "system": platform.machine(),
        "jax": jax.__version__,
    }
    if config.scaling:
        stages = scaling.read_updates(config.recipe.robust, problem)
        rows = [
            [name, s["batch"], f"{s['bytes_exchanged'] / 1e6:.2f}", f"{s['flops'] / 1e9:.2f}"]
            for name, s in stages.items()
        ]
        table: list[list] = [["update", "batch", "MB exchanged", "GFLOP a device"], *rows]
        return Findings({"machine": machine, "updates": stages}, table)
    parts = {
        "recipe": lambda: _recipe(config, problem),
        "budget": lambda: _budget_paper(config, driver),
        "live": lambda: _live_case(config),
        "peer": lambda: peer.beside_dense(8 * config.rows, config.repeats, inputs.trained),
        "features": lambda: peer.with_ten_times_the_features(config.repeats),
        "functions": lambda: functions.own_time(config.rows, config.repeats, driver.workdir),
        "waits": lambda: waiting.waits(inputs.thyroid, config.against, config.repeats),
        "device": lambda: device.throughput(config.recipe.method, problem, config.repeats),
        "serve": lambda: under_load(config.serving, driver.seed),
    }
    found = {name: value for part in config.parts for name, value in parts[part]().items()}
    found["megabytes/peak"] = _peak_megabytes()
    table = [
        ["measure", "value"],
        *([name, f"{value:,.3g}" if value < 100 else f"{value:,.0f}"] for name, value in sorted(found.items())),
    ]
    return Findings({"machine": machine, "benchmark": found}, table, note=str(machine))


EXPERIMENT = Experiment(
    "benchmark",
    "Speed, memory and communication of the compiled path.",
    CONFIGS,
    _load,
    _run,
    spelt_out,
    sized=_sized,
)
