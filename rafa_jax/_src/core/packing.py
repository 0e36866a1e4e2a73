"""A pytree as one array. A small program spends more time on each array that it takes or gives than on arithmetic."""

import dataclasses
import functools
import itertools
import math

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct

from rafa_jax._src.core.types import Array, Tree, static


@dataclasses.dataclass(frozen=True)
class _Form:
    structure: Tree
    shapes: tuple[tuple[int, ...], ...]
    dtypes: tuple[np.dtype, ...]

    @functools.cached_property
    def leaves(self) -> list[tuple[slice, tuple[int, ...], np.dtype, type]]:
        """For each, its words, its shape, its own type and the type in which it is held."""
        ends = itertools.accumulate(map(math.prod, self.shapes), initial=0)
        places = itertools.starmap(slice, itertools.pairwise(ends))
        return list(zip(places, self.shapes, self.dtypes, map(_held_as, self.dtypes), strict=True))


def _held_as(dtype: np.dtype) -> type:
    return np.float32 if jnp.issubdtype(dtype, jnp.floating) else np.int32


class Packed(struct.PyTreeNode):
    """Every leaf keeps its exact value, if it has at most 32 bits."""

    words: Array
    form: _Form = static()

    @classmethod
    def of(cls, tree: Tree) -> "Packed":
        leaves, structure = jax.tree.flatten(jax.tree.map(jnp.asarray, tree))
        words = [leaf.astype(_held_as(leaf.dtype)).ravel().view(jnp.int32) for leaf in leaves]
        form = _Form(structure, tuple(leaf.shape for leaf in leaves), tuple(leaf.dtype for leaf in leaves))
        return cls(jnp.concatenate(words), form)

    def unpacked(self) -> Tree:
        """Outside a compiled program, the leaves are NumPy arrays."""
        words: Tree = self.words if isinstance(self.words, jax.core.Tracer) else np.asarray(self.words)
        leaves = [words[place].view(held).astype(own).reshape(shape) for place, shape, own, held in self.form.leaves]
        return self.form.structure.unflatten(leaves)
