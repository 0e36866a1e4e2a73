"""The `afa` experiment: train, score every policy, and report."""

import functools
from pathlib import Path

from experiments import _afa_report
from experiments._afa_configs import CONFIGS, AfaConfig
from experiments._afa_training import Pipeline
from experiments._runner import Experiment, Findings
from experiments._tasks import Task, load_task
from rafa_jax._src.core.episode import Agent
from rafa_jax._src.detector.combined import PARTS
from rafa_jax._src.driver.driver import Driver
from rafa_jax._src.evaluation.curves import Curve, Trial, evaluate
from rafa_jax._src.model.model import Model
from rafa_jax._src.model.rules import Rules

_RANDOM_REPEATS = 5


def load(config: AfaConfig, data_dir: Path, seed: int) -> Task:
    task = load_task(config.data, data_dir, seed)
    if config.convolutional or config.knots or config.surrogate.startswith("resnet"):
        _ = task.shape  # Refuses a table before any training.
    return task


def scored(name: str, agent: Agent, config: AfaConfig, task: Task, driver: Driver) -> Curve:
    trial = Trial(*task.test, task.ood, task.calibration, config.detector.false_alarm_rate)
    seeds = range(driver.seed, driver.seed + (_RANDOM_REPEATS if agent.policy.samples else 1))
    with driver.timed("evaluation"):
        score = functools.partial(evaluate, driver.devices, agent, trial, config.budgets, seeds)
        return driver.cached(f"evaluation_{name}", score)


def findings(pipeline: Pipeline) -> Findings:
    config = pipeline.config
    task = pipeline.task
    agents, progress = pipeline.train()
    curves = {name: scored(name, agent, config, task, pipeline.driver) for name, agent in agents.items()}
    results = {
        "policies": curves,
        "ppo": progress,
        "detector_weights": dict(zip(PARTS, config.detector.weights, strict=True)),
        "ood_sets": list(task.ood),
        "not_run": list(task.not_run),
        "notes": list(task.notes),
    }
    model = Model(
        agents["robust"],
        task.schema,
        task.classes,
        Rules(float(config.budgets[-1])),
        calibration=task.calibration,
        false_alarm_rate=config.detector.false_alarm_rate,
        info={
            "surrogate": config.surrogate,
            "policy": "ppo" if progress else "distilled" if config.actor.plays else "greedy",
        },
    )
    report = functools.partial(_afa_report.report, config, task, agents["robust"], results)
    return Findings(results, _afa_report.table(curves, config.budgets), report, model)


def _run(config: AfaConfig, task: Task, driver: Driver) -> Findings:
    return findings(Pipeline(config, task, driver))


EXPERIMENT = Experiment(
    "afa", "Classify from a few bought features, and detect unfamiliar inputs.", CONFIGS, load, _run
)
