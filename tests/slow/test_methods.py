"""The checks that every method passes, on each kind of data."""

import os
import subprocess
import sys

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import rafa_jax as rafa
from tests import clinic
from tests.model.test_export import exported_answers

pytestmark = pytest.mark.slow
DIGITS = load_digits()


@pytest.mark.parametrize(("method", "least"), [("robust", 0.92), ("lspi", 0.85)])
def test_the_papers_methods_with_their_defaults_on_digits(method, least):
    x, test_x, y, test_y = train_test_split(DIGITS.data, DIGITS.target, stratify=DIGITS.target, random_state=0)
    model = rafa.fit(x, y, budget=12, method=method)
    accuracy = (model.acquire(test_x, detect=False).prediction == test_y).mean()
    print(f"{method}: {accuracy:.4f}")
    assert accuracy >= least


@pytest.mark.parametrize(
    ("method", "error_cost"),
    [
        ("auto", 10),
        ("robust", 10),
        ("gsmrl", None),
        ("lspi", 10),
        ("greedy", 10),
        ("static", None),
        ("random", None),
        ("compiled", 10),
        ("gdfs", 10),
        ("dime", None),
        ("sefa", 10),
        ("aaco", 10),
    ],
)
def test_a_priced_table_with_blanks_and_categories(method, error_cost, tmp_path):
    (table, y), (rows, truth) = clinic.patients(1500), clinic.patients(600, seed=1)
    rafa.fit(table, y, costs=clinic.COSTS, budget=2.0, error_cost=error_cost, method=method).save(tmp_path / "model")
    model = rafa.load(tmp_path / "model")
    result = model.acquire(rows)
    bills = [clinic.bill(model.features[i] for i in order if i >= 0) for order in result.order]
    np.testing.assert_allclose(result.spent, bills)
    print(method, (result.prediction == truth).mean(), result.spent.mean(), result.is_ood.mean())
    assert result.spent.max() <= 2 and (result.prediction == truth).mean() > 0.6  # The prior alone gets 0.5.
    strangers = rows.assign(ward="moon", age=rows.age * 12, salt=rows.salt + 30)
    assert result.is_ood.mean() < 0.1 and model.acquire(strangers).is_ood.mean() > 0.8
    found, expected, _ = exported_answers(model, rows[:40], tmp_path)
    np.testing.assert_allclose(found["probabilities"], expected.probabilities, atol=1e-3)


@pytest.mark.parametrize(("method", "kind"), [("robust", "table"), ("lspi", "images"), ("static", "images")])
def test_with_no_target_it_reconstructs_better_than_the_mean(method, kind):
    images = DIGITS.images[:, 2:6, 1:7]
    x = (
        images
        if kind == "images"
        else np.where(np.random.default_rng(0).random(images.shape) < 0.1, np.nan, images).reshape(-1, 24)
    )
    result = rafa.fit(x[:1400], None, budget=6, method=method).acquire(x[1400:])
    found = result.reconstruction.reshape(-1, 24) * (16 if kind == "images" else 1)
    truth = images[1400:].reshape(-1, 24)
    mean_but_for_bought = np.where((result.order[..., None] == np.arange(24)).any(1), truth, truth.mean(0))
    ratio = np.mean((found - truth) ** 2) / np.mean((mean_but_for_bought - truth) ** 2)
    print(method, ratio)
    assert ratio < 0.85


RESUMING = """
import sys
import rafa_jax as rafa
from sklearn.datasets import load_iris
from rafa_jax.training import Driver

feed, seen = Driver.feed, set()
Driver.feed = lambda self, *arguments: (seen.add(self.devices.count), feed(self, *arguments))[1]
x, y = load_iris(return_X_y=True)
for _ in range(2):
    seen.clear()
    model = rafa.fit(x, y, budget=2, policy="static", surrogate="mlp", workdir=sys.argv[1])
    print(sorted(seen), model.start().to_json().split('"')[5], sep=";")
"""


def test_with_a_work_folder_auto_trains_on_every_device_and_only_once(tmp_path):
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    printed = subprocess.check_output([sys.executable, "-c", RESUMING, tmp_path], env=environment, text=True)
    (devices, fingerprint), (later_devices, later_fingerprint) = (line.split(";") for line in printed.splitlines())
    assert (devices, later_devices) == ("[2]", "[]") and fingerprint == later_fingerprint and len(fingerprint) == 32
    assert all(
        (tmp_path / "checkpoints" / stage).is_dir() for stage in ("fold_0/network", "all_rows/network_on_policy")
    )
