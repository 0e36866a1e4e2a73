"""Training curves as JSON Lines: `pandas.read_json(path, lines=True)`."""

import contextlib
import json
from pathlib import Path

from rafa_jax._src.support import files
from rafa_jax._src.support.errors import TrainingError


class Curves:
    """Appends to `path`; with None, writes nothing."""

    def __init__(self, path: Path | None) -> None:
        self._path = path

    def rewind(self, stage: str, step: int) -> None:
        """Drops what a killed run wrote after its last checkpoint, a torn line included."""
        if self._path is None or not self._path.exists():
            return
        kept = []
        for line in self._path.read_text(errors="replace").splitlines():
            with contextlib.suppress(ValueError):
                point = json.loads(line)
                if point["stage"] != stage or point["step"] <= step:
                    kept.append(line + "\n")
        files.write_text(self._path, "".join(kept))

    def add(self, stage: str, step: int, metrics: dict[str, float]) -> None:
        if self._path is None:
            return
        try:
            with self._path.open("a") as file:
                file.write(json.dumps({"stage": stage, "step": step, **metrics}) + "\n")
        except OSError as error:
            raise TrainingError(
                f"Cannot write {self._path} ({error.strerror}). If the disk is full, free some space; "
                "the same command then resumes from the earlier checkpoint."
            ) from error
