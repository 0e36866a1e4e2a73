"""The benchmark's stopwatch."""

import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from rafa_jax.training import (
    Driver,
    Stage,
)


def _seconds(call: Callable[[], Any]) -> float:
    began = time.perf_counter()
    jax.block_until_ready(call())
    return time.perf_counter() - began


def timed(call: Callable[[], Any], repeats: int) -> tuple[float, float]:
    """The seconds that the first call spends compiling, and the median seconds of a later one."""
    first, *later = (_seconds(call) for _ in range(repeats + 1))
    return max(first - float(np.median(later)), 0.0), float(np.median(later))


def in_turn(calls: dict[str, Callable[[], Any]], repeats: int) -> dict[str, float]:
    """Median seconds after a warm-up. The calls alternate, so that a drift in the machine's speed hits all alike."""
    rounds = [[_seconds(call) for call in calls.values()] for _ in range(repeats + 1)]
    return dict(zip(calls, np.median(rounds[1:], 0).tolist(), strict=True))


def updater(driver: Driver, stage: Stage, state: Any, shared: Any, data: Any) -> Callable[[], Any]:
    """A function that makes one more update of a stage."""
    update = driver.compile(stage)
    shared, state = driver.devices.replicate((shared, state))

    def once() -> Any:
        nonlocal state
        key, step, batch = driver.feed(stage, 0, data)
        state, metrics = update(key, step, state, shared, batch)
        return metrics

    return once
