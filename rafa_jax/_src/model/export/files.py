"""The two files of an export: a program that the oldest supported JAX can read, and its description."""

import contextlib
import dataclasses
import json
import os
import struct
from collections.abc import Mapping
from typing import IO

import flatbuffers
import jax
from jax.extend import mlir
from jax.interpreters.mlir import make_ir_context

from rafa_jax._src.support import files, outputs

FORMAT_VERSION = 1
# The last JAX for Python 3.11, and the StableHLO that it writes. JAX itself serves only readers of the past month.
_OLDEST_JAX = "0.10.2"
_OLDEST_STABLEHLO = "1.15.0"
_FUNCTION = b"acquire"
_NAME_FIELD = 6
_LONGEST_HEADER = 1024


def _is_program(file: IO[bytes]) -> bool:
    """By the name of its function. `jax.export.deserialize` would refuse an export that is old enough."""
    root = int.from_bytes(file.read(4), "little")
    if root > _LONGEST_HEADER:
        return False
    file.seek(0)
    table = flatbuffers.table.Table(file.read(), root)
    with contextlib.suppress(struct.error, TypeError):
        return table.String(root + table.Offset(_NAME_FIELD)) == _FUNCTION
    return False


def _is_description(file: IO[bytes]) -> bool:
    if file.read(1) != b"{":
        return False
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(b"{" + file.read()).keys() >= {"format_version", "input", "features", "stop_reasons"}
    return False


_PROGRAM = outputs.Kind("an earlier export", _is_program)
_DESCRIPTION = outputs.Kind("the description of an earlier export", _is_description)


def check(path: files.PathLike) -> None:
    outputs.check(path, _PROGRAM)
    outputs.check(f"{os.fspath(path)}.json", _DESCRIPTION)


def write(path: files.PathLike, exported: jax.export.Exported, description: Mapping[str, object]) -> None:
    exported, least_jax = _for_older_readers(exported)
    about = {
        "format_version": FORMAT_VERSION,
        "jax_version": jax.__version__,
        "least_jax_version": least_jax,
        "platforms": exported.platforms,
    }
    outputs.write(
        (path, _PROGRAM, bytes(exported.serialize())),
        (f"{os.fspath(path)}.json", _DESCRIPTION, json.dumps({**about, **description}, indent=1).encode()),
    )


def _for_older_readers(exported: jax.export.Exported) -> tuple[jax.export.Exported, str]:
    """The program, and the least version of JAX that reads it: this one, if it uses what the oldest lacks."""
    try:
        with make_ir_context() as context:
            module = mlir.deserialize_portable_artifact(exported.mlir_module_serialized, context)
            older = mlir.serialize_portable_artifact(module, _OLDEST_STABLEHLO, True)
    except jax.errors.JaxRuntimeError:
        return exported, jax.__version__
    return dataclasses.replace(exported, mlir_module_serialized=older), _OLDEST_JAX
