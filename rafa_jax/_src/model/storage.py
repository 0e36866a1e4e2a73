"""The model folder: a versioned JSON manifest, plus arrays. Nothing is unpickled, and a file can name no import."""

import hashlib
import json
import zipfile
import zlib
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rafa_jax._src.model import registry
from rafa_jax._src.support import files
from rafa_jax._src.support.errors import InputError

FORMAT_VERSION = 1
_MANIFEST = "manifest.json"
_ARRAYS = "arrays.npz"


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
        return jnp.asarray(arrays[node["array"]])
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


def check_replaceable(folder: files.PathLike) -> None:
    """Saving replaces the whole folder, so it must hold nothing but a model."""
    path = Path(folder)
    if path.exists() and (not path.is_dir() or {item.name for item in path.iterdir()} - {_MANIFEST, _ARRAYS}):
        raise InputError(f"{path} exists and holds something other than a model; choose another folder.")


def save(folder: files.PathLike, content: dict[str, Any]) -> None:
    check_replaceable(folder)
    arrays: dict[str, Any] = {}
    description = _describe(content, arrays)
    manifest = {"format_version": FORMAT_VERSION, "fingerprint": _fingerprint(description), "content": description}
    with files.replacing(folder) as draft:
        draft.mkdir()
        np.savez(draft / _ARRAYS, **arrays)
        (draft / _MANIFEST).write_text(json.dumps(manifest), encoding="utf-8")


def load(folder: files.PathLike) -> tuple[dict[str, Any], str]:
    """The content and its fingerprint."""
    path = Path(folder)
    if not (path / _MANIFEST).is_file():
        raise InputError(f"{path} is not a model folder: it has no {_MANIFEST}. Give the folder that was saved.")
    try:
        manifest = json.loads((path / _MANIFEST).read_text(encoding="utf-8"))
        if manifest["format_version"] > FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {manifest['format_version']}, from a newer release; upgrade rafa_jax."
            )
        if _fingerprint(manifest["content"]) != manifest["fingerprint"]:
            raise ValueError(f"{_MANIFEST} fails its checksum")
        with (path / _ARRAYS).open("rb") as file, np.load(file, allow_pickle=False) as archive:
            arrays = dict(archive)
        if any(_digest(array) != name for name, array in arrays.items()):
            raise ValueError(f"{_ARRAYS} fails its checksum")
        return _build(manifest["content"], arrays, registry.storable_types()), manifest["fingerprint"]
    except InputError:
        raise
    except (OSError, EOFError, ValueError, KeyError, TypeError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        cause = f"{type(error).__name__}: {str(error)[:80]}"
        raise InputError(
            f"The model in {path} is damaged ({cause}); restore it from a copy, or fit it again."
        ) from error
