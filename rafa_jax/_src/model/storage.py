"""The model folder: a versioned JSON manifest, plus arrays. Nothing is unpickled, and a file can name no import."""

import contextlib
import hashlib
import io
import json
import re
import zipfile
import zlib
from typing import Any

import jax
import numpy as np

from rafa_jax._src.model import registry
from rafa_jax._src.support import files
from rafa_jax._src.support.errors import InputError

FORMAT_VERSION = 1
_MANIFEST = "manifest.json"
_ARRAYS = "arrays.npz"
_REREADS = 10
# What file managers, editors and network drives leave in any folder. Saving leaves it where it is.
_LITTER = re.compile(r"\..*|.*~|(eh)?thumbs\.db|desktop\.ini|icon\r|__macosx|@eadir|.*:zone\.identifier", re.IGNORECASE)
_DAMAGE = (OSError, EOFError, ValueError, KeyError, TypeError, RuntimeError, zipfile.BadZipFile, zlib.error)


def _describe(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """`value` as JSON. Its arrays go into `arrays` under their digests, so that one used twice is stored once."""
    if isinstance(value, np.ndarray | jax.Array):
        array = np.asarray(value)
        name = _digest(array)
        arrays[name] = array
        return {"array" if isinstance(value, jax.Array) else "host_array": name}
    if isinstance(value, registry.STORED_BASES):
        fields = {name: _describe(item, arrays) for name, item in registry.stored_fields(value).items()}
        return {"type": registry.type_name(type(value)), "fields": fields}
    if isinstance(value, dict):
        return {"dict": {key: _describe(item, arrays) for key, item in sorted(value.items())}}
    if isinstance(value, tuple | list):
        return [_describe(item, arrays) for item in value]
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    raise InputError(f"A {type(value).__name__} cannot be saved; derive it from rafa_jax.Surrogate or rafa_jax.Policy.")


def _digest(array: np.ndarray) -> str:
    digest = hashlib.sha256(f"{array.dtype.str}{array.shape}".encode())
    digest.update(array.tobytes())
    return digest.hexdigest()[:24]


def _build(node: Any, arrays: dict[str, np.ndarray], types: dict[str, type]) -> Any:
    if isinstance(node, list):
        return tuple(_build(item, arrays, types) for item in node)
    if not isinstance(node, dict):
        return node
    if "array" in node:
        return jax.device_put(arrays[node["array"]])  # jnp.asarray would compile a program for each shape.
    if "host_array" in node:
        return arrays[node["host_array"]]
    if "dict" in node:
        return {key: _build(item, arrays, types) for key, item in node["dict"].items()}
    if node["type"] not in types:
        raise InputError(f"The model holds a {node['type']}; import the module that defines it before loading.")
    return registry.built(
        types[node["type"]], {key: _build(item, arrays, types) for key, item in node["fields"].items()}
    )


def _fingerprint(description: Any) -> str:
    return hashlib.sha256(json.dumps(description, sort_keys=True).encode()).hexdigest()[:32]


def fingerprint(content: dict[str, Any]) -> str:
    return _fingerprint(_describe(content, {}))


def _manifest(content: dict[str, Any], arrays: dict[str, np.ndarray]) -> bytes:
    description = _describe(content, arrays)
    manifest = {"format_version": FORMAT_VERSION, "fingerprint": _fingerprint(description), "content": description}
    return json.dumps(manifest).encode()


def _packed(arrays: dict[str, Any]) -> bytes:
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getvalue()


def _unpacked(packed: bytes) -> dict[str, np.ndarray]:
    with np.load(io.BytesIO(packed), allow_pickle=False) as archive:
        arrays = dict(archive)
    if any(_digest(np.asarray(array)) != name for name, array in arrays.items()):
        raise ValueError(f"{_ARRAYS} fails its checksum")
    return arrays


def _opened(manifest: bytes, packed: bytes, where: object) -> tuple[dict[str, Any], str]:
    try:
        parsed = json.loads(manifest)
        if parsed["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{where} has format version {parsed['format_version']}, from a newer release; upgrade rafa_jax."
            )
        if _fingerprint(parsed["content"]) != parsed["fingerprint"]:
            raise ValueError(f"{_MANIFEST} fails its checksum")
        return _build(parsed["content"], _unpacked(packed), registry.storable_types()), parsed["fingerprint"]
    except InputError:
        raise
    except _DAMAGE as error:
        cause = f"{type(error).__name__}: {str(error)[:80]}"
        raise InputError(
            f"The model in {where} is damaged ({cause}); restore it from a copy, or fit it again."
        ) from error


def to_bytes(content: dict[str, Any]) -> bytes:
    """A model folder's two files in one: the manifest on the first line, then the arrays."""
    arrays: dict[str, np.ndarray] = {}
    manifest = _manifest(content, arrays)
    return manifest + b"\n" + _packed(arrays)


def from_bytes(data: bytes) -> tuple[dict[str, Any], str]:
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


def save(folder: files.PathLike, content: dict[str, Any]) -> None:
    """Replaces one file at a time, in an order that leaves the old model or the new one whole at every moment."""
    path = files.location(folder)
    arrays: dict[str, np.ndarray] = {}
    manifest = _manifest(content, arrays)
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


def load(folder: files.PathLike) -> tuple[dict[str, Any], str]:
    """The content and its fingerprint."""
    path = files.location(folder)

    def read() -> tuple[dict[str, Any], str]:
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
