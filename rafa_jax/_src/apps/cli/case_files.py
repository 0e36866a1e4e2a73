"""The files in which `rafa ask` keeps one case."""

import contextlib
import itertools
import os
import re
import shlex
from pathlib import Path
from typing import IO

from rafa_jax._src.apps.cli.wording import say
from rafa_jax._src.model.case.case import Case
from rafa_jax._src.model.case.history import SavedCase
from rafa_jax._src.model.model import Model
from rafa_jax._src.support import outputs
from rafa_jax._src.support.errors import InputError

_MOST_BYTES = 2**24
_LONGEST_NAME = 50


class CaseFiles:
    """Two patients can begin with the same answers, so a file is this case's only while it holds what was last read
    from it or written to it. That also keeps two terminals from erasing each other's answers.
    """

    def __init__(self, costs: str | None) -> None:
        self._costs = costs
        self._held: dict[str, bytes] = {}

    def resume(self, model: Model, path: Path) -> Case:
        try:
            with path.open("rb") as file:
                data = file.read(_MOST_BYTES + 1)
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
        if len(data) > _MOST_BYTES:
            raise InputError(f"{path} is not a saved case: it has more than {_MOST_BYTES // 2**20} MiB.")
        try:
            case = model.resume(data)
        except InputError as error:
            raise InputError(f"{path}: {error}") from error
        self._held[os.path.realpath(path)] = data
        return case

    def save(self, case: Case, path: Path) -> None:
        place = os.path.realpath(path)

        def is_this_case(file: IO[bytes]) -> bool:
            data = file.read(_MOST_BYTES)
            return data == self._held.get(place) or _is_unused(data)

        if place in self._held:
            kind = outputs.Kind("as this case left it, so something else has written to it", is_this_case)
        else:
            kind = outputs.Kind("this case (a saved one goes on with --resume)", is_this_case)
        data = case.to_json().encode()
        outputs.write((path, kind, data))
        self._held[place] = data

    def leave(self, case: Case, path: Path | None) -> None:
        """Saves it, by default in a new file, and says how to go on."""
        path = path or _unused_path(case)
        self.save(case, path)
        costs = () if self._costs is None else ("--costs", self._costs)
        say(f"Saved. Go on with {shlex.join(['--resume', str(path), *costs])}")

    def keep(self, case: Case, path: Path | None) -> None:
        """Saves it if it has a `path`. A save that fails ends the dialogue, but first tries a new file."""
        try:
            if path:
                self.save(case, path)
        except InputError:
            with contextlib.suppress(InputError):
                self.leave(case, None)
            raise


def _is_unused(data: bytes) -> bool:
    with contextlib.suppress(InputError):
        saved = SavedCase.read(data)
        return not saved.history and not saved.name
    return False


def _unused_path(case: Case) -> Path:
    stem = "-".join(["case", *re.findall(r"\w+", (case.name or "")[:_LONGEST_NAME])])
    paths = (Path(f"{stem}.json" if number == 1 else f"{stem}-{number}.json") for number in itertools.count(1))
    return next(path for path in paths if not os.path.lexists(path))
