"""A slow teacher compiled into a fast policy, with a network that is trained to predict from its purchases."""

import dataclasses
from typing import Self

from rafa_jax._src.core.episode import Agent
from rafa_jax._src.detector.assembly import default_detector, default_discriminator
from rafa_jax._src.detector.background import default_stranger_prior, fit_background, wary
from rafa_jax._src.methods.base import Method, Trained
from rafa_jax._src.methods.mixture_based import MixtureMethod
from rafa_jax._src.parts.compilation.compiler import (
    CompilationSettings,
    Compiler,
    default_compilation,
    default_draft,
    has_many_pixels,
)
from rafa_jax._src.parts.mixture.teacher import default_augment, default_mixture
from rafa_jax._src.parts.mlp.fit import MlpSettings
from rafa_jax._src.parts.predictor import Draft, default_mlp, long_mlp
from rafa_jax._src.parts.stack.guided import Guided
from rafa_jax._src.support.settings import FROM_DATA, Share
from rafa_jax._src.train.descent import Schedule
from rafa_jax._src.train.driver import Driver
from rafa_jax._src.train.problem import Problem

_SHORTLIST = 8


@dataclasses.dataclass(frozen=True)
class Compiled(MixtureMethod):
    """Turns a teacher's purchases into a decision tree and a small network, which are many times as fast.

    Attributes:
      teacher: Any method, whose policy is compiled. By default it is the greedy policy on the mixture.
      compilation: The tree and the network.
      draft: With the default teacher and the MLP, a first, smaller compilation. An MLP learns from its purchases, and
        then helps the mixture to teach. With no steps there is none.
      draft_classifier: The training of that MLP, from which the final one goes on.
      stranger_prior: The share of cases that the default teacher expects to be unfamiliar. The higher it is, the more
        purchases go to exposing those, and the fewer to the answer.
    """

    teacher: Method | None = None
    compilation: CompilationSettings = FROM_DATA
    draft: CompilationSettings = FROM_DATA
    draft_classifier: Schedule = FROM_DATA
    stranger_prior: Share = FROM_DATA

    def defaults(self, problem: Problem) -> dict[str, object]:
        defaults = super().defaults(problem)
        mlp = self._default_classifier(problem)
        detector = default_detector(problem)
        if has_many_pixels(problem):
            detector = dataclasses.replace(detector, discriminator=default_discriminator(problem))
            # The teacher is asked only in training, so it can afford to be an ensemble.
            defaults["mixture"] = default_mixture(problem).updated({"restarts": 3})
            # The tree and two networks all learn from the same images, and so overfit sooner than one model does.
            defaults["augment"] = default_augment(problem).updated({"share": 0.7})
        return defaults | {
            "compilation": default_compilation(problem),
            "draft": default_draft(problem),
            "draft_classifier": mlp.schedule.updated({"steps": mlp.schedule.steps // 3}),
            "stranger_prior": default_stranger_prior(problem, 0.02),
            "detector": detector,
        }

    def _default_classifier(self, problem: Problem) -> MlpSettings:
        if has_many_pixels(problem):
            return dataclasses.replace(long_mlp(problem, 15_000), product=False)
        return dataclasses.replace(default_mlp(problem), shortlist=None)

    def sized_for(self, problem: Problem) -> Self:
        sized = super().sized_for(problem)
        return dataclasses.replace(sized, teacher=sized.teacher and sized.teacher.sized_for(problem))

    def train(self, problem: Problem, driver: Driver) -> Trained:
        greedy = self._teacher(problem, driver)
        stage = self._stage(problem, driver)
        mlp = self.surrogate if isinstance(self.surrogate, MlpSettings) else None
        compiler = Compiler.beside(stage)
        background = draft = None
        if (teacher := self._own_teacher(problem, driver)) is None:
            with driver.timed("detector"):
                background = fit_background(problem, driver) if self.stranger_prior else None
            teacher = greedy.replace(policy=wary(greedy.policy, background, self.stranger_prior))
            if mlp and self.draft.schedule:
                with driver.timed("draft"):
                    explorer = greedy.replace(policy=compiler.compile(driver, "draft", self.draft, teacher))
                    first = dataclasses.replace(stage, settings=mlp.updated({"schedule": self.draft_classifier}))
                    draft = Draft(first.classifier([explorer]), "final_classifier", mlp.schedule)
                    shortlist = None if self.mixture.redundancy else _SHORTLIST  # Either keeps it from repeats.
                    teacher = teacher.replace(surrogate=stage.product(draft.classifier, teacher, shortlist))
        with driver.timed("compilation"):
            encoder = draft.classifier.params if draft else None
            policy = compiler.compile(driver, "compiled", self.compilation, teacher, encoder)
        agent = greedy.replace(policy=policy)
        surrogate = stage.fit([agent], draft=draft)
        if isinstance(surrogate, Guided) and self.detector.ratio_weight:
            surrogate = surrogate.predictor  # A compiled policy asks for no gains, so the mixture would only take room.
        info = {"nodes": len(policy.tree.features) - 1}
        return Trained(agent.replace(surrogate=surrogate), info=info, background=background)

    def _own_teacher(self, problem: Problem, driver: Driver) -> Agent | None:
        if self.teacher is None:
            return None
        trained = self.teacher.train(problem, driver.scoped("teacher"))
        return trained.agent if isinstance(trained, Trained) else trained
