import numpy as np
import pytest
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import rafa_jax as rafa
from tests import clinic
from tests.helpers import Teacher

TABLE, LABELS = clinic.patients(300)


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


@pytest.mark.slow
@pytest.mark.parametrize("estimator", [rafa.AcquisitionClassifier, rafa.AcquisitionRegressor])
def test_scikit_learns_own_checks(estimator):
    check_estimator(estimator(budget=3, method=Teacher()))
