"""GDFS, DIME, SEFA and AACO, against closed forms and brute force."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

import rafa_jax as rafa
from rafa_jax import methods
from rafa_jax._src.core.types import Layout
from rafa_jax._src.detector.neighbours import Neighbours
from rafa_jax._src.methods.aaco.method import random_sets
from rafa_jax._src.methods.aaco.policy import NeighbourOracle
from rafa_jax._src.methods.sefa.model import LatentClassifier
from rafa_jax._src.parts.mlp.ramps import ramps_for
from rafa_jax._src.parts.policies.greedy import Thrifty
from tests.helpers import jittered

NO_DETECTOR = methods.DetectorSettings(methods.Schedule(0), methods.Schedule(0), weights=(0.0, 0.0, 0.0))
FLIPS = np.array([0.5, 0.25, 0.1])
BITS = 1 - scipy.stats.bernoulli.entropy(FLIPS) / np.log(2)  # 0, 0.19 and 0.53.


def fit_channels(kind, **options):
    """Each feature is the label, flipped with its own chance."""
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=8000)
    x = (y[:, None] ^ (rng.random((len(y), 3)) < FLIPS)).astype(float)
    schedule = methods.Schedule(150, 256, 1e-2)
    method = kind((16,), 1, 0.0, schedule, schedule.updated({"steps": 300}), detector=NO_DETECTOR)
    return rafa.fit(x, y, method=method, **options), x


@pytest.mark.slow
def test_dime_learns_the_mutual_information_and_stops_below_its_rate():
    model, x = fit_channels(methods.Dime)
    found = {each.feature: each.gain for each in model.start().candidates()}
    np.testing.assert_allclose([found[i] for i in range(3)], BITS, atol=0.06)
    # The best feature gives 0.37 nats, and no second one more than 0.1.
    assert model.with_policy(Thrifty(jnp.float32(0.2))).acquire(x[:8]).order.tolist() == [[2, -1, -1]] * 8


@pytest.mark.slow
@pytest.mark.parametrize("kind", [methods.Gdfs, methods.Dime])
def test_it_buys_the_most_information_for_the_price_and_follows_new_prices(kind):
    model, _ = fit_channels(kind, costs=[1, 1, 6])
    assert model.start().next_feature == 1
    assert model.with_costs([1, 60, 1]).start().next_feature == 2
    assert model.start(error_cost=1).stop_reason == "not_worth_it"


@pytest.mark.slow
@pytest.mark.xfail(strict=True, reason="GDFS's selector still favours cheap features; see docs/methods.md")
def test_gdfs_finds_a_dear_feature_among_cheap_and_useless_ones():
    x = np.random.default_rng(0).normal(size=(2000, 12))
    method = methods.Gdfs((16,), schedule=methods.Schedule(200, 128, 1e-2), detector=NO_DETECTOR)
    model = rafa.fit(x, x[:, 5] > 0, costs=np.where(np.arange(12) == 5, 20, 1), budget=24, method=method)
    assert model.start().next_feature == 5


@pytest.mark.parametrize(("classes", "tolerance"), [(2, 1e-5), (5, 0.02)])
def test_sefas_scores_are_the_papers_sum_over_classes(classes, tolerance):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(50, 3)).astype("f")
    model = LatentClassifier.init(rng, ramps_for(Layout(3), x, 3), 2, [8, classes], 2000)
    model = model.replace(params=model.params | {"layers": jittered(model.params["layers"], 0.4)})
    evidence = rafa.Evidence.of(rafa.Cells.of(x[0], jnp.array([1])), 3)

    @jax.jit
    def in_full(model):
        mean, spread = model.encode(evidence.values, evidence.seen)
        latents = mean + spread * model.noise
        norms = jnp.linalg.norm(jax.vmap(jax.jacobian(lambda z: jnp.exp(model.classify(z))))(latents), axis=-1)
        return jnp.exp(model.classify(latents)).mean(0) @ (norms / (norms.sum(-1, keepdims=True) + 1e-12)).mean(0)

    expected = in_full(model)
    assert np.ptp(expected) > 0.06
    np.testing.assert_allclose(jax.jit(LatentClassifier.scores)(model, evidence), expected, atol=tolerance)


def test_ramps_by_column_are_the_same_inputs():
    x = np.c_[np.random.default_rng(0).normal(size=(40, 2)), np.arange(40) % 3].astype("f")
    ramps = ramps_for(Layout(3, categories=(0, 0, 3)), x, 4)
    flat, grouped = (np.asarray(each(x, x != x[0])) for each in (ramps, ramps.by_column()))
    np.testing.assert_array_equal(grouped.reshape(40, -1), np.pad(flat, ((0, 0), (0, 3))))


SIGNS = np.array(list(itertools.product([-1.0, 1.0], repeat=3)), "f")


class Exact(rafa.Surrogate):
    """The label is whether `x1 x2 > 0`. `x0` is that label with a fifth flipped."""

    def predict(self, values, mask):
        logit = jnp.where(mask[..., 1] & mask[..., 2], 20 * values[1] * values[2], np.log(4) * values[0] * mask[..., 0])
        return jax.nn.log_softmax(jnp.stack([0 * logit, logit], -1))

    def log_probs(self, belief, evidence):
        return self.predict(evidence.values, evidence.seen)


@pytest.mark.parametrize(
    ("costs", "error_cost", "bought"),
    [([1, 1, 2], 100, {1, 2}), ([1, 30, 30], 100, {0}), ([1, 1, 1], 2.5, set()), ([0.1, 30, 30], None, {0, 1, 2})],
)
def test_aaco_buys_a_pair_that_is_useless_apart_if_it_pays(costs, error_cost, bought):
    agrees = SIGNS.prod(1) > 0
    x = np.repeat(SIGNS, np.where(agrees, 4, 1), 0)
    sets = [[*each, -1, -1][:3] for size in (1, 2, 3) for each in itertools.combinations(range(3), size)]
    targets = jnp.eye(2)[(x[:, 1] == x[:, 2]).astype(int)][:, None]
    policy = NeighbourOracle(Exact(), Neighbours.of(Layout(3), x), targets, jnp.arange(3), jnp.array([sets]), 0.01)
    prices = rafa.make_prices(costs)
    stakes = None if error_cost is None else (1 - jnp.eye(2)) * error_cost / prices.unit
    agent = rafa.Agent(prices, Exact(), policy, jnp.log(jnp.full(2, 0.5)), 3, error_cost=stakes)
    order = jax.jit(rafa.rollout)(jax.random.key(0), agent, x[0], 100.0).order.tolist()
    assert set(order) - {-1} == bought


def test_aacos_sets_have_every_size_and_share_the_features_evenly():
    sets = random_sets(np.random.default_rng(0), 11, 16, 4)
    members = [row[row >= 0].tolist() for row in sets.reshape(-1, 4)]
    assert all(len(set(each)) == len(each) for each in members) and set(map(len, members)) == {1, 2, 3, 4}
    assert np.ptp(np.bincount(sets[sets >= 0])) <= 1


@pytest.mark.parametrize("method", ["gdfs", "dime", "sefa", "aaco"])
def test_it_refuses_to_reconstruct(method):
    with pytest.raises(rafa.InputError, match=f"{method} needs a target"):
        rafa.fit(np.random.default_rng(0).normal(size=(200, 3)), None, method=method)
