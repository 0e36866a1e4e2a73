"""All of a command's results arrive, or it fails. A limit on a file's size stands for a disk that fills."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from rafa_jax._src.apps.cli.main import main

ROOT = Path(__file__).parents[2]
HELP = "import sys; from rafa_jax._src.apps.cli.main import main; sys.exit(main(['fit', '--help']))"
FILLS = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100)); "


def command(code, unbuffered="", **streams):
    settings = os.environ | {"PYTHONUNBUFFERED": unbuffered}
    return subprocess.run([sys.executable, "-B", "-c", code], cwd=ROOT, env=settings, text=True, **streams)


@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.parametrize("stderr", [subprocess.PIPE, subprocess.STDOUT])
def test_a_disk_that_fills_is_status_two(tmp_path, unbuffered, stderr):
    with open(tmp_path / "out", "w") as out:
        done = command(FILLS + HELP, unbuffered, stdout=out, stderr=stderr)
    assert done.returncode == 2
    assert done.stderr in (None, "error: Cannot write the results to stdout: File too large. They are incomplete.\n")


def test_any_other_failure_of_the_disk_is_one_line(monkeypatch, capsys):
    def full(options):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("rafa_jax._src.apps.cli.commands.serve", full)
    assert main(["serve", "model"]) == 2 and capsys.readouterr().err == "error: No space left on device\n"


def test_a_reader_that_has_left_is_no_error():
    reader, writer = os.pipe()
    os.close(reader)
    done = command(HELP, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("name", ["rows.csv", "costs.csv", "model/manifest.json"])
def test_results_are_not_added_to_an_input(tmp_path, monkeypatch, capsys, name):
    monkeypatch.chdir(tmp_path)
    Path("model").mkdir()
    with open(name, "a") as out, monkeypatch.context() as patch:
        patch.setattr("sys.stdout", out)
        assert main(["predict", "model", "rows.csv", "--costs", "costs.csv"]) == 2
    assert f"stdout goes to {name}" in capsys.readouterr().err
