"""Every kind of recipe, shrunk, from its command to its files."""

import json

import numpy as np
import pytest

import rafa_jax as rafa
from experiments import air
from experiments.ablation import run as ablation
from experiments.afa import run as afa
from experiments.detection import run as detection
from rafa_jax._src.data.datasets.images import load_images
from tests.experiments.tiny import SHORT, TINY

pytestmark = pytest.mark.slow
DIGITS = load_images("digits", None)
ON_DIGITS = ["data.name=digits", "data.ood=photo_patches", "data.validation=100", "data.calibration=100"]
TWO_ROUNDS = [
    *ON_DIGITS,
    "method.mixture.components=4",
    "method.mixture.batch=128",
    "method.surrogate.knots=4",
    "method.actor.widths=48,32",
]
TWO_ROUNDS += [
    "method.surrogate.widths=48,48,48",
    "method.surrogate.schedule.steps=150",
    "method.second_round.distillation.steps=150",
]
TWO_ROUNDS += ["method.second_round.classifier.steps=150"]


def run(experiment, config, workdir, assignments, flags=()):
    arguments = [f"--config={config}", f"--workdir={workdir}", *flags, *(f"--set={a}" for a in assignments)]
    assert experiment.execute(experiment.parse(arguments)) == 0
    assert "<svg" in (workdir / "report.html").read_text()
    return json.loads((workdir / "results.json").read_text())


def test_air_beats_random_and_its_model_reproduces_the_curve(tmp_path):
    curves = run(
        air.EXPERIMENT, "digits", tmp_path, ["policies=robust,random", "method.surrogate.schedule.steps=600"], TINY
    )["policies"]
    result = rafa.load(tmp_path / "model").acquire(DIGITS.test)
    assert np.mean((result.reconstruction - DIGITS.test / 16) ** 2) == pytest.approx(
        curves["robust"]["mse"][-1], rel=1e-3
    )
    assert curves["robust"]["mse"][-1] < 0.95 * curves["random"]["mse"][-1]


def test_the_papers_own_networks_train(tmp_path):
    small = [
        "dtype=float32",
        "method.surrogate.schedule.batch=16",
        "method.surrogate.couplings=2",
        "method.surrogate.schedule.learning_rate=0.01",
    ]
    small += [
        "method.actor.groups=8",
        "method.detector.scores.batch=8",
        "method.detector.density.batch=16",
        "method.ppo.epochs=1",
        "method.ppo.minibatches=1",
    ]
    curves = run(afa.EXPERIMENT, "mnist_paper", tmp_path, [*ON_DIGITS, *small, "policies=robust"], TINY)["policies"]
    model = rafa.load(tmp_path / "model")
    networks = (
        model.agent.policy.network,
        model.agent.surrogate.predictor.network,
        model.agent.detector.msma.scores.network,
    )
    assert [type(network).__name__ for network in networks] == ["ConvNetwork", "ConvFlowNetwork", "ConvScoreNetwork"]
    accuracy = (model.acquire(DIGITS.test).prediction == DIGITS.test_labels).mean()
    assert accuracy == pytest.approx(curves["robust"]["accuracy"][-1]) and accuracy > 0.2


@pytest.mark.parametrize(
    ("config", "assignments"),
    [
        ("digits_eddi", ["method.surrogate.schedule.steps=800"]),
        (
            "cifar10",
            [
                *ON_DIGITS,
                "data.patch=1",
                "method.surrogate=resnet",
                "method.surrogate.widths=32,64",
                "method.surrogate.prefixes=2",
                "method.surrogate.schedule.batch=64",
                "method.surrogate.schedule.steps=400",
            ],
        ),
        ("mnist_tuned", TWO_ROUNDS),
        ("mnist_actor", TWO_ROUNDS),
    ],
)
def test_other_surrogates_beat_random_buying(tmp_path, config, assignments):
    curves = run(afa.EXPERIMENT, config, tmp_path, [*assignments, "policies=robust,random"], SHORT)["policies"]
    accuracy = (rafa.load(tmp_path / "model").acquire(DIGITS.test).prediction == DIGITS.test_labels).mean()
    assert (
        accuracy == pytest.approx(curves["robust"]["accuracy"][-1])
        and accuracy > curves["random"]["accuracy"][-1] + 0.05
    )


