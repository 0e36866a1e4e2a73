"""A command's stdout: all of it arrives, or the command fails."""

import contextlib
import io
import os
import stat
import sys
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from rafa_jax._src.support.errors import InputError

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer


class _Strict(io.FileIO):
    def write(self, data: "ReadableBuffer", /) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            raise
        except OSError as error:
            raise InputError(f"Cannot write the results to stdout: {error.strerror}. They are incomplete.") from error


@contextlib.contextmanager
def guarded_stdout() -> Iterator[None]:
    """Python's own stdout drops the rest of a short write if it is unbuffered, and else fails only at exit."""
    if sys.stdout is None:
        raise InputError("Cannot write the results: stdout is closed.")
    if (descriptor := _redirected()) is None:
        yield
        return
    sys.stdout.flush()
    buffer = io.BufferedWriter(_Strict(descriptor, "w", closefd=False))
    unbuffered = getattr(sys.stdout, "write_through", False)
    # The locale's encoding may not hold a user's labels, and a file's name may be in no encoding.
    stream = io.TextIOWrapper(buffer, "utf-8", "backslashreplace", line_buffering=unbuffered)
    with stream, contextlib.redirect_stdout(stream):
        yield


def check_apart_from(inputs: Iterable[str | os.PathLike[str]]) -> None:
    """Refuses `>> table.csv`, which would add the results to the table as it is read."""
    if (descriptor := _redirected()) is None or not stat.S_ISREG((output := os.fstat(descriptor)).st_mode):
        return
    for path in inputs:
        if os.path.exists(path) and os.path.samestat(os.stat(path), output):
            raise InputError(f"stdout goes to {path}, which the command itself uses; send it to another file.")


def _redirected() -> int | None:
    """The descriptor of stdout if it is a file or a pipe, and not a terminal or a program's own stream."""
    try:
        return None if sys.stdout.isatty() else sys.stdout.fileno()
    except io.UnsupportedOperation:
        return None
