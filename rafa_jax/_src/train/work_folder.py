"""The folder in which a run keeps its settings and checkpoints, so that it can resume."""

import contextlib
import dataclasses
import functools
import hashlib
import json
import numbers
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import TypeVar

import filelock
import jax
import numpy as np

from rafa_jax._src.support import files
from rafa_jax._src.support.errors import InputError, notice
from rafa_jax._src.support.files import Json
from rafa_jax._src.support.settings import Settings
from rafa_jax._src.train import format_1, hosts
from rafa_jax._src.train.lock import locked

SomeSettings = TypeVar("SomeSettings", bound=Settings)
_REMEDY = "choose another --workdir."


class WorkFolder:
    """One run's folder. Call `resumed` for the settings, then run a `Driver` on `path` inside `claimed`.

    Args:
      path: A local folder, or a `gs://` address as a `str`. Every process of the run must reach it.
      identity: JSON that says which run it is, such as its seed and a digest of its data. Another run is refused.

    Attributes:
      path: A `pathlib.Path`, or for a bucket an `etils.epath.Path`.
    """

    def __init__(self, path: files.PathLike, identity: Mapping[str, object]) -> None:
        self.path = files.location(path)
        self._record = json.loads(json.dumps(identity))
        self._identity = list(identity)

    def resumed(
        self,
        settings: SomeSettings,
        chosen: Collection[str],
        migrate: Callable[[Json], Json] = dict,
    ) -> SomeSettings:
        """The settings stored here, or else `settings`. Nothing is written.

        Args:
          settings: What a fresh run would use.
          chosen: The paths that the user set. These must agree with the folder; defaults may have changed since.
          migrate: Brings the paths of an earlier release up to date.
        """
        wanted = settings.fields()
        saved = self._saved()
        fresh = json.loads(json.dumps({"fields": wanted, "chosen": sorted(chosen), "classes": _outlines(settings)}))
        self._record |= saved or fresh
        if saved is None:
            return settings
        self._require_same_classes(record := format_1.upgraded(saved, fresh), fresh)
        stored = self.stored(settings, migrate)
        before = stored.fields()
        changed = [path for path in wanted if before.get(path) != wanted[path]]
        for path in changed:
            if path in chosen or path in record.get("chosen", ()):
                raise self._another_run(path, before.get(path), wanted[path])
        if listed := ", ".join(f"{path}={before[path]}" for path in changed if before.get(path) is not None):
            notice(
                f"Resuming with the settings stored in {self.path}, which differ from the defaults: {listed}.", kept=""
            )
        return stored

    def stored(self, settings: SomeSettings, migrate: Callable[[Json], Json] = dict) -> SomeSettings:
        """`settings` with the values that are stored here, if any are. Unlike `resumed`, it compares nothing."""
        if (saved := self._saved()) is None:
            return settings
        values = migrate(saved["fields"])
        if values == json.loads(json.dumps(settings.fields())) and not format_1.wrote(saved):
            return settings  # Setting them would count them all as given.
        try:
            stored = settings.updated(values)
            listed = {path.rsplit(".", depth)[0] for path in values for depth in range(path.count(".") + 1)}
            return stored.updated({path: each for path, each in stored._added().items() if path not in listed})
        except InputError as error:
            raise InputError(f"{self.path} holds a run with other settings ({error}); {_REMEDY}") from error

    def _require_same_classes(self, saved: Json, fresh: Json) -> None:
        old, new = (record["fields"] | record["classes"] for record in (saved, fresh))
        # Another kind is another value of a field, and may be a new default.
        other_kinds = {path for path, value in saved["fields"].items() if fresh["fields"].get(path, value) != value}
        for path in saved["classes"] | fresh["classes"]:
            if path in old and path in new and path not in other_kinds and old[path] != new[path]:
                raise self._another_run(path, old[path], new[path])

    def _another_run(self, name: str, stored: object, wanted: object) -> InputError:
        return InputError(f"{self.path} holds a run with {name}={stored}, not {wanted}; {_REMEDY}")

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """Holds the folder for this run, and stores its settings. Another run is refused until this ends or is killed.

        After `jax.distributed.initialize`, it also takes SIGTERM over from JAX. The `Driver` then stops every process
        at the same point, with `Preempted`.
        """
        with contextlib.ExitStack() as stack:
            if jax.distributed.is_initialized():
                stack.enter_context(hosts.holding_sigterm())
            if not hosts.same_on_all(self._record):
                raise InputError(
                    "The hosts differ in their settings or data; give all the same command, files and shared --workdir."
                )
            with hosts.together():
                if jax.process_index() == 0:
                    self._claim(stack)
            yield

    def cache_programs(self) -> None:
        """Keeps this process's compiled programs here, unless the user has named another place."""
        if not jax.config.values["jax_compilation_cache_dir"]:
            jax.config.update("jax_compilation_cache_dir", str(files.resolved(self.path) / "compiled"))

    def write_text(self, name: str, text: str) -> None:
        """Writes a file in the folder, completely or not at all."""
        files.write_text(self.path / name, text)

    def _claim(self, stack: contextlib.ExitStack) -> None:
        try:
            with files.reaching(self.path):
                self.path.mkdir(parents=True, exist_ok=True)
                stack.enter_context(locked(self.path))
                files.remove_drafts(self.path)
        except filelock.Timeout as error:
            raise InputError(f"Another run is using {self.path}; wait for it, or {_REMEDY}") from error
        except OSError as error:
            raise InputError(f"Cannot use {self.path}: {files.brief(error)}; {_REMEDY}") from error
        if (saved := self._saved()) is None:
            if {"checkpoints", "model", "results.json", "report.html"} & set(files.names_in(self.path)):
                raise InputError(f"{self.path} holds results but no config.json; {_REMEDY}")
            self.write_text("config.json", json.dumps(self._record, indent=1))
        elif saved != self._record:
            raise InputError(f"Another run has just started in {self.path}; {_REMEDY}")

    def _saved(self) -> Json | None:
        path = self.path / "config.json"
        stored = files.read_bytes(path)
        if stored is None:
            return None
        try:
            saved = json.loads(stored)
            saved["fields"] = dict(saved["fields"])
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path} is damaged, or not from a run; {_REMEDY}") from error
        for name in self._identity:
            if saved.get(name) != self._record[name]:
                raise self._another_run(name, saved.get(name), self._record[name])
        return saved


