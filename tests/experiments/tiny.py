"""Overrides that shrink the default `afa` recipe to seconds, and runs that stop before they train.

`SHORT` suits any surrogate that trains.
"""

import dataclasses
import functools
from unittest import mock

from experiments.benchmark.scaling import random_problem
from experiments.common.tasks import Task

SHORT = [
    f"--set={assignment}"
    for assignment in (
        "budgets=3,6",
        "held_out_classes=0",
        "data.calibration=400",
        "method.mixture.steps=8",
        "method.surrogate.schedule.steps=150",
        "method.actor.widths=32",
        "method.warm_start.residual=false",
        "method.warm_start.schedule.steps=80",
        "method.warm_start.priming.steps=80",
        "method.ppo.schedule.steps=4",
        "method.ppo.schedule.batch=32",
        "method.detector.width=8",
        "method.detector.scores.steps=20",
        "method.detector.density.steps=10",
        "method.detector.rollouts=256",
    )
]
TINY = [*SHORT, "--set=method.surrogate.width=16"]


@functools.cache
def noise(side=28):
    problem = random_problem((side, side), 500, (4,))
    return Task(problem, problem.train)


def started(experiment, *arguments):
    """The exit status, 130 if it came to training, and the config that it would train. Its data are noise."""
    run = mock.Mock(side_effect=KeyboardInterrupt)
    experiment = dataclasses.replace(experiment, load=lambda *_: noise(), run=run)
    with mock.patch("experiments.common.runner.tune_process"):
        return experiment.execute(experiment.parse(arguments)), run.call_args and run.call_args.args[0]
