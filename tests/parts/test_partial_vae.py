import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rafa_jax as rafa
from rafa_jax._src.core.types import Layout
from rafa_jax._src.parts.vae.fit import VaeSettings, fit_vae
from rafa_jax._src.parts.vae.model import PartialVae, PartialVaeNetwork
from rafa_jax._src.train.descent import Schedule
from rafa_jax._src.train.sources import Recorded
from tests.helpers import driver


@pytest.mark.slow
def test_it_learns_the_bayes_posterior_and_eddi_ranks_columns_by_their_information():
    rng, separation = np.random.default_rng(0), np.array([0.0, 1.5, 0.6])
    y = rng.integers(2, size=4000).astype(np.int32)
    x = (rng.normal(size=(4000, 3)) + separation * (2 * y[:, None] - 1)).astype("f")
    columns, config = rng.permuted(np.tile(np.arange(3), (4000, 1)), axis=1), VaeSettings(Schedule(600, 128, 1e-2))
    vae = PartialVae.init(jax.random.key(0), PartialVaeNetwork(Layout(3), 2, 16, 2), 200)
    vae = fit_vae(driver(), "vae", config, vae, Recorded(), (x, y, columns))

    @jax.jit
    def given(column):
        seen = vae.absorb(rafa.Cells.holding(column, jnp.array([0.5])), 3)
        return jnp.exp(vae.log_probs(*seen))[1], vae.gains(*seen)

    gains = given(jnp.array([0]))[1]
    assert gains[1] > 2 * gains[2] > 0.04 and gains[0] == 0
    for column in range(3):
        np.testing.assert_allclose(given(jnp.array([column]))[0], 1 / (1 + np.exp(-separation[column])), atol=0.1)
