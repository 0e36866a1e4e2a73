"""The folder in which a run keeps its settings and checkpoints, so that it can resume."""

import contextlib
import json
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, TypeVar

import filelock
import jax

from rafa_jax._src.support import files
from rafa_jax._src.support.errors import InputError, notice
from rafa_jax._src.support.settings import Settings
from rafa_jax._src.train import hosts
from rafa_jax._src.train.lock import locked
from rafa_jax._src.train.outline import outlines

SomeSettings = TypeVar("SomeSettings", bound=Settings)
_REMEDY = "choose another --workdir."


def format_1_record(path: files.PathLike) -> dict[str, Any]:
    """What a folder of format 1 says of its run; nothing for any other."""
    with contextlib.suppress(ValueError, TypeError):
        saved = dict(json.loads(files.read_bytes(files.location(path) / "config.json") or ""))
        return {} if "classes" in saved else saved
    return {}


class WorkFolder:
    """One run's folder. Call `resumed` for the settings, then run a `Driver` on `path` inside `claimed`.

    Args:
      path: A local folder, or a `gs://` address as a `str`. Every process of the run must reach it.
      identity: JSON that says which run it is, such as its seed and a digest of its data. Another run is refused.

    Attributes:
      path: A `pathlib.Path`, or for a bucket an `etils.epath.Path`.
    """

    def __init__(self, path: files.PathLike, identity: Mapping[str, Any]) -> None:
        self.path = files.location(path)
        self._record = json.loads(json.dumps(identity))
        self._identity = list(identity)

    def resumed(
        self,
        settings: SomeSettings,
        chosen: Collection[str],
        migrate: Callable[[dict[str, Any]], dict[str, Any]] = dict,
    ) -> SomeSettings:
        """The settings stored here, or else `settings`. Nothing is written.

        Args:
          settings: What a fresh run would use.
          chosen: The paths that the user set. These must agree with the folder; defaults may have changed since.
          migrate: Brings the paths of an earlier release up to date.
        """
        wanted = settings.fields()
        saved = self._saved()
        fresh = {"fields": wanted, "chosen": sorted(chosen), "classes": outlines(settings)}
        self._record |= saved or json.loads(json.dumps(fresh))
        if saved is None:
            return settings
        self._require_same_classes(saved, fresh)
        stored = self.stored(settings, migrate)
        before = stored.fields()
        changed = [path for path in wanted if before.get(path) != wanted[path]]
        # A folder without `classes` counted a whole group as chosen if any of it was.
        fixed = {*chosen, *(saved.get("chosen", ()) if "classes" in saved else ())}
        for path in changed:
            if path in fixed:
                raise self._another_run(path, before.get(path), wanted[path])
        if values := ", ".join(f"{path}={before[path]}" for path in changed if before.get(path) is not None):
            notice(f"Resuming with the settings stored in {self.path}, which differ from the defaults: {values}.")
        return stored

    def stored(
        self, settings: SomeSettings, migrate: Callable[[dict[str, Any]], dict[str, Any]] = dict
    ) -> SomeSettings:
        """`settings` with the values that are stored here, if any are. Unlike `resumed`, it compares nothing."""
        if (saved := self._saved()) is None:
            return settings
        values = migrate(saved["fields"])
        own = json.loads(json.dumps(settings.fields()))
        if "classes" in saved and own == values:  # Setting them would count them all as given.
            return settings
        try:
            return settings.updated(values)
        except InputError as error:
            raise InputError(f"{self.path} holds a run with other settings ({error}); {_REMEDY}") from error

    def _require_same_classes(self, saved: Mapping[str, Any], fresh: Mapping[str, Any]) -> None:
        old, new = (record["fields"] | record.get("classes", {}) for record in (saved, fresh))
        for path in [*saved.get("classes", ()), *fresh["classes"]]:
            has_kinds = path in saved["fields"] and path in fresh["fields"]
            if "classes" not in saved:  # It tells only where there was no group at all.
                comparable = old.get(path, ...) is None and path in fresh["chosen"]
            else:  # Another kind is another value of a field, and may be a new default.
                comparable = (
                    path in old and path in new and (not has_kinds or saved["fields"][path] == fresh["fields"][path])
                )
            if comparable and old[path] != new[path]:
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
        self._store()

    def _saved(self) -> dict[str, Any] | None:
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

    def _store(self) -> None:
        if (saved := self._saved()) is None:
            if {"checkpoints", "model", "results.json", "report.html"} & set(files.names_in(self.path)):
                raise InputError(f"{self.path} holds results but no config.json; {_REMEDY}")
            self.write_text("config.json", json.dumps(self._record, indent=1))
        elif saved != self._record:
            raise InputError(f"Another run has just started in {self.path}; {_REMEDY}")
