"""What release c1dcaf1 stored still opens, and gives the answers that it gave."""

import importlib
import json
import pkgutil
import re
import shutil
from pathlib import Path

import numpy as np
import pytest

import rafa_jax as rafa
from experiments import air
from experiments.ablation import run as ablation
from experiments.afa import run as afa
from experiments.benchmark import run as benchmark
from experiments.budget import run as budget
from experiments.tables import run as tables
from rafa_jax._src.model import registry
from tests import clinic
from tests.experiments.tiny import started

HERE = Path(__file__).parent
ANSWERS = json.loads((HERE / "answers.json").read_text())
HEAVY = ("descriptors", "image_convolutional", "image_reconstructing", "image_wolpertinger")
MODELS = sorted(path.name for path in (HERE / "models").iterdir())
RECIPES = json.loads((HERE / "recipes.json").read_text())
EXPERIMENTS = {m.EXPERIMENT.name: m.EXPERIMENT for m in (ablation, afa, air, benchmark, budget, tables)}


def manifest(folder):
    return (folder / "manifest.json").read_text()


@pytest.mark.parametrize("name", [pytest.param(name, marks=[pytest.mark.slow] * (name in HEAVY)) for name in MODELS])
def test_a_released_model_gives_the_same_answers_and_is_saved_as_it_was(name, tmp_path):
    model = rafa.load(HERE / "models" / name)
    rows = clinic.patients(6, seed=1)[0] if name.startswith("table") else np.load(HERE / "images.npz")[name]
    result = model.acquire(rows)
    for field, expected in ANSWERS[name].items():
        if field in ("probabilities", "ood_score", "reconstruction"):
            np.testing.assert_allclose(getattr(result, field), expected, rtol=1e-3, atol=1e-4)
        else:
            assert getattr(result, field).tolist() == expected
    model.info["note"] = "edited"
    model.save(tmp_path / "again")
    fingerprints = [
        json.loads(manifest(folder))["fingerprint"] for folder in (tmp_path / "again", HERE / "models" / name)
    ]
    assert fingerprints[0] == fingerprints[1]


def test_the_released_models_hold_every_released_type():
    stored = {kind for name in MODELS for kind in re.findall(r'"type": "(\w+)"', manifest(HERE / "models" / name))}
    assert len(stored) == 49


def test_every_type_of_the_package_has_a_stored_name():
    for module in pkgutil.walk_packages(rafa._src.__path__, "rafa_jax._src."):
        importlib.import_module(module.name)
    found = list(registry.BASES)
    for cls in found:
        found += cls.__subclasses__()
    unnamed = {cls.__name__ for cls in found if cls.__module__.startswith("rafa_jax.") and not registry.is_own(cls)}
    abstract = {"ImageNetwork", "Members"}
    inner_layers = {"CellEncoder", "ImageToImage", "PixelToPixel", "Trunk"}
    for_training = {"Critic", "Exploring", "_Advised", "_RandomAtFirst", "_Chosen"}
    assert unnamed == abstract | inner_layers | for_training
    assert all(registry.named_type(name).__name__ == name for name in registry.HOMES)


@pytest.mark.parametrize("recipe", RECIPES)
def test_a_folder_of_every_released_recipe_keeps_its_values(recipe, tmp_path):
    name, config = recipe.split()
    record = {"experiment": name, "config": config, "seed": 0, "fields": RECIPES[recipe]}
    (tmp_path / "config.json").write_text(json.dumps(record))
    status, resumed = started(EXPERIMENTS[name], f"--config={config}", f"--workdir={tmp_path}")
    assert status == 130
    stored = resumed.fields()
    for old, new in {"reward.beta": "beta", "actor.wariness": "teacher_beta", "dtype": "detector.dtype"}.items():
        assert old not in RECIPES[recipe] or stored[f"method.{new}"] == RECIPES[recipe][old]
    for path, value in RECIPES[recipe].items():
        if re.search(r"(^|\.)(data|mixture|ppo|(stroke_)?detector|iteration)\.|budgets", path) and "alarm" not in path:
            today = re.sub(r"^(recipe\.|)", r"\1method.", path) if path not in stored else path
            assert stored[today] == (tuple(value) if isinstance(value, list) else value)
    later = ("ratio_weight", "stranger_prior", "residual", "stroke_detector.local", "redundancy", "averaging", "radius")
    later += ("discriminator.steps", "draft.lead", "shared_slots", "shared_density")
    assert name == "budget" or not any(value for path, value in stored.items() if path.endswith(later))


@pytest.mark.slow
@pytest.mark.parametrize("name", [pytest.param("afa", marks=pytest.mark.slow), "budget"])
def test_a_half_finished_folder_resumes_with_its_own_settings_to_the_same_results(name, tmp_path):
    """No `--set` is repeated here, so the recipe differs from the folder, as if it had changed since."""
    folder = shutil.copytree(HERE / "work_folders" / name, tmp_path / name)
    done = (folder / "curves.jsonl").read_text()
    experiment = EXPERIMENTS[name]
    assert experiment.execute(experiment.parse([ANSWERS[name]["flags"][0], f"--workdir={folder}"])) == 0
    assert (folder / "curves.jsonl").read_text().startswith(done)
    curves = json.loads((folder / "results.json").read_text())["policies"]
    assert list(curves) == list(ANSWERS[name]["policies"])
    for policy, expected in ANSWERS[name]["policies"].items():
        for measure, values in expected.items():
            # The detector is trained after the interruption, and today's also sees values that are far out.
            found = np.minimum(curves[policy][measure], values) if measure == "auroc" else curves[policy][measure]
            np.testing.assert_allclose(found, values, atol=0.03, err_msg=f"{policy} {measure}")
