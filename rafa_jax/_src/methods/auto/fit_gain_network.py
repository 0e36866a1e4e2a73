"""Trains the gain network: cross-entropy for its prediction, and fitted Q-iteration for its gains."""

import jax
import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core.masks import entropy, first_max, masked_mean
from rafa_jax._src.core.prices import Prices
from rafa_jax._src.core.types import Array, Batch, Tree
from rafa_jax._src.methods.auto.gain_network import MOST_SHARE, ORDERED_OUTPUTS, Forecast, GainNetwork, share
from rafa_jax._src.parts.mlp.network import Mlp
from rafa_jax._src.parts.mlp.ramps import Ramps
from rafa_jax._src.parts.shares import normal_scores
from rafa_jax._src.train.descent import Schedule, descend
from rafa_jax._src.train.driver import Driver, Metrics

NEVER = 255  # The step at which a column is bought, if it is not.
_HIDDEN_LAYERS = 3
_UPDATES_A_CALL = 8
_TRIALS = 2  # Features whose gains are measured in each state.
_SILENT = -30.0  # The logit of a share that stays 0.


def leading_columns(prices: Prices) -> np.ndarray | None:
    """For each column, the first of its feature, which stands for all of them; None if each feature is one column."""
    columns = np.asarray(prices.columns)
    return None if columns.shape[1] == 1 else columns[prices.owners, 0]


def untrained_network(
    rng: np.random.Generator,
    ramps: Ramps,
    width: int,
    shares: np.ndarray,
    ordered: bool,
    leads: np.ndarray | None = None,
) -> GainNetwork:
    columns = int(np.asarray(ramps.column)[-1]) + 1
    outputs = 2 * columns + 2 + (ORDERED_OUTPUTS if ordered else len(shares))
    network = Mlp((*[width] * _HIDDEN_LAYERS, outputs), residual=True)
    scales = [0.15, *[0.7 / np.sqrt(width)] * (_HIDDEN_LAYERS - 1), 0.05 / np.sqrt(width)]
    params = network.drawn(rng, len(ramps.column), scales)
    if leads is not None:
        led = 1 + np.flatnonzero(leads != np.arange(columns))
        network.output_bias(params)[np.append(led, led + columns + 1)] = _SILENT
    scores = jax.device_put(normal_scores(shares).astype(np.float32)) if ordered else None
    log_prior, opening = (jax.device_put(np.float32(part)) for part in (np.log(shares), np.zeros(columns)))
    return GainNetwork(params, ramps, log_prior, opening, network, scores)


def _masks(draws: Array, uniform: Array, bought_at: Array, on_policy: Array) -> Array:
    """A prefix of the row's own purchases with a column or so changed, or any columns, most often a few."""
    columns = uniform.shape[1]
    kind, size, stray = jnp.split(draws, 3, 1)
    longest = jnp.where(bought_at < NEVER, bought_at, 0).max(1, keepdims=True) + 2
    prefix = (bought_at < jnp.floor(size**1.3 * longest)) ^ (uniform < (stray < 0.4) / columns)
    return jnp.where(kind < on_policy, prefix, uniform < 1.1 * size**2 + stray / columns)


def _cross_entropy(logits: Array, found: Array) -> Array:
    """Least where the logits give the mean of the shares `found`. Larger ones would leave it no lower bound."""
    return MOST_SHARE * jax.nn.softplus(logits) - jnp.minimum(found, MOST_SHARE) * logits


def _loss(key: Array, network: GainNetwork, shared: Tree, batch: Batch) -> tuple[Array, Metrics]:
    on_policy, noise, leads = shared

    def spread(by_lead: Array) -> Array:
        return by_lead if leads is None else by_lead[..., leads]

    x, y, bought_at = batch
    rows, columns = x.shape
    draws, uniform, jitter, race = jnp.split(
        jax.random.uniform(key, (rows, 3 + 3 * columns)), 3 + columns * np.arange(3), 1
    )
    present = jnp.isfinite(x)
    values = jnp.where(present, x, 0.0) + noise * (jitter - jnp.roll(jitter, 1, 0))
    seen = _masks(draws, spread(uniform), bought_at.astype(jnp.int32), on_policy) & present
    forecast = network.forecast(values, seen)
    prediction_loss = -(forecast.log_probs * jax.nn.one_hot(y, len(network.log_prior))).sum(1).mean()

    # One trial is of any feature, and the others favour those that look good.
    before: Forecast = jax.lax.stop_gradient(forecast)
    appeal = share(before.now) + share(before.later) / 4
    waits = -jnp.log(race + 1e-9)
    speeds = jnp.stack([appeal**trial / jnp.roll(waits, trial, 0) for trial in range(_TRIALS)])
    offered = present & ~seen
    if leads is not None:
        offered = jnp.zeros_like(offered).at[:, leads].max(offered)
    tried = (first_max(jnp.where(offered, speeds, -1.0))[..., None] == jnp.arange(columns)) & offered
    seen_after = seen | (spread(tried) & present)
    after: Forecast = jax.lax.stop_gradient(network).forecast(values, seen_after)

    # The divergence has the same mean as the fall in the label's loss, and far less noise.
    doubt = entropy(before.log_probs) + 1e-4
    told = (jnp.exp(after.log_probs) * (after.log_probs - before.log_probs)).sum(-1)
    now = told / doubt
    later = after.best(seen_after | tried) * entropy(after.log_probs) / doubt
    valid = tried.any(-1)
    errors = _cross_entropy((forecast.now * tried).sum(-1), now) + _cross_entropy(
        (forecast.later * tried).sum(-1), later
    )
    gain_loss = masked_mean(errors, valid)
    return prediction_loss + 2 * gain_loss, {"prediction": prediction_loss}


def fit_gain_network(
    driver: Driver,
    name: str,
    schedule: Schedule,
    network: GainNetwork,
    noise: np.ndarray,
    leads: np.ndarray | None,
    x: np.ndarray,
    y: np.ndarray,
    bought_at: np.ndarray | None = None,
) -> GainNetwork:
    """`bought_at` holds the step at which a policy buys each cell; without it, all masks are random.

    `noise` `(columns,)` is the most that is added to a value. `leads` is from `leading_columns`.
    """
    shared = (np.float32(0 if bought_at is None else 0.7), noise.astype(np.float32), leads)
    bought_at = np.full(x.shape, NEVER, np.uint8) if bought_at is None else bought_at
    return descend(driver, name, schedule, _loss, network, shared, (x, y, bought_at), _UPDATES_A_CALL)
