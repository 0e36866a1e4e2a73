import errno
import shutil
import signal
import threading
from pathlib import Path
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint
import pandas as pd
import pytest

import rafa_jax as rafa
from rafa_jax._src.core import sharding
from rafa_jax._src.support.errors import TrainingError
from rafa_jax._src.train.descent import Schedule, descend
from rafa_jax._src.train.driver import Preempted, Stage
from tests.helpers import driver

DATA = np.arange(100, dtype="f")


def walk(key, state, blow_up_at, batch):
    """Depends on the key, the batch and the order of the steps, so any slip in resuming shows."""
    position, count = 0.9 * state["position"] + jax.random.normal(key, (500,)) + batch.mean(), state["count"] + 1
    return {"position": position, "count": count}, {"loss": jnp.where(count == blow_up_at, jnp.nan, position[0])}


def run(workdir, during=None, blow_up_at=-1, **stage):
    asked = []

    def indices(rng, size):
        asked.append(size)
        if during and len(asked) == 6:
            during()
        return rng.integers(100, size=size)

    first = {"position": np.zeros(500, "f"), "count": np.int32(0)}
    state = driver(3, workdir, checkpoint_seconds=0).run(
        Stage("walk", walk, 10, 4, indices=indices, **stage), first, np.int32(blow_up_at), DATA
    )
    return np.asarray(state["position"]), len(asked)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("finished")
    run(workdir)
    return workdir


def saved_steps(workdir):
    return sorted(int(path.name) for path in (workdir / "checkpoints/walk").iterdir())


def test_sigterm_saves_and_the_same_call_resumes_exactly(tmp_path):
    with pytest.raises(Preempted, match="step 6 of 'walk'"):
        run(tmp_path, during=lambda: signal.raise_signal(signal.SIGTERM))
    position, steps = run(tmp_path)
    np.testing.assert_array_equal(position, run(None)[0])
    assert steps == 4 and run(tmp_path)[1] == 0
    assert pd.read_json(tmp_path / "curves.jsonl", lines=True).step.tolist() == list(range(1, 11))


