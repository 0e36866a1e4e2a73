"""Keeps a second run out of a work folder. A killed run's lock lapses by itself."""

import contextlib
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path

import filelock

from rafa_jax._src.support import files
from rafa_jax._src.support.errors import InputError, notice

_MARKER = ".lock-"
_BEAT_SECONDS = 3.0
_SILENT_BEATS = 10


def locked(folder: files.Location) -> contextlib.AbstractContextManager[object]:
    """Entering raises `filelock.Timeout` if another run holds the folder."""
    return filelock.FileLock(folder / ".lock", timeout=0) if isinstance(folder, Path) else _marked(folder)


@contextlib.contextmanager
def _marked(folder: files.Location) -> Iterator[None]:
    """A bucket has no locks. Each run keeps changing a marker of its own, and gives way to any other that changes.

    A run writes its marker before it looks for others, so two that start together cannot both miss the other.
    """
    marker = folder / f"{_MARKER}{uuid.uuid4().hex}"
    released = threading.Event()

    def beat() -> None:
        while not released.wait(_BEAT_SECONDS):
            with contextlib.suppress(InputError):  # The next beat may get through.
                files.write_text(marker, uuid.uuid4().hex)

    files.write_text(marker, "")
    heart = threading.Thread(target=beat, daemon=True)
    heart.start()
    try:
        for name in files.names_in(folder):
            if name.startswith(_MARKER) and name != marker.name:
                _outwait(folder / name)
        yield
    finally:
        released.set()
        heart.join()
        with contextlib.suppress(InputError), files.writing(marker):  # One that stays behind lapses.
            marker.unlink(missing_ok=True)


def _outwait(marker: files.Location) -> None:
    seconds = _BEAT_SECONDS * _SILENT_BEATS
    notice(f"Waiting up to {seconds:.0f} s to see whether the run that left {marker} is alive.", kept="")
    first = files.read_bytes(marker)
    for _ in range(_SILENT_BEATS):
        time.sleep(_BEAT_SECONDS)
        latest = files.read_bytes(marker)
        if latest is None:
            return
        if latest != first:
            raise filelock.Timeout(str(marker))
    marker.unlink(missing_ok=True)
