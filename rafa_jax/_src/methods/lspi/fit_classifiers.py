"""Fits of the budget paper's classifiers. The logistic refit is pure, so policy iteration runs it inside an update."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

from rafa_jax._src.core.masks import masked_mean
from rafa_jax._src.core.prices import Prices
from rafa_jax._src.core.types import Array, Evidence, Params, Tree
from rafa_jax._src.methods.lspi.classifiers import Imputer, Logistic, NaiveBayes

_L2 = 1e-5
_SHRINKAGE = 0.05


def fit_naive_bayes(x: np.ndarray, y: np.ndarray, classes: int) -> NaiveBayes:
    """One pseudo-row from the pooled data keeps every variance above 0."""
    seen = ~np.isnan(x)
    members = np.eye(classes)[y]
    values = np.nan_to_num(x).astype(float)
    counts = seen.T @ members
    pooled = np.ma.masked_invalid(x).var(0).filled(1.0)[:, None] + 1e-9
    mean = values.T @ members / np.maximum(counts, 1)
    variance = ((values**2).T @ members - counts * mean**2 + pooled) / (counts + 1)
    log_prior = np.log((members.sum(0) + 1e-9) / len(y))
    return NaiveBayes(*(jnp.asarray(array, jnp.float32) for array in (log_prior, mean, variance)))


def fit_imputer(x: np.ndarray, gaussian: bool) -> Imputer:
    """The covariance is shrunk towards its diagonal, since probabilities that sum to 1 make it singular."""
    mean = np.nansum(x, 0) / np.maximum(np.isfinite(x).sum(0), 1).astype(x.dtype)
    if not gaussian:
        return Imputer(jnp.asarray(mean))
    centred = np.nan_to_num(x - mean)
    covariance = centred.T @ centred / len(x)
    return Imputer(jnp.asarray(mean), jnp.asarray(covariance + np.diag(_SHRINKAGE * np.diag(covariance) + 1e-9)))


def untrained_logistic(imputer: Imputer, prices: Prices, classes: int, classifiers: int = 1) -> Logistic:
    width = prices.column_count
    column_weights = np.float32(1 / np.bincount(prices.owners)[prices.owners])
    subsets = jnp.zeros((classifiers, width), bool)
    weights = jnp.zeros((classifiers, width + 1, classes))
    return Logistic(imputer, subsets, jnp.asarray(column_weights), weights)


def frequent_masks(seen: Array, valid: Array, count: int) -> Array:
    """The `count` commonest rows of `seen` among the valid ones; with fewer, the commonest fills the rest."""
    codes = (seen * np.random.RandomState(0).randint(1, 2**32, seen.shape[1], np.uint32)).sum(1, dtype=jnp.uint32)
    _, first, which = jnp.unique(codes, return_index=True, return_inverse=True, size=len(codes))
    frequency, top = jax.lax.top_k(jax.ops.segment_sum(valid.astype(jnp.int32), which, len(codes)), count)
    return seen[first[jnp.where(frequency > 0, top, top[0])]]


def refit_logistic(
    model: Logistic, states: Evidence, labels: Array, valid: Array, steps: int, l2: float = _L2
) -> Logistic:
    """Minimises the mean log loss of the valid `states` plus `½ l2 ‖W‖²`, by L-BFGS from the current weights.

    Several classifiers are each a shared matrix plus their own, so that one with few states leans on the others.
    """
    several = len(model.subsets) > 1
    if several:
        model = model.replace(subsets=frequent_masks(states.seen, valid, len(model.subsets)))
    inputs = jax.vmap(model.inputs)(states)
    targets = jax.nn.one_hot(labels, model.weights.shape[-1])
    which = jax.nn.one_hot(jax.vmap(model.nearest)(states.seen), len(model.subsets))
    # Scaling each column by its spread conditions the problem and leaves its optimum as it is.
    scale = jax.lax.rsqrt(valid @ inputs**2 / jnp.maximum(valid.sum(), 1) + 10 * l2)[:, None]

    def weights(params: Params) -> Array:
        return scale * (params[0] + (params[1] if several else 0.0))

    def loss(params: Params) -> Array:
        logits = jnp.einsum("np,mpk->nmk", inputs, weights(params))
        logits = (logits * which[..., None]).sum(1) if several else logits[:, 0]
        penalty = sum(((scale * part)[:, :-1] ** 2).sum() for part in params)
        return masked_mean(optax.softmax_cross_entropy(logits, targets), valid) + 0.5 * l2 * penalty

    solver = optax.lbfgs()
    value_and_grad = optax.value_and_grad_from_state(loss)

    def step(_: int, carry: Tree) -> Tree:
        params, state = carry
        value, grads = value_and_grad(params, state=state)
        changes, state = solver.update(grads, state, params, value=value, grad=grads, value_fn=loss)
        return optax.apply_updates(params, changes), state

    shared = model.weights.mean(0, keepdims=True) / scale
    params = (shared, jnp.zeros_like(model.weights)) if several else (shared,)
    return model.replace(weights=weights(jax.lax.fori_loop(0, steps, step, (params, solver.init(params)))[0]))
