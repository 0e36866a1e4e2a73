"""Active feature acquisition in JAX. The names in `__all__` are the whole public surface."""

from rafa_jax._src.core.distributions import Grouped, Ranked
from rafa_jax._src.core.episode import Agent, Trajectory, rollout
from rafa_jax._src.core.hedging import LabelTree, fit_hedge, hedge, label_tree
from rafa_jax._src.core.policy import Policy, View
from rafa_jax._src.core.prices import Prices, make_prices
from rafa_jax._src.core.surrogate import Surrogate
from rafa_jax._src.core.types import Cells, Evidence, Observation, StopReason
from rafa_jax._src.detector.msma import score_matching_loss, score_norms
from rafa_jax._src.fit import fit
from rafa_jax._src.model.case import Case
from rafa_jax._src.model.model import Model, Result, load
from rafa_jax._src.policies.greedy import Greedy
from rafa_jax._src.support.errors import InputError
from rafa_jax._src.surrogates.flow import Flow
from rafa_jax._src.training.ppo import gae, ppo_loss
from rafa_jax._src.training.ridge import solve_ridge

__all__ = [
    "Agent",
    "Case",
    "Cells",
    "Evidence",
    "Flow",
    "Greedy",
    "Grouped",
    "InputError",
    "LabelTree",
    "Model",
    "Observation",
    "Policy",
    "Prices",
    "Ranked",
    "Result",
    "StopReason",
    "Surrogate",
    "Trajectory",
    "View",
    "fit",
    "fit_hedge",
    "gae",
    "hedge",
    "label_tree",
    "load",
    "make_prices",
    "ppo_loss",
    "rollout",
    "score_matching_loss",
    "score_norms",
    "solve_ridge",
]
