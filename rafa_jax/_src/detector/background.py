"""The background that strangers are taken to come from, and the policy that buys what would expose them."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import scipy

from rafa_jax._src.core.policy import Policy
from rafa_jax._src.core.types import Array
from rafa_jax._src.detector.ratio import DensityRatio
from rafa_jax._src.detector.spoiling import spoilt_images, spoilt_table
from rafa_jax._src.detector.wary import WaryGreedy
from rafa_jax._src.parts.mixture.fit import fit_mixture
from rafa_jax._src.parts.mixture.teacher import default_mixture, levels_for
from rafa_jax._src.parts.policies.greedy import with_core
from rafa_jax._src.train.driver import Driver, cached_partial
from rafa_jax._src.train.problem import Problem

_MOST_SPOILT_ROWS = 40_000
_LEAST_SPOILT_IMAGES = 8000
_MOST_COMPONENTS = 1200
_MOST_STEPS = 30


@dataclasses.dataclass(frozen=True)
class Background:
    """The detector's `ratio`, and its mixtures' emissions on `coarse` levels, from which a policy forecasts."""

    ratio: DensityRatio
    coarse: Array


def default_stranger_prior(problem: Problem, most: float = 0.003) -> float:
    """Among many pixels, some are always worth little to the answer. A few tests or patches leave none to spare."""
    spares = problem.layout.pixels and problem.patch == 1 and problem.error_cost is None
    return problem.scaled(0.003, most) if spares else 0.0


def wary(policy: Policy, background: Background | None, stranger_prior: float) -> Policy:
    """A greedy `policy` that also values what would tell a stranger from a usual case."""
    if background is None or not stranger_prior:
        return policy
    log_odds = jnp.float32(scipy.special.logit(min(stranger_prior, 0.999)))
    return with_core(policy, lambda core: WaryGreedy(core, background.ratio, background.coarse, log_odds))


def spoilt_copies(
    problem: Problem, driver: Driver, rng: np.random.Generator, x: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """So many spoilt images, and the rows of `x` that they were made from."""
    rows, others = rng.integers(len(x), size=(2, count))
    spoil = cached_partial(spoilt_images, problem.image_shape)
    seed = np.uint32(rng.integers(2**31))
    return driver.devices.map_rows(spoil, seed, (x[rows], x[others], np.arange(count))), rows


def fit_background(problem: Problem, driver: Driver, seen: np.ndarray | slice = slice(None)) -> Background:
    """Fits one mixture, to which the spoilt rows are further classes, on the training rows `seen`."""
    x, y = (part[seen] for part in problem.train)
    groups = np.arange(len(y)) if problem.groups is None else problem.groups[seen]
    classes = len(problem.classes)
    rng = driver.rng("spoiling")
    strata = (classes + 1) // 2 if problem.layout.pixels else 1
    if problem.layout.pixels:
        spoilt, rows = spoilt_copies(problem, driver, rng, x, min(max(len(y), _LEAST_SPOILT_IMAGES), _MOST_SPOILT_ROWS))
    else:
        rows = np.arange(min(len(y), _MOST_SPOILT_ROWS))
        spoilt = spoilt_table(rng, problem.layout, x[rows])
    settings = default_mixture(problem)
    room = max(1, _MOST_COMPONENTS // (classes + strata))
    components = min(settings.components, room)
    settings = dataclasses.replace(
        settings,
        components=components,
        restarts=max(1, min(settings.restarts, room // components)),
        steps=min(settings.steps, _MOST_STEPS),
        batch=min(settings.batch, 2048),
        steady_share=0.0,
    )
    mixture = fit_mixture(
        np.concatenate([x, spoilt]),
        np.concatenate([y, classes + y[rows] * strata // classes]),
        settings,
        driver.scoped(names={"mixture": "background", "mixture seeds": "background seeds"}),
        levels_for(problem, settings),
        classes + strata,
        groups=np.append(groups, groups[rows] if problem.layout.pixels else rows),
    )
    return Background(DensityRatio.of(mixture, classes), mixture.coarse)
