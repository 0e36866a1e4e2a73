"""Fetches published files that are not yet on disk."""

import http.client
import os
import shutil
import urllib.request
from collections.abc import Callable
from pathlib import Path

from rafa_jax._src.support import files
from rafa_jax._src.support.errors import InputError, notice

_TIMEOUT_SECONDS = 5


def default_data_dir() -> Path:
    """`RAFA_DATA_DIR` if that is set, else `rafa_jax` in the user's cache folder."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("RAFA_DATA_DIR") or cache / "rafa_jax")


def download(url: str, target: Path, verify: Callable[[Path], object], remedy: str) -> None:
    """Writes `target` only once `verify` has accepted the whole download."""
    notice(f"Downloading {url}")
    with files.replacing(target) as draft:
        try:
            with urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response, draft.open("wb") as file:
                shutil.copyfileobj(response, file)
        except (OSError, http.client.HTTPException) as error:
            raise InputError(f"Cannot download {url} ({getattr(error, 'reason', error)}). {remedy}") from error
        try:
            verify(draft)
        except InputError as error:
            raise InputError(f"The download from {url} is truncated or fails its checksum. {remedy}") from error
