"""A compiled policy buys what its teacher would, and its shortcut gives what the general step gives."""

import jax
import numpy as np
import pytest
from sklearn.datasets import load_digits

import rafa_jax as rafa
from rafa_jax import methods
from rafa_jax._src.core import shortcut
from tests.model.test_export import exported_answers

DIGITS = load_digits()
ORDER = np.random.default_rng(0).permutation(len(DIGITS.target))
X, Y = (DIGITS.images[ORDER] * 15).astype(np.uint8), DIGITS.target[ORDER]
ROWS = X[1500:]
TEACHER = methods.Greedy(
    methods.MixtureSettings(4, steps=8, batch=128, temper=0.3), methods.MixtureOnly(), stranger_prior=0
)


@pytest.fixture(scope="module")
def model():
    compilation = methods.CompilationSettings(
        methods.TreeSettings(200, least_rows=8, fine_rows=500),
        methods.Schedule(120, 48, 1e-2),
        widths=(32, 32),
        candidates=40,
        lead=2,
        stride=3,
        degree=1,
    )
    mlp = methods.MlpSettings(methods.Schedule(300, 64, 1e-2), (48, 48), prefixes=3, product=False)
    detector = methods.DetectorSettings(methods.Schedule(0), weights=(0, 0, 1), ratio_weight=0)
    method = methods.Compiled(TEACHER.mixture, mlp, teacher=TEACHER, compilation=compilation, detector=detector)
    return rafa.fit(X[:1500], Y[:1500], budget=8, method=method)


@pytest.mark.slow
def test_it_starts_as_its_teacher_and_beats_random_buying(model):
    teacher = model.with_policy(rafa.Greedy())  # The same mixture guides both.
    ours, theirs, random = (
        m.acquire(ROWS, detect=False) for m in (model, teacher, model.with_policy(rafa.RandomOrder()))
    )
    assert (ours.order[:, :2] == theirs.order[:, :2]).mean() > 0.9
    assert (ours.prediction == Y[1500:]).mean() > max(0.75, (random.prediction == Y[1500:]).mean() + 0.2)


@pytest.mark.slow
@pytest.mark.parametrize("rules", [{}, {"budget": 3}, {"budget": 0}, {"confidence": 0.8}])
def test_the_shortcut_equals_the_general_step(model, rules):
    assert shortcut.applies(model.agent, model.encode(ROWS), 8)
    assert not shortcut.applies(model.agent, model.encode(ROWS.astype(float)), 8)
    quick, general = (model.acquire(rows, **rules) for rows in (ROWS, ROWS.astype(float)))
    for field in ("order", "spent", "stop_reason", "prediction"):
        np.testing.assert_array_equal(getattr(quick, field), getattr(general, field))
    np.testing.assert_allclose(quick.probabilities, general.probabilities, atol=1e-4)
    np.testing.assert_allclose(quick.ood_score, general.ood_score, atol=1e-3)
    assert "confidence" not in rules or (
        len(set(quick.spent)) > 4 and set(quick.stop_reason) == {"confident", "budget"}
    )


@pytest.mark.slow
def test_rollout_a_saved_copy_and_unseen_pixels_agree(model, tmp_path):
    result = model.acquire(ROWS, detect=False)
    scanned = jax.vmap(rafa.rollout, (None, None, 0, None))(jax.random.key(0), model.agent, model.encode(ROWS), 8)
    np.testing.assert_array_equal(scanned.order, result.order)
    model.save(tmp_path / "model")
    bought = (result.order[..., None] == np.arange(64)).any(1).reshape(ROWS.shape)
    again = rafa.load(tmp_path / "model").acquire(np.where(bought, ROWS, 255 - ROWS), detect=False)
    np.testing.assert_array_equal(again.probabilities, result.probabilities)


@pytest.mark.slow
def test_its_export_gives_the_shortcuts_answers(model, tmp_path):
    found, expected, _ = exported_answers(model, ROWS, tmp_path)
    np.testing.assert_allclose(found["probabilities"], expected.probabilities, atol=1e-4)
