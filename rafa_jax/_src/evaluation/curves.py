"""The measures that a curve holds at each budget."""

from collections.abc import Mapping, Sequence

import jax
import numpy as np

from rafa_jax._src.core import episode
from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.outcome import Outcome
from rafa_jax._src.core.sharding import Devices
from rafa_jax._src.core.types import Array, Batch, Rows, as_values
from rafa_jax._src.data.schema import Label
from rafa_jax._src.detector.combined import PARTS
from rafa_jax._src.evaluation import metrics
from rafa_jax._src.evaluation.metrics import Curve, Figures, as_curve, mean, rate
from rafa_jax._src.evaluation.trial import Scores, Trial


def measure(
    agent: Agent,
    trial: Trial,
    outcomes: Sequence[Outcome],
    alarms: Sequence[np.ndarray | None],
    strangers: Mapping[str, Sequence[Outcome]],
) -> Curve:
    """Each measure as a list over the budgets. The first set of `strangers` also gives the plain `auroc`."""
    steady = _near_constant(agent, trial.x)
    points = []
    for i, (outcome, alarm) in enumerate(zip(outcomes, alarms, strict=True)):
        bought = outcome.order[outcome.order >= 0]
        point = _point(agent, outcome, trial, i) | {
            "near_constant_share": steady[bought].mean() if bought.size else 0.0
        }
        for position, (name, unusual) in enumerate(strangers.items()):
            found = _detection(outcome, unusual[i])
            point |= (found if position == 0 else {}) | {f"{key}/{name}": value for key, value in found.items()}
        points.append(point | ({} if alarm is None else {"false_alarms": alarm.mean()}))
    return as_curve(points)


def _point(agent: Agent, outcome: Outcome, trial: Trial, point: int) -> Figures:
    if agent.reconstructs:
        errors = np.ma.masked_invalid(outcome.reconstruction - np.asarray(as_values(trial.x))) ** 2
        return {"spent": outcome.spent.mean() * agent.prices.unit} | mean("mse", errors.mean(1).compressed())
    scores = trial.scores(agent, outcome, point)
    found = quality(scores)
    if agent.bins is not None and agent.bins.stretch is not None:
        found |= scores.figures("coverage")
    return found


def quality(scores: Scores) -> Figures:
    """The mean bill, the total cost if errors have one, and the accuracy or the mean absolute error.

    If some answers are no class, also the share that is `referred`, and the `errors_among_the_rest`.
    Under rounds, also the `waits`.
    """
    found = scores.figures("spent")
    if scores.total_cost is not None:
        found |= scores.figures("total_cost")
    if scores.waits is not None:
        found |= scores.figures("waits")
    if scores.referred is not None:
        rest = scores.take(~scores.referred)
        found |= rate("referred", scores.referred, scores.groups)
        found |= rate("errors_among_the_rest", ~rest.quality, rest.groups)
    return found | scores.figures(scores.quality_name)


def by_class(scores: Scores, classes: Sequence[Label]) -> Figures:
    """`recall/<class>` for each class that has rows, and `class_auroc` if two do."""
    found: Figures = {}
    present = np.unique(scores.truth)
    for k in present:
        own = scores.take(scores.truth == k)
        found |= {f"{key}/{classes[k]}": value for key, value in rate("recall", own.quality, own.groups).items()}
    if len(present) > 1:
        found["class_auroc"], found["class_auroc_interval"] = metrics.class_auroc(
            scores.truth, np.exp(scores.log_probs)
        )
    return found


def _near_constant(agent: Agent, x: np.ndarray) -> np.ndarray:
    """Features whose every column holds one value in 99 % of rows, like an image's border."""
    sample = np.sort(x[:2000], axis=0)
    constant = (sample == sample[len(sample) // 2]).mean(0) >= 0.99
    columns = np.asarray(agent.prices.columns)
    return (constant[columns] | (columns < 0)).all(1)


def _detection(usual: Outcome, unusual: Outcome) -> Figures:
    area, interval = metrics.auroc(usual.ood_score, unusual.ood_score)
    parts = {
        f"auroc_{name}": metrics.auroc(usual.ood_parts[:, i], unusual.ood_parts[:, i]) for i, name in enumerate(PARTS)
    }
    found = {"auroc": area, "auroc_interval": interval, "auroc_msma_interval": parts["auroc_msma"][1]}
    return found | {name: part[0] for name, part in parts.items()}


def _paths(shared: tuple[Agent, Array, Array], chunk: Batch) -> tuple[Array, Array, Array]:
    agent, units, seed = shared

    def one(x: Array, row: Array) -> tuple[Array, Array, Array]:
        key = jax.random.fold_in(jax.random.key(seed), row)
        state = episode.start(agent, units, agent.horizon)
        trajectory = episode.play(key, agent, state, x, agent.horizon)
        return episode.answer(agent, trajectory.log_probs), trajectory.spent, trajectory.order

    return jax.vmap(one)(*chunk)


def anytime_error(devices: Devices, agent: Agent, rows: Rows, budget: float, seeds: Sequence[int]) -> Curve:
    """The budget paper's measures, along whole episodes at `budget`."""
    units = agent.prices.units(budget)
    agent = agent.replace(horizon=max(agent.horizon, agent.prices.most_purchases(units)))
    numbered = rows.x, np.arange(len(rows.x), dtype=np.int32)
    runs = [devices.map_rows(_paths, (agent, np.int32(units), np.uint32(seed)), numbered) for seed in seeds]
    answers, spent, order = (np.concatenate(parts) for parts in zip(*runs, strict=True))
    errors = answers != np.tile(rows.y, len(seeds))[:, None]
    areas = metrics.error_areas(errors, spent, budget / agent.prices.unit).reshape(len(seeds), -1).mean(0)
    grid = np.linspace(0, units, 53)
    return mean("area", areas, bounds=(0, 1)) | {
        "final_error": float(errors[:, -1].mean()),
        "anytime_error": np.mean([np.interp(grid, *row) for row in zip(spent, errors, strict=True)], 0).tolist(),
        "purchases_by_step": [
            (np.bincount(step + 1, minlength=agent.prices.features + 1)[1:] / len(step)).tolist() for step in order.T
        ],
    }
