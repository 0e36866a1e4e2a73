"""Reads a publisher's download, packed or not. Nothing is extracted to disk."""

import gzip
import re
import tarfile
import zipfile
import zlib
from pathlib import Path, PurePosixPath

from rafa_jax._src.support import files
from rafa_jax._src.support.errors import InputError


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
