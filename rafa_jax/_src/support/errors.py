"""How the package talks to its user: one error type for bad input, and notices."""

import contextlib
import contextvars
import difflib
import logging
from collections.abc import Iterable, Iterator

logger = logging.getLogger("rafa_jax")
_silent = contextvars.ContextVar("silent", default=False)
_kept: contextvars.ContextVar[list[str]] = contextvars.ContextVar("kept")


class InputError(ValueError):
    """Bad input. The message is one line that names the cause and the remedy."""


class TrainingError(RuntimeError):
    """A run that cannot go on. Its last good checkpoint is kept."""


def notice(message: str, kept: str | None = None) -> None:
    """Tells the user of something done on their behalf; reaches stderr unless logging is configured.

    A model keeps the notices of its fit. So one that quotes a cell must give the words to be `kept` in its place, and
    one about the run and not the model gives "".
    """
    if not _silent.get():
        logger.warning(message)
        if kept != "":
            _kept.get([]).append(kept or message)


@contextlib.contextmanager
def kept_notices() -> Iterator[list[str]]:
    token = _kept.set([])
    try:
        yield _kept.get()
    finally:
        _kept.reset(token)


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """For work that is done again later, or on rows that are not the user's."""
    token = _silent.set(True)
    try:
        yield
    finally:
        _silent.reset(token)


def suggestion(name: object, known: Iterable[object]) -> str:
    """A sentence that names the nearest known name."""
    nearest = difflib.get_close_matches(str(name), [str(k) for k in known], n=1, cutoff=0.0)
    return f"Did you mean {nearest[0]!r}?" if nearest else ""
