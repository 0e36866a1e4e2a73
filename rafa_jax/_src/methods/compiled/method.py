"""A slow teacher compiled into a fast policy, with a network that is trained to predict from its purchases."""

import dataclasses
from typing import Self

from rafa_jax._src.core.episode import Agent
from rafa_jax._src.detector.background import default_stranger_prior, fit_background, wary
from rafa_jax._src.methods.base import Method, Trained
from rafa_jax._src.methods.compiled.compiler import CompilationSettings, Compiler
from rafa_jax._src.methods.compiled.imitation import ImitationSettings
from rafa_jax._src.methods.compiled.tree_growth import TreeSettings
from rafa_jax._src.methods.mixture_based import MixtureMethod
from rafa_jax._src.parts.mixture.teacher import levels_for
from rafa_jax._src.parts.mlp.fit import MlpSettings
from rafa_jax._src.parts.predictor import Draft, default_mlp
from rafa_jax._src.parts.stack.guided import Guided
from rafa_jax._src.support.settings import FROM_DATA, Share
from rafa_jax._src.train.descent import Schedule
from rafa_jax._src.train.driver import Driver
from rafa_jax._src.train.problem import Problem

_SHORTLIST = 8
_MANY_FEATURES = 256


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
        wide = problem.layout.pixels and problem.prices.features > _MANY_FEATURES
        compilation = CompilationSettings(
            TreeSettings(2000, least_rows=30, fine_rows=1),
            Schedule(round(problem.scaled(800, 2000)), 64, 5e-3),
            ImitationSettings(one_in=1, states=4, early_bias=1.0),
        )
        if wide:
            nodes = round(problem.scaled(2000, 40_000))
            compilation = CompilationSettings(
                TreeSettings(nodes, depth=13, rows=8 * nodes, least_rows=20, fine_rows=nodes // 20),
                dataclasses.replace(compilation.schedule, batch=96),
                widths=(192, 192),
                candidates=problem.prices.features // 2,
                lead=6,
                stride=2,
            )
        mlp = dataclasses.replace(default_mlp(problem), product=not wide, shortlist=None)
        draft = compilation.updated({"tree.nodes": compilation.tree.nodes // 5, "schedule.steps": 400})
        return super().defaults(problem) | {
            **({} if problem.reconstructs else {"surrogate": mlp}),
            "compilation": compilation,
            "draft": draft,
            "draft_classifier": mlp.schedule.updated({"steps": mlp.schedule.steps // 2}),
            "stranger_prior": default_stranger_prior(problem),
        }

    def sized_for(self, problem: Problem) -> Self:
        sized = super().sized_for(problem)
        return dataclasses.replace(sized, teacher=sized.teacher and sized.teacher.sized_for(problem))

    def train(self, problem: Problem, driver: Driver) -> Trained:
        greedy = self._teacher(problem, driver)
        stage = self._stage(problem, driver)
        mlp = self.surrogate if isinstance(self.surrogate, MlpSettings) else None
        levels = levels_for(problem, self.mixture)
        compiler = Compiler(problem, self.augment, levels, mlp.knots if mlp else None, bool(mlp and mlp.greys))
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
                    teacher = teacher.replace(surrogate=stage.product(draft.classifier, explorer, _SHORTLIST))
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
