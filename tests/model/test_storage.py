import concurrent.futures
import io
import json
import os
import shutil
import stat
from pathlib import Path

import numpy as np
import pytest

import rafa_jax as rafa
from rafa_jax._src.model import storage
from rafa_jax._src.support import files
from tests.model.test_rules import ROWS, build

FILES = ["arrays.npz", "manifest.json"]


@pytest.fixture
def folder(tmp_path):
    build("own_own").save(tmp_path / "model")
    return tmp_path / "model"


def rewrite(path, change):
    path.write_bytes(change(path.read_bytes()))


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("manifest.json", lambda raw: raw[:50], "damaged"),
        ("manifest.json", lambda raw: b"[]", "damaged"),
        ("manifest.json", lambda raw: raw.replace(b"gout", b"goat"), "checksum"),
        ("manifest.json", lambda raw: raw.replace(b'"format_version": ', b'"format_version": 9'), "newer release"),
        ("arrays.npz", lambda raw: raw[:-200], "damaged"),
        ("arrays.npz", lambda raw: raw.replace(b"<f4", b"<i4", 1), "damaged"),
    ],
)
def test_a_damaged_or_newer_folder_is_refused(folder, name, change, message):
    rewrite(folder / name, change)
    with pytest.raises(rafa.InputError, match=message):
        rafa.load(folder)


def test_a_pickle_is_never_opened(folder):
    np.savez(folder / "arrays.npz", payload=np.array([{"a": 1}], object))
    with pytest.raises(rafa.InputError, match="Object arrays cannot be loaded"):
        rafa.load(folder)


def test_a_failed_save_leaves_the_old_model_and_no_litter(folder, monkeypatch):
    def full(*args, **kwargs):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(np, "savez", full)
    with pytest.raises(rafa.InputError, match="No space left"):
        build("fixed_mlp").save(folder)
    assert type(rafa.load(folder).agent.policy).__name__ == "Dearest" and list(folder.parent.iterdir()) == [folder]
    monkeypatch.undo()
    build("fixed_mlp").save(folder)
    assert type(rafa.load(folder).agent.policy).__name__ == "FixedOrder" and list(folder.parent.iterdir()) == [folder]


def test_saving_never_removes_a_users_files(folder):
    (folder / "notes.txt").write_text("mine")
    with pytest.raises(rafa.InputError, match="other than a model"):
        build("own_own").save(folder)
    assert (folder / "notes.txt").read_text() == "mine"


def test_a_case_from_the_model_in_memory_resumes_in_the_loaded_one(folder):
    case = build("own_own").start().observe("age", ROWS.age.mean())
    assert rafa.load(folder).resume(case.to_json()).history == case.history


def test_a_model_that_uses_no_later_field_is_stored_as_format_1_stored_it(tmp_path):
    build("fixed_mlp").save(tmp_path / "model")
    manifest = (tmp_path / "model/manifest.json").read_text()
    assert '"SetNetwork"' in manifest and '"greys"' not in manifest


def content(number):
    return {"number": number, "weights": np.full(1000, number)}


def opened(folder):
    found, _ = storage.load(folder)
    assert (found["weights"] == found["number"]).all()
    return found["number"]


@pytest.mark.parametrize("replaces", [True, False])
def test_a_kill_at_any_moment_leaves_the_old_model_or_the_new(tmp_path, monkeypatch, replaces):
    folder = tmp_path / "live/model"
    if replaces:
        storage.save(folder, content(1))
    rename = Path.replace
    moments = []

    def recorded(draft, target):
        """A copy of the folder is what a kill would leave, since a kill runs no clean-up."""
        moments.append(shutil.copytree(folder.parent, tmp_path / str(len(moments))) / "model")
        rename(draft, target)
        moments.append(shutil.copytree(folder.parent, tmp_path / str(len(moments))) / "model")

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", recorded)
        storage.save(folder, content(2))
    assert [opened(left) for left in moments[0 if replaces else 3 :]] == ([1, 1, 1, 2, 2, 2] if replaces else [2])
    for left in moments:
        assert os.listdir(left.parent) == ["model"]
        storage.save(left, content(3))
        assert opened(left) == 3 and sorted(os.listdir(left)) == FILES
        with np.load(left / "arrays.npz") as archive:
            assert len(archive) == 1


