"""Files on a disk or in a bucket. A write either finishes or leaves the old content in place."""

import contextlib
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

import filelock
from etils import epath

from rafa_jax._src.support.errors import InputError

PathLike = str | os.PathLike[str]
Location: TypeAlias = Path | epath.Path
Json = dict[str, Any]  # An object as `json` reads it.
_DRAFT = ".rafa-draft-"


def location(path: PathLike) -> Location:
    """A `gs://` address or a local path. `epath` gets only the former, since it takes the folder `/gs` for a bucket."""
    text = os.fspath(path)
    if text.startswith("gs://"):
        return epath.Path(text)
    if text.startswith("gs:/"):
        raise InputError(f"{text} is not a bucket's address; give gs://BUCKET/FOLDER as a str, not a pathlib.Path.")
    if "://" in text:
        raise InputError(f"{text} is neither a local path nor a gs:// address; give one of those.")
    return Path(text)


def resolved(path: Location) -> Location:
    """The absolute path. `epath` would resolve an address to a local folder named `gs:`."""
    return path.resolve() if isinstance(path, Path) else path


@contextlib.contextmanager
def reaching(path: Location) -> Iterator[None]:
    """Makes a bucket act as a disk does: its listings are fresh, and its failures are `OSError`s."""
    if isinstance(path, Path):
        yield
        return
    try:
        epath.backend.fsspec_backend.fs(path).invalidate_cache()
        yield
    except (OSError, InputError):
        raise
    except Exception as error:  # The client's HTTP and credential errors share no base.
        raise OSError(brief(error)) from error


def brief(error: BaseException) -> str:
    """The cause of an error, short enough for a one-line message."""
    return getattr(error, "strerror", None) or (str(error).strip().splitlines() or [type(error).__name__])[0][:120]


@contextlib.contextmanager
def reading(path: Location) -> Iterator[None]:
    """Reports a failed read as just that. It may pass, so it is no evidence of damage."""
    try:
        with reaching(path):
            yield
    except OSError as error:
        raise InputError(f"Cannot read {path} ({brief(error)}); check that it can be reached, and retry.") from error


@contextlib.contextmanager
def parsing(complaint: str, remedy: str) -> Iterator[None]:
    """Reports a damaged file. Libraries let damage through as errors of many types, from zlib's to `KeyError`."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"{complaint} ({brief(error)}); {remedy}.") from error


@contextlib.contextmanager
def writing(path: Location) -> Iterator[None]:
    try:
        with reaching(path):
            yield
    except OSError as error:
        raise InputError(f"Cannot write {path}: {brief(error)}.") from error


def read_bytes(path: Location) -> bytes | None:
    """None if there is no such file."""
    with reading(path), contextlib.suppress(FileNotFoundError, NotADirectoryError):
        return path.read_bytes()
    return None


def names_in(folder: Location) -> list[str]:
    """Empty if there is no such folder. Unlike `glob`, this hides no failure."""
    with reading(folder), contextlib.suppress(FileNotFoundError):
        # A bucket may list the folder itself, which then looks like a child of the same name.
        return sorted(path.name for path in folder.iterdir() if path.name != folder.name or path.exists())
    return []


@contextlib.contextmanager
def replacing(target: Path) -> Iterator[Path]:
    """Yields an empty file to fill. It then takes the place of `target`, with the same owner and permissions."""
    draft = target.with_name(f"{_DRAFT}{uuid.uuid4().hex}")
    with writing(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.touch(0o600 if target.exists() else 0o666)
            yield draft
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
            if target.exists():
                _copy_permissions(target, draft)
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


def _copy_permissions(source: Path, target: Path) -> None:
    old = source.stat()
    new = target.stat()
    with contextlib.suppress(PermissionError):  # Only root can give a file away, and some mounts have no modes.
        shutil.copymode(source, target)
        if old.st_gid != new.st_gid:
            os.chown(target, -1, old.st_gid)
        if old.st_uid != new.st_uid:
            os.chown(target, old.st_uid, -1)


def write_bytes(target: Location, data: bytes) -> None:
    if isinstance(target, Path):
        with replacing(target) as draft:
            draft.write_bytes(data)
    else:  # An object appears only once its upload is complete.
        with writing(target):
            target.write_bytes(data)


def write_text(target: PathLike, text: str) -> None:
    """Writes through a symbolic link, as `open` does."""
    write_bytes(resolved(location(target)), text.encode())


def copy_tree(source: Location, target: Location) -> None:
    """Copies a folder, between any two of a disk and a bucket."""
    target.mkdir(parents=True, exist_ok=True)
    for name in names_in(source):
        if (source / name).is_dir():
            copy_tree(source / name, target / name)
        else:
            (target / name).write_bytes((source / name).read_bytes())


def remove_tree(folder: Location) -> None:
    if isinstance(folder, Path):
        shutil.rmtree(folder)
    else:
        folder.rmtree()


@contextlib.contextmanager
def staged(folder: Location) -> Iterator[Path]:
    """Yields a local path for a library to fill: `folder` itself, or one that is then copied to the bucket."""
    if isinstance(folder, Path):
        yield folder
        return
    with tempfile.TemporaryDirectory() as scratch:
        yield Path(scratch, folder.name)
        copy_tree(Path(scratch, folder.name), folder)


def remove_drafts(folder: Location) -> None:
    """Removes what a killed writer left. The caller must be the folder's only writer."""
    for name in names_in(folder):
        if name.startswith(_DRAFT):
            (folder / name).unlink(missing_ok=True)


@contextlib.contextmanager
def sole_writer(folder: Location) -> Iterator[None]:
    """Waits for other writers of a local folder. The lock is on the folder itself, so it leaves no file."""
    with writing(folder), contextlib.ExitStack() as stack:
        if isinstance(folder, Path) and os.name == "posix":  # Windows cannot open a folder.
            folder.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            filelock.lock_descriptor(descriptor)
        yield
