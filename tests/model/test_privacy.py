"""A stored model holds summaries of five or more rows, and no row."""

import io
import pickle

import hypothesis
import hypothesis.strategies as st
import numpy as np
import pandas as pd
import pytest

import rafa_jax as rafa
from rafa_jax._src.core.types import Layout
from rafa_jax._src.data import microaggregation as summaries
from rafa_jax._src.methods.auto.fit_forest import fit_forest
from rafa_jax._src.parts.mixture.fit import MixtureSettings, fit_mixture
from rafa_jax._src.parts.mixture.levels import pixel_levels
from tests.helpers import Teacher, driver


@hypothesis.given(st.integers(0, 999), st.integers(25, 120), st.integers(1, 6), st.integers(1, 4))
def test_a_summary_spans_five_groups_and_no_row_is_in_two_of_its_class(seed, rows, classes, visits):
    rng = np.random.default_rng(seed)
    groups = np.arange(rows) // visits
    y = np.minimum(rng.geometric(0.5, rows) - 1, classes)[groups]
    found = summaries.clusters(rng.normal(size=(rows, 3)), y, groups)
    assert all(len(set(groups[members])) == len(members) >= 5 for members in found)
    assert {y[members[0]] for members in found} == set(y)
    own = [row for members in found for row in members if y[row] == y[members[0]]]
    assert len(own) == len(set(own))


def test_a_summary_hides_a_value_that_few_of_its_rows_have():
    x = np.array([[1, 7, 0], [2, np.nan, 1], [3, np.nan, 1], [4, np.nan, 1], [5, 9, 2]], np.float32)
    centres, spreads, blanks = summaries.summarise(Layout(3, (0, 0, 3)), x, [np.arange(5)])
    np.testing.assert_allclose([centres[0], blanks[0]], [[3, np.nan, 1], [0, 0.6, 0]])
    np.testing.assert_allclose(spreads[0], [np.std([1, 2, 3, 4, 5], ddof=1), 0, 0.4], rtol=1e-6)


@pytest.mark.parametrize("kind", ["forest", "mixture"])
def test_no_component_of_a_mixture_draws_one_row(kind):
    """Rows of coin tosses share little, so a component that finds one likely has learnt it by heart."""
    x = (np.random.default_rng(0).random((40, 60)) < 0.5).astype(np.float32)
    y = np.arange(40) % 2
    settings = MixtureSettings(12, steps=5, batch=20, temper=1.0, prior=0.05)
    levels = pixel_levels(60, 2, 2)
    fitted = (
        fit_forest(settings, levels, x, y, 2, 0) if kind == "forest" else fit_mixture(x, y, settings, driver(), levels)
    )
    ones = np.exp(np.asarray(fitted.log_emissions))[:, 1].reshape(60, -1)
    assert np.abs(x[:, :, None] - ones).mean(1).min() > 0.25


def stored_arrays(data):
    with np.load(io.BytesIO(data[data.index(b"PK\x03\x04") : data.rindex(b"PK\x05\x06") + 22])) as archive:
        return list(archive.values())


def nearest_stored(rows, arrays):
    """For each row, the distance to the nearest vector of its length along any axis of any array."""
    width = rows.shape[1]
    vectors = [
        np.moveaxis(array, axis, -1).reshape(-1, width)
        for array in arrays
        for axis in np.flatnonzero(np.array(array.shape) == width)
    ]
    return np.nanmin(np.linalg.norm(rows[:, None] - np.concatenate(vectors).astype(float), axis=-1), 1)


@pytest.mark.parametrize("task", ["floor", pytest.param("number", marks=pytest.mark.slow)])
def test_a_folder_a_pickle_and_an_export_hold_no_patient(task, tmp_path):
    rng = np.random.default_rng(0)
    people = rng.normal(size=(120, 13))
    y = np.append(people[:-1, 0] > 0, 2)  # The last is alone in its class.
    table = pd.DataFrame(np.repeat(people, 3, 0))
    options = {"sensitivity": {1: 0.7}} if task == "floor" else {"regression": True}
    model = rafa.fit(table, np.repeat(y if task == "floor" else people[:, 0], 3), budget=2, method=Teacher(), **options)
    model.save(tmp_path / "model")
    model.export(tmp_path / "model.jax")
    x = model.encode(people)
    for data in ((tmp_path / "model/arrays.npz").read_bytes(), pickle.dumps(model)):
        assert nearest_stored(x, stored_arrays(data)).min() > 1
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*.*"))
    assert not any(value.tobytes() in stored for value in people.ravel())
    assert sum(value.tobytes() in stored for value in x.ravel()) < 0.03 * x.size  # A knot's score may be a row's.
    loaded = rafa.load(tmp_path / "model")
    for budget in (2, 0.5):
        ours, theirs = (each.acquire(people, budget) for each in (model, loaded))
        np.testing.assert_array_equal([ours.prediction, ours.is_ood], [theirs.prediction, theirs.is_ood])
