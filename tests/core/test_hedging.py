import numpy as np
import pytest

import rafa_jax as rafa
from rafa_jax._src.data.datasets.preparation import read_parents

PARENTS = {"cat": "animal", "dog": "animal", "car": "vehicle", "bus": "vehicle", "animal": "thing", "vehicle": "thing"}
CLASSES = ["cat", "dog", "car", "bus"]


def test_answers_climb_the_tree_as_lambda_grows():
    tree = rafa.label_tree(PARENTS, CLASSES)
    answers = [tree.nodes[rafa.hedge(tree, np.array([0.6, 0.3, 0.06, 0.04]), lam)] for lam in (0.9, 1.1, 8.9, 9.1)]
    assert answers == ["cat", "animal", "animal", "thing"]  # 0.6 (2 + λ), 0.9 (1 + λ) and λ cross at 1 and at 9.


def test_the_guarantee_holds_on_fresh_rows_without_always_naming_the_root():
    rng, tree = np.random.default_rng(0), rafa.label_tree(PARENTS, CLASSES)
    probs = rng.dirichlet([0.4] * 4, 6000)
    y = (probs.cumsum(1) > rng.random((6000, 1))).argmax(1)
    answers = rafa.hedge(tree, probs[3000:], rafa.fit_hedge(tree, probs[:3000], y[:3000], 0.9))
    assert 0.89 < np.asarray(tree.covers)[answers, y[3000:]].mean() < 0.93


@pytest.mark.parametrize(
    ("parents", "message"),
    [
        (PARENTS | {"thing": "animal"}, "cycle"),
        ({k: v for k, v in PARENTS.items() if k != "bus"}, "'bus' is missing"),
        (PARENTS | {"cow": "animal"}, "'cow' is not a class"),
        (PARENTS | {"vehicle": None}, "roots"),
    ],
)
def test_bad_trees_are_refused(parents, message):
    with pytest.raises(rafa.InputError, match=message):
        rafa.label_tree(parents, CLASSES)


@pytest.mark.data
def test_lambda_matches_the_reference_values(data_dir):
    data, classes = np.load(data_dir / "ilsvrc65/val.npz"), list(range(57))
    tree = rafa.label_tree(read_parents(data_dir / "ilsvrc65/tree.csv", classes), classes)
    found = [rafa.fit_hedge(tree, data["x"], data["y"], g) for g in (0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.99)]
    np.testing.assert_allclose(found, [0.167376, 0.501449, 1.018948, 1.393551, 1.944213, 2.962010, 5.545548], atol=1e-3)
