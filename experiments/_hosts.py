"""The flags that join several hosts into one run."""

import argparse

import jax

from rafa_jax import InputError


def add_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--coordinator", metavar="HOST:PORT", help="where process 0 of several listens")
    add("--num_processes", type=int)
    add("--process_id", type=int)
    add("--distributed", action="store_true", help="discover the hosts of a pod or a Slurm job")


def join_hosts(flags: argparse.Namespace) -> None:
    """Starts JAX's distributed runtime, only if asked: discovery contacts cloud metadata addresses."""
    manual = (flags.coordinator, flags.num_processes, flags.process_id)
    if all(value is None for value in manual):
        if flags.distributed:
            try:
                jax.distributed.initialize()
            except ValueError as error:
                raise InputError(f"--distributed found no cluster ({error}); use --coordinator.") from error
        return
    if flags.distributed or None in manual:
        raise InputError("Give --coordinator, --num_processes and --process_id together, or --distributed alone.")
    host, _, port = flags.coordinator.rpartition(":")
    if not host or not port.isdigit() or not 0 <= flags.process_id < flags.num_processes:
        raise InputError("Give --coordinator as HOST:PORT, and a --process_id from 0 to --num_processes - 1.")
    loopback = host in ("127.0.0.1", "localhost", "[::1]")
    jax.distributed.initialize(
        *manual, cluster_detection_method="deactivate", coordinator_bind_address=flags.coordinator if loopback else None
    )
