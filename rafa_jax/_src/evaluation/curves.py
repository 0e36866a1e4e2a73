"""The measures that a curve holds at each budget."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core import episode, money
from rafa_jax._src.core.batch import Outcome
from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.sharding import Devices
from rafa_jax._src.core.types import Array, Batch, Rows, as_values
from rafa_jax._src.detector.combined import PARTS
from rafa_jax._src.evaluation import metrics
from rafa_jax._src.surrogates.fit_weights import predict

Curve = dict[str, Any]


def rate(name: str, hits: np.ndarray) -> dict[str, Any]:
    if not len(hits):
        return {name: None, f"{name}_interval": None}
    return {name: float(hits.mean()), f"{name}_interval": metrics.rate_interval(hits.sum(), len(hits))}


def mean(name: str, values: np.ndarray) -> dict[str, Any]:
    return {name: float(values.mean()), f"{name}_interval": metrics.mean_interval(values)}


def measure(
    agent: Agent,
    rows: Rows,
    outcomes: Sequence[Outcome],
    alarms: Sequence[np.ndarray | None],
    strangers: Mapping[str, Sequence[Outcome]],
) -> Curve:
    """Each measure as a list over the budgets. The first set of `strangers` also gives the plain `auroc`."""
    steady = _near_constant(agent, rows.x)
    points = []
    for i, (outcome, alarm) in enumerate(zip(outcomes, alarms, strict=True)):
        bought = outcome.order[outcome.order >= 0]
        point = _quality(agent, outcome, rows) | {"near_constant_share": steady[bought].mean() if bought.size else 0.0}
        for position, (name, unusual) in enumerate(strangers.items()):
            found = _detection(outcome, unusual[i])
            point |= (found if position == 0 else {}) | {f"{key}/{name}": value for key, value in found.items()}
        points.append(point | ({} if alarm is None else {"false_alarms": alarm.mean()}))
    return {key: [point[key] for point in points] for key in points[0]}


def _quality(agent: Agent, outcome: Outcome, rows: Rows) -> dict[str, Any]:
    found = {"spent": outcome.spent.mean() * agent.prices.unit}
    if agent.reconstructs:
        errors = np.ma.masked_invalid(outcome.reconstruction - np.asarray(as_values(rows.x))) ** 2
        return found | mean("mse", errors.mean(1).compressed())
    if agent.error_cost is not None:
        mistakes = np.asarray(agent.error_cost, float)[rows.y, outcome.prediction]
        found |= mean("total_cost", (outcome.spent + mistakes) * agent.prices.unit)
    return found | rate("accuracy", outcome.prediction == rows.y)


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


def buying_everything(devices: Devices, agent: Agent, rows: Rows) -> Curve:
    """One prediction from all that can be had; an episode would reach the same, a step for each feature later."""
    prices = agent.prices
    x = np.array(as_values(rows.x))
    columns = np.asarray(prices.columns)
    requires = np.asarray(prices.requires)
    had = (~np.isnan(x[:, columns]) & (columns >= 0)).any(-1)
    for _ in range(prices.depth):
        had &= (had[:, requires] | (requires < 0)).all(-1)
    x[:, columns[columns >= 0]] = np.where(had[:, np.nonzero(columns >= 0)[0]], x[:, columns[columns >= 0]], np.nan)
    bills = had @ np.asarray(prices.cost) + (had @ np.asarray(prices.charges)) @ np.asarray(prices.fee)
    right = np.asarray(episode.answer(agent, jnp.asarray(predict(devices, agent.surrogate, x)))) == rows.y
    point = {"budget": money.one_in_currency(prices.total, prices.unit), "spent": float(bills.mean() * prices.unit)}
    return {key: [value] for key, value in (point | rate("accuracy", right)).items()}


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
    return {
        "area": float(areas.mean()),
        "area_interval": metrics.mean_interval(areas),
        "final_error": float(errors[:, -1].mean()),
        "anytime_error": np.mean([np.interp(grid, *row) for row in zip(spent, errors, strict=True)], 0).tolist(),
        "purchases_by_step": [
            (np.bincount(step + 1, minlength=agent.prices.features + 1)[1:] / len(step)).tolist() for step in order.T
        ],
    }
