"""Active feature acquisition in JAX. The names in `__all__`, here and in its four modules, are the public surface."""

from rafa_jax import datasets, methods, report, training
from rafa_jax._src.core.distributions import Grouped, Ranked
from rafa_jax._src.core.environment import Environment, TimeStep
from rafa_jax._src.core.episode import Agent, Trajectory, rollout
from rafa_jax._src.core.hedging import LabelTree, fit_hedge, hedge, label_tree
from rafa_jax._src.core.policy import Policy, View
from rafa_jax._src.core.prices import Prices, make_prices
from rafa_jax._src.core.surrogate import Surrogate
from rafa_jax._src.core.types import STOP, Cells, Evidence, Observation, StopReason
from rafa_jax._src.detector.msma import ScoreModel, score_matching_loss, score_norms
from rafa_jax._src.evaluation.evaluate import Evaluation, evaluate
from rafa_jax._src.fit import fit
from rafa_jax._src.methods.base import Method
from rafa_jax._src.model.case import Case
from rafa_jax._src.model.model import Model, Result, load
from rafa_jax._src.policies.baselines import FixedOrder, RandomOrder
from rafa_jax._src.policies.greedy import Greedy
from rafa_jax._src.support.errors import InputError, TrainingError
from rafa_jax._src.surrogates.flow import Flow
from rafa_jax._src.training.ppo import gae, ppo_loss
from rafa_jax._src.training.ridge import solve_ridge

__all__ = [
    "Agent",
    "Case",
    "Cells",
    "Environment",
    "Evaluation",
    "Evidence",
    "FixedOrder",
    "Flow",
    "Greedy",
    "Grouped",
    "InputError",
    "LabelTree",
    "Method",
    "Model",
    "Observation",
    "Policy",
    "Prices",
    "RandomOrder",
    "Ranked",
    "Result",
    "STOP",
    "ScoreModel",
    "StopReason",
    "Surrogate",
    "TimeStep",
    "TrainingError",
    "Trajectory",
    "View",
    "datasets",
    "evaluate",
    "fit",
    "fit_hedge",
    "gae",
    "hedge",
    "label_tree",
    "load",
    "make_prices",
    "methods",
    "ppo_loss",
    "report",
    "rollout",
    "score_matching_loss",
    "score_norms",
    "solve_ridge",
    "training",
]
