import os

import pytest

import rafa_jax as rafa
from rafa_jax._src.support import outputs

NOTE = outputs.Kind("a note", lambda file: file.read(5) == b"note:")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("old", [None, b"", b"note: old"])
def test_nothing_an_empty_file_or_an_earlier_output_is_replaced_through_a_link(tmp_path, old):
    if old is not None:
        (tmp_path / "note").write_bytes(old)
    (tmp_path / "latest").symlink_to("note")
    outputs.write((tmp_path / "latest", NOTE, b"note: new"), (tmp_path / "new/folder/other", NOTE, b"note: 2"))
    assert contents(tmp_path) == {"note": b"note: new", "latest": b"note: new", "other": b"note: 2"}
    assert (tmp_path / "latest").is_symlink()


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("table", "exists and is not a note"),
        ("link", "exists and is not a note"),
        ("hard", "exists and is not a note"),
        ("folder/../table", "exists and is not a note"),
        ("absent/../table", "exists and is not a note"),
        ("folder", "a folder or a device"),
        ("pipe", "a folder or a device"),
        ("loop", "Cannot write"),
        ("table/inside", "Cannot write"),
        pytest.param("n" * 300, "Cannot write", id="long"),
    ],
)
def test_anything_else_is_refused_and_so_is_what_belongs_with_it(tmp_path, name, message):
    (tmp_path / "note").write_bytes(b"note: old")
    (tmp_path / "table").write_bytes(b"a,b\n")
    (tmp_path / "link").symlink_to("table")
    (tmp_path / "hard").hardlink_to(tmp_path / "table")
    (tmp_path / "loop").symlink_to("loop")
    (tmp_path / "folder").mkdir()
    os.mkfifo(tmp_path / "pipe")
    before = contents(tmp_path)
    with pytest.raises(rafa.InputError, match=message):
        outputs.write((tmp_path / "note", NOTE, b"note: new"), (tmp_path / name, NOTE, b"note: new"))
    assert contents(tmp_path) == before


def test_a_disk_that_fills_leaves_both_old_files(tmp_path, monkeypatch):
    outputs.write((tmp_path / "a", NOTE, b"note: a"), (tmp_path / "b", NOTE, b"note: b"))
    write_bytes = type(tmp_path).write_bytes

    def filling(path, data):
        if len(data) > 10:
            raise OSError(28, "No space left on device")
        return write_bytes(path, data)

    monkeypatch.setattr(type(tmp_path), "write_bytes", filling)
    with pytest.raises(rafa.InputError, match="Cannot write .*b: No space left"):
        outputs.write((tmp_path / "a", NOTE, b"note: c"), (tmp_path / "b", NOTE, b"note: too long"))
    assert contents(tmp_path) == {"a": b"note: a", "b": b"note: b"}
