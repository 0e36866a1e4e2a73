"""A process-wide setting for the commands. Importing the package never applies it."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def keep_freed_memory() -> None:
    """glibc unmaps XLA's scratch buffer after every call, and faulting it back in can take as long as the call."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        for option, value in ((_M_TRIM_THRESHOLD, 2**29), (_M_MMAP_MAX, 0), (_M_ARENA_MAX, 1)):
            libc.mallopt(option, value)
