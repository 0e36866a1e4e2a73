"""A program's own JAX settings change no result, and are left as they were."""

import contextlib
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rafa_jax as rafa
from rafa_jax import methods
from tests import clinic
from tests.model.test_rules import ROWS, build

UNUSUAL = {"jax_enable_x64": True, "jax_default_prng_impl": "rbg", "jax_numpy_rank_promotion": "raise"}


@contextlib.contextmanager
def unusual_settings():
    """For the whole process, so that worker threads start with them too."""
    usual = {name: jax.config.values[name] for name in UNUSUAL}
    try:
        for name, value in UNUSUAL.items():
            jax.config.update(name, value)
        yield
        assert jnp.zeros(()).dtype == np.float64 and jax.random.key_impl(jax.random.key(0)) == "rbg"
    finally:
        for name, value in usual.items():
            jax.config.update(name, value)


def test_networks_are_made_and_differentiated_with_any_key():
    with unusual_settings():
        key, cells = jax.random.key(0), rafa.Cells.of(jnp.linspace(0, 1, 4), jnp.array([0, 2]))
        flow = rafa.Flow.create(key, 4, np.zeros(2), width=4, couplings=2)
        density, slopes = jax.jit(jax.value_and_grad(lambda f: f.log_density(cells, cells.first(0), 1)))(flow)
        assert {leaf.dtype.name for leaf in jax.tree.leaves((flow, slopes))} == {"float32"}
        ridge = rafa.solve_ridge(np.stack([3 * np.eye(2)] * 2), np.full((2, 2), 4.0))
    cells = rafa.Cells.of(jnp.linspace(0, 1, 4), jnp.array([0, 2]))
    np.testing.assert_allclose(density, jax.jit(flow.log_density)(cells, cells.first(0), 1), rtol=1e-5)
    np.testing.assert_allclose(ridge, np.ones((2, 2)))


def test_rollout_takes_wide_rows_and_any_key():
    model = build("fixed_mlp")
    with unusual_settings():
        play = jax.jit(jax.vmap(rafa.rollout, (None, None, 0, None)))
        found = play(jax.random.PRNGKey(0), model.agent, model.encode(ROWS).astype(float), 2.0)
    expected = model.acquire(ROWS, budget=2, detect=False)
    np.testing.assert_allclose(np.exp(found.log_probs[:, -1]), expected.probabilities, atol=1e-5)


class Preferring(rafa.Policy):
    scores: jax.Array

    def choose(self, memory, view):
        return rafa.Ranked(self.scores, view.observation.legal, jnp.array(False))


@pytest.mark.filterwarnings("error:Explicitly requested dtype")
def test_a_policy_of_ones_own_may_hold_wide_arrays(tmp_path):
    model = build("fixed_mlp")
    scores = np.linspace(0, 1, len(model.features))
    expected = model.with_policy(Preferring(jnp.asarray(scores))).acquire(ROWS, detect=False).order
    with unusual_settings():
        own = model.with_policy(Preferring(jnp.asarray(scores)))
        own.save(tmp_path)
        for each in (own, rafa.load(tmp_path)):
            np.testing.assert_array_equal(each.acquire(ROWS, detect=False).order, expected)
            assert each.start().next_feature == model.features[expected[0, 0]]


def whole_life(method, folder):
    folder.mkdir()
    (table, y), (rows, truth) = clinic.patients(200), clinic.patients(300, seed=1)
    rafa.fit(table, y, costs=clinic.COSTS, budget=2.0, error_cost=10, method=method).save(folder / "model")
    model = pickle.loads(pickle.dumps(rafa.load(folder / "model")))
    result = model.acquire(rows.assign(age=rows.age * 1.5))
    case = model.start(known={"age": 500})
    found = [case.to_json(), case.ood_score, case.ood_causes, case.candidates(), result.ood_causes]
    found += [result.order.tolist(), result.probabilities.tolist(), model.resume(case.to_json()).next_feature]
    found += [repr(case.outlook("salt")), rafa.evaluate(model, rows, truth, budgets=[2]).table.to_json()]
    model.export(folder / "program", detect=False)
    program = jax.export.deserialize(bytearray((folder / "program").read_bytes()))
    return [*found, str(program.in_avals), str(program.out_avals)]


SLOW = ["auto", "robust", "lspi", "greedy", "static", "compiled", "gdfs", "dime", "sefa", "aaco"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "method",
    [
        pytest.param(methods.Random(methods.MixtureSettings(steps=2), methods.MixtureOnly()), id="random"),
        *(pytest.param(name, marks=pytest.mark.slow) for name in SLOW),
    ],
)
def test_a_model_is_fitted_and_used_with_the_same_results(method, tmp_path):
    with unusual_settings():
        found = whole_life(method, tmp_path / "unusual")
    assert found == whole_life(method, tmp_path / "usual")
