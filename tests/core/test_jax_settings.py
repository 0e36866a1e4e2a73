"""A program's own JAX settings change no result, and are left as they were."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np

import rafa_jax as rafa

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
