"""Training of a masked classifier, on the masks that episodes produce."""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.utils.extmath import randomized_svd

from rafa_jax._src.core.types import Array, Batch, Cells, Data, Tree, as_values
from rafa_jax._src.parts.mlp.classifier import MaskedClassifier
from rafa_jax._src.parts.settings import NetworkSettings
from rafa_jax._src.support.errors import InputError
from rafa_jax._src.support.settings import Count, Weight
from rafa_jax._src.train.descent import Schedule, descend
from rafa_jax._src.train.driver import Driver, Metrics, cached_partial
from rafa_jax._src.train.sources import Source, draw_counts

_PCA_SIZE = 32
_PCA_ROWS = 4000


@dataclasses.dataclass(frozen=True)
class ClassifierSettings(NetworkSettings):
    """A classifier of partly seen rows.

    Attributes:
      widths: Of its hidden layers.
      prefixes: How many states of each episode it learns from.
      noise: The standard deviation of what is added to numeric values in training.
      pca_weight: The weight of a side task: to predict the whole row's leading principal components, which say far
        more about an episode than its label does.
    """

    schedule: Schedule = Schedule(steps=4000, batch=128)
    widths: tuple[Count, ...] = (512, 256)
    prefixes: Count = 8
    noise: Weight = 0.0
    pca_weight: Weight = 0.0

    def check(self) -> None:
        super().check()
        if not self.widths:
            raise InputError("A network needs at least one width.")


@dataclasses.dataclass(frozen=True)
class MlpSettings(ClassifierSettings):
    """A masked MLP.

    Attributes:
      knots: On images, its first layer also learns through a grid of this side, which neighbouring pixels share.
      greys: Whether it is told how grey each pixel is, which marks an edge.
    """

    kind: ClassVar = "mlp"
    _for_images = ("knots",)
    knots: Count | None = None
    greys: bool = False


@dataclasses.dataclass(frozen=True)
class ResNetSettings(ClassifierSettings):
    """A masked ResNet for images, with one block for each of `widths`; or, if `fifty`, ResNet-50."""

    kind: ClassVar = "resnet"
    _for_images = ("kind",)
    fifty: bool = False


def principal_axes(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The column means, and the projection on the leading principal components, scaled to a mean variance of 1."""
    rows = np.ma.masked_invalid(np.asarray(as_values(jnp.asarray(x[:_PCA_ROWS]))))
    mean = rows.mean(0).filled(0.0).astype(np.float32)
    _, lengths, axes = randomized_svd((rows - mean).filled(0.0), _PCA_SIZE, random_state=0)
    return mean, (axes.T / np.sqrt((lengths**2).mean() / len(rows) + 1e-12)).astype(np.float32)


def _loss(
    settings: ClassifierSettings, key: Array, model: MaskedClassifier, shared: tuple[Source, Tree], batch: Batch
) -> tuple[Array, Metrics]:
    source, pca = shared
    play, lengths, jitter = jax.random.split(key, 3)
    x, trails = source.trails(play, batch)
    if settings.noise:
        layout = model.network.layout
        numeric = jnp.asarray(layout.codes)[trails.columns] == 0
        noise = settings.noise * jax.random.normal(jitter, trails.values.shape)
        trails = trails.replace(values=trails.values + noise * (numeric & trails.present))
    log_probs, hidden = jax.vmap(model.replay)(trails, draw_counts(lengths, trails, settings.prefixes))
    labels = batch[1][:, None]
    loss = -(log_probs * jax.nn.one_hot(labels, log_probs.shape[-1])).sum(-1).mean()
    metrics = {"accuracy": (log_probs.argmax(-1) == labels).mean()}
    if settings.pca_weight:
        mean, axes = pca
        target = jnp.where(jnp.isfinite(x), x - mean, 0.0) @ axes
        metrics["pca_error"] = ((hidden @ model.params["pca_head"]["kernel"] - target[:, None]) ** 2).mean()
        loss += settings.pca_weight * metrics["pca_error"]
    return loss, metrics


def fit_classifier(
    driver: Driver, name: str, settings: ClassifierSettings, model: MaskedClassifier, source: Source, data: Data
) -> MaskedClassifier:
    pca = principal_axes(data[0]) if settings.pca_weight else None
    learner = model
    if pca:
        _, hidden = jax.eval_shape(model.replay, Cells.empty(1), jnp.ones(1, jnp.int32))
        head = {"kernel": np.zeros((hidden.shape[-1], pca[1].shape[1]), np.float32)}
        learner = model.replace(params={**model.params, "pca_head": head})
    params = descend(
        driver, name, settings.schedule, cached_partial(_loss, settings), learner, (source, pca), data
    ).params
    return model.replace(params={collection: params[collection] for collection in model.params})
