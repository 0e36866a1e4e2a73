"""Training of the partial VAE, on the masks that episodes produce."""

import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp

from rafa_jax._src.core.types import Array, Batch, Cells, Data, Evidence
from rafa_jax._src.parts.settings import NetworkSettings
from rafa_jax._src.parts.vae.model import PartialVae
from rafa_jax._src.support.settings import Count, Weight
from rafa_jax._src.train.descent import Schedule, descend
from rafa_jax._src.train.driver import Driver, Metrics, cached_partial
from rafa_jax._src.train.sources import Source, draw_counts


@dataclasses.dataclass(frozen=True)
class VaeSettings(NetworkSettings):
    """EDDI's partial VAE. The label counts as `label_weight` columns, and `draws` estimate each expectation."""

    kind: ClassVar = "partial_vae"
    schedule: Schedule = Schedule(steps=3000, batch=128, learning_rate=5e-3)
    width: Count = 64
    latent: Count = 10
    label_weight: Weight = 10.0
    draws: Count = 12


def vae_loss(settings: VaeSettings, key: Array, vae: PartialVae, source: Source, batch: Batch) -> tuple[Array, Metrics]:
    """The ELBO of the cells seen and the label. The decoder also learns the unseen cells, which gains draw on."""
    import distrax  # Slow to import, and most models have no VAE.

    play, lengths, draws = jax.random.split(key, 3)
    x, trails = source.trails(play, batch)
    cells = jax.vmap(Cells.first)(trails, draw_counts(lengths, trails, 1)[:, 0])
    mean, spread = vae.call("posterior", vae.call("encode", cells).sum(1))
    latent = mean + spread * jax.random.normal(draws, mean.shape)
    seen = jax.vmap(lambda row: Evidence.of(row, x.shape[1]).seen)(cells)
    filled = jnp.isfinite(x)
    x = jnp.nan_to_num(x)
    shown = distrax.Normal(*vae.call("columns", latent)).log_prob(x)
    hidden = distrax.Normal(*vae.call("columns", jax.lax.stop_gradient(latent))).log_prob(x)
    labels = -jnp.take_along_axis(vae.call("labels", latent), batch[1][:, None], 1).mean()
    divergence = distrax.Normal(mean, spread).kl_divergence(distrax.Normal(0.0, 1.0)).sum(1).mean()
    loss = divergence - jnp.where(seen, shown, filled * hidden).sum(1).mean() + settings.label_weight * labels
    return loss, {"divergence": divergence, "cross_entropy": labels}


def fit_vae(
    driver: Driver, name: str, settings: VaeSettings, vae: PartialVae, source: Source, data: Data
) -> PartialVae:
    return descend(driver, name, settings.schedule, cached_partial(vae_loss, settings), vae, source, data)
