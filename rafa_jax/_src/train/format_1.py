"""Resumes in a work folder of format 1, whose `config.json` has no `classes`."""

import contextlib
import json

from rafa_jax._src.support import files
from rafa_jax._src.support.errors import notice
from rafa_jax._src.support.files import Json


def wrote(saved: Json) -> bool:
    return "classes" not in saved


def upgraded(saved: Json, fresh: Json) -> Json:
    """The `saved` record in today's format. What it cannot tell is taken to be as in the `fresh` one."""
    if not wrote(saved):
        return saved
    # It tells only where there was no group at all, and it counted a whole group as chosen if any of it was.
    absent = {path for path in fresh["chosen"] if saved["fields"].get(path, ...) is None}
    return saved | {
        "chosen": [],
        "classes": {path: name for path, name in fresh["classes"].items() if path not in absent},
    }


def beside_other_rows(workdir: files.PathLike, digest: str) -> tuple[str, str]:
    """The digest of the rows by which the folder knows its run, and a subfolder for new checkpoints if it needs one.

    Format 1 split and encoded rows otherwise, so its checkpoints do not fit these, and are left as they are.
    """
    with contextlib.suppress(ValueError, TypeError):  # `WorkFolder` reports a damaged file.
        saved = dict(json.loads(files.read_bytes(files.location(workdir) / "config.json") or ""))
        if wrote(saved) and saved.get("data", digest) != digest:
            notice(
                f"{workdir} is from an earlier release, which prepared rows otherwise; training starts again there.",
                kept="",
            )
            return saved["data"], f"rows_{digest}"
    return digest, ""
