import os
import subprocess
import sys

import pytest

from rafa_jax._src.support import program_cache

PROGRAM = """
import jax
from rafa_jax._src.support.program_cache import keeping_programs
events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
with keeping_programs():
    print(jax.jit(lambda x: 3 * x + 1)(2), "/jax/compilation_cache/cache_hits" in events)
"""


def run(home, **settings):
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    environment = inherited | {"XDG_CACHE_HOME": str(home)} | settings
    done = subprocess.run([sys.executable, "-c", PROGRAM], env=environment, capture_output=True, text=True, check=True)
    assert "cache" not in done.stderr
    return done.stdout.split()


@pytest.mark.slow
def test_a_damaged_program_is_compiled_again_in_silence_and_then_reused(tmp_path):
    assert run(tmp_path) == ["7", "False"]
    (entry,) = (tmp_path / "rafa_jax/compiled_programs").glob("*-cache")
    entry.write_bytes(entry.read_bytes()[:100])
    assert run(tmp_path) == ["7", "False"]
    assert run(tmp_path) == ["7", "True"]


@pytest.mark.slow
def test_the_users_own_settings_win(tmp_path):
    run(tmp_path, JAX_ENABLE_COMPILATION_CACHE="false")
    run(tmp_path, JAX_COMPILATION_CACHE_DIR=str(tmp_path / "own"), JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0")
    assert [path.name for path in tmp_path.iterdir()] == ["own"]


@pytest.mark.skipif(os.name != "posix", reason="needs file modes")
def test_only_a_private_folder_is_used(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    folder = program_cache._private_folder()
    assert folder.stat().st_mode & 0o777 == 0o700
    folder.chmod(0o777)
    assert program_cache._private_folder() is None
    folder.chmod(0o700)
    folder.parent.chmod(0o777)
    assert program_cache._private_folder() is None
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    assert program_cache._private_folder() is None
