import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

import rafa_jax as rafa
from rafa_jax._src.core.batch import run_episodes
from rafa_jax._src.core.sharding import Devices
from rafa_jax._src.data.rules import Rules
from rafa_jax._src.data.schema import ImageSchema
from rafa_jax._src.parts import rewards
from rafa_jax._src.parts.flow.fit import FlowSettings, fit_flow
from rafa_jax._src.parts.flow.network import FlowNetwork
from rafa_jax._src.parts.flow.reconstructor import Reconstructor
from rafa_jax._src.parts.policies.greedy import MostUncertain
from rafa_jax._src.train.descent import Schedule
from rafa_jax._src.train.sources import Recorded
from tests.helpers import driver
from tests.model.test_rules import holding_rows

RNG = np.random.default_rng(0)
# Pixels 0 and 1 are one widely spread value, pixel 2 is another with less spread, and pixel 3 never changes.
WIDE, NARROW = RNG.integers(30, 226, 2000), RNG.integers(90, 166, 2000)
IMAGES = np.stack([WIDE, WIDE, NARROW, 0 * WIDE + 100], 1).astype(np.uint8).reshape(-1, 2, 2)


@pytest.fixture(scope="module")
def model():
    x, columns = IMAGES.reshape(-1, 4), RNG.permuted(np.tile(np.arange(4), (2000, 1)), axis=1)
    columns[:200] = -1
    flow = rafa.Flow.init(jax.random.key(0), FlowNetwork(4, 1, 16, 2), jnp.zeros(1), pixels=True)
    flow = fit_flow(driver(), "flow", FlowSettings(Schedule(500, 64, 1e-2)), flow, Recorded(), (x, columns))
    policy = MostUncertain(jnp.zeros((4, 4)), jnp.zeros(4))
    agent = rafa.Agent(rafa.make_prices([1] * 4), Reconstructor(flow, rafa.Surrogate()), policy, jnp.zeros(1), 2)
    return holding_rows(agent, ImageSchema((2, 2, 1)), [None], Rules(2.0), x[:50])


@pytest.mark.slow
def test_it_buys_the_two_unknowns_and_reconstructs_the_rest(model, tmp_path):
    model.save(tmp_path / "model")
    result = rafa.load(tmp_path / "model").acquire(IMAGES[:50])
    assert set(result.order[:, 0]) <= {0, 1} and (result.order[:, 1] == 2).all()
    np.testing.assert_allclose(result.reconstruction, IMAGES[:50] / 255, atol=0.06)
    curve = rafa.evaluate(model, IMAGES[:50], budgets=[2]).curve
    assert curve["mse"][0] == pytest.approx(np.mean((result.reconstruction - IMAGES[:50] / 255) ** 2), rel=1e-3)
    case = model.start()
    for pixel in result.order[0]:
        case = case.observe(pixel, IMAGES[0].ravel()[pixel])
    np.testing.assert_allclose(case.reconstruction, result.reconstruction[0].ravel(), atol=1e-5)
    with pytest.raises(rafa.InputError, match="stops at its budget"):
        model.acquire(IMAGES[:1], confidence=0.9)


@pytest.mark.slow
def test_a_bonus_buys_a_settled_pixel_unless_it_overlaps_one_seen(model):
    def order(overlap):
        policy = MostUncertain(jnp.zeros((4, 4)).at[0, 1].set(overlap), jnp.array([2.0, 1.0, 0.0, 0.0]))
        return run_episodes(Devices.local(), model.agent.replace(policy=policy), IMAGES[:1].reshape(1, 4), [2])[0].order

    assert order(0.0).tolist() == [[0, 1]] and order(20.0).tolist() == [[0, 2]]


@pytest.mark.slow
def test_eq_a3_conditions_on_the_new_pixel(model):
    """With one pixel left its density is a Gaussian, so the last term has a closed form."""
    agent, flow, row = model.agent, model.agent.surrogate.flow, jnp.asarray(IMAGES[0].ravel() / 255)

    @jax.jit
    def parts():
        trajectory = rafa.rollout(jax.random.key(0), agent, row, 3, steps=3)
        whole, seen = rafa.Cells.of(row, jnp.arange(4)), trajectory.observation
        first = flow.log_density(whole, rafa.Cells.empty(1), 0) / 4
        gains = rewards.density_gains(agent, trajectory, row)
        return first + gains.sum(), seen.seen.argmin(), flow.to_latent(whole).values, flow._marginals(seen)

    last, left, latent, (mean, log_std) = parts()
    expected = scipy.stats.norm.logpdf(latent[left], mean[0, left], np.exp(log_std[0, left]))
    assert float(last) == pytest.approx(expected, abs=1e-3)
