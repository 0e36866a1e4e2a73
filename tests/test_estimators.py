import dataclasses

import numpy as np
import pandas as pd
import pytest
import sklearn
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import rafa_jax as rafa
from rafa_jax._src.methods.auto.fit_linear import fit_linear
from tests import clinic
from tests.helpers import Teacher

TABLE, LABELS = clinic.patients(300)


@pytest.mark.slow
def test_a_pipeline_gives_the_answers_of_fit_on_a_table_with_text_and_blanks():
    options = {"budget": 2, "costs": clinic.COSTS, "error_cost": 9, "method": Teacher()}
    scaling = make_column_transformer(
        (StandardScaler(), ["salt"]), remainder="passthrough", verbose_feature_names_out=False
    ).set_output(transform="pandas")
    pipeline = make_pipeline(scaling, rafa.AcquisitionClassifier(**options)).fit(TABLE, LABELS)
    scaled = scaling.transform(TABLE)
    expected = rafa.fit(scaled, LABELS, **options).acquire(scaled, detect=False)
    assert pipeline.predict(TABLE).tolist() == expected.prediction.tolist()
    assert pipeline.predict_proba(TABLE) == pytest.approx(expected.probabilities, abs=1e-5)
    with pytest.warns(UserWarning, match="feature names"):
        assert pipeline[-1].predict(scaled.to_numpy()).tolist() == expected.prediction.tolist()


@pytest.mark.slow
def test_a_classifier_refers_where_that_is_expected_to_cost_least():
    y = np.unique(LABELS, return_inverse=True)[1]
    costs = pd.DataFrame(50 * (1 - np.eye(3))).assign(refer=4)
    classifier = rafa.AcquisitionClassifier(costs=clinic.COSTS, error_cost=costs, rounds=2, method=Teacher())
    answers = classifier.fit(TABLE, y).predict(TABLE)
    expected = (classifier.predict_proba(TABLE) @ costs.to_numpy()).argmin(1)
    assert answers.tolist() == costs.columns[expected].tolist() and 0 < (answers == "refer").mean() < 1
    assert classifier.score(TABLE, y) == (expected == y).mean() and classifier.acquire(TABLE).round.max() == 1
    assert classifier.predict(TABLE[answers == "refer"][:1]).tolist() == ["refer"]


@pytest.mark.slow
def test_rows_are_paired_by_the_index_and_columns_by_names_of_any_type():
    names = [30, 10, "iron", 0.5, ("a", 1), 2, 1]
    table = TABLE.set_axis(names, axis=1)
    rows = table.sort_values(30)
    options = {"budget": 2, "costs": clinic.COSTS[["feature", "cost"]][:2].assign(feature=[("a", 1), 2])}
    classifier = rafa.AcquisitionClassifier(method=Teacher(), **options).fit(rows, pd.Series(LABELS))
    accuracy = (classifier.predict(table.iloc[:, ::-1]) == LABELS).mean()
    assert accuracy > 0.8 and classifier.score(rows, pd.Series(LABELS)) == accuracy


@pytest.fixture
def fits(monkeypatch):
    """What reaches `rafa.fit`, which then stops."""
    calls = []

    def fit(table, y, groups, **options):
        calls.append((table, groups))
        raise rafa.InputError("Stopped before training.")

    monkeypatch.setattr("rafa_jax._src.estimators.fit", fit)
    return calls


@pytest.mark.parametrize("estimator", [rafa.AcquisitionClassifier, rafa.AcquisitionRegressor])
def test_groups_reach_fit_through_a_search_and_a_pipeline(fits, estimator):
    x = np.arange(90.0)[:, None]
    search = GridSearchCV(make_pipeline("passthrough", estimator()), {}, cv=GroupKFold(2))
    with sklearn.config_context(enable_metadata_routing=True), pytest.raises(ValueError, match="Stopped before"):
        search.fit(x, np.arange(90) % 2, groups=np.arange(90) // 3)
    assert len(fits) == 2 and all((table[0] // 3).tolist() == groups.tolist() for table, groups in fits)


def test_a_mask_reaches_fit_as_blanks(fits):
    x = np.ma.masked_less(np.arange(60).reshape(30, 2), 5)
    with pytest.raises(rafa.InputError, match="Stopped before"):
        rafa.AcquisitionClassifier().fit(x, np.arange(30) % 2)
    np.testing.assert_array_equal(fits[0][0].isna(), x.mask)


def test_a_clash_of_options_is_named():
    with pytest.raises(rafa.InputError, match="options holds budget"):
        rafa.AcquisitionClassifier(options={"budget": 1}).fit(TABLE, LABELS)


@pytest.mark.slow
def test_a_search_and_cross_validation():
    x, y = load_iris(return_X_y=True)
    search = GridSearchCV(rafa.AcquisitionClassifier(method=Teacher()), {"budget": [0, 2]}, cv=2).fit(x, y)
    assert search.best_params_ == {"budget": 2} and search.best_score_ > 0.85
    order = np.random.default_rng(0).permutation(150)
    regressor = make_pipeline(StandardScaler(), rafa.AcquisitionRegressor(budget=2, method=Teacher()))
    assert cross_val_score(regressor, x[order, :3], x[order, 3], cv=2).min() > 0.7


class Linear(rafa.Method):
    """Fitted in closed form, with no detector. A number is estimated from its ranges alone."""

    def defaults(self, problem):
        return {"detector": rafa.methods.DetectorSettings(scores=None, weights=(0, 0, 0))}

    def fit(self, problem, driver):
        return super().fit(dataclasses.replace(problem, train_values=None), driver)

    def train(self, problem, driver):
        surrogate = fit_linear(problem.layout, *problem.train, len(problem.classes), problem.ordered)
        return problem.agent(surrogate, rafa.FixedOrder.of([], problem.prices.features))


@pytest.mark.parametrize("estimator", [rafa.AcquisitionClassifier, rafa.AcquisitionRegressor])
@pytest.mark.parametrize("whole", [False, pytest.param(True, marks=pytest.mark.slow)], ids=["quick", "whole"])
def test_scikit_learns_own_checks(estimator, whole):
    """The detector and the regressor's trees take seconds for each of about a hundred fits."""
    check_estimator(estimator(budget=3, method=Teacher()) if whole else estimator(method=Linear()), on_skip=None)
