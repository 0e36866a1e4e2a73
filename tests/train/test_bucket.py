import dataclasses
import json
import os
import signal
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import rafa_jax as rafa
from rafa_jax._src.model import storage
from rafa_jax._src.support.errors import TrainingError
from rafa_jax._src.support.settings import Settings
from rafa_jax._src.train import lock
from rafa_jax._src.train.driver import Preempted
from rafa_jax._src.train.work_folder import WorkFolder
from tests.helpers import driver
from tests.train.bucket import Bucket, standing_in
from tests.train.test_driver import run

RUN = "gs://stand-in/run"


@dataclasses.dataclass(frozen=True)
class Recipe(Settings):
    steps: int = 10


@pytest.fixture(autouse=True)
def bucket(tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    monkeypatch.setattr(lock, "_BEAT_SECONDS", 0.01)
    with standing_in(tmp_path / "bucket") as bucket:
        yield bucket
    assert not os.listdir(), "an address became a local folder"


def opened(seed=0):
    folder = WorkFolder(RUN, {"seed": seed})
    folder.resumed(Recipe(), ())
    return folder


def test_a_run_in_a_bucket_resumes_exactly(bucket):
    with pytest.raises(Preempted), opened().claimed():
        run(RUN, during=lambda: signal.raise_signal(signal.SIGTERM))
    with opened().claimed():
        position, steps = run(opened().path)
    np.testing.assert_array_equal(position, run(None)[0])
    assert steps == 4
    assert [json.loads(line)["step"] for line in bucket.cat(f"{RUN}/curves.jsonl").splitlines()] == list(range(1, 11))
    assert sorted(Path(name).name for name in bucket.ls(RUN, False)) == ["checkpoints", "config.json", "curves.jsonl"]
    assert sorted(Path(name).name for name in bucket.ls(f"{RUN}/checkpoints/walk", False)) == ["10", "9"]
    with pytest.raises(rafa.InputError, match="seed=0, not 1"):
        opened(seed=1)


def test_an_outage_stops_the_run_and_an_unfinished_upload_is_passed_over(bucket, monkeypatch):
    whole, _ = run(RUN)
    with monkeypatch.context() as patch, pytest.raises(TrainingError, match="503 Service Unavailable.*resumes"):
        patch.setattr(Bucket, "_open", mock.Mock(side_effect=Exception("503 Service Unavailable")))
        run(RUN)
    assert run(RUN)[1] == 0
    bucket.rm(f"{RUN}/checkpoints/walk/10/manifest.ocdbt")
    position, steps = run(RUN)
    assert steps == 1 and (position == whole).all()


def test_cached_values_and_models_are_kept_in_the_bucket(bucket):
    assert [driver(0, RUN).cached("score", lambda value=value: value) for value in (1, 2)] == [1, 1]
    (bucket.root / "stand-in%2Frun%2Fmodel%2F").touch()  # What some tools write to make a folder.
    for number in (1, 2):
        storage.save(f"{RUN}/model", {"weights": np.full(3, number)})
    assert storage.load(f"{RUN}/model")[0]["weights"].tolist() == [2, 2, 2]
    with pytest.raises(rafa.InputError, match="other than a model"):
        storage.save(RUN, {})


def test_a_live_run_keeps_others_out_and_a_killed_one_does_not(bucket, monkeypatch):
    with opened().claimed(), monkeypatch.context() as patch:
        patch.setattr(lock, "_SILENT_BEATS", 3000)
        with pytest.raises(rafa.InputError, match="Another run is using gs://"), opened().claimed():
            pass
    (bucket.root / "stand-in%2Frun%2F.lock-killed").touch()
    with opened().claimed():
        pass
    assert bucket.ls(RUN, False) == ["stand-in/run/config.json"]


@pytest.mark.parametrize("path", [Path(RUN), "s3://stand-in/run", "https://stand-in.invalid/run"])
def test_no_other_address_becomes_a_local_folder(path):
    with pytest.raises(rafa.InputError, match="gs://"):
        WorkFolder(path, {})


def test_a_local_folder_named_gs_is_not_taken_for_a_bucket():
    assert isinstance(WorkFolder("/gs/project/run", {}).path, Path)
