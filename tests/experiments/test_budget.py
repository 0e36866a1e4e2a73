import json

import numpy as np
import pytest

import rafa_jax as rafa
from experiments.budget.run import EXPERIMENT
from experiments.budget.small_scenes import fit_descriptors
from rafa_jax._src.data.datasets import synthetic
from rafa_jax._src.model.format_1.descriptors import DESCRIPTORS


@pytest.fixture(scope="module")
def workdir(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("budget")
    rows = [f"{leaf},half{leaf // 4}" for leaf in range(8)] + ["half0,all", "half1,all", "all,"]
    (workdir / "tree.csv").write_text("\n".join(["node,parent", *rows]))
    settings = (
        "train=2500",
        "method.iteration.iterations=8",
        "method.iteration.refit_steps=10",
        "points=4",
        f"tree={workdir / 'tree.csv'}",
    )
    assert EXPERIMENT.execute(EXPERIMENT.parse([f"--workdir={workdir}", *(f"--set={s}" for s in settings)])) == 0
    return workdir


@pytest.mark.slow
def test_the_dynamic_non_myopic_policy_nears_the_known_optimum_on_orthants(workdir):
    results = json.loads((workdir / "results.json").read_text())
    policies = results["policies"]
    assert sorted(policies, key=lambda name: policies[name]["area"])[:2] == ["dynamic_nonmyopic", "static_nonmyopic"]
    assert policies["dynamic_nonmyopic"]["area"] == pytest.approx(0.3152, abs=0.025)
    assert policies["dynamic_nonmyopic"]["final_error"] < 0.03
    assert min(results["hedging"]["accuracy"]) > 0.88
    assert results["hedging"]["specificity"][0] == 0 and results["hedging"]["specificity"][-1] > 2.9


@pytest.mark.slow
def test_its_model_buys_three_signs_and_then_an_orthant_that_agrees(workdir):
    model, data = rafa.load(workdir / "model"), synthetic.orthants(np.random.default_rng(9), 300)
    result = model.acquire(data.x)
    assert (np.sort(result.order[:, :3]) == [0, 1, 2]).mean() > 0.95 and (result.prediction == data.y).mean() > 0.95
    poor = model.acquire(data.x, budget=0.5)
    assert (poor.spent == 0).all() and np.abs(poor.probabilities - 1 / 8).max() < 0.03


@pytest.mark.parametrize(
    "assignment", ["budget=-1", "budget=inf", "costs=1,-1", "costs=1,2", "guarantee=1", "tree=absent.csv"]
)
def test_bad_settings_are_refused(tmp_path, assignment):
    assert (
        EXPERIMENT.execute(EXPERIMENT.parse([f"--workdir={tmp_path}", f"--data_dir={tmp_path}", f"--set={assignment}"]))
        == 2
    )


def test_scenes_that_are_absent_are_named(tmp_path, capsys):
    assert (
        EXPERIMENT.execute(EXPERIMENT.parse(["--config=scenes15", f"--workdir={tmp_path}", f"--data_dir={tmp_path}"]))
        == 2
    )
    assert f"{tmp_path}/scenes15/train/<class>/*.jpg" in capsys.readouterr().err


def test_descriptors_tell_stripes_apart_and_one_purchase_computes_the_same():
    rng, y = np.random.default_rng(0), np.arange(24) % 3
    down, across = np.mgrid[:64, :64]
    images = np.uint8(
        100 + 60 * np.sin(np.stack([down, across, down + across])[y] / 2) + rng.integers(60, size=(24, 64, 64))
    )
    schema, out_of_fold = fit_descriptors(images[:18], y[:18])
    encoded, gabor = schema.encode(images[18:]).reshape(6, -1, 3), schema.features.index("gabor")
    assert len(DESCRIPTORS) >= 10 and np.isfinite(out_of_fold).all() and (encoded[:, gabor].argmax(1) == y[18:]).all()
    np.testing.assert_allclose(schema.encode_feature(gabor, images[18]), encoded[0, gabor], atol=1e-6)
