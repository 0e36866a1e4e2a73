import jax
import numpy as np

import rafa_jax as rafa
from rafa_jax._src.core.sharding import Devices
from rafa_jax._src.train.driver import Driver


class Teacher(rafa.Method):
    """The quickest method: a mixture, and greedy purchases."""

    def train(self, problem, driver):
        return rafa.training.fit_teacher(problem, driver)


def driver(seed=0, workdir=None, **options):
    return Driver(seed, workdir, devices=Devices.local(), **options)


def jittered(params, scale, seed=0):
    """Fresh networks start near the identity, where many faults would not show."""
    rng = np.random.default_rng(seed)
    return jax.tree.map(lambda leaf: (np.asarray(leaf) + scale * rng.normal(size=leaf.shape)).astype("f"), params)
