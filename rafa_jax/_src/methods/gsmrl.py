"""GSMRL, Active Feature Acquisition with Generative Surrogate Models (Li and Oliva, 2021)."""

import dataclasses

from rafa_jax._src.methods.robust import ActorCritic


@dataclasses.dataclass(frozen=True)
class Gsmrl(ActorCritic):
    """`Robust` without the detector's reward. Its model has the detector all the same."""
