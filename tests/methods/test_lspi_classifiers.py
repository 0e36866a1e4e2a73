import copy
import types

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import sklearn
from numpy.lib.recfunctions import rename_fields
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB

import rafa_jax as rafa
from rafa_jax._src.core.batch import predict
from rafa_jax._src.core.sharding import Devices
from rafa_jax._src.methods.lspi import fit_classifiers as classic
from rafa_jax._src.methods.lspi.classifiers import Imputer
from rafa_jax._src.parts.trees.boosting import export_boosting, fit_ordered_boosting

RNG = np.random.default_rng(0)
Y = RNG.integers(3, size=1500)
X = (RNG.normal(size=(1500, 4)) + np.eye(4)[Y]).astype("f")
HOLED = np.where(RNG.random(X.shape) < 0.3, np.nan, X).astype("f")
PRICES = rafa.make_prices([1] * 4)


def probabilities(surrogate, x):
    return np.exp(predict(Devices.local(), surrogate, x))


def evidence(x):
    return jax.vmap(lambda row: rafa.Evidence.of(rafa.Cells.of(row, jnp.arange(4)), 4))(x)


def test_gaussian_imputation_matches_the_closed_form():
    root, mean = RNG.normal(size=(5, 5)), RNG.normal(size=5)
    covariance, x, seen, unseen = root @ root.T + np.eye(5), RNG.normal(size=5), [3, 0], [1, 2, 4]
    expected = x.copy()
    expected[unseen] = mean[unseen] + covariance[np.ix_(unseen, seen)] @ np.linalg.solve(
        covariance[np.ix_(seen, seen)], (x - mean)[seen]
    )
    found = Imputer(jnp.asarray(mean), jnp.asarray(covariance))(
        rafa.Evidence.of(rafa.Cells.of(jnp.asarray(x), jnp.array([3, -1, 0])), 5)
    )
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_naive_bayes_on_a_subset_is_scikit_learns_on_those_columns():
    found = probabilities(classic.fit_naive_bayes(X, Y, 3), np.where([True, False, True, False], X, np.nan))
    np.testing.assert_allclose(found, GaussianNB().fit(X[:, ::2], Y).predict_proba(X[:, ::2]), atol=3e-3)


def test_the_logistic_refit_matches_scikit_learn():
    model = classic.untrained_logistic(classic.fit_imputer(X, gaussian=False), PRICES, 3)
    valid = np.arange(1500) < 1000
    model = jax.jit(classic.refit_logistic, static_argnums=(4, 5))(model, evidence(HOLED), Y, valid, 40, 0.01)
    filled = np.where(np.isnan(HOLED), X.mean(0), HOLED)
    reference = LogisticRegression(C=1 / (0.01 * 1000), tol=1e-8).fit(filled[valid], Y[valid])
    np.testing.assert_allclose(probabilities(model, HOLED), reference.predict_proba(filled), atol=2e-3)


def test_matched_classifiers_take_the_commonest_subsets_and_the_nearest_serves_a_mask():
    subsets = np.array([[1, 1, 0, 0]] * 800 + [[1, 0, 1, 1]] * 600 + [[0, 0, 0, 1]] * 100, bool)
    y = ((X[:, 0] > 0) == subsets[:, 1]).astype(int)  # The first column's meaning flips between the subsets.
    x = np.where(subsets, X, np.nan)
    model = classic.untrained_logistic(Imputer(jnp.zeros(4)), PRICES, 2, classifiers=2)
    model = jax.jit(classic.refit_logistic, static_argnums=4)(model, evidence(x), y, np.ones(1500, bool), 30)
    assert model.subsets.tolist() == [subsets[0].tolist(), subsets[800].tolist()]
    assert [model.nearest(jnp.array(mask, bool)) for mask in ([0, 1, 0, 0], [0, 0, 1, 1])] == [0, 1]
    assert (probabilities(model, x).argmax(1) == y)[:1400].mean() > 0.97


@pytest.mark.parametrize("labels", [Y, np.where(Y == 0, 0, 2)], ids=["three classes", "one class absent"])
def test_exported_boosting_matches_scikit_learn(labels):
    reference = HistGradientBoostingClassifier(max_iter=15, max_depth=5).fit(HOLED[:, 1:], labels)
    found = probabilities(export_boosting(reference, HOLED[:, 1:], np.array([1, 2, 3]), 3), HOLED)
    np.testing.assert_allclose(found[:, reference.classes_], reference.predict_proba(HOLED[:, 1:]), atol=1e-5)


@pytest.mark.parametrize(
    "change",
    [
        lambda nodes: None,
        lambda nodes: nodes[["value", "left", "right"]],
        lambda nodes: rename_fields(nodes, {"left": "right", "right": "left"}),
        lambda nodes: rename_fields(nodes, {"value": "gain", "gain": "value"}),
        lambda nodes: rename_fields(
            nodes, {"missing_go_to_left": "is_categorical", "is_categorical": "missing_go_to_left"}
        ),
    ],
    ids=["gone", "fewer fields", "other sides", "other values", "other blanks"],
)
def test_trees_that_scikit_learn_stores_in_another_way_are_refused(change):
    model = HistGradientBoostingClassifier(max_iter=3, max_depth=5).fit(HOLED, Y)
    later = copy.copy(model)
    later.decision_function = model.decision_function
    later._predictors = [[types.SimpleNamespace(nodes=change(t.nodes)) for t in trees] for trees in model._predictors]
    with pytest.raises(rafa.TrainingError, match=f"scikit-learn {sklearn.__version__} cannot be read"):
        export_boosting(later, HOLED, np.arange(4), 3)


def test_ordered_boosting_passes_that_check_with_a_constant_column():
    x = np.column_stack([np.ones(len(Y), "f"), HOLED])
    found = probabilities(fit_ordered_boosting(x, Y, 3, 10, 1, 0), x) @ np.arange(3)
    assert np.corrcoef(found, Y)[0, 1] > 0.4
