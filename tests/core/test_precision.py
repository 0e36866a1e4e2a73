"""A TPU rounds a float32 product to bfloat16, and a GPU to TF32, unless the program says otherwise."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rafa_jax as rafa
from experiments.benchmark import scaling
from rafa_jax._src.core import episode, outcome
from tests.model.test_rules import KINDS, ROWS, build

KEY = jax.random.key(0)


def assert_full_precision(function, *arguments):
    program = jax.jit(function).trace(*arguments).lower(lowering_platforms=("tpu",)).as_text()
    products = re.findall(r"stablehlo\.(?:dot_general|convolution).*", program)
    assert products and [product for product in products if "HIGHEST" not in product] == []


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_an_episode_with_its_answer_and_its_alarm(kind):
    def whole(agent, row):
        state, _ = episode.step(KEY, agent, episode.start(agent, 28, 6), row)
        return outcome.conclude(agent, state, detect=True)

    model = build(kind)
    assert_full_precision(whole, model.agent.replace(error_cost=1 - jnp.eye(3)), model.encode(ROWS)[0])


def test_the_public_densities_and_their_gradients():
    cells = rafa.Cells.of(jnp.ones(4), jnp.array([0, 2]))
    flow = jax.eval_shape(lambda: rafa.Flow.create(KEY, 4, np.zeros(2), width=4, couplings=2))
    scores = jax.eval_shape(lambda: rafa.ScoreModel.create(KEY, 4, width=4, image=(2, 2, 1)))
    assert_full_precision(jax.grad(lambda flow: flow.log_density(cells, cells.first(0), 1)), flow)
    assert_full_precision(jax.grad(lambda scores: rafa.score_matching_loss(KEY, scores, cells)), scores)


def test_policy_iteration():
    recorder, off = scaling.Recorder(), rafa.methods.DetectorSettings(rafa.methods.Schedule(0), weights=(0, 0, 0))
    rafa.methods.Lspi("logistic_matched", detector=off).fit(scaling.random_problem((2, 2), 30, (2,)), recorder)
    stage, state, shared, data = recorder.stages["lspi"]
    assert_full_precision(stage.update, KEY, state, shared, data)
