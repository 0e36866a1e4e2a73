"""Classifiers trained on partly seen rows."""

from typing import Self

import jax
import jax.numpy as jnp

from rafa_jax._src.core.masks import prefix_sums
from rafa_jax._src.core.surrogate import Surrogate
from rafa_jax._src.core.types import Array, Belief, Cells, Evidence, Params, Tree, static
from rafa_jax._src.parts.convolutional import ImageNetwork
from rafa_jax._src.parts.mlp.network import SetNetwork, initial_params


class MaskedClassifier(Surrogate):
    """The belief is the network's sum over the cells seen."""

    params: Params
    network: SetNetwork | ImageNetwork = static()

    @classmethod
    def init(cls, key: Array, network: SetNetwork | ImageNetwork) -> Self:
        return cls(initial_params(network, key, Cells.empty(1), jnp.zeros(1)), network)

    def start(self) -> Array:
        return jnp.zeros(self.network.memory)

    def update(self, belief: Belief, cells: Cells) -> Array:
        return belief + self.network.apply(self.params, cells, method="total")

    def log_probs(self, belief: Array, evidence: Evidence) -> Array:
        return self._decode(belief, evidence.count)[0]

    def replay(self, trail: Cells, counts: Array) -> tuple[Array, Array]:
        """The prediction and the last hidden layer after the first `n` cells of `trail`, for each `n` in `counts`."""
        seen = prefix_sums(trail.present.astype(jnp.float32), counts)
        return self._decode(self.network.apply(self.params, trail, counts, method="prefix_totals"), seen)

    def _decode(self, total: Tree, count: Array) -> tuple[Array, Array]:
        decoded: Tree = self.network.apply(self.params, total, jnp.log1p(count)[..., None], method="decode")
        return jax.nn.log_softmax(decoded[0]), decoded[1]
