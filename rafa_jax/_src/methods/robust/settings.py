"""The settings of the actor and of its warm start, and their defaults."""

import dataclasses

from rafa_jax._src.parts.compilation.compiler import CompilationSettings, default_draft, has_many_pixels
from rafa_jax._src.parts.ppo.actor import SideInformation
from rafa_jax._src.parts.ppo.distillation import DistillationSettings
from rafa_jax._src.parts.settings import Dtype
from rafa_jax._src.support.errors import InputError
from rafa_jax._src.support.settings import Count, Settings, Weight, added
from rafa_jax._src.train.descent import Schedule
from rafa_jax._src.train.problem import Problem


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
      shared_slots: Whether the slots' logits share their weights across groups, and are told the group, as in the
        authors' code. It is for a dense actor that trains from scratch; any other has a logit for each feature.
    """

    widths: tuple[Count, ...] = (256, 256)
    groups: Count = 28
    side_information: SideInformation = SideInformation(posterior=True)
    group_scores: tuple[float, ...] = ()
    convolutional: bool = False
    greys: bool = False
    dtype: Dtype = "float32"
    plays: bool = True
    shared_slots: bool = added(False)

    _for_images = ("convolutional",)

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
      draft: Beside a residual actor, the teacher is compiled so, and the surrogate learns from that quick policy's
        purchases. With None, it learns from the teacher's own.
    """

    enabled: bool = True
    residual: bool = False
    priming: Schedule | None = Schedule(1000, 64, 2e-3)
    sharpening: Weight = 3.0
    draft: CompilationSettings | None = added(None)


@dataclasses.dataclass(frozen=True)
class SecondRoundSettings(Settings):
    """The product of the MLP and the mixture teaches a new actor, which starts from the MLP's hidden layers.

    Attributes:
      distillation: Of the new actor. With None, there is no second round.
      classifier: Of the MLP, which then trains on with that actor's purchases.
    """

    distillation: Schedule | None = None
    classifier: Schedule | None = None


def default_actor(problem: Problem, residual: bool) -> ActorSettings:
    stops = problem.error_cost is not None
    side_information = SideInformation(
        posterior=not problem.reconstructs,
        imputations=problem.reconstructs and not residual,
        account=not problem.prices.uniform,
    )
    groups = 1 if stops else round(problem.prices.features**0.5)
    return ActorSettings((round(64 if residual else problem.scaled(96, 256)),) * 2, groups, side_information)


def default_warm_start(problem: Problem, residual: bool) -> WarmStartSettings:
    return WarmStartSettings(
        Schedule(round(problem.scaled(600, 4000)), 64, problem.scaled(5e-3, 3e-3)),
        states=round(problem.scaled(4, 6)),
        priming=Schedule(round(problem.scaled(300, 1000)), 64, problem.scaled(4e-3, 2e-3)),
        residual=residual,
        draft=default_draft(problem) if has_many_pixels(problem) else None,
    )
