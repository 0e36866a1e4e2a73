import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rafa_jax as rafa
from rafa_jax._src.core.types import Layout
from rafa_jax._src.detector.fit import fit_msma, score_loss
from rafa_jax._src.detector.msma import ScoreModel
from rafa_jax._src.detector.networks import NOISE_LEVELS, NormDensity, ScoreNetwork, _neighbour_slots
from rafa_jax._src.evaluation.metrics import auroc
from rafa_jax._src.parts.mlp.network import initial_params
from rafa_jax._src.train.descent import Schedule, descend
from rafa_jax._src.train.sources import Recorded
from tests.helpers import driver, jittered

RNG = np.random.default_rng(0)
COVARIANCE = 0.5 * np.array([[1, 0.7, 0], [0.7, 1, 0], [0, 0, 0.6]])
X = RNG.multivariate_normal(np.zeros(3), COVARIANCE, 20_000).astype("f")


def cells(x, columns):
    return jax.vmap(rafa.Cells.of, (0, None))(x, jnp.array(columns))


@pytest.fixture(scope="module")
def scores():
    model = ScoreModel.init(jax.random.key(0), ScoreNetwork(Layout(3), width=24))
    return descend(
        driver(),
        "scores",
        Schedule(2000, 128, 6e-3),
        score_loss,
        model,
        (Recorded(), np.float32(0)),
        (X, RNG.random(X.shape).argsort(1)),
    )


@pytest.mark.parametrize("columns", [[0, -1, -1], [1, 0, -1], [0, 2, 1]])
@pytest.mark.slow
def test_it_learns_a_gaussians_marginal_scores(scores, columns):
    seen = [column for column in columns if column >= 0]
    found = jax.jit(jax.vmap(scores.scaled_scores))(cells(X[:500], columns))
    for level in (0, 1, 2):
        sigma = NOISE_LEVELS[level]
        expected = -sigma * X[:500, seen] @ np.linalg.inv(COVARIANCE[np.ix_(seen, seen)] + sigma**2 * np.eye(len(seen)))
        assert np.linalg.norm(found[:, level, : len(seen)] - expected) < 0.2 * np.linalg.norm(expected)
    norms = jax.jit(jax.vmap(rafa.score_norms, (None, 0)))(scores, cells(X[:500], columns))
    np.testing.assert_allclose(norms, np.linalg.norm(found, axis=-1) / np.sqrt(len(seen)), atol=1e-4)


@pytest.mark.slow
def test_msma_notices_a_broken_correlation_that_no_marginal_shows(scores):
    """In the density of the plain norms, a small one is as rare as a large one, which leaves an AUROC of 0.57."""
    trails = jax.tree.map(np.asarray, cells(X[:2000], [0, 1, -1]))
    msma = fit_msma(driver(), "msma", Schedule(600, 32, 5e-3), scores, trails, squared=True)
    surprise = jax.jit(jax.vmap(lambda row: -msma.log_density(row)))
    assert auroc(surprise(cells(X[-500:], [0, 1, -1])), surprise(cells(X[-500:] * [1, -1, 1], [0, 1, -1])))[0] > 0.62
    assert (surprise(cells(X[-500:], [-1, -1, -1])) == 0).all()


def test_the_density_of_the_norms_integrates_to_one_and_reads_the_mask():
    density, mask = NormDensity(3, width=8, gaussians=3), rafa.Cells.of(jnp.zeros(3), jnp.array([0, 2]))
    params = jittered(initial_params(density, jax.random.key(0), jnp.zeros(2), mask), 0.2)
    grid = np.stack(np.meshgrid(*[np.linspace(-10, 10, 251)] * 2), -1).reshape(-1, 2)
    on_grid = jax.jit(jax.vmap(lambda norms, mask: density.apply(params, norms, mask), (0, None)))
    assert np.exp(on_grid(grid, mask)).sum() * 0.08**2 == pytest.approx(1, abs=5e-3)
    assert np.abs(np.exp(on_grid(grid, mask)) - np.exp(on_grid(grid, mask.first(1)))).max() > 1e-3


def test_each_cell_finds_the_neighbours_that_a_search_of_the_image_does():
    shape = (4, 5, 2)
    columns, present = RNG.permutation(40)[:24], np.arange(24) < 20
    places = np.array(np.unravel_index(columns, shape)).T
    slots = np.asarray(jax.jit(_neighbour_slots, static_argnums=(0, 1))(shape, 1, columns, present))
    offsets = {}
    for cell in range(20):
        near = [j for j in range(20) if j != cell and np.abs(places[j] - places[cell])[:2].max() <= 1]
        assert sorted(slots[cell][slots[cell] < 24]) == near
        for j in near:  # A weight means one offset, wherever the cell lies.
            offset = tuple((places[j] - places[cell]) % [9, 9, 2])
            assert offsets.setdefault(slots[cell].tolist().index(j), offset) == offset
