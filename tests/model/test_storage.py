import numpy as np
import pytest

import rafa_jax as rafa
from tests.model.test_rules import ROWS, build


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
        ("manifest.json", lambda raw: raw.replace(b'"format_version": 1', b'"format_version": 99'), "newer release"),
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
