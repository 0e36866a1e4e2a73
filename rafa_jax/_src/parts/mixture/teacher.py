"""The mixture with its exact greedy policy, which most methods start from."""

import dataclasses

import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.policy import Policy
from rafa_jax._src.core.precision import own_config
from rafa_jax._src.parts.flow.reconstructor import Reconstructor
from rafa_jax._src.parts.mixture.fit import MixtureSettings, fit_mixture
from rafa_jax._src.parts.mixture.levels import Levels, pixel_levels, table_levels
from rafa_jax._src.parts.policies.greedy import Decorrelated, EntropyPenalised, Greedy, MostUncertain
from rafa_jax._src.train.driver import Driver
from rafa_jax._src.train.problem import Problem
from rafa_jax._src.train.sources import Augment

_MOST_ENTRIES = 8_000_000
_REDUNDANCY = 0.5  # Weighs the squared correlations with the cells seen.
_MOST_BATCH_CELLS = 4_100_000
_MOST_IMAGE_COMPONENTS = 1000


def default_mixture(problem: Problem) -> MixtureSettings:
    layout = problem.layout
    each_class = problem.nominal_rows / len(problem.classes)
    levels = 7 if layout.pixels else int(problem.scaled(8, 12, (768, 1728)))
    room = max(1, _MOST_ENTRIES // (len(problem.classes) * layout.columns * max((levels, *layout.categories))))
    components = int(np.clip(0.38 * min(each_class, 4 * layout.columns**2) ** (2 / 3), 1, min(room, 400)))
    rows = min(5120, _MOST_BATCH_CELLS // layout.columns) if layout.pixels else 5120
    settings = MixtureSettings(
        components=components,
        restarts=int(np.clip(min(room, 600 // len(problem.classes)) // components, 1, 4)),
        steps=round(problem.scaled(20, 60)),
        batch=int(np.clip(np.bincount(problem.train.y).max(), 32, max(32, rows // len(problem.classes)))),
        temper=round(min(2.4 / layout.columns**0.5, 1.0), 3),
        prior=problem.scaled(1, 3),
        levels=levels,
        coarse_levels=3 if layout.pixels else 5,
        blur=0.0 if layout.pixels else 0.25 if len(problem.train.y) < 2000 else 0.05,
    )
    if not problem.has_large_images:
        return settings
    return dataclasses.replace(
        settings,
        components=min(components, max(1, _MOST_IMAGE_COMPONENTS // len(problem.classes))),
        steps=round(problem.scaled(20, 40)),
        temper=round(problem.scaled(2.4, 3.1) / layout.columns**0.5, 3),
        prior=problem.scaled(1, 2),
        steady_share=0.02,
        augmented=True,
        redundancy=2.0 * (problem.patch == 1),
    )


def default_augment(problem: Problem) -> Augment:
    """A patch still shows much the same after a larger shift."""
    if not problem.has_large_images:
        return Augment(0.0)
    return Augment(0.5) if problem.patch == 1 else Augment(0.9, shift=0.4 * problem.patch)


def levels_for(problem: Problem, settings: MixtureSettings) -> Levels:
    if problem.layout.pixels:
        return pixel_levels(problem.layout.columns, settings.levels, settings.coarse_levels)
    return table_levels(
        *problem.train, problem.layout.categories, settings.levels, settings.coarse_levels, settings.blur
    )


@own_config
def fit_teacher(
    problem: Problem, driver: Driver, settings: MixtureSettings | None = None, augment: Augment | None = None
) -> Agent:
    """Fits a mixture, and returns the agent that is greedy on it.

    Its `surrogate` gives exact class probabilities, expected gains, imputations and likelihoods for any set of
    features. With no target, its policy buys the most uncertain feature.
    """
    settings = settings or default_mixture(problem)
    warp = problem.warp(augment if settings.augmented else None)
    with driver.timed("mixture"):
        mixture = fit_mixture(
            *problem.train, settings, driver, levels_for(problem, settings), len(problem.classes), problem.groups, warp
        )
    if problem.reconstructs:
        return problem.agent(Reconstructor(None, mixture), teaching_policy(problem, 0.0))
    if not settings.redundancy:
        return problem.agent(mixture, Greedy())
    return problem.agent(mixture, Decorrelated(Greedy(), jnp.asarray(settings.redundancy * feature_overlaps(problem))))


def teaching_policy(problem: Problem, beta: float) -> Policy:
    """The greedy policy, which with `beta` also buys what would show the mixture to be wrong."""
    if not problem.reconstructs:
        return EntropyPenalised(jnp.float32(beta))
    overlap, variance = overlaps(problem)
    return MostUncertain(jnp.asarray(_REDUNDANCY * overlap, jnp.float32), jnp.asarray(beta * variance, jnp.float32))


def feature_overlaps(problem: Problem) -> np.ndarray:
    """`(columns, features)`, a column's largest squared correlation with one of a feature's."""
    columns = np.asarray(problem.prices.columns)
    return np.where(columns >= 0, overlaps(problem)[0][:, columns], 0.0).max(-1).astype(np.float32)


def overlaps(problem: Problem) -> tuple[np.ndarray, np.ndarray]:
    """The columns' squared correlations, and their variances."""
    rows = np.ma.masked_invalid(problem.sample)
    covariance = np.atleast_2d(np.cov((rows - rows.mean(0)).filled(0.0).T))
    variance = np.diag(covariance) + 1e-3
    return covariance**2 / np.outer(variance, variance), variance
