import errno
import shutil
import signal

import jax
import jax.numpy as jnp
import numpy as np
import orbax.checkpoint
import pandas as pd
import pytest

from rafa_jax._src.driver.driver import Preempted, Stage
from rafa_jax._src.support.errors import TrainingError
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
