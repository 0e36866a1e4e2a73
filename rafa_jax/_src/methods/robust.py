"""Towards Robust Active Feature Acquisition, Algorithm 1."""

import dataclasses
import re
from typing import Any, Literal, Self

import numpy as np

from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.surrogate import Surrogate
from rafa_jax._src.detector.combined import Detector
from rafa_jax._src.detector.fit import fit_msma, sampled_trails, unscaled_detector
from rafa_jax._src.detector.msma import ScoreModel
from rafa_jax._src.driver.descent import Schedule
from rafa_jax._src.driver.driver import Driver
from rafa_jax._src.methods.base import Trained
from rafa_jax._src.methods.mixture_based import MixtureMethod
from rafa_jax._src.methods.static import best_order
from rafa_jax._src.policies.actor import Actor
from rafa_jax._src.policies.baselines import RandomOrder
from rafa_jax._src.policies.greedy import Greedy
from rafa_jax._src.stages import actor as acting
from rafa_jax._src.stages.actor import ActorSettings, SecondRoundSettings, WarmStartSettings
from rafa_jax._src.stages.background import Background, default_stranger_prior, fit_background, wary
from rafa_jax._src.stages.detector import default_msma, fit_score_model
from rafa_jax._src.stages.problem import Problem
from rafa_jax._src.stages.surrogate import SurrogateStage, default_flow
from rafa_jax._src.stages.teacher import fit_teacher, teaching_policy
from rafa_jax._src.support.errors import InputError, notice
from rafa_jax._src.support.settings import FROM_DATA, Count, Share, Weight
from rafa_jax._src.surrogates.fit_masked import MlpSettings
from rafa_jax._src.surrogates.guided import Guided
from rafa_jax._src.surrogates.masked import MaskedClassifier
from rafa_jax._src.surrogates.product import ProductOfExperts
from rafa_jax._src.training.distillation import distil
from rafa_jax._src.training.ppo import PpoSettings, fit_ppo, validation_return
from rafa_jax._src.training.rewards import Reward

_IMITATION = r"warm_start\.(?!enabled|residual)\w+|teacher_beta"


