"""The one evaluator: any agent's quality at each budget."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import numpy as np

from rafa_jax._src.core import episode
from rafa_jax._src.core.batch import Outcome, run_episodes
from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.sharding import Devices
from rafa_jax._src.core.types import Array, Tree, as_values
from rafa_jax._src.detector.combined import PARTS, conformal_threshold
from rafa_jax._src.evaluation import metrics

Curve = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Trial:
    """Encoded rows to score on. The first OOD set gives `auroc`; `calibration` rows set the alarm threshold."""

    x: np.ndarray
    y: np.ndarray
    ood: Mapping[str, np.ndarray] = dataclasses.field(default_factory=dict)
    calibration: np.ndarray | None = None
    false_alarm_rate: float = 0.05


def evaluate(
    devices: Devices, agent: Agent, trial: Trial, budgets: Sequence[float], seeds: Sequence[int] = (0,)
) -> Curve:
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
    found: dict[str, Any]
    if agent.reconstructs:
        errors = ((outcome.reconstruction - np.asarray(as_values(trial.x))) ** 2).mean(1)  # type: ignore[arg-type]
        found = {"mse": errors.mean(), "mse_interval": metrics.mean_interval(errors)}
    else:
        right = outcome.prediction == trial.y
        found = {"accuracy": right.mean(), "accuracy_interval": metrics.rate_interval(right.sum(), len(right))}
    bought = outcome.order[outcome.order >= 0]
    return found | {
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
    parts = {
        f"auroc_{name}": metrics.auroc(usual.ood_parts[:, i], unusual.ood_parts[:, i]) for i, name in enumerate(PARTS)
    }
    found = {"auroc": area, "auroc_interval": interval, "auroc_msma_interval": parts["auroc_msma"][1]}
    return found | {name: part[0] for name, part in parts.items()}


def _paths(shared: Tree, chunk: Tree) -> tuple[Array, Array, Array]:
    agent, units, seed = shared

    def one(x: Array, row: Array) -> tuple[Array, Array, Array]:
        key = jax.random.fold_in(jax.random.key(seed), row)
        state = episode.start(agent, units, agent.horizon)
        trajectory = episode.play(key, agent, state, x, agent.horizon)
        return episode.answer(agent, trajectory.log_probs), trajectory.spent, trajectory.order

    return jax.vmap(one)(*chunk)


def anytime_error(devices: Devices, agent: Agent, trial: Trial, budget: float, seeds: Sequence[int] = (0,)) -> Curve:
    """The budget paper's measures, along whole episodes at `budget`, which the agent's horizon must cover."""
    units = agent.prices.units(budget)
    rows = trial.x, np.arange(len(trial.x), dtype=np.int32)
    runs = [devices.map_rows(_paths, (agent, np.int32(units), np.uint32(seed)), rows) for seed in seeds]
    answers, spent, order = (np.concatenate(parts) for parts in zip(*runs, strict=True))
    errors = answers != np.tile(trial.y, len(seeds))[:, None]
    areas = metrics.error_areas(errors, spent, budget / agent.prices.unit).reshape(len(seeds), -1).mean(0)
    grid = np.linspace(0, units, 53)
    return {
        "area": float(areas.mean()),
        "area_interval": metrics.mean_interval(areas),
        "final_error": float(errors[:, -1].mean()),
        "anytime_error": np.mean([np.interp(grid, *row) for row in zip(spent, errors, strict=True)], 0).tolist(),
        "purchases_by_step": [
            (np.bincount(step + 1, minlength=agent.prices.features + 1)[1:] / len(step)).tolist() for step in order.T
        ],
    }
