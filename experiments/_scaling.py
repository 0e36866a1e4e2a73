"""Looks at a recipe's training updates without running them."""

import dataclasses
import math
import re
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from experiments._afa_configs import AfaConfig
from experiments._afa_training import Pipeline
from experiments._tasks import Task
from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.prices import make_prices
from rafa_jax._src.core.types import Layout, Tree
from rafa_jax._src.detector.fit import unscaled_detector
from rafa_jax._src.driver.driver import Driver, Stage
from rafa_jax._src.policies import grouping
from rafa_jax._src.schemas.base import ImageSchema
from rafa_jax._src.training.ppo import ppo_stage

_COLLECTIVE = re.compile(r"= (.*?) (?:all-reduce|all-gather|all-to-all|reduce-scatter|collective-permute)(?:-done)?\(")
_ARRAY = re.compile(r"[a-z]+(\d*)\[([\d,]*)\]")


class Recorder(Driver):
    """Keeps each stage with its inputs, and hands back the state untrained."""

    def __init__(self) -> None:
        super().__init__(0)
        self.stages: dict[str, tuple[Stage, Tree, Tree, Tree]] = {}

    def run(self, stage: Stage, state: Tree, shared: Tree, data: Tree) -> Tree:
        if not stage.name.startswith("priming"):  # Distillation again.
            self.stages[stage.name] = (stage, state, shared, data)
        return jax.tree.map(jnp.asarray, state)


def random_task(side: int, rows: int, stretch: int = 1) -> Task:
    rng = np.random.default_rng(0)
    pixels = side * side * stretch
    data = rng.integers(256, size=(rows, pixels), dtype=np.uint8), (np.arange(rows) % 10).astype(np.int32)
    schema = ImageSchema((side, side * stretch, 1))
    prices = make_prices([1] * pixels)
    return Task(schema, Layout(pixels, pixels=True), prices, list(range(10)), data, data, data[0], data, {})


def untrained_agents(recipe: AfaConfig, task: Task, recorder: Recorder | None = None) -> dict[str, Agent]:
    """Agents of the recipe's sizes. On the way, `recorder` sees one stage of each kind."""
    recorder = recorder or Recorder()
    pipeline = Pipeline(
        dataclasses.replace(recipe, detector=dataclasses.replace(recipe.detector, rollouts=256)), task, recorder
    )
    teacher = pipeline.teacher()
    members = grouping.group_by_score(np.zeros(task.prices.features), recipe.actor.groups)
    actor = pipeline.actors(teacher, members)["robust"]
    explorer = teacher.replace(policy=actor)
    student = teacher.replace(
        surrogate=pipeline.surrogate([explorer]), policy=actor.with_side_information(recipe.actor.senses)
    )
    msma = pipeline.msma("norms", explorer, pipeline.score_model([explorer]))
    student = student.replace(detector=unscaled_detector(recipe.detector.weights, msma))
    recorder.run(
        *ppo_stage("ppo", recorder.key("ppo"), recipe.ppo, recipe.reward, pipeline.episodes(student)), task.train
    )
    return {"robust": student, "explorer": explorer, "greedy": teacher}


def bytes_exchanged(program: str) -> int:
    """The size of the results of a compiled program's collectives; one inside a loop counts once."""
    arrays = (array for result in _COLLECTIVE.findall(program) for array in _ARRAY.findall(result))
    return sum(int(bits or 8) // 8 * math.prod(int(n) for n in shape.split(",") if n) for bits, shape in arrays)


def read_updates(recipe: AfaConfig, task: Task) -> dict[str, dict[str, Any]]:
    recorder = Recorder()
    found = {}
    untrained_agents(recipe, task, recorder)
    for name, (stage, state, shared, data) in recorder.stages.items():
        key, step, batch = recorder.feed(stage, 0, data)
        program = (
            recorder.compile(stage).lower(key, step, *recorder.devices.replicate((state, shared)), batch).compile()
        )
        found[name] = {
            "batch": stage.batch,
            "bytes_exchanged": bytes_exchanged(program.as_text()),
            "flops": program.cost_analysis()["flops"],
        }
    return found
