"""What release b27c238 stored still opens, and gives the answers that it gave."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

import rafa_jax as rafa
from tests import clinic
from tests.model.test_privacy import nearest_stored, stored_arrays

HERE = Path(__file__).parent / "format_1"
ANSWERS = json.loads((HERE / "answers.json").read_text())
TABLE, LABELS = clinic.patients(200)
ROWS = clinic.patients(6, seed=1)[0].assign(age=[50, 60, 500, 40, 55, 45])
DEARER = clinic.COSTS.assign(cost=clinic.COSTS.cost * 2)


@pytest.mark.parametrize("name", ["floor", pytest.param("number", marks=pytest.mark.slow)])
def test_its_answers_hold_under_other_rules_and_prices(name):
    model = rafa.load(HERE / name)
    results = model.acquire(ROWS), model.acquire(ROWS, 0.9, known=["salt"]), model.with_costs(DEARER).acquire(ROWS)
    for result, expected in zip(results, ANSWERS[name], strict=True):
        for field, values in expected.items():
            found = getattr(result, field)
            assert found.tolist() == values or np.allclose(found, values, rtol=1e-3, atol=1e-3), field


@pytest.mark.parametrize(
    "name", ["dime", "sefa", *(pytest.param(name, marks=pytest.mark.slow) for name in ("aaco", "lookahead"))]
)
def test_a_network_that_was_a_list_of_matrices_answers_as_it_did(name):
    expected = json.loads((HERE / "networks/answers.json").read_text())[name]
    model = rafa.load(HERE / "networks" / name)
    result = pickle.loads(pickle.dumps(model)).acquire(clinic.patients(6, seed=1)[0])
    assert result.order.tolist() == expected["order"]
    np.testing.assert_allclose(result.probabilities, expected["probabilities"], atol=1e-4)
    assert model.with_costs(DEARER).resume(expected["case"]).spent == 0.2


@pytest.mark.slow
def test_a_case_that_was_saved_at_new_prices_resumes_at_those():
    assert rafa.load(HERE.parent / "models/table_anchored").with_costs(DEARER).resume(ANSWERS["case"]).spent == 0.2


@pytest.mark.slow
def test_it_says_that_it_holds_rows_until_it_is_calibrated(tmp_path, caplog):
    model = rafa.load(HERE / "floor")
    model.calibrate(*clinic.patients(400, seed=2)).save(tmp_path / "new")
    assert "holds rows" not in caplog.text
    model.save(tmp_path / "old")
    assert "holds rows" in caplog.text
    x = model.encode(TABLE.dropna())
    old, new = (
        nearest_stored(x, stored_arrays((tmp_path / each / "arrays.npz").read_bytes())) for each in ("old", "new")
    )
    assert (old == 0).mean() > 0.7 and new.min() > 0.05


@pytest.mark.slow
def test_a_work_folder_goes_on_with_its_settings_and_loses_no_file(tmp_path):
    folder = shutil.copytree(HERE / "work_folder", tmp_path / "run")
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    small = rafa.methods.Greedy(rafa.methods.MixtureSettings(components=2, steps=4), rafa.methods.MixtureOnly())
    model = rafa.fit(TABLE, LABELS, budget=2, method=small, workdir=folder)
    assert (
        model.info["settings"]["mixture.batch"] == json.loads(before[folder / "config.json"])["fields"]["mixture.batch"]
    )
    assert all(path.read_bytes().startswith(data) for path, data in before.items())
    assert (model.acquire(TABLE).prediction == LABELS).mean() > 0.65
