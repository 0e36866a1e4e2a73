"""Training of a masked classifier, on the masks that episodes produce."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.utils.extmath import randomized_svd

from rafa_jax._src.core.types import Array, Cells, Tree, as_values
from rafa_jax._src.driver.descent import Schedule, descend
from rafa_jax._src.driver.driver import Driver, Metrics, cached_partial
from rafa_jax._src.driver.sources import Source, draw_counts
from rafa_jax._src.surrogates.masked import MaskedClassifier

_SKETCH_SIZE = 32
_SKETCH_ROWS = 4000


@dataclasses.dataclass(frozen=True)
class ClassifierConfig:
    """A masked classifier, trained on `prefixes` states an episode, with `noise` added to numeric values.

    `sketching` weighs a side task: to predict the whole row's leading principal components, which say far more about
    an episode than its label does.
    """

    schedule: Schedule = Schedule(steps=4000, batch=128)
    widths: tuple[int, ...] = (512, 256)
    prefixes: int = 8
    noise: float = 0.0
    sketching: float = 0.0


def sketcher(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The column means, and the projection on the leading principal components, scaled to a mean variance of 1."""
    rows = np.ma.masked_invalid(np.asarray(as_values(jnp.asarray(x[:_SKETCH_ROWS]))))
    mean = rows.mean(0).filled(0.0).astype(np.float32)
    _, lengths, axes = randomized_svd((rows - mean).filled(0.0), _SKETCH_SIZE, random_state=0)
    return mean, (axes.T / np.sqrt((lengths**2).mean() / len(rows) + 1e-12)).astype(np.float32)


def _loss(
    config: ClassifierConfig, key: Array, model: MaskedClassifier, shared: tuple[Source, Tree], batch: Tree
) -> tuple[Array, Metrics]:
    source, sketch = shared
    play, lengths, jitter = jax.random.split(key, 3)
    x, trails = source.trails(play, batch)
    if config.noise:
        layout = model.network.layout
        numeric = jnp.asarray(layout.categories or (0,) * layout.columns)[trails.columns] == 0
        noise = config.noise * jax.random.normal(jitter, trails.values.shape)
        trails = trails.replace(values=trails.values + noise * (numeric & trails.present))
    log_probs, hidden = jax.vmap(model.replay)(trails, draw_counts(lengths, trails, config.prefixes))
    labels = batch[1][:, None]
    loss = -(log_probs * jax.nn.one_hot(labels, log_probs.shape[-1])).sum(-1).mean()
    metrics = {"accuracy": (log_probs.argmax(-1) == labels).mean()}
    if config.sketching:
        mean, axes = sketch
        target = jnp.where(jnp.isfinite(x), x - mean, 0.0) @ axes
        metrics["sketch_error"] = ((hidden @ model.params["sketch"]["kernel"] - target[:, None]) ** 2).mean()
        loss += config.sketching * metrics["sketch_error"]
    return loss, metrics


def fit_classifier(
    driver: Driver, name: str, config: ClassifierConfig, model: MaskedClassifier, source: Source, data: Tree
) -> MaskedClassifier:
    sketch = sketcher(data[0]) if config.sketching else None
    learner = model
    if sketch:
        _, hidden = jax.eval_shape(model.replay, Cells.empty(1), jnp.ones(1, jnp.int32))
        head = {"kernel": np.zeros((hidden.shape[-1], sketch[1].shape[1]), np.float32)}
        learner = model.replace(params={**model.params, "sketch": head})
    params = descend(
        driver, name, config.schedule, cached_partial(_loss, config), learner, (source, sketch), data
    ).params
    return model.replace(params={collection: params[collection] for collection in model.params})
