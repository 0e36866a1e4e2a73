import dataclasses
import functools
import json
from typing import Any

import numpy as np
import pytest

import rafa_jax as rafa
from experiments.benchmark import scaling
from rafa_jax import methods
from rafa_jax._src.train import format_1
from rafa_jax._src.train.work_folder import WorkFolder
from rafa_jax.training import Settings

PROBLEM = scaling.random_problem((4, 4), 100, (3,))


@dataclasses.dataclass(frozen=True)
class Holding(Settings):
    held: Any = None


@dataclasses.dataclass(frozen=True)
class OwnMlp(methods.MlpSettings):
    pass


def run(path, settings):
    sized = settings.sized_for(PROBLEM) if isinstance(settings, rafa.Method) else settings
    folder = WorkFolder(path, {})
    found = folder.resumed(sized, settings.given())
    with folder.claimed():
        return found.sized_for(PROBLEM) if isinstance(found, rafa.Method) else found


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (methods.Compiled(teacher=methods.Static()), methods.Compiled(teacher=methods.Random())),
        (methods.Compiled(teacher=methods.Gsmrl()), methods.Compiled(teacher=methods.Robust())),
        (methods.Compiled(), methods.Compiled(teacher=methods.Static())),
        (
            methods.Compiled(teacher=methods.Compiled(teacher=methods.Gdfs())),
            methods.Compiled(teacher=methods.Compiled()),
        ),
        (methods.Greedy(surrogate=OwnMlp()), methods.Greedy(surrogate=methods.MlpSettings())),
        (methods.Greedy(surrogate=methods.FlowSettings()), methods.Greedy(surrogate=methods.MlpSettings())),
        (Holding(methods.Static), Holding(methods.Random)),
        (Holding(np.sin), Holding(np.cos)),
        (Holding(functools.partial(round, ndigits=1)), Holding(functools.partial(round, ndigits=2))),
        (Holding((methods.Static(),)), Holding((methods.Random(),))),
        (Holding({1: [2], "a": 3}), Holding({1: [4], "a": 3})),
        (Holding(np.arange(2000)), Holding(np.arange(2000) % 1500)),
        (Holding(), Holding([1])),
    ],
)
def test_a_folder_resumes_with_its_own_classes_and_refuses_others(tmp_path, first, second):
    for name, own, other in (("one", first, second), ("two", second, first)):
        began = run(tmp_path / name, own)
        assert repr(run(tmp_path / name, own)) == repr(began)
        with pytest.raises(rafa.InputError, match="holds a run with"):
            run(tmp_path / name, other)


def test_a_released_folder_keeps_the_defaults_that_a_group_took_from_its_class(tmp_path):
    """That release sized only what was None, left a teacher unsized, and counted a whole group as chosen."""
    detector, teacher = methods.DetectorSettings(distance_weight=2), methods.Greedy(methods.MixtureSettings(4))
    then = dataclasses.replace(methods.Compiled().sized_for(PROBLEM), detector=detector, teacher=teacher).fields()
    chosen = [path for path in then if path.startswith(("detector", "teacher"))]
    (tmp_path / "config.json").write_text(json.dumps({"fields": then, "chosen": chosen}))
    found = run(tmp_path, methods.Compiled(teacher=teacher, detector=detector))
    assert (found.detector, found.teacher.mixture) == (detector, teacher.mixture)
    with pytest.raises(rafa.InputError, match="distance_weight=2.0, not 3.0"):
        run(tmp_path, methods.Compiled(teacher=teacher, detector=methods.DetectorSettings(distance_weight=3)))


def test_other_rows_get_a_subfolder_only_in_a_folder_of_format_1(tmp_path):
    assert format_1.beside_other_rows(tmp_path, "new") == ("new", "")
    for record, expected in (
        ({"data": "old"}, ("old", "rows_new")),
        ({"data": "new"}, ("new", "")),
        ({"data": "old", "classes": {}}, ("new", "")),
    ):
        (tmp_path / "config.json").write_text(json.dumps({"fields": {}} | record))
        assert format_1.beside_other_rows(tmp_path, "new") == expected


def test_stored_settings_are_given_whatever_was_asked_for(tmp_path):
    assert WorkFolder(tmp_path, {}).stored(methods.Schedule(7)).steps == 7
    run(tmp_path, methods.Schedule(3))
    assert WorkFolder(tmp_path, {}).stored(methods.Schedule(7)).steps == 3
