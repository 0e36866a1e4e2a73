"""One of two processes that play the scenes of `test_hosts.py`, each a tiny run, in one work folder."""

import argparse
import os
import signal
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import orbax.checkpoint

from experiments.common import hosts
from rafa_jax._src.support.errors import InputError, TrainingError
from rafa_jax._src.train.driver import Driver, Stage
from rafa_jax._src.train.work_folder import WorkFolder
from tests.train.bucket import standing_in
from tests.train.test_bucket import Recipe
from tests.train.test_driver import DATA, walk


def play(scene, workdir):
    """Most scenes go wrong in the second process alone."""
    second = jax.process_index() == 1

    def terminate(moment):
        if second and scene == moment:
            os.kill(os.getpid(), signal.SIGTERM)

    drawn = []

    def indices(rng, size):
        drawn.append(size)
        if len(drawn) == 6:
            terminate("sigterm_in_a_stage")
        return rng.integers(100, size=size)

    with Driver.together():
        if second and scene == "no_data":
            raise InputError("train.npz is missing.")
    folder = WorkFolder(workdir, {"data": int(second and scene == "other_data")})
    folder.resumed(Recipe(), ())
    with folder.claimed():
        driver = Driver(3, folder.path)
        driver.agree("their optional sets", ["svhn"] if second and scene == "optional_data" else [])
        terminate("sigterm_before_a_stage")
        first = {"position": np.zeros(500, "f"), "count": np.int32(0)}
        with mock.patch.object(orbax.checkpoint.Checkpointer, "save", autospec=True, side_effect=saving(scene)):
            state = driver.run(Stage("walk", walk, 10, 4, indices=indices), first, np.int32(-1), DATA)
        return f"{len(drawn)} steps to {driver.cached('end', lambda: float(state['position'][0])):.4f}"


def saving(scene):
    return OSError(28, "No space left on device") if scene == "full_disk" else orbax.checkpoint.Checkpointer.save


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("root", type=Path)
    parser.add_argument("scenes", nargs="+")
    parser.add_argument("--own_program", action="store_true")
    hosts.add_flags(parser)
    flags = parser.parse_args()
    if flags.own_program:
        jax.distributed.initialize(
            flags.coordinator,
            flags.num_processes,
            flags.process_id,
            cluster_detection_method="deactivate",
            coordinator_bind_address=flags.coordinator,
        )
    else:
        hosts.join_hosts(flags)
    with standing_in(flags.root / "bucket"):
        for scene in flags.scenes:
            try:
                outcome = play(scene, "gs://stand-in/run" if flags.own_program else flags.root / "run")
            except (InputError, TrainingError) as error:
                outcome = f"{type(error).__name__}: {error}"
            with (flags.root / f"host{flags.process_id}.txt").open("a") as file:
                print(outcome, file=file)


if __name__ == "__main__":
    main()
