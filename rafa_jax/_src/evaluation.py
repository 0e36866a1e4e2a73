"""The one evaluator: any agent's quality at each budget."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rafa_jax._src import metrics
from rafa_jax._src.batch import Outcome, run_episodes
from rafa_jax._src.detector.combined import PARTS, conformal_threshold
from rafa_jax._src.episode import Agent
from rafa_jax._src.sharding import Devices

Curve = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Trial:
    """Encoded rows to score on. The first OOD set gives `auroc`; `calibration` rows set the alarm threshold."""

    x: np.ndarray
    y: np.ndarray
    ood: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    calibration: np.ndarray | None = None
    false_alarm_rate: float = 0.05


def evaluate(devices: Devices, agent: Agent, trial: Trial, budgets: Sequence[float], seeds: Sequence[int] = (0,)) -> Curve:
    """Each measure as a list over `budgets`, averaged over `seeds`, which matter only to a policy that samples."""
    units = [agent.prices.units(budget) for budget in budgets]
    detect = agent.detector is not None and bool(trial.ood)

    def one(seed: int) -> Curve:
        def run(x: np.ndarray) -> list[Outcome]:
            return run_episodes(devices, agent, x, units, detect=detect, seed=seed)

        outcomes = run(trial.x)
        points = [_quality(agent, outcome, trial) for outcome in outcomes]
        for position, (name, rows) in enumerate(trial.ood.items() if detect else ()):
            for point, usual, unusual in zip(points, outcomes, run(rows), strict=True):
                found = _detection(usual, unusual)
                point.update(found if position == 0 else {})
                point.update({f"{key}/{name}": value for key, value in found.items()})
        if detect and trial.calibration is not None:
            for point, usual, held_out in zip(points, outcomes, run(trial.calibration), strict=True):
                threshold = conformal_threshold(held_out.ood_score, trial.false_alarm_rate)
                point["false_alarms"] = ((usual.count > 0) & (usual.ood_score > threshold)).mean()
        return {key: [point[key] for point in points] for key in points[0]}

    runs = [one(seed) for seed in seeds]
    return {"budget": list(budgets)} | {key: np.mean([run[key] for run in runs], 0).tolist() for key in runs[0]}


def _quality(agent: Agent, outcome: Outcome, trial: Trial) -> dict[str, Any]:
    right, bought = outcome.prediction == trial.y, outcome.order[outcome.order >= 0]
    return {
        "accuracy": right.mean(),
        "accuracy_interval": metrics.rate_interval(right.sum(), len(right)),
        "spent": outcome.spent.mean() * agent.prices.unit,
        "near_constant_share": _near_constant(agent, trial.x)[bought].mean() if bought.size else 0.0,
    }


def _near_constant(agent: Agent, x: np.ndarray) -> np.ndarray:
    """Features whose every column holds one value in 99 % of rows, like an image's border."""
    sample = np.sort(x[:2000], axis=0)
    constant = (sample == sample[len(sample) // 2]).mean(0) >= 0.99
    columns = np.asarray(agent.prices.columns)
    return (constant[columns] | (columns < 0)).all(1)


def _detection(usual: Outcome, unusual: Outcome) -> dict[str, Any]:
    area, interval = metrics.auroc(usual.ood_score, unusual.ood_score)
    parts = {f"auroc_{name}": metrics.auroc(usual.ood_parts[:, i], unusual.ood_parts[:, i]) for i, name in enumerate(PARTS)}
    found = {"auroc": area, "auroc_interval": interval, "auroc_msma_interval": parts["auroc_msma"][1]}
    return found | {name: part[0] for name, part in parts.items()}
