"""The model folder: a versioned JSON manifest, plus arrays. Nothing is unpickled, and a file can name no import."""

import contextlib
import hashlib
import io
import json
import re
import zipfile
import zlib
from typing import Any

import numpy as np

from rafa_jax._src.model import encoding
from rafa_jax._src.model.encoding import Arrays, Json
from rafa_jax._src.support import files
from rafa_jax._src.support.errors import InputError

Content = dict[str, Any]  # The parts of a model, by name.

FORMAT_VERSION = 2
_MANIFEST = "manifest.json"
_ARRAYS = "arrays.npz"
_REREADS = 10
# What file managers, editors and network drives leave in any folder. Saving leaves it where it is.
_LITTER = re.compile(r"\..*|.*~|(eh)?thumbs\.db|desktop\.ini|icon\r|__macosx|@eadir|.*:zone\.identifier", re.IGNORECASE)
_DAMAGE = (OSError, EOFError, ValueError, KeyError, TypeError, RuntimeError, zipfile.BadZipFile, zlib.error)


def checksum(description: Json) -> str:
    return hashlib.sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()[:32]


def fingerprint(content: Content) -> str:
    """It leaves out `info`, which users may edit and which decides nothing."""
    return checksum(encoding.describe({name: item for name, item in content.items() if name != "info"}, {}))


def _described(content: Content, arrays: Arrays) -> Json:
    """It is opened once here, since a user's class may not accept its own fields, or may change them."""
    remedy = "each class in it must take its own fields as arguments, and keep them as they are"
    try:
        description = encoding.describe(content, arrays)
        reopened = encoding.build(json.loads(json.dumps(description)), arrays)
        same = checksum(encoding.describe(reopened, {})) == checksum(description)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"The model is not saved, since it would not load ({error}); {remedy}.") from error
    if not same:
        raise InputError(f"The model is not saved, since it would load with other values; {remedy}.")
    return description


def _manifest(content: Content, arrays: Arrays, known_as: str | None) -> bytes:
    description = _described(content, arrays)
    manifest = {
        "format_version": FORMAT_VERSION,
        "fingerprint": known_as or fingerprint(content),
        "content": description,
    }
    return json.dumps(manifest | {"checksum": checksum([manifest["fingerprint"], description])}).encode()


def _is_whole(manifest: Json) -> bool:
    if manifest["format_version"] == 1:  # Its fingerprint was its checksum too.
        return checksum(manifest["content"]) == manifest["fingerprint"]
    return checksum([manifest["fingerprint"], manifest["content"]]) == manifest["checksum"]


def _packed(arrays: Arrays) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)  # type: ignore[arg-type]
    return buffer.getvalue()


def _unpacked(packed: bytes) -> Arrays:
    with np.load(io.BytesIO(packed), allow_pickle=False) as archive:
        arrays = dict(archive)
    if any(encoding.digest(np.asarray(array)) != name for name, array in arrays.items()):
        raise ValueError(f"{_ARRAYS} fails its checksum")
    return arrays


def _opened(manifest: bytes, packed: bytes, where: object) -> tuple[Content, str]:
    try:
        parsed = json.loads(manifest)
        if parsed["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{where} has format version {parsed['format_version']}, from a newer release; upgrade rafa_jax."
            )
        if not _is_whole(parsed):
            raise ValueError(f"{_MANIFEST} fails its checksum")
        return encoding.build(parsed["content"], _unpacked(packed)), parsed["fingerprint"]
    except InputError:
        raise
    except _DAMAGE as error:
        cause = f"{type(error).__name__}: {str(error)[:80]}"
        raise InputError(
            f"The model in {where} is damaged ({cause}); restore it from a copy, or fit it again."
        ) from error


def to_bytes(content: Content, known_as: str | None = None) -> bytes:
    """A model folder's two files in one: the manifest on the first line, then the arrays."""
    arrays: Arrays = {}
    manifest = _manifest(content, arrays, known_as)
    return manifest + b"\n" + _packed(arrays)


def from_bytes(data: bytes) -> tuple[Content, str]:
    """The content that `to_bytes` stored, and its fingerprint."""
    manifest, _, packed = data.partition(b"\n")
    return _opened(manifest, packed, "the serialised data")


def _is_manifest(data: bytes) -> bool:
    with contextlib.suppress(*_DAMAGE):
        parsed = json.loads(data)
        return isinstance(parsed["format_version"], int) and "fingerprint" in parsed and "content" in parsed
    return re.match(rb'{"format_version": \d+, "fingerprint": "[0-9a-f]{32}"', data) is not None  # Ours, but cut short.


def _holds_a_model_or_nothing(folder: files.Location) -> bool:
    names = {name for name in files.names_in(folder) if not _LITTER.fullmatch(name)}
    if names - {_MANIFEST, _ARRAYS}:
        return False
    manifest = files.read_bytes(folder / _MANIFEST)
    packed = files.read_bytes(folder / _ARRAYS)
    if manifest is not None and not _is_manifest(manifest):
        return False
    if packed is None:
        return True
    try:
        with zipfile.ZipFile(io.BytesIO(packed)) as archive:
            return all(re.fullmatch(r"[0-9a-f]{24}\.npy", name) for name in archive.namelist())
    except _DAMAGE:  # Damaged arrays are a model's only if its manifest lies beside them.
        return manifest is not None


def check_replaceable(folder: files.PathLike) -> None:
    """Refuses a path that holds anything but a model. A file is judged by its content, since the names are common."""
    path = files.location(folder)
    with files.reading(path):
        if path.is_file() or not _holds_a_model_or_nothing(path):
            raise InputError(f"{path} exists and holds something other than a model; choose another folder.")


def save(folder: files.PathLike, content: Content, known_as: str | None = None) -> None:
    """Replaces one file at a time, in an order that leaves the old model or the new one whole at every moment.

    `known_as` is the fingerprint that the model was loaded with, which its saved cases name.
    """
    path = files.location(folder)
    arrays: Arrays = {}
    manifest = _manifest(content, arrays, known_as)
    check_replaceable(path)
    with files.sole_writer(path):
        files.remove_drafts(path)
        packed = files.read_bytes(path / _ARRAYS) or b""
        both = arrays
        with contextlib.suppress(*_DAMAGE):  # Then there is no old model to keep whole.
            both = _unpacked(packed) | arrays
        files.write_bytes(path / _ARRAYS, _packed(both))
        files.write_bytes(path / _MANIFEST, manifest)
        if len(both) > len(arrays):
            files.write_bytes(path / _ARRAYS, _packed(arrays))


def load(folder: files.PathLike) -> tuple[Content, str]:
    """The content and its fingerprint."""
    path = files.location(folder)

    def read() -> tuple[Content, str]:
        manifest = files.read_bytes(path / _MANIFEST)
        if manifest is None:
            raise InputError(f"{path} is not a model folder: it has no {_MANIFEST}. Give the folder that was saved.")
        return _opened(manifest, files.read_bytes(path / _ARRAYS) or b"", path)

    for _ in range(_REREADS):
        try:
            return read()
        except InputError as error:
            # A save that ends between the two reads takes away arrays that the older manifest names.
            if not isinstance(error.__cause__, KeyError):
                raise
    return read()