@dataclasses.dataclass(frozen=True)
class ActorCritic(MixtureMethod):
    """An actor that PPO trains on rewards from a generative surrogate.

    Attributes:
      actor: The network that chooses.
      warm_start: How it imitates the greedy policy before PPO.
      second_round: A second teacher and actor; off by default.
      ppo: The reinforcement learning.
      information: The weight of each step's information gain in the reward.
      alpha: The penalty for a purchase of average price.
      answer_steps: The steps after which the answer is scored; by default, where each of the budgets runs out.
      baselines: Policies that are trained beside it, for `rafa.evaluate`.
    """

    actor: ActorSettings = FROM_DATA
    warm_start: WarmStartSettings = FROM_DATA
    second_round: SecondRoundSettings = SecondRoundSettings()
    ppo: PpoSettings = FROM_DATA
    information: Weight = 1.0
    alpha: Weight = 0.0
    answer_steps: tuple[Count, ...] = ()
    baselines: tuple[Literal["gsmrl", "greedy", "static", "random"], ...] = ()

    def train(self, problem: Problem, driver: Driver) -> Trained:
        # Not in the paper: a greedy teacher gives each actor a warm start, and their episodes give the masks below.
        teacher = fit_teacher(problem, driver, self.mixture, self.augment)
        with driver.timed("grouping"):
            members = acting.feature_groups(problem, driver, self.actor, teacher, self.mixture.levels)
        with driver.timed("detector"):
            background = fit_background(problem, driver) if self._stranger_prior else None
        reads = self.actor.side_information
        residual = self.warm_start.enabled and self.warm_start.residual and problem.error_cost is None
        wary_policy = wary(teacher.policy, background, self._stranger_prior)
        actors: dict[str, Actor]
        if residual:
            teachers = dict.fromkeys(self._betas(), teacher.policy) | {self.name: wary_policy}
            actors = {
                name: acting.residual_actor(problem, driver, self.actor, members, t) for name, t in teachers.items()
            }
            explorers = [teacher.replace(policy=wary_policy)]
        else:
            with driver.timed("distillation"):
                actors = self._warm_actors(problem, driver, teacher, members, background)
            explorers = [
                teacher.replace(policy=a if self.warm_start.enabled else RandomOrder()) for a in actors.values()
            ]

        # 1. The surrogate, p(y, x_u | x_o).
        stage = SurrogateStage(problem, driver, self.surrogate, self.mixture, self.augment)
        with driver.timed("surrogate"):
            surrogate = stage.fit(explorers, own_gains=reads.imputations or reads.gains)
        if self.second_round.distillation.steps:
            with driver.timed("second_round"):
                actor, surrogate = self._second_round(stage, explorers[0], surrogate, members, background)
            actors = dict.fromkeys(actors, actor)
            explorers = [teacher.replace(policy=actor)]
        greedy = teacher.replace(surrogate=surrogate)

        # 2. The detector, PO-MSMA.
        with driver.timed("detector"):
            scores = fit_score_model(problem, driver, self.detector, explorers)

        # 3. The policy, by PPO on information gain, the answer's quality, and β times the detector's log density.
        agents = {
            name: greedy.replace(policy=actor.with_side_information(reads) if self.actor.plays else wary_policy)
            for name, actor in actors.items()
        }
        returns = {}
        if self.actor.plays and self.ppo.schedule.steps:
            with driver.timed("detector"):
                rewarding = self._rewarding_detector(problem, driver, explorers[0], scores)
            with driver.timed("ppo"):
                for name, agent in agents.items():
                    detector = rewarding if self._betas()[name][0] else None
                    agents[name], returns[name] = self._improved(
                        problem, driver, name, agent.replace(detector=detector)
                    )

        with driver.timed("baselines"):
            # The mixture is exact on any mask; a network may know only the actors'.
            agents |= self._baselines(
                problem, driver, greedy if getattr(self.surrogate, "random_masks", 0) else teacher
            )
            if residual and "greedy" in agents:
                agents["greedy"] = greedy
        policy = "ppo" if returns else "distilled" if self.actor.plays and not residual else "greedy"
        info = {"policy": policy, "surrogate": self.surrogate.kind, "ppo": returns}
        return Trained(agents.pop(self.name), agents, info, scores, background)

    def defaults(self, problem: Problem) -> dict[str, Any]:
        schedule = Schedule(round(problem.scaled(40, 70)), 128, 1e-4)
        stopping = PpoSettings(Schedule(80, 256, 1e-3))  # When to stop cannot be learnt one step ahead.
        residual = self._starts_as_teacher(problem)
        # An actor that has imitated loses what it learnt at the rate that suits the others.
        plain = PpoSettings(schedule, gae_lambda=0.3)
        if residual or (self._start_gives("enabled") and not self.warm_start.enabled):
            plain = PpoSettings(Schedule(round(problem.scaled(40, 120)), 128, 1e-3), gae_lambda=0.7, rollouts=8)
        return super().defaults(problem) | {
            "surrogate": default_flow(problem),
            "actor": acting.default_actor(problem),
            "warm_start": acting.default_warm_start(problem, residual),
            "ppo": plain if problem.error_cost is None else stopping,
            "detector": default_msma(problem),
        }

    def sized_for(self, problem: Problem) -> Self:
        sized = super().sized_for(problem)
        if len(sized.actor.group_scores) not in (0, problem.prices.features):
            raise InputError(f"actor.group_scores needs one number for each of the {problem.prices.features} features.")
        idle = [path for path in self.given() if re.fullmatch(_IMITATION, path)]
        if idle and sized.warm_start.residual and not self._start_gives("residual"):
            notice(f"{idle[0]} has no effect on an actor that starts as its teacher; set warm_start.residual=False.")
        return sized

    def check(self) -> None:
        if not self.second_round.distillation.steps or None in (self.surrogate, self.actor, self.warm_start):
            return
        way_out = "or set second_round.distillation.steps=0"
        imitates = self.warm_start.enabled and not self.warm_start.residual
        if not isinstance(self.surrogate, MlpSettings) or self.actor.convolutional or not imitates:
            raise InputError(
                f"A second round needs the mlp surrogate and a warm, dense actor that imitates; {way_out}."
            )
        actor = self.actor.widths
        mlp = self.surrogate.widths
        if len(actor) > len(mlp) or actor[0] != mlp[0] or any(a > m for a, m in zip(actor, mlp, strict=False)):
            raise InputError(
                f"actor.widths {actor} cannot start from surrogate.widths {mlp}: give no more, "
                f"the first equal and none larger, {way_out}."
            )

    def _start_gives(self, name: str) -> bool:
        return f"warm_start.{name}" in self.given()

    def _starts_as_teacher(self, problem: Problem) -> bool:
        """A second round needs an actor that imitates. In reconstruction, asking the teacher takes a flow's pass."""
        if self._start_gives("residual"):
            return self.warm_start.residual
        return problem.error_cost is None and not problem.reconstructs and not self.second_round.distillation.steps

    @property
    def _stranger_prior(self) -> float:
        return 0.0

    def _betas(self) -> dict[str, tuple[float, float]]:
        """For each actor that is trained, the weight of the detector's reward in PPO and in its teacher."""
        return {self.name: (0.0, 0.0)} | ({"gsmrl": (0.0, 0.0)} if "gsmrl" in self.baselines else {})

    def _warm_actors(
        self, problem: Problem, driver: Driver, teacher: Agent, members: np.ndarray, background: Background | None
    ) -> dict[str, Actor]:
        """They share a first distillation, and each has a second from a teacher that weighs its own reward."""
        start = self.warm_start
        actor = acting.untrained_actor(problem, driver, "actor", self.actor, members, start.enabled)
        if not start.enabled:
            return dict.fromkeys(self._betas(), actor)

        def distilled(name: str, actor: Actor, schedule: Schedule, beta: float, prior: float) -> Actor:
            settings = dataclasses.replace(start, schedule=schedule)
            episodes = problem.episodes(teacher.replace(policy=actor), self.augment)
            teaching = teacher.replace(policy=wary(teaching_policy(problem, beta), background, prior))
            return distil(driver, name, settings, actor, episodes, teaching, problem.train)

        shared = distilled("distillation", actor, start.schedule, 0.0, 0.0)
        priors = {self.name: self._stranger_prior}
        return {
            name: distilled(f"priming_{name}", shared, start.priming, beta, priors.get(name, 0.0)).sharpened(
                start.sharpening
            )
            for name, (_, beta) in self._betas().items()
        }

    def _second_round(
        self,
        stage: SurrogateStage,
        explorer: Agent,
        first: Surrogate,
        members: np.ndarray,
        background: Background | None,
    ) -> tuple[Actor, Surrogate]:
        problem = stage.problem
        assert isinstance(first, Guided | ProductOfExperts)
        network = first.predictor if isinstance(first, Guided) else first.network
        assert isinstance(network, MaskedClassifier)
        actor = acting.untrained_actor(problem, stage.driver, "second actor", self.actor, members, imitates=True)
        actor = distil(
            stage.driver,
            "second_distillation",
            dataclasses.replace(self.warm_start, schedule=self.second_round.distillation),
            actor.with_layers_of(network.params),
            problem.episodes(explorer, self.augment),
            explorer.replace(
                surrogate=stage.product(network, explorer), policy=wary(Greedy(), background, self._stranger_prior)
            ),
            problem.train,
        ).sharpened(self.warm_start.sharpening)
        explorers = [explorer.replace(policy=actor)]
        return actor, stage.fit_classifier("second_classifier", self.second_round.classifier, network, explorers)

    def _rewarding_detector(
        self, problem: Problem, driver: Driver, explorer: Agent, scores: ScoreModel | None
    ) -> Detector | None:
        """It is fitted on sampled masks: a density that knew only the usual ones would punish all exploration."""
        if scores is None or problem.error_cost is not None or not any(beta for beta, _ in self._betas().values()):
            return None
        trails = sampled_trails(driver.devices, problem.episodes(explorer), problem.train.x[: self.detector.rollouts])
        msma = fit_msma(driver, "density_explorer", self.detector.density, scores, trails)
        return unscaled_detector(self.detector.weights, msma)

    def _improved(self, problem: Problem, driver: Driver, name: str, before: Agent) -> tuple[Agent, dict[str, Any]]:
        """The agent after PPO, and its figures on the validation rows before and after."""
        steps = self.answer_steps or problem.answer_steps(before.policy)
        # With an error cost the return is the user's own objective, which large drops in entropy would drown.
        reward = Reward(self.information * (problem.error_cost is None), self.alpha, self._betas()[name][0], steps)
        episodes = problem.episodes(before, self.augment)
        actor = fit_ppo(driver, f"ppo_{name}", self.ppo, reward, episodes, problem.train, problem.validation)
        after = before.replace(policy=actor)

        def measure() -> dict[str, Any]:
            return {
                when: validation_return(driver.devices, reward, problem.episodes(agent), problem.validation)
                for when, agent in {"before": before, "after": after}.items()
            }

        return after, driver.cached(f"returns_{name}", measure)

    def _baselines(self, problem: Problem, driver: Driver, greedy: Agent) -> dict[str, Agent]:
        policies = {
            "greedy": lambda: greedy.policy,
            "static": lambda: best_order(problem, driver, greedy),
            "random": RandomOrder,
        }
        return {name: greedy.replace(policy=make()) for name, make in policies.items() if name in self.baselines}


@dataclasses.dataclass(frozen=True)
class Robust(ActorCritic):
    """The first paper's method: the actor is also rewarded for purchases that the detector finds typical.

    Attributes:
      beta: The weight of the detector's log density in the reward, of either sign. It is not used with an error cost.
      teacher_beta: How much the teacher prefers predictable features, which stands in for that reward in a warm
        start that imitates. It takes the sign of `beta`.
      stranger_prior: The share of cases that the teacher expects to be unfamiliar. The higher it is, the more purchases
        go to exposing those, and the fewer to the answer.
    """

    beta: float = 0.01
    teacher_beta: Weight = FROM_DATA
    stranger_prior: Share = FROM_DATA

    def defaults(self, problem: Problem) -> dict[str, Any]:
        own = {"teacher_beta": float(problem.reconstructs), "stranger_prior": default_stranger_prior(problem)}
        return super().defaults(problem) | own

    @property
    def _stranger_prior(self) -> float:
        return self.stranger_prior

    def _betas(self) -> dict[str, tuple[float, float]]:
        return super()._betas() | {self.name: (self.beta, float(np.sign(self.beta)) * self.teacher_beta)}
