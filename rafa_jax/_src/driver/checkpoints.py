"""Orbax checkpoints of one stage, which fall back on an earlier one when the newest is damaged."""

import logging
import shutil
import zlib
from pathlib import Path

import jax
import numpy as np

from rafa_jax._src.core.sharding import to_host
from rafa_jax._src.core.types import Tree
from rafa_jax._src.support.errors import TrainingError, notice

_KEPT = 2


def _checksum(arrays: dict[str, np.ndarray]) -> np.ndarray:
    total = 0
    for name in sorted(arrays):
        total = zlib.crc32(np.ascontiguousarray(arrays[name]).tobytes(), total)
    return np.array([total], np.uint32)


class Checkpoints:
    """One folder for each saved step. Replicated state is stored as plain arrays, so any mesh can resume it.

    Only the first process writes; all read, so several hosts need a shared folder.
    """

    def __init__(self, folder: Path) -> None:
        import orbax.checkpoint as ocp  # Slow to import, and prediction never needs it.

        logging.getLogger("absl").setLevel(logging.ERROR)
        me = jax.process_index()
        alone = ocp.options.MultiprocessingOptions(primary_host=me, active_processes={me})
        handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
        self._orbax = ocp.Checkpointer(handler, multiprocessing_options=alone)
        self._folder = folder.resolve()

    def _steps(self) -> list[int]:
        return sorted((int(path.name) for path in self._folder.glob("*") if path.name.isdigit()), reverse=True)

    def save(self, step: int, state: Tree) -> None:
        if jax.process_index() != 0:
            return
        arrays = {f"leaf{i}": leaf for i, leaf in enumerate(jax.tree.leaves(to_host(state))) if leaf.size}
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            self._orbax.save(self._folder / str(step), arrays | {"checksum": _checksum(arrays)}, force=True)
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError.
            raise TrainingError(
                f"Cannot write a checkpoint in {self._folder} ({_brief(error)}). If the disk is full, free some "
                "space; the same command then resumes from the earlier checkpoint."
            ) from error
        kept = [str(old) for old in self._steps() if old <= step][:_KEPT]
        for path in self._folder.iterdir():
            if path.name not in kept:
                shutil.rmtree(path, ignore_errors=True)

    def restore(self, like: Tree) -> tuple[int, Tree]:
        """The newest readable `(step, state)`, or `(0, like)`."""
        leaves, structure = jax.tree.flatten(like)
        for step in self._steps():
            try:
                arrays = dict(self._orbax.restore(self._folder / str(step)))
                if arrays.pop("checksum") != _checksum(arrays):
                    raise ValueError("wrong checksum")
                saved = [np.reshape(arrays[f"leaf{i}"], np.shape(v)) if np.size(v) else v for i, v in enumerate(leaves)]
                return step, jax.tree.unflatten(structure, saved)
            except Exception as error:  # Damage surfaces as many types, from JSON's to TensorStore's.
                notice(f"Checkpoint {self._folder / str(step)} is damaged ({_brief(error)}); using the earlier one.")
        return 0, like


def _brief(error: Exception) -> str:
    text = str(error)
    return "No space left on device" if "No space left" in text else (text.splitlines() or [repr(error)])[0][:120]
