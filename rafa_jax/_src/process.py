"""Process-wide settings for the commands. Importing the package never applies them."""

import ctypes
import importlib.metadata
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def keep_freed_memory() -> None:
    """glibc unmaps XLA's scratch buffer after every call, and faulting it back in can take as long as the call."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        for option, value in ((_M_TRIM_THRESHOLD, 2**29), (_M_MMAP_MAX, 0), (_M_ARENA_MAX, 1)):
            libc.mallopt(option, value)


def compile_quickly() -> None:
    """For work that is mostly compilation: XLA's older CPU emitters compile a third faster, to slower code.

    It must come before the first array. An unknown flag is fatal, so only a release known to have it gets it.
    """
    flags = os.environ.get("XLA_FLAGS", "")
    if importlib.metadata.version("jaxlib").startswith("0.10.") and "fusion_emitters" not in flags:
        os.environ["XLA_FLAGS"] = f"{flags} --xla_cpu_use_fusion_emitters=false".strip()
