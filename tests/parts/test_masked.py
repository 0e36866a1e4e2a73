import json

import jax
import jax.numpy as jnp
import numpy as np
import optax
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA

from rafa_jax._src.core.types import Layout
from rafa_jax._src.parts.mlp import smoothing
from rafa_jax._src.parts.mlp.classifier import MaskedClassifier
from rafa_jax._src.parts.mlp.fit import MlpSettings, fit_classifier, principal_axes
from rafa_jax._src.parts.mlp.network import SetNetwork, dense
from rafa_jax._src.train.descent import Schedule
from rafa_jax._src.train.sources import Recorded
from tests.helpers import driver

X, Y = load_digits(return_X_y=True)
X = (X / 16).astype("f")


def test_smoothed_steps_equal_adam_on_a_table_written_as_two():
    """For a 3 × 5 image of two channels, so that a mix-up of the axes shows."""
    rng = np.random.default_rng(0)
    table, target = rng.normal(size=(2, 30, 4)).astype("f")
    upsampling = np.kron(np.kron(smoothing._upsampling(3, 2), smoothing._upsampling(5, 2)), np.eye(2, dtype="f"))

    def minimised(optimiser, params, whole):
        @jax.jit
        def step(params, state):
            changes, state = optimiser.update(
                jax.grad(lambda p: ((whole(p) - target) ** 2).sum())(params), state, params
            )
            return optax.apply_updates(params, changes), state

        state = optimiser.init(params)
        for _ in range(8):
            params, state = step(params, state)
        return whole(params)

    smoothed = smoothing.SmoothedSchedule(8, learning_rate=0.1, shape=(3, 5, 2), knots=2).optimiser()
    found = minimised(smoothed, {"encoder": {"table": table}}, lambda p: p["encoder"]["table"])
    two = (table / 0.3, np.zeros((8, 4), "f"))
    expected = minimised(Schedule(8, learning_rate=0.1).optimiser(), two, lambda p: 0.3 * p[0] + upsampling @ p[1])
    np.testing.assert_allclose(found, expected, atol=1e-4)
    assert np.abs(found - table).mean() > 0.1


def test_the_sketch_is_the_principal_components_and_survives_blanks():
    mean, axes = principal_axes(X)
    expected = PCA(32).fit_transform(X)
    np.testing.assert_allclose(np.abs((X - mean) @ axes)[:, :8], np.abs(expected[:, :8]) / expected.std(), atol=0.01)
    blanked = np.where((np.arange(64) == 3) | (np.random.default_rng(0).random(X.shape) < 0.2), np.nan, X)
    assert all(np.isfinite(part).all() for part in principal_axes(blanked))


def test_the_side_task_is_learned_and_leaves_nothing_in_the_model(tmp_path):
    model = MaskedClassifier.init(jax.random.key(0), SetNetwork(Layout(64, pixels=True), (48, 48), 10))
    config = MlpSettings(Schedule(200, 64, 8e-3), prefixes=2, pca_weight=4.0)
    columns = np.tile(np.arange(10, 54, dtype=np.int32), (len(X), 1))
    fitted = fit_classifier(driver(workdir=tmp_path), "mlp", config, model, Recorded(), (X, Y.astype("i"), columns))
    last = json.loads((tmp_path / "curves.jsonl").read_text().splitlines()[-1])
    assert last["pca_error"] < 0.7 and last["accuracy"] > 0.6  # The mean alone has an error of 1.
    assert jax.tree.structure(fitted) == jax.tree.structure(model)


def test_a_bfloat16_layer_rounds_its_factors_and_not_their_sum():
    layer, inputs = dense(1, "bfloat16", jax.nn.initializers.ones), jnp.full(257, 1 + 2**-10)
    assert layer.apply(layer.init(jax.random.key(0), inputs), inputs).tolist() == [257]  # bfloat16 has no 257.
