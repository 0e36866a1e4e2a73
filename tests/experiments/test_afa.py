"""One small run of the whole pipeline, and what it leaves."""

import json
import re

import jax
import numpy as np
import pandas as pd
import pytest

import rafa_jax as rafa
from experiments.afa.run import EXPERIMENT
from rafa_jax._src.data.datasets.images import load_images
from rafa_jax._src.evaluation.metrics import auroc
from rafa_jax._src.train.driver import Driver
from tests.experiments.tiny import TINY

DIGITS, PATCHES = load_images("digits", None), load_images("photo_patches", None)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    workdir, stages, run = tmp_path_factory.mktemp("afa"), {}, Driver.run

    def recording(self, stage, state, shared, data):
        stages[stage.name] = (self, stage, state, shared, data)
        return run(self, stage, state, shared, data)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Driver, "run", recording)
        assert (
            EXPERIMENT.execute(EXPERIMENT.parse([f"--workdir={workdir}", *TINY, "--set=policies=robust,static,random"]))
            == 0
        )
    return workdir, stages


@pytest.fixture(scope="module")
def model(finished):
    return rafa.load(finished[0] / "model")


@pytest.mark.slow
def test_it_leaves_results_curves_and_a_self_contained_report(finished):
    workdir, stages = finished
    results = json.loads((workdir / "results.json").read_text())
    accuracy = {name: curve["accuracy"][-1] for name, curve in results["policies"].items()}
    assert min(accuracy["robust"], accuracy["static"]) > accuracy["random"] + 0.1
    assert set(pd.read_json(workdir / "curves.jsonl", lines=True).stage) == {*stages, "background"}
    report = (workdir / "report.html").read_text()
    assert report.count("<figure>") == 4 and not re.search(r'(src|href)="(?!data:|#)', report)


@pytest.mark.slow
def test_the_loaded_model_reproduces_the_curve_from_raw_images(finished, model):
    curve = json.loads((finished[0] / "results.json").read_text())["policies"]["robust"]
    for i, budget in enumerate(curve["budget"]):
        usual, unusual = (model.acquire(images.test[..., 0], budget) for images in (DIGITS, PATCHES))
        assert usual.order.shape == (450, budget)
        assert (usual.prediction == DIGITS.test_labels).mean() == pytest.approx(curve["accuracy"][i])
        assert usual.is_ood.mean() == pytest.approx(curve["false_alarms"][i])
        assert auroc(usual.ood_score, unusual.ood_score)[0] == pytest.approx(curve["auroc"][i], abs=1e-3)
    # With 40 calibration rows for each answer, the share of strangers flagged runs from 0.2 to 0.5 with the seed.
    assert curve["auroc"][-1] > 0.85 and unusual.is_ood.mean() > 0.15 > 0.06 > usual.is_ood.mean()


@pytest.mark.slow
def test_a_live_case_follows_the_batch_and_unseen_pixels_do_not_matter(model):
    image, case = DIGITS.test[7].ravel(), model.start()
    while (pixel := case.next_feature) is not None:
        case = case.observe(pixel, image[pixel])
    order = [entry.feature for entry in case.history]
    result = model.acquire(np.stack([image, np.where(np.isin(np.arange(64), order), image, np.nan)]), detect=False)
    assert result.order.tolist() == [order, order] and result.ood_score is None
    np.testing.assert_allclose(result.probabilities, [case.probabilities] * 2, atol=1e-4)
    with pytest.raises(rafa.InputError, match="shape"):
        model.acquire(np.zeros((2, 28, 28), np.uint8))


@pytest.mark.slow
def test_the_episode_and_every_update_lower_for_tpu_and_cuda_with_products_in_full_precision(finished, model):
    def lowered(function, *arguments):
        leaves, structure = jax.tree.flatten(arguments)
        flat = jax.jit(lambda *leaves: jax.tree.leaves(function(*jax.tree.unflatten(structure, leaves))))
        return jax.export.export(flat, platforms=("tpu", "cuda"))(*leaves)

    exports = [lowered(rafa.rollout, jax.random.key(0), model.agent, np.zeros(64, "f"), np.float32(6))]
    for name in ("mixture", "distillation", "flow", "scores", "density_robust", "ppo_robust"):
        driver, stage, state, shared, data = finished[1][name]
        exports.append(lowered(stage.update, jax.random.key(0), state, shared, driver.feed(stage, 0, data)[2]))
    assert all(export.platforms == ("tpu", "cuda") and "callback" not in export.mlir_module() for export in exports)
    for export in exports:
        products = re.findall(r"stablehlo\.dot_general.*", export.mlir_module())
        assert products and all("precision = [HIGHEST, HIGHEST]" in product for product in products)


@pytest.mark.slow
def test_another_config_in_the_same_folder_is_refused(finished, capsys):
    assert EXPERIMENT.execute(EXPERIMENT.parse([f"--workdir={finished[0]}", *TINY, "--seed=1"])) == 2
    assert "seed=0, not 1" in capsys.readouterr().err
