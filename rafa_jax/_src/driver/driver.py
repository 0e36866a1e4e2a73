"""The one training loop. Progress, curves, checkpoints and sharding live here and nowhere else."""

import contextlib
import copy
import dataclasses
import functools
import json
import signal
import sys
import threading
import time
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from tqdm import tqdm

from rafa_jax._src.core.sharding import Devices, to_host
from rafa_jax._src.core.types import Array, Tree
from rafa_jax._src.driver.checkpoints import Checkpoints
from rafa_jax._src.driver.curves import Curves
from rafa_jax._src.support import files
from rafa_jax._src.support.errors import InputError, TrainingError

Metrics = dict[str, Array]
_VALIDATIONS = 5
_PROFILED_STEPS = 3


class Preempted(TrainingError):
    """SIGTERM arrived, and the state has been saved."""


@dataclasses.dataclass(frozen=True)
class Stage:
    """A pure `update(key, state, shared, batch) -> (state, metrics)`, and how to feed it. `metrics` has a `loss`.

    Attributes:
      batch: Rows in a batch over all devices; rounded up to a multiple of `multiple` on each.
      indices: Draws a batch's row indices; by default uniformly.
      validate: Scores a state on validation data. The stage then returns the best state, the first included.
    """

    name: str
    update: Callable[[Array, Tree, Tree, Tree], tuple[Tree, Metrics]]
    steps: int
    batch: int
    multiple: int = 1
    indices: Callable[[np.random.Generator, int], np.ndarray] | None = None
    validate: Callable[[Tree], float] | None = None


@functools.lru_cache(maxsize=64)
def cached_partial(function: Callable[..., Any], *settings: Any) -> Callable[..., Any]:
    """`functools.partial` that returns one object for equal settings, so that equal stages share a compilation."""
    return functools.partial(function, *settings)


@functools.lru_cache(maxsize=32)
def _compiled(update: Callable[..., tuple[Tree, Metrics]], sharding: Any) -> Any:
    def seeded(key: Array, step: Array, state: Tree, shared: Tree, batch: Tree) -> tuple[Tree, Metrics]:
        return update(jax.random.fold_in(jax.random.wrap_key_data(key), step), state, shared, batch)

    return jax.jit(seeded, donate_argnums=2, out_shardings=sharding)


