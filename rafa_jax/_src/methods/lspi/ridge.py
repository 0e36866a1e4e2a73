"""One ridge regression for each action, from running normal equations."""

import jax
import jax.numpy as jnp
from flax import struct

from rafa_jax._src.core.types import Array

_FLOAT32_FLOOR = 2e-6


class NormalEquations(struct.PyTreeNode):
    """`XᵀX` `(actions, p, p)` and `Xᵀy` `(actions, p)` over all samples so far; their size never grows."""

    gram: Array
    moment: Array

    @classmethod
    def zeros(cls, actions: int, size: int) -> "NormalEquations":
        return cls(jnp.zeros((actions, size, size)), jnp.zeros((actions, size)))

    def add(self, states: Array, actions: Array, returns: Array) -> "NormalEquations":
        """Adds samples `(n, p)`, `(n,)`, `(n,)`. One whose action is -1 counts for nothing."""

        def of_action(action: Array) -> tuple[Array, Array]:
            rows = jnp.where((actions == action)[:, None], states, 0.0)
            return jnp.matmul(rows.T, states, precision="highest"), jnp.matmul(returns, rows, precision="highest")

        gram, moment = jax.lax.map(of_action, jnp.arange(len(self.moment)))
        return NormalEquations(self.gram + gram, self.moment + moment)


def solve_ridge(gram: Array, moment: Array, alpha: float = 1.0) -> Array:
    """`(XᵀX + α I)⁻¹ Xᵀy`, batched over leading axes.

    Each column's penalty is at least a few float32 steps of its own Gram entry. Below that it would be rounded away,
    and constant or duplicate columns would make the matrix singular.

    >>> rafa.solve_ridge(3 * np.eye(2), np.array([4.0, 8.0]), alpha=1.0).tolist()
    [1.0, 2.0]
    """
    diagonal = jnp.diagonal(gram, axis1=-2, axis2=-1)
    identity = jnp.broadcast_to(jnp.eye(gram.shape[-1]), gram.shape)
    penalty = jnp.maximum(jnp.maximum(alpha, 1e-12), _FLOAT32_FLOOR * diagonal)
    penalised = gram + identity * penalty[..., None]
    scale = jax.lax.rsqrt(jnp.diagonal(penalised, axis1=-2, axis2=-1))
    size = gram.shape[-1]
    systems = (
        (penalised * scale[..., None] * scale[..., None, :]).reshape(-1, size, size),
        (scale * moment).reshape(-1, size),
    )
    # One at a time: on CPU a batched LAPACK call waits for the thread pool that it runs on, and can deadlock.
    return scale * jax.lax.map(lambda system: jnp.linalg.solve(*system), systems).reshape(moment.shape)
