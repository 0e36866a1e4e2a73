"""Groups of features for the two-stage action head."""

import jax
import numpy as np
import scipy.stats

from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.precision import full_precision
from rafa_jax._src.core.types import Array, Cells, as_values
from rafa_jax._src.methods.robust.settings import ActorSettings
from rafa_jax._src.train.driver import Driver
from rafa_jax._src.train.problem import Problem

_GROUPING_ROWS = 1024


@jax.jit
@full_precision
def mutual_information(agent: Agent, x: Array, y: Array) -> Array:
    """Eq. 5, `I(x_i; y) = E[log p(y | x_i) - log p(y)]`, by the agent's surrogate.

    From encoded rows `x` `(rows, columns)` and their class indices `y` `(rows,)`, to nats `(features,)`.

    >>> information = rafa.mutual_information(model.agent, model.encode(x), y)
    >>> rafa.group_by_score(information, groups=2).tolist()  # The petals tell more than the sepals.
    [[2, 3], [0, 1]]
    """

    def log_ratio(row: Array, label: Array, columns: Array) -> Array:
        belief, evidence = agent.surrogate.absorb(Cells.of(row, columns), agent.prices.column_count)
        return agent.surrogate.log_probs(belief, evidence)[label] - agent.log_prior[label]

    of_rows = jax.vmap(log_ratio, (0, 0, None))
    return jax.lax.map(lambda columns: of_rows(as_values(x), y, columns).mean(), agent.prices.columns)


def group_by_score(scores: Array | np.ndarray, groups: int) -> np.ndarray:
    """Cuts `d` features, the highest of `scores` `(d,)` first, into `groups` of `⌈d / groups⌉` slots, for eq. 6.

    The result is `(groups, slots)` feature indices, padded with -1.

    >>> rafa.group_by_score(np.array([0.1, 0.9, 0.5]), groups=2).tolist()
    [[1, 2], [0, -1]]
    """
    slots = -(-len(scores) // groups)
    ranked = np.argsort(-np.asarray(scores), kind="stable")
    members = np.full((-(-len(scores) // slots), slots), -1, np.int32)
    for i, row in enumerate(members):
        group = np.sort(ranked[i * slots : (i + 1) * slots])  # Ascending, so that a tie goes to the lowest index.
        row[: len(group)] = group
    return members


def feature_groups(
    problem: Problem, driver: Driver, settings: ActorSettings, teacher: Agent, levels: int
) -> np.ndarray:
    """`(groups, slots)` feature indices. With no target, a feature's entropy is that of `levels` equal bins."""
    columns = np.asarray(problem.prices.columns)
    scores = np.array(settings.group_scores or [0] * len(columns))
    if not settings.group_scores and settings.groups > 1 and problem.reconstructs:
        span = (0, 1) if problem.layout.pixels else None
        counts = [np.histogram(column[np.isfinite(column)], levels, span)[0] for column in problem.sample.T]
        scores = np.where(columns >= 0, scipy.stats.entropy(counts, axis=1)[columns], 0).sum(1)
    elif not settings.group_scores and settings.groups > 1:
        x, y = (rows[:_GROUPING_ROWS] for rows in problem.validation)
        with driver.timed("grouping"):
            scores = np.array(driver.cached("information", lambda: mutual_information(teacher, x, y).tolist()))
    return group_by_score(scores, settings.groups)
