"""Training curves as JSON Lines: `pandas.read_json(path, lines=True)`."""

import contextlib
import json
from pathlib import Path

from rafa_jax._src.support import files
from rafa_jax._src.train.checkpoints import resumable


class Curves:
    """Adds one stage's points to `path`; with None, writes nothing."""

    def __init__(self, path: files.Location | None, stage: str) -> None:
        self._path = path
        self._stage = stage
        self._lines: list[str] = []

    def rewind(self, step: int) -> None:
        """Drops what a killed run wrote after its last checkpoint, a torn line included."""
        if self._path is None:
            return
        with resumable(self._path):
            for line in (files.read_bytes(self._path) or b"").decode(errors="replace").splitlines():
                with contextlib.suppress(ValueError):
                    point = json.loads(line)
                    if point["stage"] != self._stage or point["step"] <= step:
                        self._lines.append(line + "\n")
        self.save()

    def add(self, step: int, metrics: dict[str, float]) -> None:
        """A bucket's objects cannot be appended to, so there the point waits for `save`."""
        self._lines.append(json.dumps({"stage": self._stage, "step": step, **metrics}) + "\n")
        if isinstance(self._path, Path):
            with resumable(self._path), self._path.open("a") as file:
                file.write(self._lines[-1])

    def save(self) -> None:
        if self._path is not None:
            with resumable(self._path):
                files.write_text(self._path, "".join(self._lines))
