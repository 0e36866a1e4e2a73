"""The guard on every file that a user names as an output: it replaces only an earlier output of its own kind."""

import contextlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, NamedTuple

from rafa_jax._src.support import files
from rafa_jax._src.support.errors import InputError


class Kind(NamedTuple):
    """`recognises` judges an open file by its content, since a name says nothing and may be a link to an input."""

    name: str
    recognises: Callable[[IO[bytes]], bool]


def check(path: files.PathLike, kind: Kind) -> files.Location:
    """Refuses what `write` would, so call it before long work. Returns the file behind any links."""
    named = files.location(path)
    target = Path(os.path.realpath(named)) if isinstance(named, Path) else named
    with files.writing(named):
        if named.exists() or target.exists():
            if not target.is_file():
                raise InputError(f"{named} is a folder or a device; name a file.")
            with target.open("rb") as file:
                holds_something = bool(file.read(1))
                file.seek(0)
                if holds_something and not kind.recognises(file):
                    raise InputError(f"{named} exists and is not {kind.name}; choose another name.")
        if isinstance(target, Path):
            # A draft would take the place of a read-only file, or of a loop of links.
            with contextlib.suppress(FileNotFoundError):
                target.open("rb+").close()
            try_writing_in(target.parent)
    return target


def try_writing_in(folder: files.Location) -> None:
    """Raises `OSError` if a local folder, or the one in which it would be made, is full or closed to this user."""
    if isinstance(folder, Path):
        with tempfile.TemporaryFile(dir=next(up for up in (folder, *folder.parents) if up.exists())) as probe:
            probe.write(b"\0")


def write(*outputs: tuple[files.PathLike, Kind, bytes]) -> None:
    """Of files that belong together on a disk, none is replaced until all have been checked and written out."""
    targets = [check(path, kind) for path, kind, _ in outputs]
    with contextlib.ExitStack() as drafts:
        for target, (_, _, data) in zip(targets, outputs, strict=True):
            if isinstance(target, Path):
                drafts.enter_context(files.replacing(target)).write_bytes(data)
            else:
                files.write_bytes(target, data)
