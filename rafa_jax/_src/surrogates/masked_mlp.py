"""A classifier trained on partly seen rows."""

import jax
import jax.numpy as jnp

from rafa_jax._src.masks import prefix_sums
from rafa_jax._src.networks.encoder import initial_params
from rafa_jax._src.networks.heads import SetNetwork
from rafa_jax._src.surrogates.base import Surrogate
from rafa_jax._src.types import Array, Cells, Evidence, Tree, static


class MaskedMlp(Surrogate):
    """The belief is the first layer, so a purchase costs one row of it."""

    params: Tree
    network: SetNetwork = static()

    @classmethod
    def init(cls, key: Array, network: SetNetwork) -> "MaskedMlp":
        return cls(initial_params(network, key, Cells.empty(1), jnp.zeros(1)), network)

    def start(self) -> Array:
        return jnp.zeros(self.network.widths[0])

    def update(self, belief: Array, cells: Cells) -> Array:
        return belief + self._encode(cells).sum(0)

    def log_probs(self, belief: Array, evidence: Evidence) -> Array:
        return self._decode(belief, evidence.count)

    def prefix_log_probs(self, trail: Cells, counts: Array) -> Array:
        """The prediction after the first `n` cells of `trail`, for each `n` in `counts`."""
        seen = prefix_sums(trail.present.astype(jnp.float32), counts)
        return self._decode(prefix_sums(self._encode(trail), counts), seen)

    def _encode(self, cells: Cells) -> Tree:
        return self.network.apply(self.params, cells, method="encode")

    def _decode(self, total: Array, count: Array) -> Array:
        logits, _ = self.network.apply(self.params, total, jnp.log1p(count)[..., None], method="decode")
        return jax.nn.log_softmax(logits)
