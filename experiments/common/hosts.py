"""The flags that join several hosts into one run."""

import argparse
from typing import Any

import jax
from jax.experimental import multihost_utils

from rafa_jax import InputError


def _device_ids(text: str) -> list[int]:
    return [int(part) for part in text.split(",")]


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--coordinator", metavar="HOST:PORT", help="where process 0 of several listens")
    add("--num_processes", type=int)
    add("--process_id", type=int)
    add("--local_device_ids", type=_device_ids, metavar="I,J", help="the GPUs of its machine that this process uses")
    add("--distributed", action="store_true", help="discover the hosts of a pod or a Slurm job")


def join_hosts(flags: argparse.Namespace) -> None:
    """Starts JAX's distributed runtime, only if asked: discovery contacts cloud metadata addresses."""
    manual = (flags.coordinator, flags.num_processes, flags.process_id)
    devices = {"local_device_ids": flags.local_device_ids} if flags.local_device_ids else {}
    if not flags.distributed and not devices and manual == (None, None, None):
        return
    # JAX's own handler would swallow a SIGTERM that comes before the work folder is claimed.
    jax.config.update("jax_enable_preemption_service", False)
    if flags.distributed and manual == (None, None, None):
        try:
            jax.distributed.initialize(**devices)
        except ValueError as error:
            raise InputError(f"--distributed found no cluster ({error}); use --coordinator.") from error
    elif flags.distributed or None in manual:
        raise InputError("Give --coordinator, --num_processes and --process_id together, or --distributed alone.")
    else:
        _join_by_hand(flags, devices)
    # The first exchange has a short time limit, so it must come before one host spends minutes on its data.
    multihost_utils.sync_global_devices("joined")


def _join_by_hand(flags: argparse.Namespace, devices: dict[str, Any]) -> None:
    host, _, port = flags.coordinator.rpartition(":")
    if not host or not port.isdigit() or not 0 <= flags.process_id < flags.num_processes:
        raise InputError("Give --coordinator as HOST:PORT, and a --process_id from 0 to --num_processes - 1.")
    loopback = host in ("127.0.0.1", "localhost", "[::1]")
    jax.distributed.initialize(
        flags.coordinator,
        flags.num_processes,
        flags.process_id,
        cluster_detection_method="deactivate",
        coordinator_bind_address=flags.coordinator if loopback else None,
        **devices,
    )