def test_the_compiled_recipe_stops_early_and_flags_strangers(tmp_path):
    small = [
        *ON_DIGITS,
        "budgets=4,12",
        "held_out_classes=0",
        "confidences=0.9",
        "method.mixture.components=4",
        "method.surrogate.knots=4",
    ]
    small += ["method.mixture.batch=128", "method.surrogate.widths=48,48,48", "method.surrogate.schedule.steps=400"]
    small += ["method.draft.schedule.steps=0", "method.compilation.schedule.steps=150"]
    small += [
        f"method.compilation.tree.{each}" for each in ("nodes=1000", "rows=4000", "fine_rows=200", "least_rows=20")
    ]
    small += ["method.augment.share=0.65"]
    results = run(afa.EXPERIMENT, "mnist_fast", tmp_path, small)
    model, curve = rafa.load(tmp_path / "model"), results["policies"]["robust"]
    assert model.info["nodes"] > 100 and curve["auroc"][-1] > 0.9
    accuracy = (model.acquire(DIGITS.test).prediction == DIGITS.test_labels).mean()
    assert accuracy == pytest.approx(curve["accuracy"][-1]) and accuracy > 0.8
    assert results["stopping_early"]["spent"][0] < 11 and results["stopping_early"]["accuracy"][0] > accuracy - 0.05


def test_strange_rows_of_a_table_are_flagged_and_ordinary_ones_are_not(tmp_path):
    arguments = ["--config=breast_cancer", "--set=splits=1", f"--workdir={tmp_path}"]
    assert detection.EXPERIMENT.execute(detection.EXPERIMENT.parse(arguments)) == 0
    kinds = json.loads((tmp_path / "results.json").read_text())["kinds"]
    assert kinds["ordinary"]["flagged"] < 0.12 and kinds["other_units"]["least_flagged"] > 0.9


def test_a_forest_that_chooses_the_purchases_does_not_lower_the_alarms_threshold(tmp_path):
    arguments = ["--config=digits", "--set=splits=3", f"--workdir={tmp_path}"]
    assert detection.EXPERIMENT.execute(detection.EXPERIMENT.parse(arguments)) == 0
    assert 0.01 < json.loads((tmp_path / "results.json").read_text())["kinds"]["ordinary"]["flagged"] < 0.07


def test_ppo_looks_ahead_where_greedy_fails(tmp_path):
    curves = run(afa.EXPERIMENT, "cube_nm", tmp_path, ["policies=robust,greedy"])["policies"]
    assert curves["robust"]["accuracy"][-1] > 0.95 > 0.5 > curves["greedy"]["accuracy"][-1]


def test_every_ablation_arm_beats_random_buying(tmp_path):
    small = [
        *ON_DIGITS,
        "data.ood=",
        "data.side=8",
        "budgets=2,4",
        "method.mixture.components=4",
        "method.actor.groups=8",
    ]
    small += ["method.ppo.schedule.steps=100", "method.detector.scores.steps=20", "method.detector.density.steps=10"]
    arms = ["arms=information,flat,graph,wolpertinger,negative", "seeds=2", "ddpg.schedule.steps=800"]
    results = run(ablation.EXPERIMENT, "grouping", tmp_path, [*arms, *(f"recipe.{a}" for a in small)])
    accuracy = {arm: curve["accuracy"][-1] for arm, curve in results["policies"].items()}
    assert accuracy.pop("random") + 0.05 < min(accuracy.values())
    np.testing.assert_allclose(np.sum(results["groups"]["graph"]["share_by_step"], 0), 1)


def test_table_1_marks_the_missing_pairs_as_not_run(tmp_path):
    small = [
        "pairs=digits-photo_patches",
        "data.validation=10",
        "detector.scores.steps=300",
        "detector.density.steps=200",
    ]
    results = run(ablation.EXPERIMENT, "fully_observed", tmp_path, small, [f"--data_dir={tmp_path}"])
    assert results["not_run"] == ["svhn-cifar10", "cifar10-svhn"]
    assert min(results["auroc"]["digits-photo_patches"][method] for method in ("msma", "po_msma")) > 0.95
