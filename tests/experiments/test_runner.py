import dataclasses
import json
from unittest import mock

import filelock
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rafa_jax as rafa
from experiments.ablation import run as ablation
from experiments.afa.run import EXPERIMENT
from experiments.benchmark import scaling
from experiments.common import hosts
from rafa_jax._src.methods.registry import METHODS
from rafa_jax._src.train.descent import Schedule
from rafa_jax._src.train.sources import Warp
from tests.experiments.tiny import noise, started


def config(name, assignments=(), experiment=EXPERIMENT):
    return experiment.config(name, assignments, noise(8 if name == "digits" else 28))[0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--config=minst"], "choose from digits, mnist"),
        (["--set", "method.ppo.shedule.steps=3"], "Did you mean 'method.ppo.schedule.steps'"),
        (["--set=method.ppo.clip=wide"], "valid number"),
        (["--set=method.surrogate.schedule.batch=0"], "greater than or equal to 1"),
        (["--set=method.beta=nan"], "finite"),
        (["--set=reward.beta=0.1"], "no setting 'reward.beta'"),
        (["--set=budgets=5,2"], "rising order"),
        (["--set=method.surrogate=pooled"], "choose from flow"),
        (["--set=method.second_round.distillation.steps=5"], "needs the mlp surrogate"),
        (["--config=mnist_actor", "--set=method.actor.widths=64,64"], "cannot start from surrogate.widths"),
        (["--config=mnist_fast", "--set=method.beta=0.1"], "no setting 'method.beta'"),
        (["--config=mnist_fast", "--set=policies=robust,random"], "no setting 'method.baselines'"),
        (["--set=method.surrogate.knots=8"], "no setting 'method.surrogate.knots'"),
        (["--set=method.ppo.discount=7"], "less than or equal to 1"),
        (["--config=cube", "--set=convolutional=true"], "needs images"),
        (["--set=data.validation=5000"], "lower them"),
        (["--coordinator=127.0.0.1:1"], "together"),
    ],
)
def test_bad_flags_get_one_line_and_write_nothing(tmp_path, capsys, arguments, message):
    is_bundled = not any("mnist" in each for each in arguments)
    experiment = EXPERIMENT if is_bundled else dataclasses.replace(EXPERIMENT, load=lambda *_: noise())
    assert experiment.execute(experiment.parse([f"--workdir={tmp_path / 'run'}", *arguments])) == 2
    error = capsys.readouterr().err
    assert message in error and error.count("\n") == 1 and not (tmp_path / "run").exists()


def test_overrides_reach_nested_fields_with_their_types():
    assignments = ["method.surrogate.schedule.steps=7", "method.beta=-0.5", "method.actor.widths=[8,4]"]
    recipe = config("digits", [*assignments, "data.test=none"])
    assert recipe.method.surrogate.schedule == Schedule(7, 64, 5e-3)
    assert (recipe.method.beta, recipe.method.actor.widths, recipe.data.test) == (-0.5, (8, 4), None)


def test_fields_that_must_agree_are_checked_after_all_overrides():
    recipe = config(
        "mnist_actor", ["method.actor.widths=8", "method.actor.widths=64,32", "method.surrogate.widths=64,64"]
    )
    assert (recipe.method.actor.widths, recipe.method.surrogate.widths) == ((64, 32), (64, 64))


@pytest.mark.parametrize(
    ("experiment", "name", "assignments", "changes"),
    [
        (EXPERIMENT, "mnist", ["dtype=bfloat16"], dict.fromkeys(["actor", "surrogate", "detector"], "bfloat16")),
        (EXPERIMENT, "cube", ["dtype=bfloat16"], dict.fromkeys(["actor", "detector"], "bfloat16")),
        (EXPERIMENT, "mnist_fast", ["dtype=bfloat16", "method.detector.dtype=float32"], {"surrogate": "bfloat16"}),
        (ablation.EXPERIMENT, "flat", ["recipe.convolutional=true"], {"actor": True, "detector": True}),
    ],
)
def test_a_short_form_sets_every_network_that_has_the_setting(experiment, name, assignments, changes):
    before, after = (config(name, each, experiment).fields() for each in ([], assignments))
    assert {path.split(".")[-2]: value for path, value in after.items() if value != before[path]} == changes


def test_a_second_round_gets_an_actor_that_imitates_and_an_idle_setting_gets_a_notice(caplog):
    second = ["method.surrogate=mlp", "method.surrogate.widths=64,64", "method.second_round.distillation.steps=5"]
    assert not config("mnist", second).method.warm_start.residual and not caplog.text
    assert config("mnist", ["method.teacher_beta=1"]).method.warm_start.residual
    assert "method.teacher_beta has no effect" in caplog.text


