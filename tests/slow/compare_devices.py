"""Runs one update of every stage on one device and on all, and prints the largest differences."""

import json

import jax
import numpy as np

from experiments import _afa, _budget, _scaling
from rafa_jax._src.sharding import Devices, to_host
from rafa_jax._src.training.driver import Driver
from tests.helpers import jittered


def steadied(path, leaf):
    """Adam's first step is the gradient's sign, which is rounding noise where the gradient is 0."""
    return leaf + np.float32(1e-10) if ".nu" in jax.tree_util.keystr(path) else leaf


def main():
    recorder, task = _scaling.Recorder(), _scaling.random_task(8, 256)
    for surrogate in ("mlp", "flow"):
        _scaling.untrained_agents(
            _afa.EXPERIMENT.config("digits", [f"surrogate={surrogate}", "augment.share=0.5"]), task, recorder
        )
    config = _budget.EXPERIMENT.config("orthants", ["train=800", "iteration.refit_steps=3"])
    _budget.train("dynamic_nonmyopic", "logistic_mean", config, _budget.load_task(config, None, 0), recorder)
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