class Driver:
    """Runs stages. Keys and batches derive from the seed, the stage's name and the step, so a resumed run is exact."""

    def __init__(
        self,
        seed: int,
        workdir: Path | None = None,
        *,
        devices: Devices | None = None,
        progress: bool = False,
        checkpoint_seconds: float = 60.0,
        profile: bool = False,
    ) -> None:
        self.seed = seed
        self.workdir = workdir
        self.devices = devices or Devices()
        self._prefix = ""
        self._names: dict[str, str] = {}
        self.primary = jax.process_index() == 0
        self.seconds: dict[str, float] = {}
        self._progress = progress and self.primary
        self._checkpoint_seconds = checkpoint_seconds
        self._profile = profile
        self._curves = Curves(workdir / "curves.jsonl" if workdir and self.primary else None)

    def scoped(self, folder: str = "", names: Mapping[str, str] | None = None) -> Self:
        """The same driver for one of several fits in a work folder.

        Args:
          folder: A subfolder for its checkpoints, which keeps them apart from those of the same names.
          names: Other names for some stages and keys. These get their own random numbers and checkpoints.
        """
        scoped = copy.copy(self)
        scoped._prefix = f"{self._prefix}{folder}/" if folder else self._prefix
        scoped._names = self._names | dict(names or {})
        return scoped

    def agree(self, what: str, value: Any) -> None:
        """Stops every host unless all hold the same JSON `value`, since they would run different programs."""
        digest = np.uint32(zlib.crc32(json.dumps(value).encode()))
        if jax.process_count() > 1 and len(set(multihost_utils.process_allgather(digest).tolist())) > 1:
            raise InputError(f"The hosts differ in {what}; this one has {value}. Give all the same files.")

    def _place(self, name: str) -> str:
        return self._prefix + self._names.get(name, name)

    def rng(self, name: str, step: int = 0) -> np.random.Generator:
        return np.random.default_rng([self.seed, zlib.crc32(self._names.get(name, name).encode()), step])

    def key(self, name: str) -> Array:
        return jax.random.key(int(self.rng(name).integers(2**31)))

    @contextlib.contextmanager
    def timed(self, name: str) -> Iterator[None]:
        began = time.monotonic()
        yield
        self.seconds[name] = self.seconds.get(name, 0.0) + time.monotonic() - began

    def cached(self, name: str, compute: Callable[[], Any]) -> Any:
        """A JSON value that a resumed run does not compute again."""
        path = self.workdir / "checkpoints" / f"{self._place(name)}.json" if self.workdir else None
        value = None
        if path:
            with contextlib.suppress(OSError, ValueError):
                value = json.loads(path.read_text())
        if self._any(value is None)[0]:
            if self._progress:
                tqdm.write(f"{self._place(name)} ...", file=sys.stderr)
            text = json.dumps(compute())
            value = json.loads(text)
            if path and self.primary:
                files.write_text(path, text)
        return value

    def compile(self, stage: Stage) -> Any:
        """The jitted `(key, step, state, shared, batch) -> (state, metrics)`, which reuses the state's buffers."""
        return _compiled(stage.update, self.devices.everywhere)

    def feed(self, stage: Stage, step: int, data: Tree) -> tuple[Array, Array, Tree]:
        """The key, step and batch of one update, on the devices."""
        rng = self.rng(stage.name, step + 1)
        size = self.devices.round_up(stage.batch, stage.multiple)
        rows = len(jax.tree.leaves(data)[0])
        indices = stage.indices(rng, size) if stage.indices else rng.integers(rows, size=size)
        key = self.rng(stage.name).integers(2**32, size=2, dtype=np.uint32)
        return *self.devices.replicate((key, np.int32(step))), self.devices.take(data, indices)

    def run(self, stage: Stage, state: Tree, shared: Tree, data: Tree) -> Tree:
        """Trains `state`, resuming from a checkpoint if there is one. `shared` is read-only; `data` is NumPy rows."""
        store = Checkpoints(self.workdir / "checkpoints" / self._place(stage.name)) if self.workdir else None
        kept = {"state": to_host(state), "best": to_host(state) if stage.validate else (), "score": np.float64("nan")}
        step, kept = store.restore(kept) if store else (0, kept)
        if jax.process_count() > 1 and len(set(multihost_utils.process_allgather(np.int32(step)).tolist())) > 1:
            raise TrainingError(f"The hosts see different checkpoints of {stage.name!r}; --workdir must be shared.")
        if step < stage.steps:
            kept = self._loop(stage, step, kept, self.devices.replicate(shared), data, store)
        return jax.tree.map(jnp.asarray, kept["best" if stage.validate else "state"])

    def _loop(self, stage: Stage, step: int, kept: Tree, shared: Tree, data: Tree, store: Checkpoints | None) -> Tree:
        update = self.compile(stage)
        state = self.devices.replicate(kept["state"])
        stride = max(1, min(50, stage.steps // 20))
        validation_stride = stride * max(1, stage.steps // (stride * _VALIDATIONS))
        if stage.validate and step == 0:
            kept["score"] = np.float64(stage.validate(state))
        self._curves.rewind(self._place(stage.name), step)
        saved_at = time.monotonic()
        first = step
        bar = tqdm(
            desc=self._place(stage.name), total=stage.steps, initial=step, disable=not self._progress, mininterval=2
        )
        with bar, _catching_sigterm(store is not None) as terminated:
            while step < stage.steps:
                window = []
                for index in range(step, min(step + stride, stage.steps)):
                    with self._tracing(stage.name, first < index <= first + _PROFILED_STEPS):
                        key, position, batch = self.feed(stage, index, data)
                        with jax.transfer_guard("disallow"):
                            state, metrics = update(key, position, state, shared, batch)
                        # One update in flight: queued CPU collectives can starve each other of threads.
                        window.append(jax.block_until_ready(metrics) if jax.default_backend() == "cpu" else metrics)
                step += len(window)
                means = jax.tree.map(lambda *values: float(np.mean(values)), *to_host(window))
                _require_finite(stage.name, step, means["loss"])
                if stage.validate and (step % validation_stride == 0 or step == stage.steps):
                    means["validation"] = stage.validate(state)
                    if means["validation"] > kept["score"]:
                        kept.update(best=to_host(state), score=np.float64(means["validation"]))
                self._curves.add(self._place(stage.name), step, means)
                bar.set_postfix(means, refresh=False)
                bar.update(len(window))
                due, stop = self._any(time.monotonic() - saved_at > self._checkpoint_seconds, terminated.is_set())
                if step == stage.steps or (store and (due or stop)):
                    kept["state"] = to_host(state)
                    _require_finite(stage.name, step, kept["state"])
                    if store:
                        store.save(step, kept)
                    saved_at = time.monotonic()
                if stop:
                    self._any(stop)  # No host leaves before the first has saved.
                    raise Preempted(f"Stopped by SIGTERM at step {step} of {stage.name!r}; the same command resumes.")
        return kept

    def _any(self, *flags: bool) -> list[bool]:
        """Each flag, true if it is so on any host: all must take the same branch."""
        if jax.process_count() == 1:
            return list(flags)
        return multihost_utils.process_allgather(np.array(flags)).any(0).tolist()

    def _tracing(self, name: str, wanted: bool) -> contextlib.AbstractContextManager[Any]:
        if wanted and self._profile and self.workdir and self.primary:
            return jax.profiler.trace(self.workdir / "profile" / name)
        return contextlib.nullcontext()


def _require_finite(name: str, step: int, values: Tree) -> None:
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(values)):
        raise TrainingError(
            f"Stage {name!r} reached a non-finite loss by step {step}; its last good checkpoint is kept. "
            "Try a lower learning rate."
        )


@contextlib.contextmanager
def _catching_sigterm(wanted: bool) -> Iterator[threading.Event]:
    arrived = threading.Event()
    if not wanted or threading.current_thread() is not threading.main_thread():
        yield arrived
        return
    previous = signal.signal(signal.SIGTERM, lambda *_: arrived.set())
    try:
        yield arrived
    finally:
        signal.signal(signal.SIGTERM, previous or signal.SIG_DFL)
    if arrived.is_set():  # It came during the stage's last save.
        signal.raise_signal(signal.SIGTERM)
