"""Writes that either finish or leave the old content in place."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from rafa_jax._src.support.errors import InputError

PathLike = str | os.PathLike[str]


@contextlib.contextmanager
def replacing(target: PathLike) -> Iterator[Path]:
    """Yields a path to write a file or folder to, and moves it onto `target` once that has succeeded."""
    target = Path(target).resolve()
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=f".{target.name}.") as scratch:
            draft = Path(scratch, "new")
            yield draft
            if draft.is_dir() and target.is_dir():
                _swap_folder(draft, target)
            else:
                draft.replace(target)
    except OSError as error:
        raise InputError(f"Cannot write {target}: {error.strerror or error}.") from error


def _swap_folder(draft: Path, target: Path) -> None:
    # A folder cannot be renamed over another, so the old one steps aside where a crash would leave it visible.
    aside = Path(tempfile.mkdtemp(dir=target.parent, prefix=f"{target.name}.previous."))
    target.replace(aside)
    try:
        draft.replace(target)
    except OSError:
        aside.replace(target)
        raise
    shutil.rmtree(aside)


def write_text(target: PathLike, text: str) -> None:
    with replacing(target) as draft:
        draft.write_text(text, encoding="utf-8")
