"""Process-wide settings for the commands, which importing the package never applies, and the guard against `fork`."""

import atexit
import contextlib
import ctypes
import gc
import importlib.metadata
import os
import platform
import sys
from pathlib import Path

_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4
_M_ARENA_MAX = -8
_MOST_CPU_DEVICES = 2  # Each holds its own copy of the model.
_MOST_MAPPINGS = 30_000  # Linux allows 65,530 by default, and one fit can add several thousand.
_forked_after_jax = False


def _note_fork() -> None:
    global _forked_after_jax
    bridge = sys.modules.get("jax._src.xla_bridge")
    # Its public accessors take a lock, which the fork may have copied held.
    _forked_after_jax = bool(bridge and bridge._backends)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)


def is_forked() -> bool:
    """Whether this process is a copy of one that had started JAX. The copy lacks JAX's threads, and would hang."""
    return _forked_after_jax


def require_unforked() -> None:
    if is_forked():
        raise RuntimeError(
            "JAX cannot run in a process that was made by fork after JAX had started. Start workers with "
            "multiprocessing.get_context('spawn'), or load the model only after the fork."
        )


def tune_process(*, quick_compilation: bool = False, two_cpu_devices: bool = False) -> None:
    """Speeds up training on a CPU, for the whole process. Call it before the first array is made.

    It always has glibc keep freed memory, and XLA compile a program in no more parts than there are cores.

    Args:
      quick_compilation: Trades the speed of programs for that of their compilation, which suits small data.
      two_cpu_devices: Has two cores act as two devices, which suits training that plays many episodes: an update
        that scans keeps only one core busy. It yields to a count that the user has set.
    """
    keep_freed_memory()
    _add_xla_flag("xla_cpu_parallel_codegen_split_count", cores())
    if quick_compilation:
        compile_quickly()
    if two_cpu_devices and "device_count" not in os.environ.get("XLA_FLAGS", ""):
        import jax

        if jax.config.values["jax_num_cpu_devices"] < 0:
            with contextlib.suppress(RuntimeError):  # It is too late after the first array.
                jax.config.update("jax_num_cpu_devices", min(cores(), _MOST_CPU_DEVICES))


def keep_freed_memory() -> None:
    """glibc unmaps XLA's scratch buffer after every call, and faulting it back in can take as long as the call."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        for option, value in ((_M_TRIM_THRESHOLD, 2**29), (_M_MMAP_MAX, 0), (_M_ARENA_MAX, 1)):
            libc.mallopt(option, value)


def compile_quickly() -> None:
    """For work that is mostly compilation: XLA's older CPU emitters compile a third faster, to slower code."""
    _add_xla_flag("xla_cpu_use_fusion_emitters", "false")
    _add_xla_flag("xla_cpu_parallel_codegen_split_count", cores())  # Each of its usual 32 parts has a fixed cost.


def _add_xla_flag(name: str, value: object) -> None:
    """It must come before the first array. An unknown flag is fatal, so only a release known to have it gets it."""
    flags = os.environ.get("XLA_FLAGS", "")
    if importlib.metadata.version("jaxlib").startswith("0.10.") and name not in flags:
        os.environ["XLA_FLAGS"] = f"{flags} --{name}={value}".strip()


def collect_rarely() -> None:
    """Importing and tracing make many objects and little garbage, so looking for it takes much of a short run."""
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)


def make_room_to_compile() -> None:
    """JAX keeps every compiled program mapped in memory, and XLA crashes the process when Linux refuses it one more."""
    import jax

    if sys.platform == "linux" and Path("/proc/self/maps").read_bytes().count(b"\n") > _MOST_MAPPINGS:
        jax.clear_caches()


def cache_home() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rafa_jax"


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
