"""A stack's weights, from its members' predictions on held-out rows."""

import dataclasses
from collections.abc import Mapping
from typing import Self

import jax
import numpy as np
import scipy.optimize
import scipy.special

from rafa_jax._src.core.sharding import Devices
from rafa_jax._src.core.surrogate import Surrogate, at_prefixes
from rafa_jax._src.core.types import Array, Cells
from rafa_jax._src.parts.mixture.model import Mixture
from rafa_jax._src.parts.shares import normal_scores
from rafa_jax._src.parts.stack.model import Members, Stack
from rafa_jax._src.parts.stack.product import SOFT_FLOOR, ProductOfExperts

Opinions = Mapping[str, np.ndarray]  # Each member's log probabilities, with the classes last.

_KNOTS = 4
_PRIOR_PRECISION = 12.0  # Of weights that are equal, and the same at every count. It decides when rows are few.
_NEGLIGIBLE = 0.04


@dataclasses.dataclass(frozen=True)
class Stacking:
    """A `Stack` on the host, with names in place of its members."""

    names: tuple[str, ...]
    offsets: np.ndarray
    counts: np.ndarray
    weights: np.ndarray
    floor: float
    soft: bool = False

    @classmethod
    def equal(cls, names: tuple[str, ...], shares: np.ndarray, columns: int, ordered: bool) -> Self:
        """`ordered` classes get offsets that can shift and widen a prediction, and keep their Gaussian tails."""
        scores = normal_scores(shares)
        offsets = np.array([np.log(shares), scores, scores**2] if ordered else [np.log(shares)], np.float32)
        counts = np.unique(np.geomspace(1, max(columns, 2), _KNOTS).round())
        weights = np.tile(np.append(np.full(len(names), 1 / len(names)), np.zeros(len(offsets))), (len(counts), 1))
        return cls(names, offsets, counts, weights, -300.0 if ordered else -12.0)

    @property
    def shares(self) -> dict[str, float]:
        """Each member's part of the weight, averaged over the counts."""
        mean = self.weights[:, : len(self.names)].mean(0) + 1e-9
        return dict(zip(self.names, (mean / mean.sum()).tolist(), strict=True))

    @property
    def useful(self) -> tuple[str, ...]:
        return tuple(name for name, share in self.shares.items() if share > _NEGLIGIBLE)

    def probs(self, opinions: Opinions, seen: np.ndarray) -> np.ndarray:
        """The prediction in states with `seen` cells each."""
        weights = (self._nearness(seen) @ self.weights).astype(np.float32)
        logits = weights[..., len(self.names) :] @ self.offsets
        for i, name in enumerate(self.names):
            logits += weights[..., i, None] * self._floored(opinions[name])
        logits[seen == 0] = self.offsets[0]
        probs = np.exp(logits - logits.max(-1, keepdims=True))
        return probs / probs.sum(-1, keepdims=True)

    def fitted(self, opinions: Opinions, seen: np.ndarray, y: np.ndarray, rows: int) -> Self:
        """Maximises the likelihood of `y` in a list of states, which come from only `rows` independent rows."""
        informed = seen > 0
        each = [self._floored(opinions[name][informed]).T for name in self.names]
        terms = np.stack([*each, *(np.broadcast_to(offset[:, None], each[0].shape) for offset in self.offsets)])
        terms = np.ascontiguousarray(terms - np.take_along_axis(terms, y[informed][None, None], 1), np.float32)
        nearness = self._nearness(seen[informed]).T
        scale = 1 / max(informed.sum(), 1)

        def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
            weights = flat.reshape(self.weights.shape)
            logits = np.einsum("mn,mkn->kn", (weights.T @ nearness).astype(np.float32), terms)
            top = logits.max(0)
            odds = np.exp(np.maximum(logits - top, -50))
            total = odds.sum(0)
            gradient = nearness @ (np.einsum("kn,mkn->mn", odds, terms) / total).T
            shift = weights.mean(0) - self.weights.mean(0)
            bend = weights - weights.mean(0)
            precision = _PRIOR_PRECISION / rows
            penalty = precision * ((shift**2).sum() + (bend**2).sum()) / 2
            loss = scale * (top + np.log(total)).sum(dtype=float) + penalty
            return loss, (scale * gradient + precision * (shift / len(weights) + bend)).ravel()

        bounds = ([(0, None)] * len(self.names) + [(None, None)] * len(self.offsets)) * len(self.counts)
        options = {"maxiter": 60, "ftol": 1e-6}
        found = scipy.optimize.minimize(objective, self.weights.ravel(), jac=True, bounds=bounds, options=options).x
        return dataclasses.replace(self, weights=found.reshape(self.weights.shape))

    def of(self, members: Mapping[str, Surrogate]) -> Stack:
        offsets, counts, weights = (
            jax.device_put(np.float32(part)) for part in (self.offsets, self.counts, self.weights)
        )
        floor = jax.device_put(np.float32(self.floor))
        return Stack(tuple(members[name] for name in self.names), offsets, counts, weights, floor, self.soft)

    def _floored(self, log_probs: np.ndarray) -> np.ndarray:
        return self.floor * np.log1p(log_probs / self.floor) if self.soft else np.maximum(log_probs, self.floor)

    def _nearness(self, seen: np.ndarray) -> np.ndarray:
        return np.stack([np.interp(seen, self.counts, knot) for knot in np.eye(len(self.counts))], -1)


def _opinions(shared: tuple[Members, Array], trails: Cells) -> Array:
    experts, counts = shared
    assert isinstance(mixture := experts.members[0], Mixture)
    return at_prefixes(lambda cells: experts.opinions(*experts.absorb(cells, len(mixture.cuts))), trails, counts)


def fit_product(
    devices: Devices, mixture: Mixture, network: Surrogate, trails: Cells, y: np.ndarray
) -> ProductOfExperts:
    """Stacks the two on a few prefixes of each of the held-out `trails`."""
    longest = trails.present.shape[1]
    counts = np.unique(np.geomspace(1, longest, 8).round().astype(np.int32))
    found = devices.map_rows(_opinions, (Members((mixture, network)), counts), trails, chunk=32)
    experts = {"mixture": mixture, "network": network}
    opinions = dict(zip(experts, found.reshape(-1, *found.shape[2:]).swapaxes(0, 1), strict=True))
    seen = np.cumsum(trails.present, 1)[:, counts - 1].ravel()
    equal = Stacking.equal(tuple(experts), np.exp(np.asarray(mixture.log_weights)).sum(1), longest, ordered=False)
    stacking = dataclasses.replace(equal, floor=SOFT_FLOOR, soft=True)
    return ProductOfExperts(**vars(stacking.fitted(opinions, seen, np.repeat(y, len(counts)), len(y)).of(experts)))
