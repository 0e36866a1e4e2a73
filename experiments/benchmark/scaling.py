"""Looks at a recipe's training updates without running them."""

import math
import re
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import rafa_jax as rafa
from rafa_jax._src.core.types import Tree
from rafa_jax._src.evaluation.metrics import Figures
from rafa_jax.training import Driver, ImageSchema, Problem, Rows, Stage

_COLLECTIVE = re.compile(r"= (.*?) (?:all-reduce|all-gather|all-to-all|reduce-scatter|collective-permute)(?:-done)?\(")
_ARRAY = re.compile(r"[a-z]+(\d*)\[([\d,]*)\]")
Program = Any  # A `jax.stages.Compiled`, whose analyses have no fixed form.


class Recorder(Driver):
    """Keeps one stage of each kind with its inputs, and hands back every state untrained."""

    def __init__(self) -> None:
        super().__init__(0)
        self.stages: dict[str, tuple[Stage, Tree, Tree, Tree]] = {}

    def run(self, stage: Stage, state: Tree, shared: Tree, data: Tree) -> Tree:
        if not stage.name.startswith(("priming", "second")):  # Distillation and the classifier again.
            self.stages.setdefault(stage.name.partition("_")[0], (stage, state, shared, data))
        return jax.tree.map(jnp.asarray, state)

    def cached(self, name: str, compute: Callable[[], Tree]) -> Tree:
        return {} if name.startswith("returns") else compute()

    def program(self, name: str) -> Program:
        """A stage's compiled update."""
        stage, state, shared, data = self.stages[name]
        key, step, batch = self.feed(stage, 0, data)
        return self.compile(stage).lower(key, step, *self.devices.replicate((state, shared)), batch).compile()

    def updater(self, name: str) -> Callable[[], Tree]:
        """A function that makes one more update of a stage."""
        stage, state, shared, data = self.stages[name]
        update = self.compile(stage)
        shared, state = self.devices.replicate((shared, jax.device_get(state)))

        def once() -> Tree:
            nonlocal state
            key, step, batch = self.feed(stage, 0, data)
            state, metrics = update(key, step, state, shared, batch)
            return metrics

        return once


def random_problem(shape: tuple[int, int], rows: int, budgets: tuple[int, ...], classes: int = 10) -> Problem:
    schema = ImageSchema((*shape, 1))
    x = np.random.default_rng(0).integers(256, size=(rows, math.prod(shape)), dtype=np.uint8)
    data = Rows(x, (np.arange(rows) % classes).astype(np.int32))
    return Problem(schema, schema.prices(), list(range(classes)), data, data, budgets)


def untrained(method: rafa.Method, problem: Problem, recorder: Recorder | None = None) -> rafa.Model:
    """A model of the method's sizes. On the way, `recorder` sees its stages."""
    cheap = {
        "baselines": (),
        "detector.rollouts": 256,
        "warm_start.draft": None,
        "actor.group_scores": [0] * problem.prices.features,
    }
    if isinstance(method, rafa.methods.Compiled):
        cheap = {"draft.schedule.steps": 0, "compilation.tree.nodes": 64, "compilation.tree.rows": 256}
    return method.updated(cheap).fit(problem, recorder or Recorder())


def bytes_exchanged(program: str) -> int:
    """The size of the results of a compiled program's collectives; one inside a loop counts once."""
    arrays = (array for result in _COLLECTIVE.findall(program) for array in _ARRAY.findall(result))
    return sum(int(bits or 8) // 8 * math.prod(int(n) for n in shape.split(",") if n) for bits, shape in arrays)


def read_updates(method: rafa.methods.Robust, problem: Problem) -> dict[str, Figures]:
    recorder = Recorder()
    found = {}
    untrained(method, problem, recorder)
    for name, (stage, *_) in recorder.stages.items():
        program = recorder.program(name)
        found[name] = {
            "batch": stage.batch,
            "bytes_exchanged": bytes_exchanged(program.as_text()),
            "flops": program.cost_analysis()["flops"],
        }
    return found
