"""`rafa.fit` as the one door: other kinds of data, a user's own method, and work folders."""

import dataclasses
import json
import signal

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import threadpoolctl

import rafa_jax as rafa
from rafa_jax import methods
from rafa_jax._src.core.types import as_values
from rafa_jax._src.data.preparation import prepare_images
from rafa_jax.training import Count, Driver
from tests import clinic

RNG = np.random.default_rng(0)
Y = RNG.integers(2, size=200)
IMAGES = RNG.integers(100, size=(200, 2, 3, 3), dtype=np.uint8)
IMAGES[:, 1, 1] += (150 * Y[:, None]).astype(np.uint8)
NO_DETECTOR = methods.DetectorSettings(methods.Schedule(0), weights=(0, 0, 0))


class Means(rafa.Surrogate):
    params: jnp.ndarray

    def log_probs(self, belief, evidence):
        return jnp.log(jnp.full(2, 0.5))


def squared_error(key, model, shared, batch):
    return ((model.params - batch[0]) ** 2).mean(), {}


@dataclasses.dataclass(frozen=True)
class Averaging(rafa.Method):
    steps: Count = 20
    detector: methods.DetectorSettings = NO_DETECTOR

    def train(self, problem, driver):
        schedule = methods.Schedule(self.steps, 8, 0.1)
        start = Means(jnp.zeros(problem.layout.columns))
        return problem.agent(
            rafa.training.descend(driver, "means", schedule, squared_error, start, (), problem.train),
            rafa.RandomOrder(),
        )


def test_a_work_folder_resumes_exactly_with_the_settings_stored_in_it(tmp_path, monkeypatch, caplog):
    x, feed, steps = IMAGES.reshape(200, -1)[:, :4], Driver.feed, []
    unbroken = rafa.fit(x, Y, method=Averaging()).agent.surrogate.params

    def counting(self, stage, step, data):
        steps.append(step)
        if steps == list(range(8)):
            signal.raise_signal(signal.SIGTERM)
        return feed(self, stage, step, data)

    monkeypatch.setattr(Driver, "feed", counting)
    with pytest.raises(rafa.training.Preempted):
        rafa.fit(x, Y, method=Averaging(), workdir=tmp_path)
    later = dataclasses.make_dataclass("Averaging", [("steps", Count, 50)], bases=(Averaging,), frozen=True)
    resumed = rafa.fit(x, Y, method=later(), workdir=tmp_path)
    np.testing.assert_array_equal(resumed.agent.surrogate.params, unbroken)
    assert steps == list(range(20)) and "steps=20" in caplog.text and resumed.info["settings"]["steps"] == 20
    for changes, message in [
        ({"method": Averaging(steps=30)}, "steps=20, not 30"),
        ({"method": "lspi"}, "method=averaging"),
        ({"data": x[::-1]}, "data="),
        ({"budget": 2}, "budget="),
        ({"seed": 1}, "seed=0"),
    ]:
        with pytest.raises(rafa.InputError, match=message):
            rafa.fit(**{"data": x, "target": Y, "method": Averaging(), "workdir": tmp_path} | changes)
    assert json.loads((tmp_path / "config.json").read_text())["fields"]["steps"] == 20


@pytest.mark.slow
def test_a_colour_pixel_is_one_priced_purchase_and_candidates_narrow_the_policy(tmp_path):
    labels, costs = np.array(["dark", "light"])[Y], np.array([[1, 1, 1], [1, 2.5, 1]])
    method = methods.Lspi("logistic_mean", iteration=methods.IterationSettings(4, refit_steps=5), candidates=2)
    rafa.fit(IMAGES, labels, costs=costs, budget=2.5, method=method).save(tmp_path / "model")
    model = rafa.load(tmp_path / "model")
    result = model.acquire(IMAGES)
    assert model.features == list(range(6)) and (result.order[:, 0] == 4).all() and (result.spent == 2.5).all()
    assert (result.prediction == labels).all()
    # In training, the pixel's three channels are all dark or all light.
    assert result.is_ood.mean() < 0.12 and model.acquire(IMAGES // np.uint8([1, 3, 255])).is_ood[Y == 1].mean() > 0.9


@pytest.mark.slow
def test_with_no_target_a_table_is_reconstructed_in_its_own_units():
    rng = np.random.default_rng(1)
    height = rng.normal(170, 10, 1500)
    table = pd.DataFrame({"cm": height, "inches": height / 2.54, "size": np.where(height > 170, "L", "S")})
    model = rafa.fit(table, None, costs=[1, 5, 5], budget=1, method=methods.Greedy(surrogate=methods.MixtureOnly()))
    found = model.acquire(table[:200], detect=False).reconstruction
    np.testing.assert_allclose(found.cm, table.cm[:200], atol=1e-2)
    assert np.abs(found.inches - table.inches[:200]).mean() < 1.6  # The mean alone is 3.1 off.
    assert (found["size"] == table["size"][:200]).mean() > 0.9


@pytest.mark.parametrize(("scale", "white"), [(1, 255), (1 / 255, 1), (1 / 16, 16)])
def test_the_white_of_images_comes_from_the_training_rows(scale, white):
    problem = prepare_images(np.random.default_rng(0), IMAGES * scale, Y, None, None, np.arange(200) // 10)
    assert (problem.schema.shape, problem.schema.white) == ((2, 3, 3), white)
    assert len(problem.validation.y) % 10 == 0 and 0.9 < as_values(problem.train.x).max() <= 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "dqn"}, "choose from auto, protocol, robust"),
        ({"method": methods.Robust}, "Method object"),
        ({"policy": "tree"}, "belong to the method auto"),
        ({"target": Y[1:]}, "one for each image"),
        ({"costs": [1, 2]}, "one price for each pixel"),
        ({"ignore": ["a"]}, "describe a table"),
        ({"target": None, "error_cost": 3}, "stops at its budget"),
        ({"target": None, "method": methods.Greedy(surrogate=methods.MlpSettings())}, "Reconstruction needs"),
        (
            {"data": clinic.patients(200)[0], "method": methods.Greedy(surrogate=methods.ResNetSettings())},
            "needs images",
        ),
    ],
)
def test_bad_options_are_refused_before_training(options, message, monkeypatch, tmp_path):
    monkeypatch.delattr(Driver, "run")
    with pytest.raises(rafa.InputError, match=message):
        rafa.fit(**{"data": IMAGES, "target": Y, "method": "robust", "workdir": tmp_path / "run"} | options)
    assert not (tmp_path / "run").exists()


def test_training_keeps_scikit_learn_to_one_thread_and_then_lets_go():
    def threads():
        return {pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "openmp"}

    class Watching(Averaging):
        def train(self, problem, driver):
            return rafa.training.Trained(problem.agent(Means(0.0), rafa.RandomOrder()), info={"threads": threads()})

    with threadpoolctl.threadpool_limits(2, "openmp"):
        assert rafa.fit(IMAGES, Y, method=Watching()).info["threads"] == {1} and threads() == {2}