def _outlines(settings: Settings) -> dict[str, str]:
    """By path: the class of each group, and a text for each value that `Settings.fields` cannot list."""
    listed = settings.fields()
    found = {}
    for name in (field.name for field in dataclasses.fields(settings)):
        if isinstance(value := getattr(settings, name), Settings):
            found[name] = type(value).__name__
            found |= {f"{name}.{path}": text for path, text in _outlines(value).items()}
        elif name not in listed:
            found[name] = _outline(value)
    return found


def _outline(value: object) -> str:
    """The same in every process, so it holds no address, and no module, which may be `__main__` in one."""
    if isinstance(value, numbers.Number | str | None):
        return str(value)
    if isinstance(value, functools.partial):
        return _outline([value.func, value.args, value.keywords])
    if isinstance(value, np.ufunc):  # Not all have a qualified name.
        return value.__name__
    if hasattr(value, "__qualname__"):
        return str(value.__qualname__)
    if isinstance(value, Mapping):
        return f"{{{', '.join(sorted(f'{_outline(key)}: {_outline(item)}' for key, item in value.items()))}}}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_outline, value))}]"
    if dataclasses.is_dataclass(value):
        return type(value).__name__ + _outline(
            {f.name: getattr(value, f.name, None) for f in dataclasses.fields(value)}
        )
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        return _outline(jax.random.key_data(value))
    if hasattr(value, "__array__"):
        return f"array {hashlib.sha256(repr(np.asarray(value).tolist()).encode()).hexdigest()[:16]}"
    return type(value).__name__
