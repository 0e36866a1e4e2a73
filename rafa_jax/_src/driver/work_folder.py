"""The folder in which a run keeps its settings and checkpoints, so that it can resume."""

import contextlib
import json
import os
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import filelock
import jax
from jax.experimental import multihost_utils

from rafa_jax._src.support import files
from rafa_jax._src.support.errors import InputError, notice
from rafa_jax._src.support.settings import Settings

SomeSettings = TypeVar("SomeSettings", bound=Settings)
_REMEDY = "choose another --workdir."


class WorkFolder:
    """One run's folder. `identity` is JSON that says which run it is, such as its seed and a digest of its data.

    Attributes:
      path: Where it is.
    """

    def __init__(self, path: files.PathLike, identity: Mapping[str, Any]) -> None:
        self.path = Path(path)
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
        self._record |= saved or json.loads(json.dumps({"fields": wanted, "chosen": sorted(chosen)}))
        if saved is None:
            return settings
        stored = settings.updated(migrate(saved["fields"]))
        before = stored.fields()
        changed = [path for path in wanted if before.get(path) != wanted[path]]
        for path in changed:
            if path in chosen or path in saved.get("chosen", ()):
                raise InputError(
                    f"{self.path} holds a run with {path}={before.get(path)}, not {wanted[path]}; {_REMEDY}"
                )
        if changed:
            values = ", ".join(f"{path}={before[path]}" for path in changed if path in before)
            notice(f"Resuming with the settings stored in {self.path}, which differ from the defaults: {values}.")
        return stored

    @contextlib.contextmanager
    def claimed(self) -> Iterator[None]:
        """Holds the folder for this run. The lock dies with the process, so a killed run leaves none behind."""
        with contextlib.ExitStack() as stack:
            refusal = None
            try:
                if jax.process_index() == 0:
                    self.path.mkdir(parents=True, exist_ok=True)
                    stack.enter_context(filelock.FileLock(self.path / ".lock", timeout=0))
                    self._store()
            except filelock.Timeout:
                refusal = f"Another run is using {self.path}; wait for it, or {_REMEDY}"
            except OSError as error:
                refusal = f"Cannot use {self.path}: {error.strerror}; {_REMEDY}"
            except InputError as error:
                refusal = str(error)
            if jax.process_count() > 1 and multihost_utils.broadcast_one_to_all(int(refusal is not None)):
                refusal = refusal or f"Process 0 refused {self.path}; see its message."
            if refusal:
                raise InputError(refusal)
            yield

    def cache_programs(self) -> None:
        """Keeps this process's compiled programs here, unless the user has named another place."""
        if not jax.config.values["jax_compilation_cache_dir"]:
            jax.config.update("jax_compilation_cache_dir", str(self.path.resolve() / "compiled"))

    def write_text(self, name: str, text: str) -> None:
        """Writes a file in the folder, completely or not at all."""
        files.write_text(self.path / name, text)

    def _saved(self) -> dict[str, Any] | None:
        path = self.path / "config.json"
        if not path.exists():
            return None
        try:
            saved = json.loads(path.read_text(encoding="utf-8"))
            saved["fields"] = dict(saved["fields"])
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path} is damaged, or not from a run; {_REMEDY}") from error
        for name in self._identity:
            if saved.get(name) != self._record[name]:
                raise InputError(
                    f"{self.path} holds a run with {name}={saved.get(name)}, not {self._record[name]}; {_REMEDY}"
                )
        return saved

    def _store(self) -> None:
        if (saved := self._saved()) is None:
            if any(os.path.lexists(self.path / n) for n in ("checkpoints", "model", "results.json", "report.html")):
                raise InputError(f"{self.path} holds results but no config.json; {_REMEDY}")
            self.write_text("config.json", json.dumps(self._record, indent=1))
        elif saved != self._record:
            raise InputError(f"Another run has just started in {self.path}; {_REMEDY}")
