import dataclasses

import numpy as np
import pytest

import rafa_jax as rafa
from experiments import _scaling
from rafa_jax import methods

PROBLEM = _scaling.random_problem((4, 4), 100, (3,))
METHODS = [kind for kind in vars(methods).values() if isinstance(kind, type) and rafa.Method in kind.__mro__[1:]]


@pytest.mark.parametrize("kind", METHODS)
def test_every_number_of_every_method_is_checked_for_range(kind):
    method = kind().sized_for(PROBLEM)
    numbers = [path for path, value in method.fields().items() if type(value) in (int, float)]
    assert numbers and method.updated(method.fields()) == method
    for path in numbers:
        for wrong in (np.nan, np.inf, [1], *([] if path == "beta" else [-1])):
            with pytest.raises(rafa.InputError, match=path):
                method.updated({path: wrong})
    with pytest.raises(dataclasses.FrozenInstanceError):
        method.detector = None


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: methods.PpoSettings(discount=7), "PpoSettings.discount cannot be 7: give a number from 0 to 1"),
        (lambda: methods.Schedule(2.5), "whole number"),
        (lambda: methods.Robust(ppo=3), "give a PpoSettings"),
        (lambda: methods.Robust(surrogate="flow"), "give a FlowSettings or MlpSettings"),
        (lambda: methods.FlowSettings(shortlist=3), "product"),
        (lambda: methods.Lspi(classifier="svm"), "choose from naive_bayes"),
        (lambda: methods.Gsmrl().updated({"beta": 1}), "no setting 'beta'"),
        (lambda: methods.FlowSettings().updated({"knots": 4}), "no setting 'knots'"),
    ],
)
def test_a_setting_out_of_range_or_out_of_place_is_refused(make, message):
    with pytest.raises(rafa.InputError, match=message):
        make()


def test_defaults_grow_with_the_data_and_leave_what_was_given():
    given = methods.Robust(ppo=methods.PpoSettings(clip=0.1))
    small, large = (given.sized_for(problem) for problem in (PROBLEM, _scaling.random_problem((28, 28), 5000, (3,))))
    assert small.ppo == methods.Robust().sized_for(PROBLEM).ppo.updated({"clip": 0.1}) and large.ppo.clip == 0.1
    assert small.surrogate.schedule.steps < large.surrogate.schedule.steps and small.actor.widths < large.actor.widths
