"""A model in other people's programs."""

import dataclasses
import pickle
import subprocess
import sys

import joblib
import numpy as np
import pytest

import rafa_jax as rafa
from tests import clinic
from tests.model.test_rules import ROWS, build


def test_a_model_cannot_be_changed():
    model = build("greedy_mixture")
    for name in ("agent", "features", "classes", "budget", "info"):
        with pytest.raises(dataclasses.FrozenInstanceError, match="with_policy"):
            setattr(model, name, None)
    model.classes.reverse()
    assert model.classes == ["fine", "flu", "gout"]


def test_another_policy_is_saved_and_its_alarm_holds_its_own_rate(tmp_path):
    model, fresh = build("greedy_mixture"), clinic.patients(2000, seed=2)[0]
    before = model.acquire(fresh, 1.5)
    other = model.with_policy(rafa.FixedOrder.of([3, 1, 0], 6))
    other.save(tmp_path / "model")
    after = rafa.load(tmp_path / "model").acquire(fresh, 1.5)
    assert (after.order[fresh.salt.notna(), 0] == 3).all() and 0.02 < after.is_ood.mean() < 0.085
    assert abs(after.ood_score[after.is_ood].min() - before.ood_score[before.is_ood].min()) > 0.02
    np.testing.assert_array_equal(model.acquire(fresh, 1.5).order, before.order)
    with pytest.raises(rafa.InputError, match="another model"):
        other.resume(model.start().to_json())
    with pytest.raises(rafa.InputError, match="instance of"):
        model.with_policy(rafa.Greedy)


def test_pickle_and_joblib_keep_the_answers_and_the_saved_cases(tmp_path):
    model = build("greedy_mixture")
    case = model.start().observe("age", 50)
    joblib.dump(model, tmp_path / "model.joblib")
    for copy in (pickle.loads(pickle.dumps(model)), joblib.load(tmp_path / "model.joblib")):
        np.testing.assert_array_equal(copy.acquire(ROWS).probabilities, model.acquire(ROWS).probabilities)
        assert copy.resume(case.to_json()).history == case.history


FORKING = """
import multiprocessing, sys
import numpy as np
import rafa_jax as rafa

def use(given):
    try:
        return str((given or (model if "model" in globals() else rafa.load(sys.argv[1]))).start().next_feature)
    except RuntimeError as error:
        return str(error)

def in_a_fork(argument):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        print(pool.apply_async(use, [argument]).get(100))

in_a_fork(None)
model = rafa.load(sys.argv[1])
in_a_fork(None)
in_a_fork(model)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_after_a_fork_a_model_names_the_remedy_unless_it_was_loaded_there(tmp_path):
    model = build("greedy_mixture")
    model.save(tmp_path / "model")
    lines = subprocess.check_output([sys.executable, "-c", FORKING, tmp_path / "model"], text=True).splitlines()
    assert lines[0] == model.start().next_feature and "'spawn'" in lines[1] and lines[2] == lines[1]
