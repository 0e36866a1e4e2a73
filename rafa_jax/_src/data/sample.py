"""Encoded rows to calibrate on."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rafa_jax._src.core.conformal import Scores
from rafa_jax._src.core.episode import Agent
from rafa_jax._src.data import splitting


class Sample(NamedTuple):
    """For each row: its class index or numeric target, its group, and how many rows it stands for."""

    x: np.ndarray
    truth: np.ndarray
    groups: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(
        cls,
        x: np.ndarray,
        truth: np.ndarray | None = None,
        groups: np.ndarray | None = None,
        weights: np.ndarray | None = None,
    ) -> "Sample":
        return cls(
            x,
            np.zeros(len(x), np.int32) if truth is None else truth,
            np.arange(len(x)) if groups is None else groups,
            np.ones(len(x)) if weights is None else weights,
        )

    @classmethod
    def joined(cls, samples: Sequence["Sample"]) -> "Sample":
        return cls(*map(np.concatenate, zip(*samples, strict=True)))

    def take(self, rows: np.ndarray | slice) -> "Sample":
        return Sample(*(field[rows] for field in self))

    def at_most(self, rows: int) -> "Sample":
        """The first rows, with more than its share of a rare class."""
        if len(self.x) <= rows or self.truth.dtype.kind == "f":
            return self.take(slice(rows))
        return self.thinned(splitting.shares_to_keep(self.truth, rows))

    def thinned(self, shares: np.ndarray) -> "Sample":
        """The first rows of each class, up to its share."""
        kept = self.take(splitting.first_rows(self.truth, shares))
        return kept._replace(weights=kept.weights / shares[kept.truth])

    def scored(self, values: np.ndarray) -> Scores:
        return Scores(values, self.groups, self.weights)


class HeldOut(NamedTuple):
    """Rows, and a twin of the model's agent that never saw them; or None if the agent itself never did."""

    sample: Sample
    agent: Agent | None = None
