"""An exported model runs in an interpreter that never imports the package, and agrees with `acquire`."""

import json
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

import rafa_jax as rafa
from rafa_jax._src.data.tables.inputs import Declarations
from rafa_jax._src.data.tables.kinds import fit_encoding
from rafa_jax._src.model.export.inputs import inputs_of
from tests import clinic
from tests.helpers import Teacher
from tests.model.test_rules import KINDS, build

RELEASED = Path(__file__).parents[1] / "released"
# The first purchase of image_wary is a near tie, which any other program may break in another way.
IMAGE_MODELS = sorted({folder.name for folder in RELEASED.glob("models/image_*")} - {"image_wary"})
ROWS = clinic.patients(70, seed=3)[0]
ROWS.loc[:5, "age"] = 400
ALONE = """
import sys, jax, numpy as np
program = jax.export.deserialize(open("model.jax", "rb").read())
rows = np.load("rows.npy")
np.savez("found.npz", first=program.call(rows[:1])["order"], **program.call(rows))
assert not {"rafa_jax", "flax", "pandas"} & set(sys.modules)
"""


def as_numbers(table, columns):
    coded = {c["name"]: table[c["name"]].map(c["codes"]) for c in columns if c["codes"]}
    return table.assign(**coded)[[c["name"] for c in columns]].to_numpy(np.float32)


def exported_answers(model, rows, folder, **options):
    model.export(folder / "model.jax", **options)
    about = json.loads((folder / "model.jax.json").read_text())
    np.save(folder / "rows.npy", as_numbers(rows, about["input"]["columns"]) if about["input"]["columns"] else rows)
    subprocess.run([sys.executable, "-I", "-c", ALONE], cwd=folder, check=True)
    found, expected = dict(np.load(folder / "found.npz")), model.acquire(rows, **options)
    assert (found["order"] == expected.order).all() and (found["first"] == expected.order[:1]).all()
    assert found["spent"] == pytest.approx(expected.spent)
    assert np.take(about["stop_reasons"], found["stop_reason"]).tolist() == expected.stop_reason.tolist()
    if expected.is_ood is not None:
        assert found["ood_score"] == pytest.approx(expected.ood_score, abs=2e-3, rel=1e-3)
        assert (found["is_ood"] == expected.is_ood).all()
    return found, expected, about


@pytest.mark.parametrize("kind", [KINDS[0], *(pytest.param(kind, marks=pytest.mark.slow) for kind in KINDS[1:])])
def test_a_table_model_takes_values_in_their_own_units(kind, tmp_path):
    found, expected, about = exported_answers(build(kind), ROWS, tmp_path, budget=2)
    assert np.take(about["classes"], found["class_index"]).tolist() == expected.prediction.tolist()
    assert found["probabilities"] == pytest.approx(expected.probabilities, abs=1e-3)
    assert not found["unreadable"].any()


@pytest.mark.slow
def test_a_numeric_target_comes_with_its_interval(tmp_path):
    table = clinic.patients(400)[0].dropna(subset="age")
    model = rafa.fit(table, "age", budget=3, regression=True, method=Teacher(), informative_blanks=True, known=["ward"])
    found, expected, _ = exported_answers(model, ROWS, tmp_path, detect=False)
    assert found["prediction"] == pytest.approx(expected.prediction, rel=1e-3) and "is_ood" not in found
    assert found["interval"] == pytest.approx(expected.interval, rel=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", IMAGE_MODELS)
def test_an_image_model_takes_images(name, tmp_path):
    model = rafa.load(RELEASED / "models" / name)
    images = np.random.default_rng(0).integers(256, size=(40, *model._schema.shape), dtype=np.uint8).squeeze()
    found, expected, _ = exported_answers(model, images, tmp_path)
    if model.agent.reconstructs:
        assert found["reconstruction"] == pytest.approx(expected.reconstruction, abs=1e-3)
    else:
        assert np.take(model.classes, found["class_index"]).tolist() == expected.prediction.tolist()


def test_the_encoding_in_jax_is_the_schemas():
    table = clinic.patients(200)[0].assign(unused=1.0, stage=np.tile([30, 10, 10, 20], 50))
    declared = Declarations(categorical=frozenset({"stage"}), ignore=frozenset({"unused"}), informative_blanks=True)
    schema, _, x = fit_encoding(table, None, None, declared)
    inputs = inputs_of(schema, x)
    odd = table[:3].assign(age=[-1e6, 120, np.inf], stage=[15, 40, 20])
    rows = pd.concat([table, odd])
    numbers = as_numbers(rows, [c | {"codes": None} if c["name"] == "stage" else c for c in inputs.columns])
    np.testing.assert_allclose(jax.jit(inputs.encode)(numbers), schema.encode(rows), atol=1e-3)
    used = [c["used"] for c in inputs.columns]
    complete = ~np.isnan(numbers[:200]).any(1)
    decoded = np.asarray(jax.jit(inputs.decode)(x))
    np.testing.assert_allclose(decoded[complete][:, used], numbers[:200][complete][:, used], atol=1e-2)