@pytest.mark.parametrize("name", ["mnist", "mnist_fast"])
def test_setting_one_path_changes_no_other(name):
    before = config(name).fields()
    for path, value in before.items():
        if type(value) in (int, float) and value and not path.endswith("couplings"):
            new = value + 1 if isinstance(value, int) else value / 2
            assert config(name, [f"{path}={new}"]).fields() == before | {path: new}


@pytest.mark.parametrize(
    ("name", "assignment", "ran", "implied"),
    [
        ("mnist_fast", "method.beta=0.5", "mnist_actor", []),
        ("mnist", "method.warm_start.states=3", "mnist", ["method.warm_start.residual=false"]),
    ],
)
def test_a_released_folder_in_which_one_setting_changed_others_resumes(tmp_path, name, assignment, ran, implied):
    recipe, chosen = EXPERIMENT.config(ran, [assignment, *implied], noise())
    record = {"experiment": "afa", "config": name, "seed": 0, "fields": recipe.fields(), "chosen": chosen}
    (tmp_path / "config.json").write_text(json.dumps(record))
    flags = [f"--config={name}", f"--workdir={tmp_path}"]
    assert started(EXPERIMENT, *flags, f"--set={assignment}") == (130, recipe)
    assert started(EXPERIMENT, *flags, f"--set={assignment}5")[0] == 2


@pytest.mark.parametrize(("name", "method"), [("mnist", "robust"), ("cifar10", "robust"), ("mnist_fast", "compiled")])
def test_a_headline_recipe_trains_what_fit_does_with_no_settings(tmp_path, name, method):
    recipe = started(EXPERIMENT, f"--config={name}", f"--workdir={tmp_path}")[1]
    defaults = METHODS[method]().sized_for(noise().problem).fields()
    assert {path for path, value in recipe.method.fields().items() if defaults[path] != value} <= {"baselines"}
    stored = json.loads((tmp_path / "config.json").read_text())["fields"]
    assert stored["method.mixture.components"] == defaults["mixture.components"]


def test_two_runs_cannot_share_a_folder(tmp_path, capsys):
    with filelock.FileLock(tmp_path / ".lock"):
        assert EXPERIMENT.execute(EXPERIMENT.parse([f"--workdir={tmp_path}"])) == 2
    assert "Another run" in capsys.readouterr().err


def test_the_network_is_contacted_only_when_asked():
    with mock.patch("jax.distributed.initialize") as initialize:
        hosts.join_hosts(EXPERIMENT.parse([]))
        initialize.assert_not_called()
        hosts.join_hosts(EXPERIMENT.parse(["--distributed"]))
        initialize.assert_called_once_with()
        hosts.join_hosts(EXPERIMENT.parse(["--coordinator=127.0.0.1:9", "--num_processes=2", "--process_id=1"]))
        initialize.assert_called_with(
            "127.0.0.1:9", 2, 1, cluster_detection_method="deactivate", coordinator_bind_address="127.0.0.1:9"
        )


@pytest.mark.slow
def test_from_scratch_skips_the_teacher_and_bfloat16_keeps_float32_outputs():
    recipe = config("digits", ["method.warm_start.enabled=false", "dtype=bfloat16", "method.detector.scores.steps=0"])
    problem, recorder = scaling.random_problem((8, 8), 64, (4,)), scaling.Recorder()
    student = scaling.untrained(recipe.method.updated({"detector.weights": (0, 0, 0)}), problem, recorder).agent
    assert "distillation" not in recorder.stages and not student.policy.adds_best
    traced = jax.jit(rafa.rollout).trace(jax.random.key(0), student, problem.train.x[0], 4.0)
    assert "bf16" in str(traced.jaxpr)
    assert traced.out_info.log_probs.dtype == traced.out_info.action_log_probs.dtype == jnp.float32


def test_warps_move_pixels_without_inventing_grey_levels():
    image = np.pad(np.full((4, 4), 200, np.uint8), 4).ravel()
    warped = jax.vmap(Warp(0.5, shift=2.0, shape=(12, 12, 1)), (0, None))(
        jax.random.split(jax.random.key(0), 400), jnp.asarray(image)
    )
    assert set(np.unique(warped)) == {0, 200} and 0.4 < (warped != image).any(1).mean() < 0.55


def test_collectives_are_sized_from_a_programs_text():
    program = (
        "%a = (f32[2,3]{1,0}, bf16[4]{0}) all-reduce(%x, %y)\n%b = f32[9]{0} add(%all-reduce, %c)\n"
        "%d = pred[5]{0} all-gather(%e)"
    )
    assert scaling.bytes_exchanged(program) == 24 + 8 + 5
