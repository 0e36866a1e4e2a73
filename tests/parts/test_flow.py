import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rafa_jax as rafa
from rafa_jax._src.parts.flow.fit import FlowSettings, fit_flow
from rafa_jax._src.parts.flow.network import FlowNetwork
from rafa_jax._src.train.descent import Schedule
from rafa_jax._src.train.sources import Recorded
from tests.helpers import driver, jittered


def cells(columns, values):
    return rafa.Cells.holding(jnp.asarray(columns), jnp.asarray(values, jnp.float32))


GIVEN = cells([4, -1], [0.7, 0.0])


@pytest.fixture(scope="module")
def flow():
    fresh = rafa.Flow.init(jax.random.key(0), FlowNetwork(5, 2, 8, 4), jnp.log(jnp.array([0.3, 0.7])))
    return fresh.replace(params=jax.tree.map(jnp.asarray, jittered(fresh.params, 0.12)))


def test_it_inverts_and_its_log_determinant_is_the_jacobians(flow):
    @jax.jit
    def check(x):
        network = flow.network.bind(flow.params)
        bijector = network.bijector(
            jnp.array([0, 1, 2, 3]), jnp.array([True, True, False, True]), network.context(GIVEN), 1
        )
        noise, log_det = bijector.forward_and_log_det(x)
        return noise, bijector.inverse(noise), log_det, jax.jacfwd(bijector.forward)(x)

    x = jnp.array([0.3, -1.2, 0.0, 0.8])
    noise, back, log_det, jacobian = check(x)
    np.testing.assert_allclose(back, x, atol=1e-5)
    assert log_det == pytest.approx(np.linalg.slogdet(jacobian)[1], abs=1e-4)
    assert np.abs(jacobian - np.diag(np.diag(jacobian))).max() > 0.005 and noise[2] == 0


def test_a_conditional_density_integrates_to_one_and_samples_follow_it(flow):
    grid = np.linspace(-12, 12, 241)
    points = np.stack(np.meshgrid(grid, grid), -1).reshape(-1, 2)
    mass = np.exp(jax.jit(jax.vmap(lambda v: flow.log_density(cells([0, 3], v), GIVEN, 1)))(points)) * 0.1**2
    assert mass.sum() == pytest.approx(1, abs=2e-3)
    draws = jax.jit(jax.vmap(lambda k: flow.sample(k, jnp.array([0, 3]), GIVEN, 1)))(
        jax.random.split(jax.random.key(0), 20_000)
    )
    np.testing.assert_allclose(draws.mean(0), mass @ points, atol=0.04)
    np.testing.assert_allclose((draws**2).mean(0), mass @ points**2, rtol=0.06)


def test_order_and_padding_change_no_density(flow):
    density = jax.jit(lambda targets: flow.log_density(targets, GIVEN, 0))
    assert density(cells([2, 0, -1, 1], [0.5, -1, 0, 2])) == pytest.approx(
        float(density(cells([-1, 1, 2, 0], [0, 2, 0.5, -1]))), abs=1e-5
    )


def test_side_information_matches_numerical_integration(flow):
    grid, evidence = np.linspace(-15, 15, 3001), rafa.Evidence.of(GIVEN, 5)
    density = jax.vmap(jax.vmap(lambda v, y: flow.log_density(cells([2], v[None]), GIVEN, y), (0, None)), (None, 0))
    by_class = np.exp(np.asarray(jax.jit(density)(grid, jnp.arange(2)), float)) + 1e-300
    probs, gains, (mean, spread) = jax.jit(
        lambda e: (jnp.exp(flow.log_probs((), e)), flow.gains((), e), flow.impute((), e))
    )(evidence)
    marginal = np.asarray(probs) @ by_class
    assert gains[2] == pytest.approx(
        np.asarray(probs) @ (by_class * np.log(by_class / marginal)).sum(1) * 0.01, rel=0.03
    )
    assert mean[2] == pytest.approx(marginal @ grid * 0.01, abs=1e-3)
    assert spread[2] ** 2 == pytest.approx(marginal @ (grid - float(mean[2])) ** 2 * 0.01, rel=1e-2)
    assert (gains[4], spread[4], mean[4]) == (0, 0, np.float32(0.7))


@pytest.mark.slow
def test_training_finds_the_bayes_posterior_and_a_known_conditional():
    rng = np.random.default_rng(0)
    y = (rng.random(20_000) < 0.7).astype(np.int32)
    first = rng.normal(y - 0.5)
    x = np.stack([first, 0.8 * first + 0.6 * rng.normal(size=len(y))], 1).astype("f")
    flow = rafa.Flow.init(jax.random.key(0), FlowNetwork(2, 2, 16, 2), jnp.log(jnp.array([0.3, 0.7])))
    config = FlowSettings(Schedule(500, 128, 1e-2), density_stride=1, cross_entropy=1.0, prefixes=1)
    flow = fit_flow(
        driver(), "flow", config, flow, Recorded(), (x, y, np.argsort(np.random.default_rng(0).random(x.shape))[:, :2])
    )
    evidence = rafa.Evidence.of(cells([0], [1.0]), 2)
    log_probs, (mean, spread) = jax.jit(lambda e: (flow.log_probs((), e), flow.impute((), e)))(evidence)
    assert log_probs[1] - log_probs[0] == pytest.approx(np.log(7 / 3) + 1, abs=0.15)
    assert (mean[1], spread[1]) == pytest.approx((0.8, 0.6), abs=0.1)
