"""Data parallelism: rows are split over all devices, and everything else is replicated."""

import concurrent.futures
import contextvars
import functools
import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from rafa_jax._src.core import platform
from rafa_jax._src.core.precision import full_precision, own_config
from rafa_jax._src.core.types import Tree
from rafa_jax._src.support.process import cores

Found = TypeVar("Found")
_MOST_THREADS = 8
_callers_left: contextvars.ContextVar[tuple[threading.Event, ...]] = contextvars.ContextVar("callers_left", default=())


class Devices:
    """A one-axis mesh. One device takes the same path as a pod."""

    def __init__(self, devices: Sequence[jax.Device] | None = None) -> None:
        self.mesh = Mesh(np.array(devices or jax.devices()), ("rows",), axis_types=(AxisType.Auto,))
        self.by_row = NamedSharding(self.mesh, PartitionSpec("rows"))
        self.everywhere = NamedSharding(self.mesh, PartitionSpec())
        self.count = self.mesh.size

    @classmethod
    def local(cls) -> "Devices":
        return cls(jax.local_devices()[:1])

    def round_up(self, rows: int, multiple: int = 1) -> int:
        return -(-rows // (self.count * multiple)) * self.count * multiple

    def replicate(self, tree: Tree) -> Tree:
        """Every host holds the same values, so each fills its own devices."""
        if self.everywhere.is_fully_addressable:
            return jax.device_put(tree, self.everywhere)

        def place(leaf: jax.typing.ArrayLike) -> jax.Array:
            if isinstance(leaf, jax.Array) and leaf.sharding == self.everywhere:
                return leaf
            value = np.asarray(leaf)
            return jax.make_array_from_callback(value.shape, self.everywhere, lambda _: value)

        return jax.tree.map(place, tree)

    def take(self, data: Tree, indices: np.ndarray) -> Tree:
        """`data[indices]` split by row. Each host reads only the rows of its own devices."""

        def place(leaf: np.ndarray) -> jax.Array:
            def rows(share: Tree) -> np.ndarray:
                return leaf[indices[share[0]]]

            return jax.make_array_from_callback(indices.shape + leaf.shape[1:], self.by_row, rows)

        return jax.tree.map(place, data)

    def gathered(self, tree: Tree) -> Tree:
        """Arrays that may be split by row, as NumPy arrays on every host."""
        return to_host(tree if self.count == 1 else _jitted(_same, self.everywhere)(tree))

    def by_rows(self, function: Callable[..., Tree]) -> Callable[..., Tree]:
        """`function` under `jit`, with its results split by row."""
        return _jitted(function, self.by_row)

    def map_rows(self, function: Callable[..., Tree], shared: Tree, data: Tree, chunk: int = 256) -> Tree:
        """Calls `function(shared, chunk of data)` under `jit`, and joins the results as NumPy arrays."""
        return self._mapped(_jitted(function, self.everywhere), to_host, shared, data, chunk)

    def map_chunks(self, function: Callable[..., Tree], shared: Tree, data: Tree, chunk: int = 256) -> Tree:
        """The same for a `function` that runs on the host, and calls programs that work `by_rows`."""
        return self._mapped(function, self.gathered, shared, data, chunk)

    def _mapped(
        self, function: Callable[..., Tree], fetch: Callable[[Tree], Tree], shared: Tree, data: Tree, chunk: int
    ) -> Tree:
        tuning = platform.tuning()
        rows = row_count(data)
        shared = self.replicate(shared)
        if rows >= chunk * tuning.chunk_growth // 2:
            chunk *= tuning.chunk_growth
        chunks = batches(rows, self.round_up(chunk))

        def run(flight: list[np.ndarray]) -> list[Tree]:
            started = [function(shared, self.take(data, each)) for each in flight]
            return [fetch(each) for each in started]

        at_once = tuning.chunks_in_flight
        flights = [functools.partial(run, chunks[i : i + at_once]) for i in range(0, len(chunks), at_once)]
        found = self.side_by_side(flights) if tuning.is_host else [flight() for flight in flights]
        return unbatched([each for flight in found for each in flight], rows)

    def side_by_side(self, tasks: Sequence[Callable[[], Found]]) -> list[Found]:
        """The results of independent tasks, which share the host's cores. The first runs on the caller's thread.

        Collectives must start in one order, so with several devices the tasks run one after another.
        """
        spare = min(_MOST_THREADS, cores(), len(tasks)) - 1
        if spare < 1 or self.count > 1:
            return [task() for task in tasks]
        pool = concurrent.futures.ThreadPoolExecutor(spare)
        left = threading.Event()
        token = _callers_left.set((*_callers_left.get(), left))
        try:
            # A new thread starts from the program's settings.
            others = [pool.submit(contextvars.copy_context().run, own_config(task)) for task in tasks[1:]]
            own = {0: tasks[0]()} | {i: tasks[i]() for i, other in enumerate(others, 1) if other.cancel()}
            return [own[i] if i in own else others[i - 1].result() for i in range(len(tasks))]
        finally:
            left.set()
            _callers_left.reset(token)
            pool.shutdown(cancel_futures=True)


def abandoned() -> bool:
    """Whether this is a task of `side_by_side` whose caller has failed or been interrupted. A long task must ask."""
    return any(left.is_set() for left in _callers_left.get())


def _same(tree: Tree) -> Tree:
    return tree


def row_count(data: Tree) -> int:
    return len(jax.tree.leaves(data)[0])


def batches(rows: int, size: int) -> list[np.ndarray]:
    """The row numbers of each batch. The last repeats the last row, so that all have one shape and compile once."""
    return [np.minimum(np.arange(first, first + size), rows - 1) for first in range(0, max(rows, 1), size)]


def unbatched(results: Sequence[Tree], rows: int) -> Tree:
    """The results for `batches` as one, without the padding."""
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:rows], *results)


def to_host(tree: Tree) -> Tree:
    """Replicated arrays as NumPy arrays, on any number of hosts."""
    return jax.tree.map(lambda leaf: np.array(leaf.addressable_data(0) if isinstance(leaf, jax.Array) else leaf), tree)


@functools.lru_cache(maxsize=64)
def _jitted(function: Callable[..., Tree], sharding: NamedSharding) -> Callable[..., Tree]:
    return jax.jit(full_precision(function), out_shardings=sharding)
