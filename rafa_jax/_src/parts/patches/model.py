"""A masked convolutional network on the patches seen, which also says what each other patch would tell."""

import math
from typing import Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core.masks import entropy
from rafa_jax._src.core.surrogate import Surrogate
from rafa_jax._src.core.types import Array, Belief, Cells, Evidence, Params, Tree, static
from rafa_jax._src.data.schema import patch_columns
from rafa_jax._src.parts.mlp.network import Trunk, dense, initial_params

_WAVES = 5
_FIRST_LOGIT = -2.5  # An untrained network expects each patch to remove a small share of the entropy.


class PatchNetwork(nn.Module):
    """Convolutions whose kernel and stride are the patch, so that a patch that was not bought is never computed.

    Each patch's place then scales and shifts its channels, and the sum over the patches goes through an MLP.
    """

    shape: tuple[int, ...]
    patch: int
    channels: int
    widths: tuple[int, ...]
    classes: int
    dtype: str = "float32"

    @property
    def columns(self) -> np.ndarray:
        return patch_columns(self.shape, self.patch)

    def setup(self) -> None:
        patches = len(self.columns)
        he_normal = nn.initializers.he_normal()
        self.convolutions = [dense(width, self.dtype, he_normal) for width in (self.channels, self.widths[0])]
        self.places = nn.Dense(2 * self.widths[0], kernel_init=nn.initializers.normal(0.1))
        self.trunk = Trunk(self.widths[1:], self.dtype)
        self.output = dense(self.classes, self.dtype, nn.initializers.normal(0.01))
        self.judge = dense(self.channels, self.dtype, he_normal)
        self.shares = dense(patches, self.dtype, nn.initializers.zeros)

    def glance(self, values: Array) -> Array:
        """From a patch's grey levels `(..., cells)`: a 1, the log of its contrast, and its mean colour."""
        pixels = values.reshape(*values.shape[:-1], -1, self.shape[2])
        mean = pixels.mean(-2)
        contrast = 0.5 * jnp.log(100 * pixels.var(-2).mean(-1, keepdims=True) + 0.1)
        hues = 12 * (mean - mean.mean(-1, keepdims=True))
        return jnp.concatenate([jnp.ones_like(contrast), contrast, 4 * mean - 2 + hues], -1)

    def encode(self, patches: Array, values: Array) -> Array:
        """From patch indices `(...)` and their grey levels `(..., cells)` to `(..., widths[0])`."""
        glance = self.glance(values)
        pixels = values.reshape(*patches.shape, -1, self.shape[2])
        # Contrast varies far more than shape does, so it is divided out.
        detail = (pixels - pixels.mean(-2, keepdims=True)).reshape(values.shape) * 10 * jnp.exp(-glance[..., 1:2])
        inputs = jnp.concatenate([detail, 2 * glance[..., 1:]], -1)
        hidden = self.convolutions[1](nn.relu(self.convolutions[0](inputs)))
        scale, shift = jnp.split(self.places(jnp.asarray(self._waves())[patches]), 2, -1)
        return nn.relu(hidden * (1 + scale) + shift)

    def _waves(self) -> np.ndarray:
        """Low cosines of each patch's place, so that near patches learn together."""

        def along(side: int) -> np.ndarray:
            size = side // self.patch
            frequencies = np.arange(min(size, _WAVES))
            return np.cos(np.pi * np.outer(np.arange(size) + 0.5, frequencies) / size) / (1 + frequencies / 3)

        return 2 * np.kron(along(self.shape[0]), along(self.shape[1])).astype(np.float32)

    def decode(self, total: Array, count: Array) -> tuple[Array, Array]:
        """The log probabilities and the last hidden layer, from the sum over `count` patches."""
        hidden = self.trunk(total - total.mean(-1, keepdims=True), jnp.log1p(count)[..., None])
        return jax.nn.log_softmax(self.output(hidden)), hidden

    def share_logits(self, hidden: Array, log_probs: Array, glances: Array) -> Array:
        """For each patch, the logit of the share of the entropy that it would remove.

        `glances` is `(..., patches, 2 + channels)`, and 0 for a patch not seen. It shows where the plain parts are.
        """
        clues = jnp.concatenate([hidden, 5 * jnp.exp(log_probs), 2 * glances.reshape(*hidden.shape[:-1], -1)], -1)
        return self.shares(nn.relu(self.judge(clues))) + _FIRST_LOGIT

    def __call__(self) -> Array:
        log_probs, hidden = self.decode(self.encode(jnp.int32(0), jnp.zeros(self.columns.shape[1])), jnp.ones(()))
        return self.share_logits(hidden, log_probs, self.glance(jnp.zeros(self.columns.shape)))


class PatchClassifier(Surrogate):
    """The belief is the network's sum over the patches seen, and a glance at each."""

    params: Params
    network: PatchNetwork = static()

    @classmethod
    def init(cls, key: Array, network: PatchNetwork) -> Self:
        return cls(initial_params(network, key), network)

    def call(self, method: str, *inputs: Array) -> Tree:
        return self.network.apply(self.params, *inputs, method=method)

    def start(self) -> Belief:
        return jnp.zeros(self.network.widths[0]), jnp.zeros((len(self.network.columns), 2 + self.network.shape[2]))

    def update(self, belief: Belief, cells: Cells) -> Belief:
        """Cells come in whole patches, so they fill only so many. A blank pixel is taken for grey."""
        columns = self.network.columns
        patches, size = columns.shape
        patch, place = jnp.divmod(jnp.asarray(np.argsort(columns.ravel()))[cells.columns], size)
        touched = ((patch[:, None] == jnp.arange(patches)) & cells.present[:, None]).any(0)
        ranks = jnp.where(touched, jnp.tri(patches) @ touched, 0).astype(jnp.int32) - 1
        room = min(patches, math.ceil(len(patch) / size))
        slots = ranks == jnp.arange(room)[:, None]
        values = jnp.full((room, size), 0.5).at[jnp.where(cells.present, ranks[patch], room), place]
        filled = values.set(cells.values, mode="drop")
        encoded = jnp.where(slots.any(1, keepdims=True), self.call("encode", slots.argmax(1), filled), 0.0)
        return belief[0] + encoded.sum(0), belief[1] + (slots[..., None] * self.call("glance", filled)[:, None]).sum(0)

    def log_probs(self, belief: Belief, evidence: Evidence | None = None) -> Array:
        return self.call("decode", belief[0], belief[1][:, 0].sum())[0]

    def feature_gains(self, belief: Belief, evidence: Evidence) -> Array:
        log_probs, hidden = self.call("decode", belief[0], belief[1][:, 0].sum())
        shares = jax.nn.sigmoid(self.call("share_logits", hidden, log_probs, belief[1]))
        return jnp.where(belief[1][:, 0] > 0, 0.0, entropy(log_probs) * shares)

    def gains(self, belief: Belief, evidence: Evidence) -> Array:
        """A patch's first column is credited with its whole gain."""
        return jnp.zeros(len(evidence.seen)).at[self.network.columns[:, 0]].set(self.feature_gains(belief, evidence))
