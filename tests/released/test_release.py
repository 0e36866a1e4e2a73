"""What release c1dcaf1 stored still opens, and gives the answers that it gave."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

import rafa_jax as rafa
from rafa_jax._src.model import registry
from tests import clinic

HERE = Path(__file__).parent
ANSWERS = json.loads((HERE / "answers.json").read_text())
MODELS = sorted(path.name for path in (HERE / "models").iterdir())


def manifest(folder):
    return (folder / "manifest.json").read_text()


@pytest.mark.parametrize("name", MODELS)
def test_a_released_model_gives_the_same_answers_and_is_saved_as_it_was(name, tmp_path):
    model = rafa.load(HERE / "models" / name)
    rows = clinic.patients(6, seed=1)[0] if name.startswith("table") else np.load(HERE / "images.npz")[name]
    result = model.acquire(rows)
    for field, expected in ANSWERS[name].items():
        if field in ("probabilities", "ood_score", "reconstruction"):
            np.testing.assert_allclose(getattr(result, field), expected, rtol=1e-3, atol=1e-4)
        else:
            assert getattr(result, field).tolist() == expected
    model.save(tmp_path / "again")
    fingerprints = [
        json.loads(manifest(folder))["fingerprint"] for folder in (tmp_path / "again", HERE / "models" / name)
    ]
    assert fingerprints[0] == fingerprints[1]


def test_the_released_models_hold_every_released_type():
    stored = {kind for name in MODELS for kind in re.findall(r'"type": "(\w+)"', manifest(HERE / "models" / name))}
    assert len(stored) == 49 and stored <= set(registry.storable_types())


def test_every_type_of_the_package_has_a_stored_name():
    unnamed = {name.rpartition(".")[2] for name in registry.storable_types() if name.startswith("rafa_jax.")}
    assert unnamed <= {"ImageNetwork", "_RandomAtFirst"}  # Abstract, and used only in training.


def test_a_released_case_resumes():
    case = rafa.load(HERE / "models/table_anchored").resume((HERE / "case.json").read_text())
    assert (case.spent, case.next_feature) == (0.8, ANSWERS["case"]["next_feature"])
    np.testing.assert_allclose(case.probabilities, ANSWERS["case"]["probabilities"], atol=1e-4)
