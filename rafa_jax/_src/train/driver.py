"""The one training loop. Progress, curves, checkpoints and sharding live here and nowhere else."""

import contextlib
import copy
import dataclasses
import functools
import io
import json
import math
import sys
import time
import zlib
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, Self, TypeVar

import jax
import numpy as np
from tqdm import tqdm

from rafa_jax._src.core import platform
from rafa_jax._src.core.precision import methods_in_own_config
from rafa_jax._src.core.sharding import Devices, abandoned, to_host
from rafa_jax._src.core.types import Array, Tree
from rafa_jax._src.support import files
from rafa_jax._src.support.errors import InputError, TrainingError
from rafa_jax._src.train import hosts
from rafa_jax._src.train.checkpoints import Checkpoints, Curves, resumable

Metrics = dict[str, Array]
Update = Callable[[Array, Tree, Tree, Tree], tuple[Tree, Metrics]]
_Result = TypeVar("_Result")
_VALIDATIONS = 5
_PROFILED_STEPS = 3
_LOG_SECONDS = 15


class Preempted(TrainingError):
    """SIGTERM arrived, and the work so far has been saved."""


@dataclasses.dataclass(frozen=True)
class Stage:
    """One part of training: an update that is repeated, and how to feed it.

    Attributes:
      name: Names its checkpoints and curves, and seeds its random numbers.
      update: A pure `(key, state, shared, batch) -> (state, metrics)`. `metrics` is a dict that has a `loss`.
      steps: How many updates to make.
      batch: Rows in a batch over all devices; rounded up to a multiple of `multiple` on each.
      indices: Draws a batch's row indices; by default uniformly.
      validate: Scores a state on validation data. The stage then returns the best state, the first included.
    """

    name: str
    update: Update
    steps: int
    batch: int
    multiple: int = 1
    indices: Callable[[np.random.Generator, int], np.ndarray] | None = None
    validate: Callable[[Tree], float] | None = None


@functools.lru_cache(maxsize=64)
def cached_partial(function: Callable[..., _Result], *settings: Hashable) -> Callable[..., _Result]:
    """`functools.partial` that returns one object for equal settings, so that equal stages share a compilation."""
    return functools.partial(function, *settings)


@functools.lru_cache(maxsize=32)
def _compiled(update: Update, sharding: jax.sharding.Sharding) -> jax.stages.Wrapped:
    def seeded(key: Array, step: Array, state: Tree, shared: Tree, batch: Tree) -> tuple[Tree, Metrics]:
        def once(state: Tree, turn: tuple[Array, Tree]) -> tuple[Tree, Metrics]:
            own = jax.random.fold_in(jax.random.wrap_key_data(key, impl="threefry2x32"), turn[0])
            return update(own, state, shared, turn[1])

        if not step.ndim:
            return once(state, (step, batch))
        # The rows come first, since the devices share them out.
        return jax.lax.scan(once, state, (step, jax.tree.map(lambda leaf: leaf.swapaxes(0, 1), batch)))

    return jax.jit(seeded, donate_argnums=2, out_shardings=sharding)


