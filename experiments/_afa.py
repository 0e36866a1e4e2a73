"""The `afa` experiment: train, score every policy, and report."""

import functools
from pathlib import Path
from typing import Any

import jax
import numpy as np

from experiments._afa_configs import CONFIGS, AfaConfig
from experiments._afa_training import Pipeline
from experiments._runner import Experiment, Findings
from experiments._tasks import Task, load_task
from rafa_jax._src.detector.combined import PARTS
from rafa_jax._src.episode import Agent, rollout
from rafa_jax._src.evaluation import Curve, Trial, evaluate
from rafa_jax._src.model import Model
from rafa_jax._src.report import figures, page
from rafa_jax._src.rules import Rules
from rafa_jax._src.schema import ImageSchema
from rafa_jax._src.training.driver import Driver
from rafa_jax._src.types import as_values

_RANDOM_REPEATS = 5
_EXAMPLES = 3
_MEASURES = ("accuracy", "auroc", "auroc_msma", "false_alarms")


def _load(config: AfaConfig, data_dir: Path, seed: int) -> Task:
    return load_task(config.data, data_dir, seed)


def _run(config: AfaConfig, task: Task, driver: Driver) -> Findings:
    agents, progress = Pipeline(config, task, driver).train()
    rate, curves = config.detector.false_alarm_rate, {}
    trial = Trial(*task.test, task.ood, task.calibration, rate)
    with driver.timed("evaluation"):
        for name, agent in agents.items():
            seeds = range(driver.seed, driver.seed + (_RANDOM_REPEATS if agent.policy.samples else 1))
            score = functools.partial(evaluate, driver.devices, agent, trial, config.budgets, seeds)
            curves[name] = driver.cached(f"evaluation_{name}", score)
    results = {
        "policies": curves,
        "ppo": progress,
        "detector_weights": dict(zip(PARTS, config.detector.weights, strict=True)),
        "ood_sets": list(task.ood),
        "not_run": list(task.not_run),
    }
    rules, info = Rules(float(config.budgets[-1])), {"surrogate": config.surrogate, "policy": "ppo"}
    model = Model(
        agents["robust"],
        task.schema,
        task.classes,
        rules,
        calibration=task.calibration,
        false_alarm_rate=rate,
        info=info,
    )
    table = _table(curves, config)
    return Findings(results, table, lambda: _report(config, task, agents["robust"], results, table), model)


def _table(curves: dict[str, Curve], config: AfaConfig) -> page.Rows:
    rows: list[list[object]] = [["% at budget", *config.budgets]]
    for measure in _MEASURES:
        rows += [
            [f"{measure}: {name}", *(f"{100 * v:.1f}" for v in c[measure])]
            for name, c in curves.items()
            if measure in c
        ]
    return rows


def _report(config: AfaConfig, task: Task, agent: Agent, results: dict[str, Any], table: page.Rows) -> list[str]:
    curves, bought = results["policies"], "features bought"
    parts = [
        page.paragraph(
            f"{len(task.test[1]):,} {config.data.report_on} rows of {config.data.name}. Bars are 95 % intervals. "
            f"The learned policies predict with the {config.surrogate}, the others with the mixture; "
            "random is the mean of five runs."
        ),
        page.figure(
            figures.curve_figure(curves, {"accuracy": "accuracy"}, bought), "Accuracy against budget (Figure 3)."
        ),
    ]
    for name, rows in task.ood.items():
        measures = {f"auroc/{name}": "AUROC, shipped score", f"auroc_msma/{name}": "AUROC, PO-MSMA alone"}
        caption = f"Detection of {len(rows):,} rows of {name} against budget (Figure 4)."
        parts.append(page.figure(figures.curve_figure(curves, measures, bought), caption))
    parts += [page.paragraph(f"Detection of {name} was not run: its files were missing.") for name in task.not_run]
    if isinstance(task.schema, ImageSchema):
        parts.append(_examples(config, task, task.schema, agent))
    weights = ", ".join(f"{name} {weight:g}" for name, weight in results["detector_weights"].items())
    returns = [
        [f"{name}, {when} PPO", f"{scores['return']:.3f}", f"{100 * scores['accuracy']:.1f}"]
        for name, both in results["ppo"].items()
        for when, scores in both.items()
    ]
    wasted = [[name, f"{100 * curve['near_constant_share'][-1]:.1f}"] for name, curve in curves.items()]
    return [
        *parts,
        page.heading("Figures"),
        page.paragraph(f"The shipped score weighs its standardised parts as follows: {weights}."),
        page.table(table),
        page.heading("What PPO added, on validation rows"),
        page.table([["policy", "return", "accuracy at the last budget, %"], *returns]),
        page.heading("Purchases of near-constant features"),
        page.table([["policy", "% of purchases"], *wasted]),
    ]


def _examples(config: AfaConfig, task: Task, schema: ImageSchema, agent: Agent) -> str:
    x = np.concatenate([task.test[0][:_EXAMPLES], *(rows[:1] for rows in task.ood.values())])
    labels = [*task.test[1][:_EXAMPLES], *[None] * len(task.ood)]
    play = jax.jit(
        jax.vmap(
            lambda agent, row: rollout(jax.random.key(0), agent, row, config.budgets[-1], steps=agent.horizon),
            (None, 0),
        )
    )
    episodes, steps = play(agent, x), [min(budget, agent.horizon) for budget in config.budgets]
    images = np.asarray(as_values(x)).reshape(-1, *schema.shape)  # type: ignore[arg-type]
    drawing = figures.episode_figure(images, np.asarray(episodes.order), np.exp(episodes.log_probs), steps, labels)
    caption = "The first test rows, then one of each OOD set: pixels bought in red, the true class in green (Figure 5)."
    return page.figure(drawing, caption)


EXPERIMENT = Experiment(
    "afa", "Classify from a few bought features, and detect unfamiliar inputs.", CONFIGS, _load, _run
)
