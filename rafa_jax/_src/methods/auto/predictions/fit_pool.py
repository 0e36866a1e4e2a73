"""Fits a pool by penalised likelihood: first each voter alone, then how they overlap."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import scipy.optimize

from rafa_jax._src.core.sharding import Devices
from rafa_jax._src.core.types import Array, Rows
from rafa_jax._src.methods.auto.linear import LinearGaussian
from rafa_jax._src.methods.auto.predictions.pool import Pool
from rafa_jax._src.methods.auto.predictions.readings import Readings
from rafa_jax._src.parts.shares import class_shares
from rafa_jax._src.train.problem import Problem

_MOST_ORDINARY_VOTERS = 12
_MOST_OPINIONS = 1_000_000  # Rows times voters times classes.
_ROWS = (1000, 10_000)
_STANDARD_ERRORS = 4.0
_SET_SIZES = (2, 2, 3, 3, 4, np.inf)
# The precisions of the priors, which are all centred on 0.
_WEIGHT_PRECISION = 0.5
_BIAS_PRECISION = 40.0
_VOTER_PRECISION = 2.0
_PAIR_PRECISION = 8.0


@dataclasses.dataclass(frozen=True)
class Votes:
    """A fitted pool's parts on the host, with the rows last, so that any set of voters can be tried.

    Attributes:
      features: `(voters,)`.
      voted: `(voters, rows)` bool.
      opinions: `(voters, classes, rows)`.
      labels: `(classes, rows)`, one-hot.
    """

    features: np.ndarray
    voted: np.ndarray
    opinions: np.ndarray
    labels: np.ndarray
    log_prior: np.ndarray
    overlap: np.ndarray

    def probs(self, asked: np.ndarray) -> np.ndarray:
        """`(classes, rows)`, from the voters that are `asked`, `(voters,)` bool."""
        voted = self.voted[asked]
        shares = voted / (1 + self.overlap[asked][:, asked] @ voted)
        return _softmax(self.log_prior[:, None] + np.einsum("vn,vkn->kn", shares, self.opinions[asked]))


def ordinary_voters(problem: Problem, readings: Readings, linear: LinearGaussian) -> np.ndarray:
    """The other features that say the most about the target, if that is beyond chance."""
    prices = problem.prices
    means = np.asarray(linear.means)
    shares = np.exp(np.asarray(linear.log_prior))
    between = (means - (means @ shares)[:, None]) ** 2 @ shares
    chi_square = np.isfinite(problem.train.x).sum(0) * between / np.asarray(linear.variances)
    freedom = np.bincount(prices.owners) * (len(shares) - 1)
    excess = (np.bincount(prices.owners, chi_square) - freedom) / np.sqrt(2 * freedom)
    excess[np.asarray(readings.features)] = 0
    return np.argsort(-excess, kind="stable")[: min((excess > _STANDARD_ERRORS).sum(), _MOST_ORDINARY_VOTERS)]


def fit_pool(
    rng: np.random.Generator,
    problem: Problem,
    readings: Readings,
    ordinary: np.ndarray,
    linear: LinearGaussian,
    rows: Rows,
) -> tuple[Pool, Votes]:
    """`ordinary` are the other features that vote, and `linear` was fitted to the same `rows`."""
    features = np.append(readings.features, ordinary)
    classes = len(problem.classes)
    log_prior = np.log(class_shares(rows.y, classes)).astype(np.float32)
    x, y = (part[: int(np.clip(_MOST_OPINIONS // (len(features) * classes), *_ROWS))] for part in rows)
    unset = jnp.asarray(np.float32(0))
    columns = jnp.asarray(ordinary[:, None] == problem.prices.owners)
    pool = Pool(readings, linear, columns, jnp.asarray(log_prior), unset, unset, unset)
    voted, terms = (np.moveaxis(part, 0, -1).copy() for part in Devices.local().map_rows(_terms, pool, x))
    labels = (np.arange(classes)[:, None] == y).astype(np.float32)
    alone = [_alone(each[..., own], labels[:, own], log_prior) for each, own in zip(terms, voted, strict=True)]
    weights, biases = np.split(np.array(alone, np.float32), [terms.shape[1]], 1)
    opinions = np.einsum("vt,vtkn->vkn", weights, terms) + biases[..., None]
    overlap = _overlap(rng, voted, opinions, labels, log_prior)
    pool = pool.replace(weights=jnp.asarray(weights), biases=jnp.asarray(biases), overlap=jnp.asarray(overlap))
    return pool, Votes(features, voted, opinions, labels, log_prior, overlap)


def _terms(pool: Pool, x: Array) -> tuple[Array, Array]:
    return jax.vmap(pool.terms)(jnp.nan_to_num(x), jnp.isfinite(x))


def _softmax(logits: np.ndarray) -> np.ndarray:
    odds = np.exp(np.maximum(logits - logits.max(0), -60))
    return odds / odds.sum(0)


def _cross_entropy(logits: np.ndarray, labels: np.ndarray) -> tuple[float, np.ndarray]:
    """Its sum, and its gradient. The classes come first."""
    probs = _softmax(logits)
    return -np.log((probs * labels).sum(0)).sum(dtype=float), probs - labels


def _most_probable(loss: Callable[[np.ndarray], tuple[float, np.ndarray]], precisions: np.ndarray) -> np.ndarray:
    scales = 1 / np.sqrt(1 + precisions)

    def objective(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        found = scaled * scales
        value, gradient = loss(found.astype(np.float32))
        return value + precisions @ found**2 / 2, (gradient + precisions * found) * scales

    options = {"maxiter": 60, "ftol": 1e-6}
    return scales * scipy.optimize.minimize(objective, 0 * scales, method="L-BFGS-B", jac=True, options=options).x


def _alone(terms: np.ndarray, labels: np.ndarray, log_prior: np.ndarray) -> np.ndarray:
    """A conditional logit: the weights of the `terms`, and then a small bias for each class."""
    flat = terms.reshape(len(terms), -1)

    def loss(found: np.ndarray) -> tuple[float, np.ndarray]:
        weights, biases = np.split(found, [len(terms)])
        value, slopes = _cross_entropy((weights @ flat).reshape(labels.shape) + (log_prior + biases)[:, None], labels)
        return value, np.append(flat @ slopes.ravel(), slopes.sum(1))

    return _most_probable(loss, np.repeat([_WEIGHT_PRECISION, _BIAS_PRECISION], [len(terms), len(labels)]))


def _overlap(
    rng: np.random.Generator, voted: np.ndarray, opinions: np.ndarray, labels: np.ndarray, log_prior: np.ndarray
) -> np.ndarray:
    """On random sets of voters. Its logarithm adds a level, a term for each of the two, and a small one for both."""
    voters, rows = voted.shape
    places = rng.random((len(_SET_SIZES), voters, rows)).argsort(1)
    sets = ((places < np.array(_SET_SIZES)[:, None, None]) & voted).astype(np.float32)

    def overlap(found: np.ndarray) -> np.ndarray:
        level, own, other, pair = np.split(found, np.cumsum([1, voters, voters]))
        logs = np.minimum(level + own[:, None] + other + pair.reshape(voters, voters), 10)
        return (np.exp(logs) * (1 - np.eye(voters))).astype(np.float32)

    def loss(found: np.ndarray) -> tuple[float, np.ndarray]:
        now = overlap(found)
        shares = sets / (1 + now @ sets)
        logits = log_prior[:, None, None] + np.einsum("svn,vkn->ksn", shares, opinions)
        value, slopes = _cross_entropy(logits, labels[:, None])
        pairs = -now * ((np.einsum("ksn,vkn->svn", slopes, opinions) * shares**2) @ sets.swapaxes(1, 2)).sum(0)
        return value, np.concatenate([[pairs.sum()], pairs.sum(1), pairs.sum(0), pairs.ravel()])

    precisions = np.repeat([0.1, _VOTER_PRECISION, _PAIR_PRECISION], [1, 2 * voters, voters**2])
    return overlap(_most_probable(loss, precisions))
