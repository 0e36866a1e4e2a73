"""Finds, downloads and unpacks a publisher's files. Nothing is extracted to disk."""

import gzip
import hashlib
import io
import os
import re
import tarfile
import zipfile
import zlib
from pathlib import Path, PurePosixPath

import numpy as np

from rafa_jax._src.support import files, process
from rafa_jax._src.support.errors import InputError, notice

_TIMEOUT_SECONDS = 5


def default_data_dir() -> Path:
    """`RAFA_DATA_DIR` if that is set, else `rafa_jax` in the user's cache folder."""
    return Path(os.environ.get("RAFA_DATA_DIR") or process.cache_home())


def read_published(path: Path, md5: str, kind: str) -> bytes:
    """A file's content, gzipped or not. The checksum is of the unpacked bytes, since packed copies differ."""
    with files.reading(path):
        raw = path.read_bytes()
    with files.parsing(f"{path} is truncated, or not {kind}", "delete it, or replace it with the published file"):
        raw = gzip.decompress(raw) if raw[:2] == b"\x1f\x8b" else raw
        if hashlib.md5(raw, usedforsecurity=False).hexdigest() != md5:
            raise ValueError("it fails its checksum")
    return raw


def download(url: str, target: Path, md5: str, remedy: str) -> None:
    """Writes `target` only once the whole download has passed its checksum."""
    import pooch  # Slow to import, and seldom needed.

    notice(f"Downloading {url}")
    with files.replacing(target) as draft:
        try:
            pooch.HTTPDownloader(timeout=_TIMEOUT_SECONDS)(url, draft, None)
            read_published(draft, md5, "the published file")
        except InputError as error:
            raise InputError(f"The download from {url} is truncated or fails its checksum. {remedy}") from error
        except OSError as error:
            cause: BaseException = error
            while cause.__context__:  # The client wraps the reason in several layers of its own.
                cause = cause.__context__
            raise InputError(f"Cannot download {url} ({files.brief(cause)}). {remedy}") from error


def read_required(path: Path, remedy: str) -> io.BytesIO:
    if (raw := files.read_bytes(path)) is None:
        raise InputError(f"{path} is missing. {remedy}, or set --data_dir.")
    return io.BytesIO(raw)


def read_npz(path: Path, *names: str, remedy: str = "") -> list[np.ndarray]:
    file = read_required(path, remedy or f"Put a file with the arrays {', '.join(names)} there")
    complaint = f"{path} is truncated, or lacks one of the arrays {', '.join(names)}"
    with files.parsing(complaint, "replace it"), np.load(file, allow_pickle=False) as archive:
        return [archive[name] for name in names]


def read_members(source: Path, pattern: str) -> dict[PurePosixPath, bytes]:
    """The files whose names match the regular expression `pattern`, of a folder, a zip, a tar.gz or a single file."""

    def wanted(name: str) -> bool:
        return re.fullmatch(pattern, PurePosixPath(name).name) is not None

    with files.reading(source):
        try:
            if source.is_dir():
                paths = [path for path in source.rglob("*") if wanted(path.name)]
                return {PurePosixPath(path.relative_to(source).as_posix()): path.read_bytes() for path in paths}
            if wanted(source.name):
                return {PurePosixPath(source.name): source.read_bytes()}
            if source.suffix == ".zip":
                with zipfile.ZipFile(source) as zipped:
                    return {PurePosixPath(name): zipped.read(name) for name in zipped.namelist() if wanted(name)}
            with tarfile.open(source) as tar:
                return {
                    PurePosixPath(member.name): file.read()
                    for member in tar
                    if member.isfile() and wanted(member.name) and (file := tar.extractfile(member))
                }
        except (EOFError, tarfile.TarError, zipfile.BadZipFile, gzip.BadGzipFile, zlib.error) as error:
            raise InputError(f"{source} is truncated, or not the published file; download it again.") from error
