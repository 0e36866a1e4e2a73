"""Masked arithmetic that keeps values and gradients finite."""

import jax.numpy as jnp

from rafa_jax._src.core.types import Array

# Finite, because -inf makes entropy gradients and fully masked groups NaN.
MASKED = -1e9


def mask_logits(logits: Array, legal: Array) -> Array:
    return jnp.where(legal, logits, MASKED)


def first_max(scores: Array) -> Array:
    """`argmax` over the last axis, the lowest index on a tie; several times faster on CPU."""
    size = scores.shape[-1]
    best = scores == scores.max(-1, keepdims=True)
    return jnp.where(best, jnp.arange(size, dtype=jnp.float32), size - 1).min(-1).astype(jnp.int32)


def entropy(log_probs: Array) -> Array:
    """Entropy in nats over the last axis."""
    return -(jnp.exp(log_probs) * jnp.maximum(log_probs, MASKED)).sum(-1)


def masked_mean(values: Array, weights: Array) -> Array:
    return jnp.where(weights > 0, values * weights, 0.0).sum() / jnp.maximum(weights.sum(), 1e-9)


def prefix_sums(rows: Array, counts: Array) -> Array:
    """`rows[:n].sum(0)` for each `n` in `counts`, as a matrix product, which beats `cumsum` on CPU."""
    return (jnp.arange(rows.shape[0]) < counts[:, None]).astype(rows.dtype) @ rows
