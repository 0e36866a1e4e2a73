import numpy as np
import pandas as pd
import pytest

import rafa_jax as rafa
from rafa_jax._src.tables.splitting import hold_out
from tests.tables.reading import prepared, saved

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
    ("table", "options", "noticed"),
    [
        (VISITS, {}, True),
        (VISITS, {"costs": {"mark": 1}}, True),
        (VISITS.rename(columns={"patient": "who"}), {}, True),
        (VISITS.assign(patient=PATIENT), {}, True),
        (VISITS, {"groups": "patient"}, False),
        (VISITS.assign(patient=PATIENT).rename(columns={"patient": "patient_age"}), {}, False),
        (VISITS.assign(patient=range(200)), {}, False),
    ],
)
def test_a_repeated_identifier_gets_a_notice(caplog, table, options, noticed):
    prepared(table, **options)
    assert ("give groups=" in caplog.text) == noticed