@methods_in_own_config
class Driver:
    """Runs stages. Keys and batches derive from the seed, the stage's name and the step, so a resumed run is exact.

    With several processes, each makes the same calls in the same order, and only the first writes.

    Args:
      seed: The source of every random number.
      workdir: A folder or `gs://` address for checkpoints and curves. With None, nothing is written.
      devices: The devices that share each batch; by default all.
      progress: Shows a progress bar for each stage.
      checkpoint_seconds: The time between checkpoints within a stage.
      profile: Traces three updates of each stage into `workdir/profile`.

    Attributes:
      primary: Whether this is the process that writes.
      seconds: What `timed` has measured, by name.
    """

    def __init__(
        self,
        seed: int,
        workdir: files.PathLike | None = None,
        *,
        devices: Devices | None = None,
        progress: bool = False,
        checkpoint_seconds: float = 60.0,
        profile: bool = False,
    ) -> None:
        self.seed = seed
        self.workdir = None if workdir is None else files.location(workdir)
        self.devices = devices or Devices()
        self._prefix = ""
        self._names: dict[str, str] = {}
        self._streams: dict[str, str] = {}
        self.primary = jax.process_index() == 0
        self.seconds: dict[str, float] = {}
        self._progress = progress and self.primary
        self._checkpoint_seconds = checkpoint_seconds
        self._profile = profile

    def scoped(
        self, folder: str = "", names: Mapping[str, str] | None = None, streams: Mapping[str, str] | None = None
    ) -> Self:
        """The same driver for one of several fits in a work folder.

        Args:
          folder: A subfolder for its checkpoints, which keeps them apart from those of the same names.
          names: Other names for some stages and keys. These get their own random numbers and checkpoints.
          streams: Other names for their random numbers alone, so that fits that are compared can share those.
        """
        scoped = copy.copy(self)
        scoped._prefix = f"{self._prefix}{folder}/" if folder else self._prefix
        scoped._names = self._names | dict(names or {})
        scoped._streams = self._streams | dict(names or {}) | dict(streams or {})
        return scoped

    @staticmethod
    def together() -> contextlib.AbstractContextManager[None]:
        """A block, such as the loading of data, whose failure in one process stops them all with its message.

        Without it the others would wait for that process. The block itself must not need the other processes.
        """
        return hosts.together()

    def side_by_side(self, tasks: Sequence[Callable[[], _Result]]) -> list[_Result]:
        """The results of tasks that do not need each other, on the host's cores. They may run stages of other names."""
        return [task() for task in tasks] if self._profile else self.devices.side_by_side(tasks)

    def agree(self, what: str, value: object) -> None:
        """Stops every host unless all hold the same JSON `value`, since they would run different programs."""
        if not hosts.same_on_all(value):
            raise InputError(f"The hosts differ in {what}; this one has {value}. Give all the same files.")

    def _place(self, name: str) -> str:
        return self._prefix + self._names.get(name, name)

    def rng(self, name: str, step: int = 0) -> np.random.Generator:
        """A NumPy generator that depends only on the seed, `name` and `step`."""
        return np.random.default_rng([self.seed, zlib.crc32(self._streams.get(name, name).encode()), step])

    def key(self, name: str) -> Array:
        """A JAX key that depends only on the seed and `name`."""
        return jax.random.key(int(self.rng(name).integers(2**31)))

    @contextlib.contextmanager
    def timed(self, name: str) -> Iterator[None]:
        """Adds the block's duration to `seconds[name]`."""
        began = time.monotonic()
        yield
        self.seconds[name] = self.seconds.get(name, 0.0) + time.monotonic() - began

    def cached(self, name: str, compute: Callable[[], Any]) -> Any:
        """A JSON value that a resumed run does not compute again."""
        self._stop_if_terminated(name)
        path = self.workdir / "checkpoints" / f"{self._place(name)}.json" if self.workdir else None
        value = None
        if path:
            with hosts.together(), resumable(path):
                stored = files.read_bytes(path)
            with contextlib.suppress(ValueError):
                value = json.loads(stored or "")
        if hosts.on_any(value is None):
            self.announce(self._place(name))
            text = json.dumps(compute())
            value = json.loads(text)
            with hosts.together():
                if path and self.primary:
                    files.write_text(path, text)
        return value

    def announce(self, work: str) -> None:
        """A line of progress before work that has no bar."""
        self._stop_if_terminated(work)
        if self._progress:
            tqdm.write(f"{work} ...", file=sys.stderr)

    def compile(self, stage: Stage) -> jax.stages.Wrapped:
        """The jitted `(key, step, state, shared, batch) -> (state, metrics)`, which reuses the state's buffers."""
        return _compiled(stage.update, self.devices.everywhere)

    def feed(self, stage: Stage, step: int | range, data: Tree) -> tuple[Array, Array, Tree]:
        """The key, step and batch of one update, on the devices; or those of a range of steps, for one call."""
        size = self.devices.round_up(stage.batch, stage.multiple)
        rows = len(jax.tree.leaves(data)[0])

        def drawn(step: int) -> np.ndarray:
            rng = self.rng(stage.name, step + 1)
            return stage.indices(rng, size) if stage.indices else rng.integers(rows, size=size)

        indices = np.stack([drawn(each) for each in step], 1) if isinstance(step, range) else drawn(step)
        key = self.rng(stage.name).integers(2**32, size=2, dtype=np.uint32)
        return *self.devices.replicate((key, np.array(step, np.int32))), self.devices.take(data, indices)

    def run(self, stage: Stage, state: Tree, shared: Tree, data: Tree) -> Tree:
        """Trains `state`, resuming from a checkpoint if there is one. `shared` is read-only; `data` is NumPy rows."""
        self._stop_if_terminated(stage.name)
        store = Checkpoints(self.workdir / "checkpoints" / self._place(stage.name)) if self.workdir else None
        kept = {"state": to_host(state), "best": to_host(state) if stage.validate else (), "score": np.float64("nan")}
        with hosts.together():
            step, kept = store.restore(kept) if store else (0, kept)
        if not hosts.same_on_all(step):
            raise TrainingError(f"The hosts see different checkpoints of {stage.name!r}; --workdir must be shared.")
        if step < stage.steps:
            kept = self._loop(stage, step, kept, self.devices.replicate(shared), data, store)
        return jax.device_put(kept["best" if stage.validate else "state"])

    def _loop(self, stage: Stage, step: int, kept: Tree, shared: Tree, data: Tree, store: Checkpoints | None) -> Tree:
        place = self._place(stage.name)
        update = self.compile(stage)
        state = self.devices.replicate(kept["state"])
        tuning = platform.tuning()
        stride = max(1, min(50, stage.steps // 20))
        together = max(count for count in range(1, tuning.updates_a_call + 1) if stride % count == 0)
        validation_stride = stride * max(1, stage.steps // (stride * _VALIDATIONS))
        if stage.validate and step == 0:
            key, position, batch = self.feed(stage, range(together) if together > 1 else 0, data)
            tasks: list[Callable[[], Any]] = [
                functools.partial(stage.validate, state),
                lambda: update.lower(key, position, state, shared, batch).compile(),
            ]
            kept["score"] = np.float64(self.devices.side_by_side(tasks)[0])
        curves = Curves(self.workdir / "curves.jsonl" if self.workdir and self.primary else None, place)
        with hosts.together():
            curves.rewind(step)
        saved_at = time.monotonic()
        first = step
        bar = progress_bar(place, stage.steps, step, self._progress)
        with bar, hosts.holding_sigterm() if store else contextlib.nullcontext():
            while step < stage.steps:
                window = []
                steps = range(step, min(step + stride, stage.steps))
                for index in steps[::together]:
                    with self._tracing(stage.name, first < index <= first + _PROFILED_STEPS * together):
                        several = range(index, min(index + together, steps.stop))
                        key, position, batch = self.feed(stage, several if together > 1 else index, data)
                        with jax.transfer_guard("disallow"):
                            state, metrics = update(key, position, state, shared, batch)
                        # One update in flight: queued CPU collectives can starve each other of threads.
                        window.append(jax.block_until_ready(metrics) if tuning.is_host else metrics)
                step = steps.stop
                means = jax.tree.map(lambda *values: float(np.hstack(values).mean()), *to_host(window))
                _require_finite(stage.name, step, means["loss"])
                if stage.validate and (step % validation_stride == 0 or step == stage.steps):
                    means["validation"] = stage.validate(state)
                    if means["validation"] > kept["score"]:
                        kept.update(best=to_host(state), score=np.float64(means["validation"]))
                bar.set_postfix(means, refresh=False)
                bar.update(len(steps))
                stop = hosts.terminated() or abandoned()
                due = hosts.on_any(time.monotonic() - saved_at > self._checkpoint_seconds)
                with hosts.together():
                    curves.add(step, means)
                    if step == stage.steps or (store and (due or stop)):
                        kept["state"] = to_host(state)
                        _require_finite(stage.name, step, kept["state"])
                        if store:
                            curves.save()
                            store.save(step, kept)
                        saved_at = time.monotonic()
                if stop:
                    raise Preempted(f"Stopped by SIGTERM at step {step} of {stage.name!r}; the same command resumes.")
        return kept

    def _stop_if_terminated(self, name: str) -> None:
        if hosts.terminated() or abandoned():
            raise Preempted(f"Stopped by SIGTERM before {name!r}; the same command resumes.")

    @contextlib.contextmanager
    def _tracing(self, name: str, wanted: bool) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if wanted and self._profile and self.workdir and self.primary:
                folder = stack.enter_context(files.staged(self.workdir / "profile" / name))
                stack.enter_context(jax.profiler.trace(folder))
            yield


class _Lines(io.TextIOBase):
    """Gives each state of a bar a line of its own, as a log needs."""

    def write(self, text: str) -> int:
        if text.strip():
            print(text.strip(), file=sys.stderr, flush=True)
        return len(text)


def progress_bar(name: str, total: int, done: int, shown: bool) -> tqdm:
    if sys.stderr.isatty():
        return tqdm(desc=name, total=total, initial=done, disable=not shown, mininterval=2)
    form = "{desc}: {n}/{total} [{elapsed}<{remaining}{postfix}]"
    pace: dict[str, Any] = {"mininterval": _LOG_SECONDS, "maxinterval": math.inf, "delay": 2}
    return tqdm(desc=name, total=total, initial=done, disable=not shown, file=_Lines(), bar_format=form, **pace)


def _require_finite(name: str, step: int, values: Tree) -> None:
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(values)):
        raise TrainingError(
            f"Stage {name!r} reached a non-finite loss by step {step}; its last good checkpoint is kept. "
            "Try a lower learning rate."
        )
