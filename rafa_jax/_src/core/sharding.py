"""Data parallelism: rows are split over all devices, and everything else is replicated."""

import concurrent.futures
import functools
from collections.abc import Callable, Sequence

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from rafa_jax._src.core.precision import full_precision, own_config
from rafa_jax._src.core.types import Tree
from rafa_jax._src.support.process import cores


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

    def map_rows(self, function: Callable[..., Tree], shared: Tree, data: Tree, chunk: int = 256) -> Tree:
        """Calls `function(shared, chunk of data)` under `jit`, and joins the results as NumPy arrays."""
        rows = row_count(data)
        compiled = _jitted(function, self.everywhere)
        shared = self.replicate(shared)

        @own_config  # A new thread starts from the program's settings.
        def run(indices: np.ndarray) -> Tree:
            return to_host(compiled(shared, self.take(data, indices)))

        first, *others = batches(rows, self.round_up(chunk))
        results = [run(first)]
        # A scanned program keeps about one CPU core busy. Collectives must start in one order, so need one thread.
        threads = min(8, cores()) if self.count == 1 and jax.default_backend() == "cpu" else 1
        with concurrent.futures.ThreadPoolExecutor(threads) as pool:
            results += pool.map(run, others)
        return unbatched(results, rows)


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
