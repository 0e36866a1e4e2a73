"""What a researcher writes: settings, Flax modules as fields, and a surrogate with only `log_probs`."""

from __future__ import annotations

import dataclasses
import pickle
from typing import TYPE_CHECKING, Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats
from flax import serialization, struct

import rafa_jax as rafa
from rafa_jax.methods import DetectorSettings, Schedule, SideInformation
from rafa_jax.training import Count, Settings, Share, descend

if TYPE_CHECKING:
    from decimal import Decimal

X = np.random.default_rng(0).normal(size=(300, 4)).astype(np.float32)
Y = (X[:, 2] > 0).astype(int)


class Net(nn.Module):
    outputs: int
    activation: Any = nn.relu
    dtype: Any = None

    @nn.compact
    def __call__(self, inputs):
        return nn.Dense(self.outputs, dtype=self.dtype)(self.activation(nn.Dense(8)(inputs)))


class Classifier(rafa.Surrogate):
    params: Any
    network: Any

    def log_probs(self, belief, evidence):
        return jax.nn.log_softmax(self.network.apply(self.params, evidence.values))


class Chooser(rafa.Policy):
    params: Any
    network: nn.Module = struct.field(pytree_node=False)

    def choose(self, memory, view):
        return rafa.Ranked(self.network.apply(self.params, view.observation.values), view.observation.legal)


def classifier_loss(key, model, _, batch):
    log_probs = jax.nn.log_softmax(model.network.apply(model.params, batch[0] * (jnp.arange(4) == 2)))
    return -jnp.take_along_axis(log_probs, batch[1][:, None], 1).mean(), {}


def chooser_loss(key, model, _, batch):
    return -jax.nn.log_softmax(model.network.apply(model.params, jnp.zeros(4)))[2], {}


@dataclasses.dataclass(frozen=True)
class Own(rafa.Method):
    knots: Count = 40  # The library has a setting of this name that needs images.
    kind: str = "resnet"
    share: Share | None = None
    exact: Decimal | None = None

    def train(self, problem, driver):
        key, schedule = driver.key("own"), Schedule(self.knots, 32, 0.05)
        first = Net(2, jnp.tanh, jnp.float32)
        second = nn.Sequential([nn.Dense(4, kernel_init=nn.initializers.normal(0.1)), nn.gelu, Net(4)])
        surrogate = Classifier(first.init(key, X[0]), first)
        policy = Chooser(second.init(key, X[0]), second)
        return problem.agent(
            descend(driver, "surrogate", schedule, classifier_loss, surrogate, None, problem.train),
            descend(driver, "policy", schedule, chooser_loss, policy, None, problem.train),
        )


def test_a_flax_module_as_a_field_trains_saves_pickles_and_loads(tmp_path):
    model = rafa.fit(X, Y, budget=1, method=Own(detector=DetectorSettings(weights=(0, 0, 0))))
    result = model.acquire(X)
    assert (result.order[:, 0] == 2).all() and (result.prediction == Y).mean() > 0.9
    model.save(tmp_path / "model")
    copy = pickle.loads(pickle.dumps(rafa.load(tmp_path / "model")))
    np.testing.assert_array_equal(copy.acquire(X).probabilities, result.probabilities)
    surrogate = model.agent.surrogate
    assert serialization.from_bytes(surrogate, serialization.to_bytes(surrogate)).network is surrogate.network
    nameless = model.with_policy(Chooser(Net(4).init(jax.random.key(0), X[0]), Net(4, lambda value: value)))
    with pytest.raises(rafa.InputError, match="function cannot be saved"):
        nameless.save(tmp_path / "other")


@pytest.mark.parametrize("wrong", [{"knots": 0}, {"knots": 1.5}, {"share": 2}, {"share": np.nan}, {"kind": 3}])
def test_settings_are_checked_though_their_annotations_are_text(wrong):
    with pytest.raises(rafa.InputError, match=f"Own.{next(iter(wrong))} cannot be"):
        Own(**wrong)


def test_a_setting_may_have_any_name_but_that_of_a_method():
    method = Own().updated({"kind": "other", "share": "0.5", "detector.width": "8"})
    assert (method.kind, method.share, method.detector.width) == ("other", 0.5, 8)
    with pytest.raises(rafa.InputError, match="hides the method"):

        class Clashing(Settings):
            check: bool = True


class Logistic(rafa.Surrogate):
    weights: Any

    def log_probs(self, belief, evidence):
        return jax.nn.log_softmax(jnp.array([0.0, self.weights @ evidence.values]))


def test_the_default_gains_are_the_information_in_three_trial_values():
    surrogate = Logistic(jnp.array([0.0, 1.0, 3.0, 2.0]))
    gains = surrogate.gains(*surrogate.absorb(rafa.Cells.of(jnp.full(4, 0.5), np.array([3, -1])), 4))
    ill = scipy.special.expit(1 + np.outer([0, 1, 3], [-1, 0, 1]))
    expected = scipy.stats.bernoulli.entropy(ill.mean(1)) - scipy.stats.bernoulli.entropy(ill).mean(1)
    np.testing.assert_allclose(gains, [*expected, 0], atol=1e-5)


def test_a_surrogate_with_only_log_probs_serves_the_policies_that_ask_for_more():
    reads = SideInformation(True, True, True, True)
    actor = rafa.Actor.init(
        jax.random.key(0), rafa.Layout(4), np.arange(4)[None], 2, widths=(4,), side_information=reads
    )
    agent = rafa.Agent(
        rafa.make_prices([1] * 4), Logistic(jnp.array([0.0, 1, 3, 2])), rafa.Greedy(), jnp.log(jnp.full(2, 0.5)), 2
    )
    play = jax.jit(rafa.rollout)
    assert play(jax.random.key(0), agent, np.zeros(4), 2.0).order.tolist() == [2, 3]
    assert (play(jax.random.key(0), agent.replace(policy=actor), X[0], 2.0).order >= 0).all()
