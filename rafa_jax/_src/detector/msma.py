"""PO-MSMA: multiscale score matching on partly observed rows."""

import jax
import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core.precision import full_precision
from rafa_jax._src.core.types import (
    Array,
    Cells,
    Component,
    Layout,
    Params,
    Tree,
    later,
    static,
)
from rafa_jax._src.detector.networks import NOISE_LEVELS, ConvScoreNetwork, LocalScoreNetwork, NormDensity, ScoreNetwork
from rafa_jax._src.parts.mlp.network import initial_params


class ScoreModel(Component):
    """PO-MSMA's score network with its `params`, for `score_matching_loss` and `score_norms`."""

    params: Params
    network: ScoreNetwork = static()

    @classmethod
    def create(
        cls,
        key: Array,
        columns: int,
        *,
        width: int = 128,
        pixels: bool = False,
        image: tuple[int, ...] | None = None,
        radius: int = 0,
        dtype: str = "float32",
    ) -> "ScoreModel":
        """An untrained one for rows of `columns` values: grey levels from 0 to 1 if `pixels`, else standardised.

        Given the `(height, width, channels)` of an `image`, it is convolutional; or with a `radius`, an MLP that also
        reads the neighbours of each pixel.

        >>> scores = rafa.ScoreModel.create(jax.random.key(0), 4, width=8)
        >>> rafa.score_norms(scores, rafa.Cells.of(jax.numpy.ones(4), np.array([0, 2]))).shape
        (10,)
        """
        layout = Layout(columns, pixels=pixels)
        if image and radius:
            return cls.init(key, LocalScoreNetwork(layout, width, dtype=dtype, shape=image, radius=radius))
        if image:
            return cls.init(key, ConvScoreNetwork(layout, width, dtype=dtype, shape=image))
        return cls.init(key, ScoreNetwork(layout, width, dtype=dtype))

    @classmethod
    def init(cls, key: Array, network: ScoreNetwork) -> "ScoreModel":
        return cls(initial_params(network, key, Cells.empty(1), jnp.zeros((1, 1)), jnp.zeros(1, int)), network)

    @full_precision
    def scaled_scores(self, cells: Cells, noise: Array | float = 0.0, levels: Array | None = None) -> Tree:
        """`σ_i s(x + σ_i noise, m, σ_i)` at the noise `levels`, by default all: `(levels, cells)`."""
        levels = jnp.arange(len(NOISE_LEVELS)) if levels is None else levels
        return self.network.apply(
            self.params, cells, cells.values + jnp.asarray(NOISE_LEVELS)[levels, None] * noise, levels
        )


def score_matching_loss(key: Array, model: ScoreModel, cells: Cells, levels: Array | None = None) -> Array:
    """Eq. 8, `½ ‖m ⊙ (σ s + ε)‖²`, as a mean over the seen cells and the noise `levels`, by default all ten."""
    noise = jax.random.normal(key, (len(NOISE_LEVELS if levels is None else levels), *cells.values.shape))
    residual = jnp.where(cells.present, model.scaled_scores(cells, noise, levels) + noise, 0.0)
    return 0.5 * (residual**2).mean(0).sum() / jnp.maximum(cells.present.sum(), 1)


def score_norms(model: ScoreModel, cells: Cells) -> Array:
    """The ten statistics `σ_i ‖m ⊙ s‖ / √|m|`."""
    return jnp.sqrt((model.scaled_scores(cells) ** 2).sum(-1) / jnp.maximum(cells.present.sum(), 1) + 1e-12)


class Msma(Component):
    """PO-MSMA: the score model, and eq. A.2, the density `p(s_1, ..., s_10 | m)` of its norms under the mask `m`.

    The norms are standardised by `centre` and `scale`, each `(10,)`. Train `params` on minus `log_density`.

    If `logarithmic`, it is the density of their logarithms, in which a norm that is too small stands out too.
    If `squared`, it is that of their squares, in which one that is too large stands out more.

    >>> scores = rafa.ScoreModel.create(jax.random.key(0), 4, width=8)
    >>> cells = jax.vmap(rafa.Cells.of, (0, None))(model.encode(x), np.array([0, 2]))
    >>> norms = jax.jit(jax.vmap(rafa.score_norms, (None, 0)))(scores, cells)
    >>> msma = rafa.Msma.create(jax.random.key(1), scores, norms)
    >>> jax.jit(jax.vmap(msma.log_density))(cells).shape
    (150,)
    """

    scores: ScoreModel
    params: Params
    centre: Array
    scale: Array
    density: NormDensity = static()
    logarithmic: bool = later(False)
    squared: bool = later(False)

    @classmethod
    def create(
        cls, key: Array, scores: ScoreModel, norms: Array | np.ndarray, logarithmic: bool = False, squared: bool = False
    ) -> "Msma":
        """With an untrained density, for `norms` like these, `(rows, 10)`."""
        density = NormDensity(scores.network.layout.columns)
        values = np.log(norms) if logarithmic else np.asarray(norms) ** (1 + squared)
        params = initial_params(density, key, values[0], Cells.empty(1))
        centre, scale = jnp.asarray(values.mean(0)), jnp.asarray(values.std(0) + 1e-6)
        return cls(scores, params, centre, scale, density, logarithmic, squared)

    def norm_log_density(self, norms: Array, cells: Cells) -> Tree:
        norms = jnp.log(norms) if self.logarithmic else norms ** (1 + self.squared)
        return self.density.apply(self.params, (norms - self.centre) / self.scale, cells)

    def log_density(self, cells: Cells) -> Array:
        """`log p(s_1, ..., s_10 | m)`; 0 for the empty mask, which is never scored."""
        return jnp.where(cells.present.any(), self.norm_log_density(score_norms(self.scores, cells), cells), 0.0)
