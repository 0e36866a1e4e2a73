"""Measurements that are repeated: the loop over seeds, the interval of their mean, and the stopwatch."""

import functools
import time
from collections.abc import Callable, Mapping
from typing import TypeVar

import jax
import numpy as np
import scipy.stats
from numpy.typing import ArrayLike

from rafa_jax.training import Driver

Found = TypeVar("Found")


def over_seeds(
    driver: Driver, name: str, work: Callable[[int], Found], count: int, first: int | None = None
) -> list[Found]:
    """`work(seed)` for `count` seeds from `first`, by default the run's. Each is kept as JSON, as `<name><seed>`."""
    first = driver.seed if first is None else first
    return [driver.cached(f"{name}{seed}", functools.partial(work, seed)) for seed in range(first, first + count)]


def t_margin(*samples: ArrayLike) -> float:
    """Half the 95 % interval of a sum or difference of the means of independent samples, by Welch's rule.

    For one sample it is Student's. A sample of one value adds nothing.
    """
    usable = [each for each in map(np.asarray, samples) if len(each) > 1]
    variances = np.array([each.var(ddof=1) / len(each) for each in usable])
    if not variances.any():
        return 0.0
    shares = variances / variances.sum()
    freedom = 1 / sum(share**2 / (len(each) - 1) for share, each in zip(shares, usable, strict=True))
    return float(scipy.stats.t.ppf(0.975, freedom) * np.sqrt(variances.sum()))


def stopwatch(work: Callable[[], Found]) -> tuple[Found, dict[str, float]]:
    """What `work` returns, and its `wall` and `cpu` seconds."""
    wall, cpu = time.perf_counter(), time.process_time()
    found = jax.block_until_ready(work())
    return found, {"wall": time.perf_counter() - wall, "cpu": time.process_time() - cpu}


def in_turn(calls: Mapping[str, Callable[[], object]], repeats: int) -> dict[str, float]:
    """Median seconds after a warm-up. The calls alternate, so that a drift in the machine's speed hits all alike."""
    rounds = [[stopwatch(call)[1]["wall"] for call in calls.values()] for _ in range(repeats + 1)]
    return dict(zip(calls, np.median(rounds[1:], 0).tolist(), strict=True))


def timed(call: Callable[[], object], repeats: int) -> tuple[float, float]:
    """The seconds that the first call spends compiling, and the median seconds of a later one."""
    first, *later = (stopwatch(call)[1]["wall"] for _ in range(repeats + 1))
    return max(first - float(np.median(later)), 0.0), float(np.median(later))
