"""Runs one update of every stage on one device and on all, and prints the largest differences."""

import json

import jax
import numpy as np

from experiments import air
from experiments.ablation.whole_images import WholeImageSettings, fit_whole_image_msma
from experiments.afa import run as afa
from experiments.benchmark import scaling
from experiments.budget import run as budget
from experiments.common.tasks import Task
from rafa_jax._src.core.sharding import Devices, to_host
from rafa_jax._src.methods.wolpertinger.ddpg import DdpgSettings
from rafa_jax._src.train.descent import Schedule
from rafa_jax._src.train.driver import Driver
from rafa_jax.methods import MixtureOnly, Wolpertinger
from tests.helpers import jittered


def steadied(path, leaf):
    """Adam's first step is the gradient's sign, which is rounding noise where the gradient is 0."""
    return leaf + np.float32(1e-10) if ".nu" in jax.tree_util.keystr(path) else leaf


def record_stages():
    recorder, problem = scaling.Recorder(), scaling.random_problem((8, 8), 256, (2, 4))

    task = Task(problem, problem.train, {})

    def digits(name, *assignments):
        return afa.EXPERIMENT.config(name, assignments, task)[0].method

    bare = {"detector.scores.steps": 0, "detector.weights": (0, 0, 0), "ppo.schedule.steps": 0}
    scaling.untrained(digits("digits", "method.augment.share=0.5", "method.mixture.augmented=true"), problem, recorder)
    for method in (digits("digits_eddi"), digits("digits", "method.surrogate=mlp")):
        scaling.untrained(method.updated(bare), problem, recorder)
    other = scaling.Recorder()
    scaling.untrained(air.DIGITS.method.updated(bare), scaling.random_problem((8, 8), 256, (4,), classes=1), other)
    recorder.stages["imputation"] = other.stages["flow"]
    Wolpertinger(surrogate=MixtureOnly(), widths=(16, 16), ddpg=DdpgSettings(buffer=2)).fit(problem, recorder)
    small = WholeImageSettings(Schedule(10, 16), width=8, blocks=1, rows=8)
    other = scaling.Recorder()
    fit_whole_image_msma(other, "whole", small, problem.train.x, problem.image_shape, 0.5)
    recorder.stages["whole"] = other.stages["scores"]
    config, _ = budget.EXPERIMENT.config("orthants", ["train=800", "method.iteration.refit_steps=3"])
    budget.train("dynamic_nonmyopic", "logistic_mean", config, budget.load_task(config, None, 0), recorder)
    return recorder


def main():
    recorder = record_stages()
    differences = {}
    for name, (stage, state, shared, data) in recorder.stages.items():
        results, state = [], jax.tree.map_with_path(steadied, state)
        if name == "ppo":  # A critic of zeros has gradients of zero, which would compare equal whatever happened.
            state = state._replace(params=jittered(state.params, 0.02))
        for devices in (Devices.local(), Devices()):
            driver = Driver(0, devices=devices)
            key, step, batch = driver.feed(stage, 0, data)
            assert len(jax.tree.leaves(batch)[0].addressable_shards[0].data) * devices.count == stage.batch
            results.append(
                to_host(driver.compile(stage)(key, step, *devices.replicate((to_host(state), shared)), batch))
            )
        pairs = zip(*map(jax.tree.leaves, results), strict=True)
        differences[name] = max(float(np.linalg.norm(1.0 * a - b) / (np.linalg.norm(1.0 * a) + 1e-3)) for a, b in pairs)
    print(json.dumps({"devices": jax.device_count(), "differences": differences}))


if __name__ == "__main__":
    main()
