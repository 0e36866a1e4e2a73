"""Runs one update of every stage on one device and on all, and prints the largest differences."""

import json

import jax
import jax.numpy as jnp
import numpy as np
from experiments._afa_training import Pipeline

from experiments import _afa, _air, _budget, _scaling
from rafa_jax._src.core.sharding import Devices, to_host
from rafa_jax._src.detector.whole_images import WholeImageSettings, fit_whole_image_msma
from rafa_jax._src.driver.descent import Schedule
from rafa_jax._src.driver.driver import Driver
from rafa_jax._src.policies.baselines import RandomOrder
from rafa_jax._src.policies.wolpertinger import Wolpertinger
from rafa_jax._src.training.ddpg import DdpgSettings, fit_ddpg
from tests.helpers import jittered


def steadied(path, leaf):
    """Adam's first step is the gradient's sign, which is rounding noise where the gradient is 0."""
    return leaf + np.float32(1e-10) if ".nu" in jax.tree_util.keystr(path) else leaf


def record_stages():
    recorder, task, digits = _scaling.Recorder(), _scaling.random_task(8, 256), _afa.EXPERIMENT.config
    for config, rows in (
        (_air.DIGITS, task.unlabelled()),
        (digits("digits_eddi"), task),
        (digits("digits", ["surrogate=mlp"]), task),
    ):
        pipeline = Pipeline(config, rows, recorder)
        explorer = pipeline.teacher().replace(policy=RandomOrder())
        pipeline.surrogate([explorer])
    recorder.stages["imputation"] = recorder.stages["flow"]
    points = jnp.asarray(np.indices((8, 8)).reshape(2, -1).T / 3.5 - 1)
    policy = Wolpertinger.init(jax.random.key(0), task.layout, points, (16, 16), 4)
    episodes = pipeline.episodes(explorer.replace(policy=policy))
    fit_ddpg(recorder, "ddpg", DdpgSettings(buffer=2), config.reward, episodes, task.train, None)
    small = WholeImageSettings(Schedule(10, 16), width=8, blocks=1, rows=8)
    fit_whole_image_msma(recorder, "whole", small, task.train[0], task.shape, 0.5)
    del recorder.stages["density_whole"]
    _scaling.untrained_agents(digits("digits", ["augment.share=0.5", "warps_mixture=true"]), task, recorder)
    config = _budget.EXPERIMENT.config("orthants", ["train=800", "iteration.refit_steps=3"])
    _budget.train("dynamic_nonmyopic", "logistic_mean", config, _budget.load_task(config, None, 0), recorder)
    return recorder


def main():
    recorder = record_stages()
    differences = {}
    for name, (stage, state, shared, data) in recorder.stages.items():
        results, state = [], jax.tree.map_with_path(steadied, state)
        if name == "ppo":  # A critic of zeros has gradients of zero, which would compare equal whatever happened.
            state = (jittered(state[0], 0.02), state[1])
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
