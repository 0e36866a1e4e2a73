"""Masked arithmetic that keeps values and gradients finite."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp

from rafa_jax._src.core.types import Array, Tree

# Finite, because -inf makes entropy gradients and fully masked groups NaN.
MASKED = -1e9
_CELLS_AT_ONCE = 5
_ROUNDING = 1e-6


def mask_logits(logits: Array, legal: Array) -> Array:
    return jnp.where(legal, logits, MASKED)


def first_max(scores: Array) -> Array:
    """`argmax` over the last axis, the lowest index on a tie; several times faster on CPU."""
    size = scores.shape[-1]
    top = scores.max(-1, keepdims=True)
    places = jnp.arange(size, dtype=jnp.float32)
    # XLA may compute the scores twice and round them differently, so that none reaches `top`. A close one then serves.
    close = jnp.where(scores >= top - _ROUNDING * (1 + abs(top)), size + places, 2 * size - 1)
    return jnp.where(scores >= top, places, close).min(-1).astype(jnp.int32) % size


def looked_up(values: Array, index: Array) -> Array:
    """`values[..., index]`, with 0 where `index` is -1.

    The branch keeps XLA from fusing the look-up with what makes `values`, which a CPU then computes one at a time.
    """
    nothing = jnp.zeros((*values.shape[:-1], *index.shape), values.dtype)
    return jax.lax.cond((index >= 0).any(), lambda: jnp.where(index >= 0, values[..., index], 0), lambda: nothing)


def entropy(log_probs: Array) -> Array:
    """Entropy in nats over the last axis."""
    return -(jnp.exp(log_probs) * jnp.maximum(log_probs, MASKED)).sum(-1)


def masked_mean(values: Array, weights: Array) -> Array:
    return jnp.where(weights > 0, values * weights, 0.0).sum() / jnp.maximum(weights.sum(), 1e-9)


def prefix_sums(rows: Array, counts: Array) -> Array:
    """`rows[:n].sum(0)` for each `n` in `counts`, as a matrix product, which beats `cumsum` on CPU."""
    places = jnp.arange(rows.shape[0])
    if rows.ndim == 1 or 3 * len(counts) > len(rows):
        return (places < counts[:, None]).astype(rows.dtype) @ rows
    # For a few counts, the stretches between them are summed first: the gradient is then a look-up.
    stretches = jax.ops.segment_sum(rows, (counts[:, None] <= places).sum(0), len(counts) + 1)
    within = jnp.arange(len(counts) + 1) <= (counts < counts[:, None]).sum(1, keepdims=True)
    return functools.reduce(jnp.add, (within[:, i, None] * stretch for i, stretch in enumerate(stretches[:-1])))


def sum_over_cells(row: Callable[..., Array], *arguments: Tree) -> Array:
    """The sum of `row` for each cell along the last axis of `arguments`.

    On CPU, adding looked-up rows a few at a time is ten times as fast as looking all up and then summing.
    """
    by_cell = jax.tree.map(lambda leaf: jnp.moveaxis(leaf, -1, 0), arguments)
    first = row(*jax.tree.map(lambda leaf: leaf[0], by_cell))
    others = jax.tree.map(lambda leaf: leaf[1:], by_cell)
    if not len(jax.tree.leaves(others)[0]):
        return first
    return jax.lax.scan(lambda total, cell: (total + row(*cell), None), first, others, unroll=_CELLS_AT_ONCE)[0]
