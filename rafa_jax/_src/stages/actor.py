"""The learned policy before PPO: its groups of features, and its warm start from the greedy teacher."""

import dataclasses

import numpy as np
import scipy.stats

from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.policy import Policy
from rafa_jax._src.driver.descent import Schedule
from rafa_jax._src.driver.driver import Driver
from rafa_jax._src.policies.actor import Actor, SideInformation
from rafa_jax._src.policies.grouping import group_by_score, mutual_information
from rafa_jax._src.policies.residual import ResidualActor
from rafa_jax._src.stages.problem import Problem
from rafa_jax._src.stages.teacher import overlaps
from rafa_jax._src.support.errors import InputError
from rafa_jax._src.support.settings import Count, Settings, Weight
from rafa_jax._src.surrogates.settings import Dtype
from rafa_jax._src.training.distillation import DistillationSettings

_GROUPING_ROWS = 1024


@dataclasses.dataclass(frozen=True)
class ActorSettings(Settings):
    """The network that chooses.

    Attributes:
      widths: Of its hidden layers.
      groups: It picks one of this many groups of features, and then a feature in it (eq. 6).
      side_information: What it reads besides the values bought.
      group_scores: One number for each feature, by which they are ranked and cut into groups. By default, the
        information that each gives about the class (eq. 5), or with no target its own entropy.
      convolutional: Whether it is, as in the paper.
      greys: Whether it is told how grey each pixel is, which marks an edge.
      dtype: Of the hidden layers' products.
      plays: If false, the model is greedy on its surrogate, and the actor only makes the episodes that train that.
    """

    widths: tuple[Count, ...] = (256, 256)
    groups: Count = 28
    side_information: SideInformation = SideInformation(posterior=True)
    group_scores: tuple[float, ...] = ()
    convolutional: bool = False
    greys: bool = False
    dtype: Dtype = "float32"
    plays: bool = True

    def check(self) -> None:
        if not self.widths:
            raise InputError("A network needs at least one width.")


@dataclasses.dataclass(frozen=True)
class WarmStartSettings(DistillationSettings):
    """Before PPO, the actor imitates the greedy teacher.

    Attributes:
      enabled: If false, PPO starts from scratch, and the surrogate learns from random purchases.
      residual: If true, the actor imitates nothing. Its scores are added to the teacher's, so it starts as the greedy
        policy, and is as slow. With an error cost this is ignored, since the actor has to learn when to stop.
      priming: The last part, in which the teacher of `Robust` also weighs the detector's reward.
      sharpening: Multiplies the learnt logits, whose samples would be too far from their mode to train on.
    """

    enabled: bool = True
    residual: bool = False
    priming: Schedule = Schedule(1000, 64, 2e-3)
    sharpening: Weight = 3.0


@dataclasses.dataclass(frozen=True)
class SecondRoundSettings(Settings):
    """The product of the MLP and the mixture teaches a new actor, which starts from the MLP's hidden layers.

    Attributes:
      distillation: Of the new actor. With no steps, there is no second round.
      classifier: Of the MLP, which then trains on with that actor's purchases.
    """

    distillation: Schedule = Schedule(0)
    classifier: Schedule = Schedule(0)


def default_actor(problem: Problem) -> ActorSettings:
    stops = problem.error_cost is not None
    side_information = SideInformation(
        posterior=not problem.reconstructs, imputations=problem.reconstructs, account=not problem.prices.uniform
    )
    groups = 1 if stops else round(problem.prices.features**0.5)
    return ActorSettings((round(problem.scaled(96, 256)),) * 2, groups, side_information)


def default_warm_start(problem: Problem, residual: bool) -> WarmStartSettings:
    return WarmStartSettings(
        Schedule(round(problem.scaled(600, 4000)), 64, problem.scaled(5e-3, 3e-3)),
        states=round(problem.scaled(4, 6)),
        priming=Schedule(round(problem.scaled(300, 1000)), 64, problem.scaled(4e-3, 2e-3)),
        residual=residual,
    )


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
        scores = np.array(
            driver.cached("information", lambda: mutual_information(driver.devices, teacher, x, y).tolist())
        )
    return group_by_score(scores, settings.groups)


def untrained_actor(
    problem: Problem, driver: Driver, name: str, settings: ActorSettings, members: np.ndarray, imitates: bool
) -> Actor:
    """It has no side information yet, which would put the surrogate into every step of every episode."""
    return Actor.init(
        driver.key(name),
        problem.layout,
        members,
        len(problem.classes),
        widths=settings.widths,
        side_information=SideInformation(),
        adds_best=imitates,
        stops=problem.error_cost is not None,
        dtype=settings.dtype,
        greys=settings.greys,
        image=problem.image_shape if settings.convolutional else None,
    )


def residual_actor(
    problem: Problem, driver: Driver, settings: ActorSettings, members: np.ndarray, teacher: Policy
) -> ResidualActor:
    actor = untrained_actor(problem, driver, "actor", settings, members, imitates=True)
    columns = np.asarray(problem.prices.columns)
    by_feature = np.where(columns >= 0, overlaps(problem)[0][:, columns], 0.0).max(-1).astype(np.float32)
    return ResidualActor.of(actor.with_side_information(settings.side_information), teacher, by_feature)
