"""Bounds and the alarm's thresholds, on scores whose distribution is known."""

import numpy as np
import pytest
import scipy.stats

from rafa_jax._src.core.conformal import Scores, conformal_bound, extrapolated_bound
from rafa_jax._src.data.sample import Sample
from rafa_jax._src.model.calibration.thresholds import Thresholds

RNG = np.random.default_rng(0)


def test_a_bound_holds_for_a_new_group_where_counting_rows_does_not():
    groups = np.repeat(np.arange(10), 30)
    rates = []
    for _ in range(400):
        values = 0.95 * RNG.normal(size=10)[groups] + np.sqrt(1 - 0.95**2) * RNG.normal(size=300)
        bounds = [conformal_bound(each, 0.1) for each in (Scores(values, groups, np.ones(300)), Scores.of(values))]
        rates.append(scipy.stats.norm.sf(bounds))
    by_groups, by_rows = np.mean(rates, 0)
    assert 0.02 < by_groups < 0.1 and by_rows > 0.12


def test_weights_undo_an_uneven_sample():
    values = np.append(RNG.random(2000), 1 + RNG.random(2000))
    weights = np.repeat([9, 1], 2000)
    assert conformal_bound(Scores(values, np.arange(4000), weights), 0.05) == pytest.approx(1.5, abs=0.04)


@pytest.mark.parametrize("rows", [4, 12])
def test_too_few_rows_give_a_finite_bound_near_the_rate(rows):
    bounds = [extrapolated_bound(Scores.of(RNG.exponential(size=rows)), 0.05, 1.0) for _ in range(1000)]
    assert 0.02 < np.exp(-np.array(bounds)).mean() < 0.055 and max(bounds) < 20


def test_a_rare_answer_with_high_scores_keeps_its_own_rate():
    answer = np.repeat([0, 1], [3000, 100])
    means = np.array([0.0, 4.0, 0.0])
    thresholds = Thresholds(0.05, np.arange(3))
    found = [
        thresholds.of_finished(Sample.of(answer), RNG.normal(means[answer]), answer, np.ones(3100)) for _ in range(100)
    ]
    rates = scipy.stats.norm.sf(np.array(found) - means).mean(0)
    np.testing.assert_allclose(rates[:2], 0.05, atol=0.007)
    assert rates[2] < 0.05  # An answer that was never given.
