"""What a stage writes as it goes: Orbax checkpoints, and its training curves."""

import contextlib
import json
import logging
import re
import tempfile
import threading
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path

import jax
import numpy as np

from rafa_jax._src.core.sharding import to_host
from rafa_jax._src.core.types import Tree
from rafa_jax._src.support import files
from rafa_jax._src.support.errors import InputError, TrainingError, notice

_KEPT = 2
# TensorStore reports every failure as a ValueError. These statuses blame the machine, not the data.
_PASSING = re.compile("UNAVAILABLE|DEADLINE_EXCEEDED|RESOURCE_EXHAUSTED|PERMISSION_DENIED|Input/output error")


@contextlib.contextmanager
def resumable(path: files.Location) -> Iterator[None]:
    """Turns a failure to read or write `path` into a stop from which the run can resume."""
    try:
        with files.reaching(path):
            yield
    except (OSError, ValueError) as error:
        cause = error.__cause__ if isinstance(error, InputError) else error
        text = "No space left on device" if "No space left" in str(cause) else files.brief(cause or error)
        raise TrainingError(
            f"Cannot use {path} ({text}). Check that it can be reached and has free space; "
            "the same command then resumes from the last checkpoint."
        ) from error


def _checksum(arrays: dict[str, np.ndarray]) -> np.ndarray:
    total = 0
    for name in sorted(arrays):
        total = zlib.crc32(np.ascontiguousarray(arrays[name]).tobytes(), total)
    return np.array([total], np.uint32)


class Checkpoints:
    """One folder for each saved step. Replicated state is stored as plain arrays, so any mesh can resume it.

    Only the first process writes; all read, so several hosts need a shared folder. Orbax's `CheckpointManager` does not
    fit: it would prune steps that were only taken for damaged, and it reaches a bucket by a client of its own.
    """

    def __init__(self, folder: files.Location) -> None:
        import orbax.checkpoint as ocp  # Slow to import, and prediction never needs it.

        logging.getLogger("absl").setLevel(logging.ERROR)
        me = jax.process_index()
        alone = ocp.options.MultiprocessingOptions(primary_host=me, active_processes={me})
        handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
        self._orbax = ocp.Checkpointer(handler, multiprocessing_options=alone)
        self._folder = files.resolved(folder)
        self._damaged: set[int] = set()

    def _steps(self) -> list[int]:
        return sorted((int(name) for name in files.names_in(self._folder) if name.isdigit()), reverse=True)

    def save(self, step: int, state: Tree) -> None:
        """Then removes all but the newest good checkpoints. Any of a later step stay until the run has passed them."""
        if jax.process_index() != 0:
            return
        arrays = {f"leaf{i}": leaf for i, leaf in enumerate(jax.tree.leaves(to_host(state))) if leaf.size}
        with resumable(self._folder):
            if step in self._steps():
                files.remove_tree(self._folder / str(step))
            with files.staged(self._folder / str(step)) as path:
                path.parent.mkdir(parents=True, exist_ok=True)
                self._orbax.save(path, arrays | {"checksum": _checksum(arrays)}, force=True)
            self._damaged.discard(step)
            steps = self._steps()
            good = [old for old in steps if old <= step and old not in self._damaged]
            kept = good[:_KEPT] + [later for later in steps if later > step]
            for name in set(files.names_in(self._folder)) - set(map(str, kept)):
                with contextlib.suppress(OSError):
                    files.remove_tree(self._folder / name)

    def restore(self, like: Tree) -> tuple[int, Tree]:
        """The newest undamaged `(step, state)`, or `(0, like)`. A checkpoint that cannot be read stops the run."""
        with resumable(self._folder):
            steps = self._steps()
        for step in steps:
            # Orbax reports a failed read and a bad file alike, so the reading is done first, by making a copy.
            with resumable(self._folder / str(step)), tempfile.TemporaryDirectory() as copy:
                files.copy_tree(self._folder / str(step), Path(copy))
                try:
                    return step, self._decoded(Path(copy), like)
                except Exception as error:  # Damage surfaces as many types, from JSON's to TensorStore's.
                    if _may_pass(error):
                        raise OSError(files.brief(error)) from error
                    self._damaged.add(step)
                    cause = files.brief(error)
                    notice(
                        f"Checkpoint {self._folder / str(step)} is damaged ({cause}); using the earlier one.", kept=""
                    )
        return 0, like

    def _decoded(self, path: Path, like: Tree) -> Tree:
        leaves, structure = jax.tree.flatten(like)
        arrays = dict(self._orbax.restore(path))
        if arrays.pop("checksum") != _checksum(arrays):
            raise ValueError("wrong checksum")
        saved = [np.reshape(arrays[f"leaf{i}"], np.shape(v)) if np.size(v) else v for i, v in enumerate(leaves)]
        return jax.tree.unflatten(structure, saved)


def _may_pass(error: BaseException | None) -> bool:
    """Whether the machine failed. A file that is missing from a whole copy is damage."""
    if error is None or isinstance(error, FileNotFoundError):
        return False
    return isinstance(error, OSError | MemoryError) or bool(_PASSING.search(str(error))) or _may_pass(error.__cause__)


class Curves:
    """Adds one stage's points to `path`, for `pandas.read_json(path, lines=True)`. With None, it writes nothing."""

    _writing = threading.Lock()  # Stages that run side by side share the file.

    def __init__(self, path: files.Location | None, stage: str) -> None:
        self._path = path
        self._stage = stage
        self._waiting: list[str] = []

    def rewind(self, step: int) -> None:
        """Drops what a killed run wrote after its last checkpoint, a torn line included."""

        def is_kept(line: str) -> bool:
            with contextlib.suppress(ValueError):
                point = json.loads(line)
                return point["stage"] != self._stage or point["step"] <= step
            return False

        self._rewrite(lambda lines: list(filter(is_kept, lines)))

    def add(self, step: int, metrics: dict[str, float]) -> None:
        """A bucket's objects cannot be appended to, so there the point waits for `save`."""
        line = json.dumps({"stage": self._stage, "step": step, **metrics})
        if isinstance(self._path, Path):
            with self._writing, resumable(self._path), self._path.open("a") as file:
                file.write(line + "\n")
        else:
            self._waiting.append(line)

    def save(self) -> None:
        self._rewrite(lambda lines: lines + self._waiting)
        self._waiting = []

    def _rewrite(self, change: Callable[[list[str]], list[str]]) -> None:
        if self._path is not None:
            with self._writing, resumable(self._path):
                lines = (files.read_bytes(self._path) or b"").decode(errors="replace").splitlines()
                files.write_text(self._path, "".join(line + "\n" for line in change(lines)))
