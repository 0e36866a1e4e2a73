import copy
import dataclasses
import pickle

import joblib
import numpy as np
import pytest

import rafa_jax as rafa
from experiments.benchmark import scaling
from rafa_jax import methods

PROBLEM = scaling.random_problem((4, 4), 100, (3,))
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
        (
            lambda: methods.PpoSettings(discount=7),
            "PpoSettings.discount cannot be 7: it should be less than or equal to 1",
        ),
        (lambda: methods.Schedule(2.5), "valid integer"),
        (lambda: methods.Robust(ppo=3), "an instance of PpoSettings"),
        (lambda: methods.Robust(surrogate="flow"), "FlowSettings or be an instance of MlpSettings"),
        (lambda: methods.FlowSettings(shortlist=3), "product"),
        (lambda: methods.Lspi(classifier="svm"), "should be 'naive_bayes'"),
        (lambda: methods.Gsmrl().updated({"beta": 1}), "no setting 'beta'"),
        (lambda: methods.FlowSettings().updated({"knots": 4}), "no setting 'knots'"),
    ],
)
def test_a_setting_out_of_range_or_out_of_place_is_refused(make, message):
    with pytest.raises(rafa.InputError, match=message):
        make()


def test_defaults_grow_with_the_data_and_leave_what_was_given():
    given = methods.Robust(ppo=methods.PpoSettings(clip=0.1))
    small, large = (given.sized_for(problem) for problem in (PROBLEM, scaling.random_problem((28, 28), 5000, (3,))))
    assert small.ppo == methods.Robust().sized_for(PROBLEM).ppo.updated({"clip": 0.1}) and large.ppo.clip == 0.1
    assert (
        small.surrogate.schedule.steps < large.surrogate.schedule.steps and small.detector.width < large.detector.width
    )


LARGE = scaling.random_problem((28, 28), 5000, (3,))


@pytest.mark.parametrize("kind", METHODS)
def test_giving_one_value_of_a_group_changes_no_other(kind):
    sized = kind().sized_for(LARGE)
    before = sized.fields()
    groups = {name: group for name, group in vars(sized).items() if isinstance(group, rafa.training.Settings)}
    for name, group in groups.items():
        required = {"steps": group.steps} if isinstance(group, methods.Schedule) else {}
        for field, value in vars(group).items():
            if isinstance(value, methods.Schedule) and name != "second_round":
                given, path, new = methods.Schedule(value.steps + 1), f"{name}.{field}.steps", value.steps + 1
            elif type(value) in (int, float) and field != "shortlist":
                given = new = value + 2 if isinstance(value, int) else value / 2 + 0.01
                path = f"{name}.{field}"
            else:
                continue
            found = kind(**{name: type(group)(**required | {field: given})}).sized_for(LARGE).fields()
            changed = {other for other in before if found[other] != before[other]}
            if path == "detector.scores.steps" and not sized.detector.density.steps:  # Scores need a density.
                assert found["detector.density.steps"]
                changed = {other for other in changed if not other.startswith("detector.density")}
            assert found[path] == new and changed <= {path}


def test_an_empty_group_changes_nothing_but_for_augment():
    plain = methods.Robust().sized_for(LARGE)
    assert methods.Robust(warm_start=methods.WarmStartSettings()).sized_for(LARGE) == plain
    assert plain.augment.share > 0 == methods.Robust(augment=methods.Augment()).sized_for(LARGE).augment.share


def test_a_value_that_equals_the_default_of_its_class_counts_as_given():
    given = methods.Greedy(surrogate=methods.MlpSettings(product=False), mixture=methods.MixtureSettings(120))
    for method in (given, copy.deepcopy(given), pickle.loads(pickle.dumps(given)), given.updated({"mixture.blur": 0})):
        sized = method.sized_for(PROBLEM)
        assert (sized.surrogate.product, sized.surrogate.shortlist, sized.mixture.components) == (False, None, 120)
        assert sized.mixture.steps == methods.Greedy().sized_for(PROBLEM).mixture.steps != given.mixture.steps
    assert given.pinned().sized_for(PROBLEM).mixture == given.mixture


def test_an_actor_that_imitates_gets_the_gentler_rate_and_only_when_asked_for(caplog):
    plain = methods.Robust().sized_for(PROBLEM)
    imitating = methods.Robust(warm_start=methods.WarmStartSettings(residual=False)).sized_for(PROBLEM)
    assert (plain.ppo.schedule.learning_rate, imitating.ppo.schedule.learning_rate) == (1e-3, 1e-4) and not caplog.text
    assert methods.Robust(teacher_beta=2).sized_for(PROBLEM) == plain.updated({"teacher_beta": 2})
    assert "teacher_beta has no effect" in caplog.text


@pytest.mark.parametrize("kind", METHODS)
def test_a_copy_has_the_hash_by_which_scikit_learn_knows_a_parameter(kind):
    method = kind(detector=methods.DetectorSettings(scores=None))
    assert joblib.hash(copy.deepcopy(method)) == joblib.hash(method)
