"""The detector's parts against brute force, and the strangers that a fitted model must flag."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.stats import entropy
from sklearn.datasets import load_digits
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors

import rafa_jax as rafa
from experiments.common.strangers import nearest_distances, with_ink_of
from rafa_jax._src.core.types import Layout
from rafa_jax._src.data.datasets.images import resized
from rafa_jax._src.detector.neighbours import Neighbours
from rafa_jax._src.detector.ratio import DensityRatio
from rafa_jax._src.detector.wary import WaryGreedy
from rafa_jax._src.parts.mixture.model import Mixture
from tests.helpers import Teacher

RNG = np.random.default_rng(0)
WEIGHTS = RNG.dirichlet(np.ones(6)).reshape(3, 2)  # Two classes, then the background.
EMISSIONS = RNG.dirichlet(np.ones(2), size=(3, 2, 3))
MIXTURE = Mixture.of(
    np.full((3, 1), 0.5), np.tile([0.0, 1.0], (3, 1)), WEIGHTS, EMISSIONS, np.tile(np.eye(2), (3, 1, 1))
)
RATIO = DensityRatio.of(MIXTURE, 2)


def density(strata, values):
    each = np.prod([EMISSIONS[strata][..., column, value] for column, value in values.items()], 0)
    return (WEIGHTS[strata] * each).sum() / WEIGHTS[strata].sum()


def test_the_ratio_and_the_information_about_a_stranger_equal_brute_force():
    policy = WaryGreedy(rafa.Greedy(), RATIO, MIXTURE.coarse, jnp.log(0.2 / 0.8))
    for first, second in itertools.product((0, 1), repeat=2):
        seen = {2: first, 0: second}
        belief = RATIO.update(RATIO.log_weights, rafa.Cells.of(jnp.array([second, 9.0, first]), np.array([2, -1, 0])))
        joint, background = RATIO.log_densities(belief)
        expected = [density(np.s_[:2], seen), density(np.s_[2:], seen)]
        np.testing.assert_allclose([np.exp(joint).sum(), np.exp(background)], expected, rtol=0.05)  # Stored as bytes.
        table = np.array(
            [[p * density(s, seen | {1: v}) for v in (0, 1)] for p, s in ((0.8, np.s_[:2]), (0.2, np.s_[2:]))]
        )
        information = entropy(table.sum(0)) + entropy(table.sum(1)) - entropy(table.ravel())
        assert policy.exposure(belief)[1][1] == pytest.approx(information, rel=0.1, abs=1e-4)


def test_the_distances_equal_scikit_learns():
    reference, x, columns = RNG.normal(size=(50, 5)).astype("f"), RNG.normal(size=5).astype("f"), [3, 1]
    (nearest,), _ = NearestNeighbors(n_neighbors=3).fit(reference[:, columns]).kneighbors([x[columns]])
    found = Neighbours.of(Layout(5), reference).distance(rafa.Cells.of(x, np.array([3, -1, 1])))
    assert found == pytest.approx(np.sqrt((nearest**2).mean() / 2), rel=1e-4)
    assert nearest_distances(reference, x[None], np.isin(range(5), columns)[None]) == pytest.approx(nearest[0] / 2**0.5)


def test_the_distance_ratio_compares_the_nearest_rows_with_those_of_the_other_classes():
    reference, x, labels = RNG.normal(size=(50, 5)).astype("f"), RNG.normal(size=5).astype("f"), np.arange(50) % 4
    (nearest,), (rows,) = NearestNeighbors(n_neighbors=3).fit(reference).kneighbors([x])
    (rivals,), _ = NearestNeighbors(n_neighbors=3).fit(reference[labels != labels[rows[0]]]).kneighbors([x])
    neighbours = Neighbours.of(Layout(5), reference).replace(labels=jnp.asarray(labels))
    expected = np.linalg.norm(nearest) / np.linalg.norm(rivals)
    assert expected < 0.98 and neighbours.distance_ratio(rafa.Cells.of(x, np.arange(5))) == pytest.approx(
        expected, 0.01
    )


def test_matched_ink_keeps_the_shape_and_takes_the_usual_greys():
    faint, usual = (RNG.integers(top, size=(200, 4, 4), dtype=np.uint8) for top in (3, 256))
    matched = with_ink_of(faint, usual)
    np.testing.assert_array_equal(matched > 0, faint > 0)
    assert matched[faint == 1].max() <= matched[faint == 2].min()
    np.testing.assert_allclose(*(np.percentile(each[each > 0], [10, 50, 90]) for each in (matched, usual)), atol=2)


@pytest.mark.slow
def test_a_skewed_column_in_other_units_is_flagged_and_blamed():
    rng = np.random.default_rng(1)
    y = rng.integers(2, size=1600)
    lab = np.clip(rng.lognormal(4.4 + 0.6 * y, 0.55), 22, 1128)
    table = pd.DataFrame({"creatinine": lab, "pulse": rng.normal(70 + 5 * y, 9), "weight": rng.normal(80, 9, 1600)})
    model = rafa.fit(table[:1200], y[:1200], method=Teacher())
    rows = table[1200:]
    assert model.acquire(rows).is_ood.mean() < 0.1
    for factor in (1 / 88, 88):
        result = model.acquire(rows.assign(creatinine=rows.creatinine * factor))
        assert result.is_ood.mean() > 0.98 and np.mean([c[0] == "creatinine" for c in result.ood_causes if c]) > 0.95


@pytest.mark.slow
def test_plain_strangers_which_the_likelihood_favours_are_flagged():
    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    x, y = digits.images[order], digits.target[order]
    method = rafa.methods.Greedy(surrogate=rafa.methods.MixtureOnly())
    model = rafa.fit(x[:1400], y[:1400], budget=12, method=method)
    usual = model.acquire(x[1400:])
    assert (usual.prediction == y[1400:]).mean() > 0.9
    for strangers in (x[1400:] // 5, np.roll(x[1400:], 4, 2)):
        scores = [*usual.ood_score, *model.acquire(strangers).ood_score]
        assert roc_auc_score(np.arange(len(scores)) >= 397, scores) > 0.95


@pytest.mark.slow
def test_on_many_pixels_a_quick_draft_trains_the_predictor_and_the_discriminator(tmp_path):
    digits = load_digits()
    order = np.random.default_rng(0).permutation(len(digits.target))
    x, y = resized((15 * digits.images[order, ..., None]).astype(np.uint8), 18), digits.target[order]
    brief = {
        "ppo.schedule.steps": 2,
        "detector.scores.steps": 50,
        "detector.density.steps": 50,
        "detector.rollouts": 64,
    }
    brief |= {"surrogate": "mlp", "surrogate.schedule.steps": 400, "warm_start.draft.schedule.steps": 100}
    rafa.fit(x[:1400], y[:1400], budget=10, method=rafa.methods.Robust().updated(brief)).save(tmp_path / "model")
    model = rafa.load(tmp_path / "model")
    usual = model.acquire(x[1400:])
    assert (usual.prediction == y[1400:]).mean() > 0.9 and usual.is_ood.mean() < 0.1
    network = model.agent.detector.discriminator
    odds = []
    for images in (x[1400:], x[1400:].swapaxes(1, 2)):
        cells = jax.vmap(rafa.Cells.of)(model.encode(images) / 255, model.acquire(images).order)
        odds += jax.vmap(lambda each: network.log_probs(*network.absorb(each, 324))[-1])(cells).tolist()
    assert roc_auc_score(np.arange(len(odds)) >= 397, odds) > 0.85
