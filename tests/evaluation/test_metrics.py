import numpy as np
import pytest
import scipy.stats
from sklearn.metrics import roc_auc_score

from rafa_jax._src.core.conformal import Scores, conformal_bound
from rafa_jax._src.evaluation import metrics


def test_auroc_matches_scikit_learn_with_ties_and_its_interval_covers():
    rng = np.random.default_rng(0)
    usual, unusual = rng.integers(5, size=80), rng.integers(1, 7, size=50)
    assert metrics.auroc(usual, unusual)[0] == pytest.approx(roc_auc_score([0] * 80 + [1] * 50, [*usual, *unusual]))
    intervals = np.array([metrics.auroc(rng.normal(size=200), rng.normal(1, size=100))[1] for _ in range(400)])
    truth = scipy.stats.norm.cdf(0.5**0.5)
    assert 0.91 < ((intervals[:, 0] < truth) & (truth < intervals[:, 1])).mean() < 0.99


@pytest.mark.parametrize("hits", [0, 1, 47, 50])
def test_a_rates_interval_is_clopper_and_pearsons(hits):
    expected = scipy.stats.binomtest(hits, 50).proportion_ci(method="exact")
    assert metrics.rate("r", np.arange(50) < hits)["r_interval"] == pytest.approx(tuple(expected))


def test_a_perfect_auroc_on_few_rows_is_not_exact():
    area, (low, high) = metrics.auroc(np.arange(22), 30 + np.arange(3))
    assert low < 0.7 and area == high == 1


def test_area_interpolates_between_purchases_and_holds_after_the_last():
    errors, spent = np.array([[1, 1, 0], [1, 0, 1]]), np.array([[0, 2, 6], [0, 4, 5]])
    np.testing.assert_allclose(metrics.error_areas(errors, spent, 10), [0.4, 0.75])


def test_the_conformal_threshold_holds_its_rate_in_expectation():
    rng = np.random.default_rng(0)
    assert np.mean([1 - conformal_bound(Scores.of(rng.random(39)), 0.05) for _ in range(4000)]) == pytest.approx(
        0.05, abs=0.003
    )
    assert conformal_bound(Scores.of(rng.random(18)), 0.05) == np.inf


def test_copies_of_the_rows_make_no_interval_narrower():
    values = np.random.default_rng(0).random(200)
    copies, groups = np.repeat(values, 4), np.repeat(np.arange(200), 4)
    assert metrics.mean("m", copies, groups)["m_interval"] == pytest.approx(
        metrics.mean("m", values)["m_interval"], 1e-3
    )
    assert metrics.rate("r", copies < 0.2, groups)["r_interval"] == pytest.approx(
        metrics.rate("r", values < 0.2)["r_interval"]
    )
