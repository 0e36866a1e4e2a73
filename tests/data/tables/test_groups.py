import numpy as np
import pandas as pd
import pytest

import rafa_jax as rafa
from rafa_jax._src.data.preparation import prepare_images, prepare_table
from rafa_jax._src.data.splitting import hold_out
from tests.data.tables.reading import prepared, saved

PATIENT = np.random.default_rng(0).permutation(np.repeat(np.arange(50), 4))
VISITS = pd.DataFrame({"patient": [f"P{i:03}" for i in PATIENT], "mark": PATIENT + 0.5, "y": PATIENT % 2})


def patients_in(found, rows):
    return found.schema.decode(rows.x).mark.round(1)


@pytest.mark.parametrize("target", ["y", None])
def test_a_patient_stays_on_one_side(tmp_path, target):
    blank_targets = VISITS.assign(y=VISITS.y.mask(VISITS.index % 9 == 0))
    for data, groups in ((saved(tmp_path, blank_targets), "Patient"), (blank_targets[["mark", "y"]], PATIENT)):
        found = prepared(data, target, groups=groups)
        train = patients_in(found, found.train)
        held = patients_in(found, found.validation)
        assert "patient" not in found.schema.features and held.nunique() == 10 and not set(train) & set(held)
        assert pd.factorize(found.groups)[0].tolist() == pd.factorize(train)[0].tolist()


def test_a_few_large_groups_leave_every_class_in_training():
    y = np.array([0, 1] * 30 + [2] * 3)
    groups = np.array([0] * 20 + [1] * 20 + [2] * 23)
    for seed in range(10):
        train, held = hold_out(np.random.default_rng(seed), y, groups)
        assert set(y[train]) == {0, 1, 2} and len(held) == 20 and not set(groups[train]) & set(groups[held])
    with pytest.raises(rafa.InputError, match="No group can be held out"):
        hold_out(np.random.default_rng(0), y, y)


def test_given_validation_rows_may_not_share_a_group():
    apart = PATIENT < 40
    assert len(prepared(VISITS[apart], validation=VISITS[~apart], groups="patient").validation.y) == 40
    with pytest.raises(rafa.InputError, match="keep each group on one side"):
        prepared(VISITS[:150], validation=VISITS[150:], groups="patient")


@pytest.mark.parametrize(
    ("table", "options", "column"),
    [
        (VISITS, {}, "patient"),
        (VISITS, {"costs": {"mark": 1}}, "patient"),
        (VISITS.rename(columns={"patient": "who"}), {}, "who"),
        (VISITS.assign(patient=PATIENT), {}, "patient"),
        (VISITS, {"groups": False}, None),
        (VISITS.assign(patient=PATIENT).rename(columns={"patient": "patient_age"}), {}, None),
        (VISITS.assign(patient=range(200)), {}, None),
    ],
)
def test_a_repeated_identifier_is_found_unasked(table, options, column):
    found = prepared(table, **options)
    assert found.group_column == column and column not in found.schema.features


def people(rng, count, visits, noise):
    """Each has five values of their own, which a visit measures with noise."""
    who = rng.permutation(np.repeat(np.arange(count), visits))
    values = rng.normal(size=(count, 5))[who] + noise * rng.normal(size=(len(who), 5))
    return pd.DataFrame(values, columns=list("abcde")).assign(y=who % 2), who


def assert_apart(found, table, who):
    x = found.schema.encode(table)
    owner = {row.tobytes(): each for row, each in zip(x, who, strict=True)}
    train, held = ({owner[row.tobytes()] for row in rows.x} for rows in (found.train, found.validation))
    assert len(train & held) <= 0.03 * len(held) and len(held) > 0.15 * len(set(who))


@pytest.mark.parametrize("code", [lambda n: 1000 + n * 7919 % 9001, lambda n: n + 1, lambda n: f"{n * 37:x}z"])
def test_an_identifier_under_any_name_keeps_visits_together_that_are_only_alike(code):
    table, who = people(np.random.default_rng(0), 150, 3, noise=1.0)
    table["misc"] = [code(n) for n in who.tolist()]
    found = prepared(table)
    assert found.schema.features == tuple("abcde")
    assert_apart(found, table, who)


@pytest.mark.parametrize("noise", [0, 0.03])
def test_copies_and_near_copies_stay_together_with_no_identifier(noise):
    table, who = people(np.random.default_rng(1), 150, 3, noise)
    assert_apart(prepared(table), table, who)


def test_measurements_categories_and_chance_copies_make_no_groups():
    rng = np.random.default_rng(0)
    age = rng.integers(18, 95, 600)
    trade = rng.zipf(1.3, 600) % 40
    table = pd.DataFrame({"age": age, "trade": [f"trade {n}" for n in trade], "y": rng.random(600) < age / 100})
    table["pay"] = age + 10 * rng.normal(size=40)[trade] + rng.normal(size=600)
    flags = pd.DataFrame(rng.random((600, 5)) < 0.3, columns=list("abcdy"))
    line = pd.DataFrame({"a": rng.normal(size=600), "y": rng.random(600) < 0.5})
    indicators = pd.get_dummies(pd.DataFrame(rng.integers(9, size=(600, 3))).astype(str), dtype=float).assign(y=line.y)
    patterns = pd.DataFrame(rng.integers(2, size=(30, 40))[rng.integers(30, size=600)]).assign(y=line.y)
    assert [prepared(each).groups is None for each in (table, flags, line, indicators, patterns)] == [True] * 5


def test_given_validation_rows_that_copy_training_rows_are_left_out():
    table, _ = people(np.random.default_rng(0), 200, 1, 0)
    assert len(prepared(table[:150], validation=table[130:]).validation.y) == 50


def test_a_sample_of_a_large_table_keeps_every_rare_row_and_says_what_each_stands_for():
    rng = np.random.default_rng(0)
    y = np.zeros(150_000, int)
    y[rng.choice(len(y), 90, replace=False)] = 1
    found = prepared(pd.DataFrame({"a": rng.normal(y), "y": y}))
    counts = np.bincount(np.append(found.train.y, found.validation.y))
    assert counts[1] == 90 and counts[0] < 40_000 and found.validation.y.sum() >= 10
    np.testing.assert_allclose(counts * found.class_weights, np.bincount(y), rtol=1e-3)


@pytest.mark.parametrize("given", [False, True])
def test_images_and_a_table_of_their_pixels_are_split_alike(given):
    rng = np.random.default_rng(0)
    images = rng.integers(256, size=(120, 3, 3), dtype=np.uint8)
    y = rng.choice(["a", "b", None], 120)
    found = []
    for prepare, x in ((prepare_images, images), (prepare_table, images.reshape(120, 9))):
        validation = (x[90:], y[90:]) if given else None
        found.append(prepare(np.random.default_rng(1), x[:90], y[:90], None, validation, np.arange(90) // 3))
    as_images, as_table = found
    for own, other in ((as_images.train, as_table.train), (as_images.validation, as_table.validation)):
        np.testing.assert_allclose(own.x, as_table.schema.decode(other.x), atol=0.01)
        np.testing.assert_array_equal(own.y, other.y)
    assert len(as_images.train.y) + len(as_images.validation.y) == pd.notna(y[: 120 if given else 90]).sum()
    assert not set(as_images.groups) & set(as_images.validation_groups)
