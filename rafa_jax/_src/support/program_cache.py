"""Keeps compiled programs between runs of a command, in JAX's own cache."""

import contextlib
import os
import stat
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from rafa_jax._src.support import process

_SETTINGS = {
    "jax_compilation_cache_max_size": 128 * 2**20,
    "jax_persistent_cache_min_compile_time_secs": 0.0,
}


@contextlib.contextmanager
def keeping_programs() -> Iterator[None]:
    """Does nothing if the user has given JAX a cache or turned it off, or if no private folder can be had."""
    import jax

    chosen = jax.config.values["jax_compilation_cache_dir"] is not None
    folder = None if chosen or not jax.config.values["jax_enable_compilation_cache"] else _private_folder()
    if folder is None:
        yield
        return
    jax.config.update("jax_compilation_cache_dir", str(folder))
    for name, value in _SETTINGS.items():
        if name.upper() not in os.environ:
            jax.config.update(name, value)
    with _emptied_on_error(folder):
        yield


def _private_folder() -> Path | None:
    """Whoever can write to the cache can run code as this user."""
    try:
        folder = process.cache_home() / "compiled_programs"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder = folder.resolve()
        if os.name != "posix":  # Windows keeps a user's folders private, and has no modes to check.
            return folder
        own = folder.stat()
        replaceable = any(up.stat().st_mode & (stat.S_IWOTH | stat.S_ISVTX) == stat.S_IWOTH for up in folder.parents)
        return None if own.st_uid != os.getuid() or own.st_mode & 0o077 or replaceable else folder
    except (OSError, RuntimeError):  # The latter if the user has no home.
        return None


@contextlib.contextmanager
def _emptied_on_error(folder: Path) -> Iterator[None]:
    """JAX warns of a damaged entry and compiles afresh, but would keep the entry for ever."""
    show = warnings.showwarning

    def handle(message: Warning | str, *details: Any, **options: Any) -> None:
        if "persistent compilation cache" not in str(message):
            show(message, *details, **options)
            return
        with contextlib.suppress(OSError):
            for entry in [*folder.glob("*-cache"), *folder.glob("*-atime")]:
                entry.unlink(missing_ok=True)

    with warnings.catch_warnings():
        warnings.filterwarnings("always", ".*persistent compilation cache")
        warnings.showwarning = handle
        yield
