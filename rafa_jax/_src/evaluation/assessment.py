"""A model's quality on labelled rows, against money and beside its baselines."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core import money
from rafa_jax._src.core.episode import Agent, answer
from rafa_jax._src.evaluation import metrics
from rafa_jax._src.evaluation.curves import Trial, evaluate
from rafa_jax._src.model.model import Model, Result
from rafa_jax._src.support.errors import InputError
from rafa_jax._src.surrogates.fit_weights import predict
from rafa_jax._src.tables.preparation import labelled_table
from rafa_jax._src.tables.schema import TableSchema

_CURVE_POINTS = 8
_CURVE_ROWS = 10_000
_RESAMPLES = 200


def table_schema(model: Model) -> TableSchema:
    if not isinstance(model._schema, TableSchema):
        raise InputError("This model takes images, not a table; use it from Python with rafa_jax.load.")
    return model._schema


def assess(model: Model, data: Any, target: Any = None) -> dict[str, Any]:
    """Everything that `rafa evaluate` reports, as JSON. Each `*_interval` is a 95 % one."""
    table, y = labelled_table(table_schema(model), model.classes, data, target, "The rows")
    result = model.acquire(table)
    x = model.encode(table)
    assert result.is_ood is not None
    predicted = np.array([model.classes.index(label) for label in result.prediction.tolist()])
    right = predicted == y
    bought = np.bincount(result.order[result.order >= 0], minlength=len(model.features)) / len(y)
    summary = {"rows": len(y), "budget": model.budget} | _rate("accuracy", right) | _mean("mean_bill", result.spent)
    if model._rules.error_cost is not None:
        summary |= _mean("mean_total_cost", result.spent + np.array(model._rules.error_cost)[y, predicted])
    recalls = {str(label): _rate("recall", right[y == k]) for k, label in enumerate(model.classes)}
    return (
        summary
        | _auroc(result.probabilities, y)
        | _calibration(result, y)
        | _rate("ood_rate", result.is_ood)
        | {key: {label: rates[key] for label, rates in recalls.items()} for key in ("recall", "recall_interval")}
        | {"bought": dict(zip(map(str, model.features), bought.tolist(), strict=True))}
        | {"curves": _curves(model, x, y)}
    )


def _rate(name: str, hits: np.ndarray) -> dict[str, Any]:
    if not len(hits):
        return {name: None, f"{name}_interval": None}
    return {name: float(hits.mean()), f"{name}_interval": metrics.rate_interval(hits.sum(), len(hits))}


def _mean(name: str, values: np.ndarray) -> dict[str, Any]:
    return {name: float(values.mean()), f"{name}_interval": metrics.mean_interval(values)}


def _auroc(probabilities: np.ndarray, y: np.ndarray) -> dict[str, Any]:
    """The mean over classes of one against the rest. Averaging their intervals' ends errs on the wide side."""
    present = np.unique(y)
    if len(present) < 2:
        return {"auroc": None, "auroc_interval": None}
    areas, intervals = zip(
        *(metrics.auroc(probabilities[y != k, k], probabilities[y == k, k]) for k in present), strict=True
    )
    return {"auroc": float(np.mean(areas)), "auroc_interval": np.mean(intervals, 0).tolist()}


def _calibration(result: Result, y: np.ndarray) -> dict[str, Any]:
    confidence = result.probabilities.max(1)
    right = result.probabilities.argmax(1) == y
    rng = np.random.default_rng(0)
    error = metrics.calibration_error(confidence, right)
    draws = (rng.integers(len(y), size=min(len(y), 10 * _CURVE_ROWS)) for _ in range(_RESAMPLES))
    half = 1.96 * float(np.std([metrics.calibration_error(confidence[rows], right[rows]) for rows in draws]))
    return {
        "calibration_error": error,
        "calibration_error_interval": (max(0.0, error - half), error + half),
        "reliability": metrics.reliability(confidence, right).tolist(),
    }


def _curves(model: Model, x: np.ndarray, y: np.ndarray) -> dict[str, Any]:
    if len(y) > _CURVE_ROWS:
        rows = np.random.default_rng(0).permutation(len(y))[:_CURVE_ROWS]
        x = x[rows]
        y = y[rows]
    prices = model.agent.prices
    units = np.unique(
        np.linspace(0, min(prices.units(model.budget), prices.total), _CURVE_POINTS + 1).round().astype(int)
    )
    budgets = money.in_currency(units, prices.unit).tolist()
    agents = {"model": model.agent} | model._baselines
    everything = agents.pop("everything", None)
    curves = {name: evaluate(model._devices, agent, Trial(x, y), budgets) for name, agent in agents.items()}
    if everything is not None:
        curves["everything"] = _buying_everything(model, everything, x, y)
    return curves


def _buying_everything(model: Model, agent: Agent, x: np.ndarray, y: np.ndarray) -> dict[str, Any]:
    """One prediction from all that can be had; an episode would reach the same, a step for each feature later."""
    prices = agent.prices
    x = np.where(np.isfinite(x), x, np.float32(np.nan))
    columns = np.asarray(prices.columns)
    requires = np.asarray(prices.requires)
    had = (~np.isnan(x[:, columns]) & (columns >= 0)).any(-1)
    for _ in range(prices.depth):
        had &= (had[:, requires] | (requires < 0)).all(-1)
    x[:, columns[columns >= 0]] = np.where(had[:, np.nonzero(columns >= 0)[0]], x[:, columns[columns >= 0]], np.nan)
    bills = had @ np.asarray(prices.cost) + (had @ np.asarray(prices.charges)) @ np.asarray(prices.fee)
    right = np.asarray(answer(agent, jnp.asarray(predict(model._devices, agent.surrogate, x)))) == y
    point = {"budget": money.one_in_currency(prices.total, prices.unit), "spent": float(bills.mean() * prices.unit)}
    return {key: [value] for key, value in (point | _rate("accuracy", right)).items()}
