"""The `benchmark` experiment. Speed does not depend on the weights, so it needs no data and trains almost nothing."""

import dataclasses
import functools
import os
import platform
import resource
import sys
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd

from experiments import _afa_configs, _numpy_episodes, _peer_benchmark, _scaling
from experiments._afa_configs import AfaConfig
from experiments._runner import Experiment, Findings
from experiments._tasks import Task
from experiments._timing import timed, updater
from rafa_jax._src.core import episode
from rafa_jax._src.core.batch import run_episodes
from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.prices import make_prices
from rafa_jax._src.core.types import Tree
from rafa_jax._src.driver.driver import Driver
from rafa_jax._src.driver.sources import Episodes
from rafa_jax._src.evaluation import page
from rafa_jax._src.fit import fit
from rafa_jax._src.policies.linear import LinearPolicy
from rafa_jax._src.surrogates.classic import Imputer
from rafa_jax._src.surrogates.fit_classic import untrained_logistic
from rafa_jax._src.training.ppo import ppo_stage


@dataclasses.dataclass(frozen=True)
class BenchmarkConfig:
    """`recipe` sizes the networks for images of `side` pixels; each timing is the median of `repeats`.

    With `scaling`, each training update is compiled and read, and nothing is timed.
    """

    recipe: AfaConfig = _afa_configs.MNIST
    side: int = 28
    rows: int = 1024
    repeats: int = 5
    scaling: bool = False
    parts: tuple[Literal["recipe", "budget", "live", "peer", "features"], ...] = ("recipe", "budget", "live", "peer")


CONFIGS = {
    "mnist": BenchmarkConfig(),
    "digits": BenchmarkConfig(_afa_configs.DIGITS, side=8, rows=256, repeats=3, parts=("recipe", "budget", "live")),
    "fast": BenchmarkConfig(parts=("peer",)),
    "features": BenchmarkConfig(parts=("features",), repeats=3),
    "scaling": BenchmarkConfig(scaling=True),
}


def _acquisition(config: BenchmarkConfig, driver: Driver, agents: dict[str, Agent], x: np.ndarray) -> dict[str, float]:
    found = {}
    for name, agent in agents.items():
        run = functools.partial(run_episodes, driver.devices, agent, x, [agent.horizon], detect=name.endswith("detect"))
        found[f"compile_seconds/{name}"], seconds = timed(run, config.repeats)
        found[f"steps_per_second/{name}"] = len(x) * agent.horizon / seconds
    agent = agents["actor"]
    step = jax.jit(episode.step)

    def from_python() -> Tree:
        state = first
        key = jax.random.key(0)
        row = jnp.asarray(x[0])
        for _ in range(agent.horizon):
            state, _ = step(key, agent, state, row)
        return state

    first = episode.start(agent, agent.horizon, agent.horizon)
    return found | {"steps_per_second/actor_python_loop": agent.horizon / timed(from_python, 5 * config.repeats)[1]}


def _ppo(config: BenchmarkConfig, driver: Driver, agent: Agent, data: Tree) -> dict[str, float]:
    episodes = Episodes(agent, jnp.array([agent.horizon]), agent.horizon)
    stage, state, shared = ppo_stage("ppo", driver.key("ppo"), config.recipe.ppo, config.recipe.reward, episodes)
    compiling, seconds = timed(updater(driver, stage, state, shared, data), config.repeats)
    return {"compile_seconds/ppo": compiling, "steps_per_second/ppo": stage.batch * agent.horizon / seconds}


def _recipe(config: BenchmarkConfig, driver: Driver, task: Task) -> dict[str, float]:
    found = _scaling.untrained_agents(config.recipe, task)
    robust = found["robust"]
    agents = {"actor": found["explorer"], "robust": robust, "robust_detect": robust, "greedy": found["greedy"]}
    return _acquisition(config, driver, agents, task.train[0]) | _ppo(config, driver, robust, task.train)


def _live_case(config: BenchmarkConfig) -> dict[str, float]:
    """A model from `fit` on a 20-column table; a step is `observe` and the next proposal."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(config.rows, 20))).add_prefix("test")
    model = fit(table, np.digitize(table.iloc[:, :4].sum(axis=1), [-1, 1]), budget=10)

    def whole() -> None:
        case = opened
        while (feature := case.next_feature) is not None:
            case = case.observe(feature, 0.3)

    opened = model.start()
    return {"milliseconds/live_step": 1000 * timed(whole, 10 * config.repeats)[1] / model.budget}


def _linear_paths(agent: Agent, x: jax.Array) -> Tree:
    trajectories = jax.vmap(lambda row: episode.rollout(jax.random.key(0), agent, row, 26, steps=agent.horizon))(x)
    return trajectories.order, trajectories.log_probs.argmax(-1)


def _budget_paper(config: BenchmarkConfig, driver: Driver) -> dict[str, float]:
    """A dynamic linear policy and a logistic classifier of ILSVRC-65's size, with an answer after every purchase."""
    rng = np.random.default_rng(0)
    size = 57
    budget = 26
    prices = make_prices([1] * size)
    x = rng.random((8 * config.rows, size), np.float32)
    policy = LinearPolicy(jnp.asarray(rng.normal(size=(size, 2 * size + 2)), jnp.float32), jnp.asarray(budget), True)
    classifier = untrained_logistic(Imputer(jnp.asarray(x.mean(0))), prices, size)
    classifier = classifier.replace(weights=jnp.asarray(rng.normal(size=classifier.weights.shape), jnp.float32))
    agent = Agent(prices, classifier, policy, jnp.zeros(size), budget)
    compiled = functools.partial(driver.devices.map_rows, _linear_paths, agent, x, 512)
    plain = functools.partial(_numpy_episodes.linear, agent, x[:200], budget)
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


def _run(config: BenchmarkConfig, data: None, driver: Driver) -> Findings:
    jax.config.update("jax_enable_compilation_cache", False)  # A cache would hide the compile times.
    task = _scaling.random_task(config.side, config.rows)
    machine = {
        "devices": [d.device_kind for d in jax.devices()],
        "cores": os.cpu_count(),
        "system": platform.machine(),
        "jax": jax.__version__,
    }
    if config.scaling:
        stages = _scaling.read_updates(config.recipe, task)
        rows = [
            [name, s["batch"], f"{s['bytes_exchanged'] / 1e6:.2f}", f"{s['flops'] / 1e9:.2f}"]
            for name, s in stages.items()
        ]
        table: list[list[Any]] = [["update", "batch", "MB exchanged", "GFLOP a device"], *rows]
        return Findings({"machine": machine, "updates": stages}, table, lambda: [page.table(table)])
    parts = {
        "recipe": lambda: _recipe(config, driver, task),
        "budget": lambda: _budget_paper(config, driver),
        "live": lambda: _live_case(config),
        "peer": lambda: _peer_benchmark.beside_dense(8 * config.rows, config.repeats),
        "features": lambda: _peer_benchmark.with_ten_times_the_features(config.repeats),
    }
    found = {name: value for part in config.parts for name, value in parts[part]().items()}
    found["megabytes/peak"] = _peak_megabytes()
    table = [
        ["measure", "value"],
        *([name, f"{value:,.2f}" if value < 100 else f"{value:,.0f}"] for name, value in sorted(found.items())),
    ]
    return Findings(
        {"machine": machine, "benchmark": found}, table, lambda: [page.paragraph(str(machine)), page.table(table)]
    )


EXPERIMENT = Experiment(
    "benchmark", "Speed, memory and communication of the compiled path.", CONFIGS, lambda *_: None, _run
)
