"""Keeps the values that `fit` has computed in its work folder, one file for each call of a function."""

import base64
import contextlib
import hashlib
import io
import json
import pickle
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import filelock
import numpy as np

from rafa_jax._src.data.schema import Label
from rafa_jax._src.model.functions.calls import Value
from rafa_jax._src.model.functions.feature import Item
from rafa_jax._src.support import files
from rafa_jax._src.support.errors import InputError
from rafa_jax._src.train.lock import locked

_REMEDY = "choose another workdir."
_IDENTITY = "items.json"


class Call(NamedTuple):
    """The `values` of the items at `rows`, and the time that they took. A function's first call is not `warm`."""

    rows: list[int]
    values: list[Value]
    seconds: float
    warm: bool


class Store:
    """The folder `features` of a work folder. It belongs to one list of items and one set of names."""

    def __init__(self, workdir: files.PathLike, items: Sequence[Item], names: Sequence[Label]) -> None:
        self._workdir = files.location(workdir)
        self.path = self._workdir / "features"
        self._names = sorted(map(str, names))
        self._items = hashlib.sha256(b"".join(map(_digest, items))).hexdigest()[:16]

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            is_new = files.read_bytes(self.path / _IDENTITY) is None
            strays = [name for name in files.names_in(self.path) if not name.startswith(".")]
            if is_new and (strays or "config.json" in files.names_in(self._workdir)):
                raise InputError(f"{self._workdir} holds another run, or other files in {self.path.name}; {_REMEDY}")
            with files.writing(self.path):
                self.path.mkdir(parents=True, exist_ok=True)
                try:
                    stack.enter_context(locked(self.path))
                except filelock.Timeout as error:
                    raise InputError(f"Another run is using {self._workdir}; wait for it, or {_REMEDY}") from error
                files.remove_drafts(self.path)
            self._require_same_run()
            yield

    def _require_same_run(self) -> None:
        path = self.path / _IDENTITY
        if (stored := files.read_bytes(path)) is None:
            files.write_text(path, json.dumps({"features": self._names, "items": self._items}))
            return
        with files.parsing(f"{path} is damaged", _REMEDY[:-1]):
            names, items = (json.loads(stored)[key] for key in ("features", "items"))
        if names != self._names:
            raise InputError(f"{self._workdir} holds the values of the features {names}, not {self._names}; {_REMEDY}")
        if items != self._items:
            raise InputError(f"{self._workdir} holds the values of other items, or in another order; {_REMEDY}")

    def read(self, name: Label) -> list[Call]:
        calls = []
        for file in files.names_in(self.path):
            if file.startswith(f"{self._names.index(str(name))}-"):
                with files.parsing(f"{self.path / file} is damaged", "delete it to compute its values again"):
                    call = Call(**json.loads(files.read_bytes(self.path / file) or b""))
                    calls.append(call._replace(values=list(map(_unpacked, call.values))))
        return calls

    def write(self, name: Label, call: Call) -> None:
        path = self.path / f"{self._names.index(str(name))}-{call.rows[0]:09}.json"
        files.write_text(path, json.dumps(call._asdict(), default=_packed))


def _packed(vector: np.ndarray) -> list[str]:
    return [vector.dtype.str, base64.b64encode(vector.tobytes()).decode()]


def _unpacked(value: object) -> Value:
    if isinstance(value, dict):
        return {key: _unpacked(cell) for key, cell in value.items()}  # type: ignore[misc]
    return np.frombuffer(base64.b64decode(value[1]), value[0]) if isinstance(value, list) else value  # type: ignore[return-value]


class _Steady(pickle.Pickler):
    """Writes equal items alike in every process. What it writes is only hashed, and never read."""

    def persistent_id(self, value: object) -> object:
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            return str(value.dtype), value.shape, value.tobytes()
        return sorted(map(_digest, value)) if isinstance(value, set | frozenset) else None


def _digest(item: Item) -> bytes:
    written = io.BytesIO()
    pickler = _Steady(written, protocol=4)
    pickler.fast = True  # Or the bytes would depend on which equal objects are the same one.
    try:
        pickler.dump(item)
    except Exception:  # Pickling runs the item's own code, which may raise anything.
        shown = f"{item!r} {getattr(item, '__dict__', '')}"
        return hashlib.sha256(re.sub(r" at 0x[0-9a-fA-F]+", "", shown).encode(errors="replace")).digest()
    return hashlib.sha256(written.getvalue()).digest()
