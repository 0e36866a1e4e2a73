"""How often the report's intervals hold the truth, on simulated populations whose means are known."""

import dataclasses
import functools

import numpy as np
import pytest

from rafa_jax._src.evaluation import comparison, curves
from rafa_jax._src.evaluation.trial import Limits, Scores

POPULATION = 200_000


def classified(rng, truth, misses, spent, error_cost, most_bill):
    right = rng.random(POPULATION) > np.array(misses)[truth]
    chances = np.full((POPULATION, 1), 0.0)
    cost = spent + error_cost * ~right
    limits = Limits(most_bill, error_cost, right)
    return Scores(truth, truth, chances, None, None, spent, right, cost, np.zeros((POPULATION, 0)), limits)


def estimated(errors, spent):
    nothing = np.zeros(POPULATION)
    limits = Limits(9, 5, errors)
    return Scores(nothing, errors, nothing, nothing, nothing, spent, errors, spent + 5 * errors, nothing, limits)


@functools.cache
def population(kind):
    """The scores of a model and of a panel."""
    rng = np.random.default_rng(0)
    if kind == "thyroid":  # Nearly every bill is the same, and one row in 160 costs forty times as much.
        ill = 1 * (rng.random(POPULATION) < 0.07)
        bills = np.where(rng.random(POPULATION) < 0.03 + 0.9 * ill, 44.5, 22.78)
        policies = ([0.004, 0.04], bills), ([0.017, 0.1], np.full(POPULATION, 23.78))
        return [classified(rng, ill, *each, 1000, 69.81) for each in policies]
    if kind == "pima":
        ill = 1 * (rng.random(POPULATION) < 0.35)
        bills = rng.choice([3, 20.6, 22.6, 45.4], POPULATION, p=[0.3, 0.5, 0.19, 0.01])
        policies = ([0.14, 0.42], bills), ([0.13, 0.45], np.full(POPULATION, 19.6))
        return [classified(rng, ill, *each, 200, 46.39) for each in policies]
    spread = {"normal": 1, "skewed": rng.lognormal(0, 1, POPULATION)}[kind]
    errors = spread * rng.normal(size=POPULATION)
    other = errors + spread * rng.normal(size=POPULATION) / 2
    return estimated(abs(errors), rng.integers(1, 6, POPULATION) * 1.0), estimated(abs(other), np.full(POPULATION, 4.0))


def reported(own, panel):
    found = curves.quality(own) | comparison.saving(own, panel) | own.less(panel, own.quality_name, "difference")
    if not own.is_numeric and (own.truth == 1).any():
        found |= own.take(own.truth == 1).figures("accuracy", "recall")
    return found


def simulated(kind, rows, table_rows, trials):
    """For each measure, how often its interval covers, and its mean width over that of 95 % of the estimates."""
    rng = np.random.default_rng(rows)
    truth = reported(*population(kind))
    found = []
    for _ in range(trials):
        table = rng.integers(POPULATION, size=table_rows)
        groups = (
            dataclasses.replace(each.take(table[:rows]), limits=each.limits._replace(errors=each.quality[table]))
            for each in population(kind)
        )
        found.append(reported(*groups))
    results = {}
    for key in (key for key in truth if not key.endswith("_interval")):
        estimate, low, high = np.array([[each[key], *each[f"{key}_interval"]] for each in found if key in each]).T
        assert (low < high).all() and (key in ("saving", "difference") or low.min() >= 0)
        results[key] = np.mean((low <= truth[key]) & (truth[key] <= high)), np.mean(high - low) / 3.92 / estimate.std()
    return results


@pytest.mark.parametrize("rows", [25, 100, 500])
@pytest.mark.parametrize("kind", ["thyroid", "pima", "normal", "skewed"])
@pytest.mark.parametrize("whole", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["subgroup", "whole table"])
def test_every_interval_covers_and_is_not_uselessly_wide(kind, rows, whole):
    for measure, (coverage, width) in simulated(kind, rows, rows if whole else 2000, 300).items():
        assert coverage >= 0.93, measure
        assert width < {25: 3.5, 100: 2.2, 500: 2}[rows], measure
