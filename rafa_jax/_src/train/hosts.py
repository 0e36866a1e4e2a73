"""Keeps the processes of one run in step. One that leaves alone makes the others wait for it for ever."""

import contextlib
import json
import signal
import threading
import zlib
from collections.abc import Iterator

import jax
import numpy as np
from jax.experimental import multihost_utils

from rafa_jax._src.support.errors import InputError, TrainingError

_MESSAGE_BYTES = 1024
_sigterm = threading.Event()


def _from_each(message: str) -> list[str]:
    """Every process's message. All of them must call this at the same point."""
    if jax.process_count() == 1:
        return [message]
    padded = np.frombuffer(message.encode(errors="replace")[:_MESSAGE_BYTES].ljust(_MESSAGE_BYTES), np.uint8)
    return [row.tobytes().decode(errors="ignore").rstrip() for row in multihost_utils.process_allgather(padded)]


def on_any(flag: bool) -> bool:
    """Whether `flag` is true in any process."""
    return "True" in _from_each(str(flag))


def same_on_all(value: object) -> bool:
    """Whether every process holds this JSON value."""
    return len(set(_from_each(str(zlib.crc32(json.dumps(value, sort_keys=True).encode()))))) == 1


@contextlib.contextmanager
def together() -> Iterator[None]:
    """An error in this block, in any process, stops them all. The block itself must not need the other processes."""
    try:
        yield
    except Exception as error:
        _from_each(f"{type(error).__name__}: {error}")
        raise
    for process, message in enumerate(_from_each("")):
        if message:
            kind, _, cause = message.partition(": ")
            failure = InputError if kind == InputError.__name__ else TrainingError
            raise failure(f"Process {process} stopped: {cause or kind}")


def terminated() -> bool:
    """Whether `holding_sigterm` holds one back in any process."""
    return on_any(_sigterm.is_set())


@contextlib.contextmanager
def holding_sigterm() -> Iterator[None]:
    """Holds SIGTERM back, for `terminated` to report. It is delivered after the block, unless the block raises."""
    if threading.current_thread() is not threading.main_thread():  # Only that one may handle signals.
        yield
        return
    previous = signal.signal(signal.SIGTERM, lambda *_: _sigterm.set())
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous or signal.SIG_DFL)
        arrived = _sigterm.is_set()
        _sigterm.clear()
    if arrived:
        signal.raise_signal(signal.SIGTERM)
