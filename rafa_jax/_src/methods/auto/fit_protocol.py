"""The protocol that the best model teaches, chosen to meet any recall floor at the least cost."""

from collections.abc import Callable

import numpy as np
import scipy

from rafa_jax._src.core.episode import Agent
from rafa_jax._src.data.tables.schema import TableSchema
from rafa_jax._src.model.calibration.promises import RecallFloor, surcharged
from rafa_jax._src.parts.protocol.fit import Drafter, taught_rows
from rafa_jax._src.parts.protocol.model import FollowProtocol
from rafa_jax._src.parts.protocol.search import Node
from rafa_jax._src.train.driver import Driver
from rafa_jax._src.train.problem import Problem

MOST_PATHS = 12
_STAKES = (1, 2, 4, 8, 24, 100)
_QUANTILES = np.linspace(0.1, 0.9, 5)
_WITNESSES = 500


def hindrance(problem: Problem) -> str | None:
    """Why the problem can have no protocol, and what to do about that."""
    schema = problem.schema
    if problem.ordered:
        return "A protocol answers with a class, and the target is a number; cut it into a few classes, or use auto."
    if problem.reconstructs:
        return "A protocol answers with a class; give a target."
    if not isinstance(schema, TableSchema) or schema.vectors or schema.mappings:
        return "A protocol needs a table with one number or category in each cell; give such a table, or use auto."
    return None


def fit_protocol(
    problem: Problem, driver: Driver, teach: Callable[[np.ndarray], np.ndarray], teacher: Agent, paths: int
) -> FollowProtocol:
    """`teach` gives the `teacher`'s probabilities for some rows of `problem.table`."""
    log_prior = problem.in_use(teacher).log_prior
    drafter = Drafter(problem, teach(taught_rows(problem)), np.asarray(log_prior, float))
    rng = driver.rng("protocol")
    floor = problem.promise
    if not isinstance(floor, RecallFloor):
        return drafter.policy(drafter.draft(rng, paths))
    assert problem.reserved is not None
    rows = floor.rows(problem.reserved)
    # Calibration will keep so many hits of so many new rows. The recall at which that happens has a beta distribution.
    recalls = {
        k: scipy.stats.beta.ppf(_QUANTILES, hits, rows[k] - hits + 1)
        for k, hits in floor.hits_needed(problem.reserved).items()
        if hits
    }
    floored = np.array(floor.floors) > 0
    drafts = [drafter.draft(rng, paths, np.where(floored, stakes, 1), effort=0.4) for stakes in _STAKES]
    return drafter.policy(min(drafts, key=lambda root: _cost_at(drafter, root, recalls)))


def _cost_at(drafter: Drafter, root: Node, recalls: dict[int, np.ndarray]) -> tuple[int, float]:
    """How often the `recalls` cannot be met, and the bill plus errors once the paths answer so as to meet them."""
    mass, probs, bills = drafter.ends(root)
    evenly = (np.arange(_WITNESSES) + 0.5) / _WITNESSES
    ends = np.array([np.searchsorted(np.cumsum(mass[:, k]), evenly * mass[:, k].sum()) for k in recalls], int).ravel()
    y = np.repeat(list(recalls), _WITNESSES)
    missed, total = 0, 0.0
    for i in range(len(_QUANTILES)):
        hits = {k: int(np.ceil(each[i] * _WITNESSES)) for k, each in recalls.items()}
        decision, met = surcharged(drafter.costs, probs[ends], y, hits)
        missed += not met
        total += mass.sum(1) @ bills + (mass * drafter.costs.T[(probs @ decision).argmin(1)]).sum()
    return missed, total