@pytest.mark.parametrize("damage", ["truncate", "flip", "empty"])
def test_a_damaged_newest_checkpoint_gives_way_to_the_earlier_one(tmp_path, caplog, damage):
    whole, _ = run(tmp_path)
    newest = tmp_path / "checkpoints/walk/10"
    largest = max(
        (p for p in newest.rglob("*") if p.is_file() and p.parent.name == "d"), key=lambda p: p.stat().st_size
    )
    content = bytearray(largest.read_bytes())
    content[len(content) // 2] ^= 0xFF
    largest.write_bytes(content[:20] if damage == "truncate" else content)
    if damage == "empty":
        shutil.rmtree(newest)
        newest.mkdir()
    position, steps = run(tmp_path)
    np.testing.assert_array_equal(position, whole)
    assert steps == 1 and "is damaged" in caplog.text


@pytest.mark.parametrize(
    ("owner", "name", "error"),
    [
        (Path, "read_bytes", OSError(errno.EIO, "Input/output error")),
        (Path, "read_bytes", FileNotFoundError(errno.ENOENT, "No such file or directory")),
        (Path, "iterdir", PermissionError(errno.EACCES, "Permission denied")),
        (orbax.checkpoint.Checkpointer, "restore", OSError(errno.EMFILE, "Too many open files")),
        (orbax.checkpoint.Checkpointer, "restore", ValueError("UNAVAILABLE: try later")),
        (orbax.checkpoint.Checkpointer, "restore", MemoryError()),
    ],
)
def test_a_passing_read_error_stops_the_run_and_costs_no_checkpoint(finished, monkeypatch, caplog, owner, name, error):
    with monkeypatch.context() as patch, pytest.raises(TrainingError, match="the same command then resumes"):
        patch.setattr(owner, name, mock.Mock(side_effect=error))
        run(finished)
    assert saved_steps(finished) == [9, 10] and "damaged" not in caplog.text
    assert run(finished)[1] == 0


def test_checkpoints_taken_for_damaged_stay_until_the_run_has_passed_them(tmp_path, finished, monkeypatch):
    workdir = shutil.copytree(finished, tmp_path / "run")
    with monkeypatch.context() as patch, pytest.raises(Preempted):
        patch.setattr(orbax.checkpoint.Checkpointer, "restore", mock.Mock(side_effect=RuntimeError("unforeseen")))
        run(workdir, during=lambda: signal.raise_signal(signal.SIGTERM))
    assert saved_steps(workdir) == [5, 6, 9, 10] and run(workdir)[1] == 0


def test_a_full_disk_stops_with_a_message_and_keeps_the_earlier_checkpoint(tmp_path, monkeypatch):
    def full(*args, **kwargs):
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.raises(TrainingError, match="No space left on device.*resumes"):
        run(tmp_path, during=lambda: monkeypatch.setattr(orbax.checkpoint.Checkpointer, "save", full))
    monkeypatch.undo()
    position, steps = run(tmp_path)
    np.testing.assert_array_equal(position, run(None)[0])
    assert steps == 5


def test_a_non_finite_loss_names_the_stage_and_keeps_the_last_good_checkpoint(tmp_path):
    with pytest.raises(TrainingError, match="'walk' reached a non-finite loss by step 4"):
        run(tmp_path, blow_up_at=4)
    assert saved_steps(tmp_path) == [2, 3]


def test_a_judge_keeps_the_best_state_and_the_first_counts():
    assert (run(None, validate=lambda state: -float(state["count"]))[0] == 0).all()
    np.testing.assert_array_equal(run(None, validate=lambda state: float(state["count"]))[0], run(None)[0])


def test_an_update_donates_its_state_and_moves_nothing_to_or_from_the_host():
    stage, runner = Stage("walk", walk, 1, 4), driver()
    state, shared = runner.devices.replicate(({"position": np.zeros(500, "f"), "count": np.int32(0)}, np.int32(0)))
    key, step, batch = runner.feed(stage, 0, DATA)
    with jax.transfer_guard("disallow_explicit"):
        runner.compile(stage)(key, step, state, shared, batch)
    assert state["position"].is_deleted()


def test_averaging_returns_the_moving_average_of_the_weights():
    """Under a constant gradient, each of Adam's steps is as long as its learning rate."""

    class Point(rafa.Policy):
        params: jax.Array

    def slope(key, point, shared, batch):
        return -point.params, {}

    ends = [
        descend(driver(), "a", Schedule(4, 1, 1.0, averaging=a), slope, Point(jnp.zeros(())), (), DATA)
        for a in (0, 0.5)
    ]
    path = np.cumsum([0.1, 1, 0.67, 0.34])
    np.testing.assert_allclose([end.params for end in ends], [path[-1], path @ 0.5 ** np.arange(4, 0, -1)], rtol=1e-4)


def test_fits_that_share_a_stream_draw_alike_and_keep_their_own_checkpoints(tmp_path):
    one, other = (driver(0, tmp_path).scoped(names={"x": name}, streams={"x": "pair"}) for name in "ab")
    assert one.rng("x").random() == other.rng("x").random() != driver().rng("x").random()
    assert (one.cached("x", lambda: 1), other.cached("x", lambda: 2)) == (1, 2)


def long_walk(own, name, steps, indices=None):
    first = {"position": np.zeros(500, "f"), "count": np.int32(0)}
    return np.asarray(own.run(Stage(name, walk, steps, 4, indices=indices), first, np.int32(-1), DATA)["position"])


def test_stages_side_by_side_give_the_same_states_and_keep_every_point(tmp_path, monkeypatch):
    monkeypatch.setattr(sharding, "cores", lambda: 2)
    both = threading.Barrier(2, timeout=60)

    def in_step(rng, size):
        both.wait()
        return rng.integers(100, size=size)

    own = driver(3, tmp_path, checkpoint_seconds=0)
    found = own.side_by_side([lambda name=name: long_walk(own, name, 5, in_step) for name in "ab"])
    np.testing.assert_array_equal(found, [long_walk(driver(3), name, 5) for name in "ab"])
    points = pd.read_json(tmp_path / "curves.jsonl", lines=True)
    assert points.groupby("stage").step.agg(list).to_dict() == dict.fromkeys("ab", [1, 2, 3, 4, 5])


def test_an_interruption_stops_and_saves_the_stage_on_the_other_thread(tmp_path, monkeypatch):
    monkeypatch.setattr(sharding, "cores", lambda: 2)
    begun = threading.Event()

    def indices(rng, size):
        begun.set()
        return rng.integers(100, size=size)

    def interrupted():
        begun.wait(60)
        raise KeyboardInterrupt

    own = driver(3, tmp_path)
    with pytest.raises(KeyboardInterrupt):
        own.side_by_side([interrupted, lambda: long_walk(own, "other", 100_000, indices)])
    (saved,) = (tmp_path / "checkpoints/other").iterdir()
    assert 0 < int(saved.name) < 100_000
