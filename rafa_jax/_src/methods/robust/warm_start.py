"""Not in the paper: how each actor begins before PPO. Each way is a function from a `Tutor` to a `Start`."""

import dataclasses
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.policy import Policy
from rafa_jax._src.detector.background import Background, wary
from rafa_jax._src.methods.robust.residual import ResidualActor
from rafa_jax._src.methods.robust.settings import ActorSettings, SecondRoundSettings, WarmStartSettings
from rafa_jax._src.parts.compilation.compiler import Compiler
from rafa_jax._src.parts.mixture.teacher import feature_overlaps, teaching_policy
from rafa_jax._src.parts.policies.greedy import Greedy, with_core
from rafa_jax._src.parts.policies.orders import RandomOrder
from rafa_jax._src.parts.ppo.actor import Actor, SideInformation
from rafa_jax._src.parts.ppo.distillation import distil
from rafa_jax._src.parts.predictor import Draft, SurrogateStage
from rafa_jax._src.train.descent import Schedule


class Aim(NamedTuple):
    """What one actor is trained for. The fields are as in `Robust`."""

    beta: float = 0.0
    teacher_beta: float = 0.0
    stranger_prior: float = 0.0


class Start(NamedTuple):
    """An actor for each aim, the agents whose purchases train the surrogate, and any `draft` of that.

    If the explorers only stand in for the actor, the `player` buys as it will.
    """

    actors: dict[str, Actor]
    explorers: list[Agent]
    draft: Draft | None = None
    player: Agent | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Tutor:
    """The greedy `teacher`, and what it takes to make actors from it. The first of the `aims` is the model's own."""

    stage: SurrogateStage
    teacher: Agent
    background: Background | None
    groups: np.ndarray
    actor: ActorSettings
    settings: WarmStartSettings
    aims: Mapping[str, Aim]

    @property
    def own_aim(self) -> Aim:
        return next(iter(self.aims.values()))

    def greedy(self, aim: Aim, policy: Policy | None = None) -> Policy:
        return wary(with_core(self.teacher.policy, lambda own: policy or own), self.background, aim.stranger_prior)

    def untrained(self, name: str = "actor", adds_best: bool = True) -> Actor:
        """It has no side information yet, which would put the surrogate into every step of every episode."""
        problem = self.stage.problem
        return Actor.init(
            self.stage.driver.key(name),
            problem.layout,
            self.groups,
            len(problem.classes),
            widths=self.actor.widths,
            side_information=SideInformation(),
            adds_best=adds_best,
            stops=problem.error_cost is not None,
            dtype=self.actor.dtype,
            greys=self.actor.greys,
            shared_slots=self.actor.shared_slots,
            image=problem.image_shape if self.actor.convolutional else None,
        )

    def distilled(self, name: str, schedule: Schedule | None, actor: Actor, teacher: Agent) -> Actor:
        if not schedule:
            return actor
        stage = self.stage
        settings = dataclasses.replace(self.settings, schedule=schedule)
        episodes = stage.problem.episodes(self.teacher.replace(policy=actor), stage.augment)
        with stage.driver.timed("distillation"):
            return distil(stage.driver, name, settings, actor, episodes, teacher, stage.problem.train)


def from_scratch(tutor: Tutor) -> Start:
    """As in the paper: random weights, and a surrogate that learns from random purchases."""
    explorers = [tutor.teacher.replace(policy=RandomOrder())] * len(tutor.aims)
    return Start(dict.fromkeys(tutor.aims, tutor.untrained(adds_best=False)), explorers)


def as_teacher(tutor: Tutor) -> Start:
    """Each actor adds its scores, which start at 0, to those of its teacher."""
    overlap = feature_overlaps(tutor.stage.problem)
    actor = tutor.untrained().with_side_information(tutor.actor.side_information)
    actors: dict[str, Actor] = {
        name: ResidualActor.of(actor, tutor.greedy(aim), overlap) for name, aim in tutor.aims.items()
    }
    teacher = tutor.teacher.replace(policy=tutor.greedy(tutor.own_aim))
    if tutor.settings.draft is None:
        return Start(actors, [teacher])
    with tutor.stage.driver.timed("draft"):
        quick = Compiler.beside(tutor.stage).compile(tutor.stage.driver, "draft", tutor.settings.draft, teacher)
    return Start(actors, [teacher.replace(policy=quick)], player=teacher)


def by_imitation(tutor: Tutor) -> Start:
    """The actors share a first distillation, and each has a second from a teacher that weighs its own reward."""
    settings = tutor.settings

    def teacher(aim: Aim) -> Agent:
        return tutor.teacher.replace(policy=tutor.greedy(aim, teaching_policy(tutor.stage.problem, aim.teacher_beta)))

    shared = tutor.distilled("distillation", settings.schedule, tutor.untrained(), teacher(Aim()))
    actors = {
        name: tutor.distilled(f"priming_{name}", settings.priming, shared, teacher(aim)).sharpened(settings.sharpening)
        for name, aim in tutor.aims.items()
    }
    return Start(actors, [tutor.teacher.replace(policy=actor) for actor in actors.values()])


def in_two_rounds(tutor: Tutor, second: SecondRoundSettings | None) -> Start:
    """An MLP learns from a first imitation. With the mixture it teaches a new actor, which starts from its layers."""
    assert second is not None
    explorers = by_imitation(tutor).explorers
    with tutor.stage.driver.timed("surrogate"):
        mlp = tutor.stage.classifier(explorers)
        product = tutor.stage.product(mlp, explorers[0])
    teacher = tutor.teacher.replace(surrogate=product, policy=tutor.greedy(tutor.own_aim, Greedy()))
    actor = tutor.untrained("second actor").with_layers_of(mlp.params)
    actor = tutor.distilled("second_distillation", second.distillation, actor, teacher)
    actor = actor.sharpened(tutor.settings.sharpening)
    draft = Draft(mlp, "second_classifier", second.classifier)
    return Start(dict.fromkeys(tutor.aims, actor), [tutor.teacher.replace(policy=actor)], draft)