def test_a_load_that_whole_saves_overtake_opens_the_newest_model(tmp_path, monkeypatch):
    storage.save(tmp_path, content(0))
    read = files.read_bytes
    pending = [1, 2]

    def overtaken(path):
        if path.name == "arrays.npz" and pending:
            with monkeypatch.context() as patch:
                patch.setattr(files, "read_bytes", read)
                storage.save(tmp_path, content(pending.pop(0)))
        return read(path)

    monkeypatch.setattr(files, "read_bytes", overtaken)
    assert opened(tmp_path) == 2


def test_saves_at_the_same_time_take_turns(tmp_path):
    def save_and_load(number):
        storage.save(tmp_path, content(number))
        return opened(tmp_path)

    with concurrent.futures.ThreadPoolExecutor(3) as pool:
        assert set(pool.map(save_and_load, range(20))) <= set(range(20))
    assert sorted(os.listdir(tmp_path)) == FILES


def their_arrays():
    np.savez(buffer := io.BytesIO(), weights=np.ones(3))
    return buffer.getvalue()


@pytest.mark.parametrize(
    "theirs",
    [
        {"manifest.json": b'{"name": "a web app"}'},
        {"manifest.json": b'{"format_version": 2, "header": {}}'},
        {"manifest.json": b"not JSON"},
        {"arrays.npz": their_arrays()},
        {"arrays.npz": b"not an archive"},
        {"manifest.json": b"[]", "arrays.npz": their_arrays()},
        {"manifest.json": storage.to_bytes({}).partition(b"\n")[0], "arrays.npz": their_arrays()},
    ],
)
def test_someone_elses_files_of_the_same_names_are_kept(tmp_path, theirs):
    for name, data in theirs.items():
        (tmp_path / name).write_bytes(data)
    with pytest.raises(rafa.InputError, match="other than a model"):
        storage.save(tmp_path, content(1))
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == theirs


@pytest.mark.parametrize("name", FILES)
def test_a_damaged_model_can_be_replaced(tmp_path, name):
    storage.save(tmp_path, content(1))
    rewrite(tmp_path / name, lambda raw: raw[:-20])
    storage.save(tmp_path, content(2))
    assert opened(tmp_path) == 2


def test_a_file_managers_litter_blocks_nothing_and_stays(tmp_path):
    litter = [".DS_Store", "._manifest.json", "Thumbs.db", "desktop.ini", ".gitkeep", ".nfs0001", "manifest.json~"]
    for name in litter:
        (tmp_path / name).touch()
    (tmp_path / ".ipynb_checkpoints").mkdir()
    for number in (1, 2):
        storage.save(tmp_path, content(number))
    assert opened(tmp_path) == 2 and set(os.listdir(tmp_path)) == {*litter, *FILES, ".ipynb_checkpoints"}


def test_replacing_keeps_permissions_and_links(tmp_path):
    storage.save(tmp_path / "model", content(1))
    (tmp_path / "report.html").touch()
    modes = {"model": 0o700, "model/manifest.json": 0o640, "model/arrays.npz": 0o400, "report.html": 0o600}
    for name, mode in modes.items():
        (tmp_path / name).chmod(mode)
    for name in ("model", "report.html"):
        (tmp_path / f"latest-{name}").symlink_to(name)
    storage.save(tmp_path / "latest-model", content(2))
    files.write_text(tmp_path / "latest-report.html", "new")
    assert {name: stat.S_IMODE((tmp_path / name).stat().st_mode) for name in modes} == modes
    assert opened(tmp_path / "model") == 2 and (tmp_path / "report.html").read_text() == "new"


def test_a_failed_read_is_not_called_damage(tmp_path, monkeypatch):
    def failing(path):
        raise OSError(5, "Input/output error")

    storage.save(tmp_path, content(1))
    monkeypatch.setattr(Path, "read_bytes", failing)
    with pytest.raises(rafa.InputError, match="Cannot read .*Input/output error.*retry"):
        storage.load(tmp_path)


def test_bytes_hold_what_a_folder_holds(tmp_path):
    storage.save(tmp_path, content(7))
    data = storage.to_bytes(content(7))
    assert data == (tmp_path / "manifest.json").read_bytes() + b"\n" + (tmp_path / "arrays.npz").read_bytes()
    found, fingerprint = storage.from_bytes(data)
    assert found["weights"].tolist() == [7] * 1000
    assert fingerprint == json.loads((tmp_path / "manifest.json").read_text())["fingerprint"]
    with pytest.raises(rafa.InputError, match="damaged"):
        storage.from_bytes(data[:-30])
