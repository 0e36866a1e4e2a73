"""How the package talks to its user: one error type for bad input, and notices."""

import difflib
import logging
from collections.abc import Iterable

logger = logging.getLogger("rafa_jax")


class InputError(ValueError):
    """Bad input. The message is one line that names the cause and the remedy."""


class TrainingError(RuntimeError):
    """A run that cannot go on. Its last good checkpoint is kept."""


def notice(message: str) -> None:
    """Tells the user of something done on their behalf; reaches stderr unless logging is configured."""
    logger.warning(message)


def suggestion(name: object, known: Iterable[object]) -> str:
    """A sentence that names the nearest known name."""
    nearest = difflib.get_close_matches(str(name), [str(k) for k in known], n=1, cutoff=0.0)
    return f"Did you mean {nearest[0]!r}?" if nearest else ""
