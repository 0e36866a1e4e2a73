"""Towards Robust Active Feature Acquisition, Algorithm 1."""

import dataclasses
import functools
import re
from collections.abc import Callable
from typing import Any, Literal, Self

import numpy as np

from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.policy import Policy
from rafa_jax._src.core.surrogate import Surrogate
from rafa_jax._src.detector.assembly import default_discriminator, default_msma, fit_score_model, fit_shared_density
from rafa_jax._src.detector.background import default_stranger_prior, fit_background
from rafa_jax._src.detector.combined import Detector
from rafa_jax._src.detector.fit import fit_msma, unscaled_detector
from rafa_jax._src.detector.msma import ScoreModel
from rafa_jax._src.methods.base import Trained
from rafa_jax._src.methods.mixture_based import MixtureMethod
from rafa_jax._src.methods.robust.grouping import feature_groups
from rafa_jax._src.methods.robust.residual import ResidualActor
from rafa_jax._src.methods.robust.settings import (
    ActorSettings,
    SecondRoundSettings,
    WarmStartSettings,
    default_actor,
    default_warm_start,
)
from rafa_jax._src.methods.robust.warm_start import (
    Aim,
    Start,
    Tutor,
    as_teacher,
    by_imitation,
    from_scratch,
    in_two_rounds,
)
from rafa_jax._src.parts.compilation.compiler import has_many_pixels
from rafa_jax._src.parts.mlp.fit import MlpSettings
from rafa_jax._src.parts.patches.fit import PatchSettings
from rafa_jax._src.parts.policies.forward_selection import best_order
from rafa_jax._src.parts.policies.orders import RandomOrder
from rafa_jax._src.parts.ppo.update import PpoSettings, fit_ppo, validation_return
from rafa_jax._src.parts.predictor import SurrogateSettings, default_flow, long_mlp
from rafa_jax._src.parts.rewards import Reward
from rafa_jax._src.support.errors import InputError, notice
from rafa_jax._src.support.settings import FROM_DATA, Count, Share, Weight
from rafa_jax._src.train.descent import Schedule
from rafa_jax._src.train.driver import Driver
from rafa_jax._src.train.problem import Problem, trails_of
from rafa_jax._src.train.recording import record

_VALIDATION_ROWS = 1024
_IMITATION = r"warm_start\.(?!enabled|residual)\w+|teacher_beta"


@dataclasses.dataclass(frozen=True)
class ActorCritic(MixtureMethod):
    """An actor that PPO trains on rewards from a generative surrogate.

    Attributes:
      actor: The network that chooses.
      warm_start: How it imitates the greedy policy before PPO.
      second_round: A second teacher and actor, if any.
      ppo: The reinforcement learning.
      information: The weight of each step's information gain in the reward: 1, or 0 on large images.
      alpha: The penalty for a purchase of average price.
      answer_steps: The steps after which the answer is scored; by default, where each of the budgets runs out.
      baselines: Policies that are trained beside it, for `rafa.evaluate`.
    """

    actor: ActorSettings = FROM_DATA
    warm_start: WarmStartSettings = FROM_DATA
    second_round: SecondRoundSettings | None = None
    ppo: PpoSettings = FROM_DATA
    information: Weight = FROM_DATA
    alpha: Weight = 0.0
    answer_steps: tuple[Count, ...] = ()
    baselines: tuple[Literal["gsmrl", "greedy", "static", "random"], ...] = ()

    def train(self, problem: Problem, driver: Driver) -> Trained:
        """Algorithm 1, after a warm start from a greedy teacher."""
        tutor = self._tutor(problem, driver)
        start = self._start(tutor)
        reads = self.actor.side_information

        def fit_surrogate() -> Surrogate:
            """Step 1: p(y, x_u | x_o)."""
            return tutor.stage.fit(start.explorers, reads.imputations or reads.gains, start.draft, start.player)

        def fit_detector() -> tuple[ScoreModel | None, Detector | None]:
            """Step 2: PO-MSMA."""
            with driver.timed("detector"):
                scores = fit_score_model(problem, driver, self.detector, start.explorers)
                return scores, self._rewarding_detector(problem, driver, start.player or start.explorers[0], scores)

        def fit_policy(name: str) -> tuple[Agent, dict | None]:
            """Step 3: PPO on information gain, the answer's quality, and β times the detector's log density."""
            actor = start.actors[name].with_side_information(reads)
            agent = greedy.replace(policy=actor if self.actor.plays else tutor.greedy(tutor.own_aim))
            if not self._improves:
                return agent, None
            beta = tutor.aims[name].beta
            return self._improved(problem, driver, name, agent.replace(detector=detector if beta else None), beta)

        models: list[Callable[[], Any]] = [fit_surrogate, fit_detector]
        surrogate, (scores, detector) = driver.side_by_side(models)
        greedy = tutor.teacher.replace(surrogate=surrogate)
        policies = driver.side_by_side([functools.partial(fit_policy, name) for name in tutor.aims])
        agents = {name: agent for name, (agent, _) in zip(tutor.aims, policies, strict=True)}
        returns = {
            name: figures for name, (_, figures) in zip(tutor.aims, policies, strict=True) if figures is not None
        }

        is_residual = isinstance(start.actors[self.name], ResidualActor)
        agents |= self._baselines(tutor, greedy, is_residual)
        policy = "ppo" if returns else "distilled" if self.actor.plays and not is_residual else "greedy"
        info = {"policy": policy, "surrogate": self.surrogate.kind, "ppo": returns}
        return Trained(agents.pop(self.name), agents, info, scores, tutor.background, explorer=start.explorers[0])

    def _tutor(self, problem: Problem, driver: Driver) -> Tutor:
        teacher = self._teacher(problem, driver)
        groups = feature_groups(problem, driver, self.actor, teacher, self.mixture.levels)
        with driver.timed("detector"):
            background = fit_background(problem, driver) if self._aim.stranger_prior else None
        aims = {self.name: self._aim} | ({"gsmrl": Aim()} if "gsmrl" in self.baselines else {})
        return Tutor(self._stage(problem, driver), teacher, background, groups, self.actor, self.warm_start, aims)

    def _start(self, tutor: Tutor) -> Start:
        if not self.warm_start.enabled:
            return from_scratch(tutor)
        if self._has_second_round:
            return in_two_rounds(tutor, self.second_round)
        if self.warm_start.residual and tutor.stage.problem.error_cost is None:
            return as_teacher(tutor)
        return by_imitation(tutor)

    @property
    def _aim(self) -> Aim:
        return Aim()

    @property
    def _improves(self) -> bool:
        return bool(self.actor.plays and self.ppo.schedule)

    @property
    def _has_second_round(self) -> bool:
        return bool(self.second_round and self.second_round.distillation)

    def _rewarding_detector(
        self, problem: Problem, driver: Driver, explorer: Agent, scores: ScoreModel | None
    ) -> Detector | None:
        """It is fitted on sampled masks: a density that knew only the usual ones would punish all exploration."""
        if scores is None or problem.error_cost is not None or not (self._improves and self._aim.beta):
            return None
        if (msma := fit_shared_density(problem, driver, self.detector, scores)) is None:
            x, _, columns = record(problem, driver, [explorer], self.detector.rollouts)
            msma = fit_msma(
                driver,
                "density_explorer",
                self.detector.density,
                scores,
                trails_of(x, columns),
                squared=self.detector.squared_norms,
            )
        return unscaled_detector(self.detector.weights, msma)

    def _improved(self, problem: Problem, driver: Driver, name: str, before: Agent, beta: float) -> tuple[Agent, dict]:
        """The agent after PPO, and its figures on the validation rows before and after."""
        steps = self.answer_steps or problem.answer_steps(before.policy)
        # With an error cost the return is the user's own objective, which large drops in entropy would drown.
        reward = Reward(self.information * (problem.error_cost is None), self.alpha, beta, steps)
        episodes = problem.episodes(before, self.augment)
        validation = [rows[:_VALIDATION_ROWS] for rows in problem.validation]

        def figures(agent: Agent) -> dict[str, float]:
            return validation_return(driver.devices, reward, problem.episodes(agent), validation)

        with driver.timed("ppo"):
            actor = fit_ppo(driver, f"ppo_{name}", self.ppo, reward, episodes, problem.train, validation)
            after = before.replace(policy=actor)
            return after, driver.cached(f"returns_{name}", lambda: {"before": figures(before), "after": figures(after)})

    def _baselines(self, tutor: Tutor, greedy: Agent, trained_on_greedy: bool) -> dict[str, Agent]:
        """The mixture is exact on any mask. A network predicts for a baseline only if it has seen masks like its.

        For patches the mixture is no predictor, so each baseline gets a network that is trained for it.
        """
        problem, driver = tutor.stage.problem, tutor.stage.driver
        general = greedy if getattr(self.surrogate, "random_masks", 0) else tutor.teacher
        in_patches = isinstance(self.surrogate, PatchSettings)

        def served(name: str, policy: Policy) -> Agent:
            agent = general.replace(policy=policy)
            stage = dataclasses.replace(tutor.stage, driver=driver.scoped(name))
            return agent.replace(surrogate=stage.fit([agent])) if in_patches else agent

        makers = {
            "greedy": lambda: greedy if trained_on_greedy else general,
            "static": lambda: served("static", best_order(problem, driver, greedy if in_patches else general)),
            "random": lambda: served("random", RandomOrder()),
        }
        with driver.timed("baselines"):
            return {name: make() for name, make in makers.items() if name in self.baselines}

    def defaults(self, problem: Problem) -> dict[str, object]:
        schedule = Schedule(round(problem.scaled(40, 70)), 128, 1e-4)
        stopping = PpoSettings(Schedule(80, 256, 1e-3))  # When to stop cannot be learnt one step ahead.
        residual = self._starts_as_teacher(problem)
        # An actor that has imitated loses what it learnt at the rate that suits the others.
        plain = PpoSettings(schedule, gae_lambda=0.3)
        if residual or (self._start_gives("enabled") and not self.warm_start.enabled):
            plain = PpoSettings(Schedule(round(problem.scaled(40, 100)), 128, 1e-3), gae_lambda=0.7, rollouts=8)
        if residual and has_many_pixels(problem) and not problem.reconstructs:
            # The predictor has learnt the teacher's masks, so a large step away from them loses.
            plain = plain.updated({"schedule.steps": 40, "schedule.learning_rate": 3e-4})
        detector = default_msma(problem)
        if has_many_pixels(problem) and not problem.reconstructs:
            detector = dataclasses.replace(detector, discriminator=default_discriminator(problem))
        return super().defaults(problem) | {
            "information": float(not problem.has_large_images),
            "actor": default_actor(problem, residual),
            "warm_start": default_warm_start(problem, residual),
            "ppo": plain if problem.error_cost is None else stopping,
            "detector": detector,
        }

    def _default_classifier(self, problem: Problem) -> SurrogateSettings:
        """Among many pixels, a flow that trains for minutes predicts worse than an MLP does."""
        if not has_many_pixels(problem):
            return default_flow(problem)
        return dataclasses.replace(long_mlp(problem, 9000), borrowed_masks=0.25)

    def sized_for(self, problem: Problem) -> Self:
        sized = super().sized_for(problem)
        if len(sized.actor.group_scores) not in (0, problem.prices.features):
            raise InputError(f"actor.group_scores needs one number for each of the {problem.prices.features} features.")
        idle = [path for path in self.given() if re.fullmatch(_IMITATION, path)]
        if idle and sized.warm_start.residual and not self._start_gives("residual"):
            notice(f"{idle[0]} has no effect on an actor that starts as its teacher; set warm_start.residual=False.")
        return sized

    def check(self) -> None:
        if self.actor and self.actor.shared_slots and (not self.warm_start or self.warm_start.enabled):
            raise InputError("actor.shared_slots is for training from scratch; set warm_start.enabled=False.")
        if not self._has_second_round or None in (self.surrogate, self.actor, self.warm_start):
            return
        way_out = "or set second_round=None"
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
        """A second round needs an actor that imitates, and so does learning when to stop."""
        if self._start_gives("residual"):
            return self.warm_start.residual
        return problem.error_cost is None and not self._has_second_round


@dataclasses.dataclass(frozen=True)
class Robust(ActorCritic):
    """The first paper's method: the actor is also rewarded for purchases that the detector finds typical.

    Attributes:
      beta: The weight of the detector's log density in the reward, of either sign. By default it is 0.01, or
        0.001 to reconstruct. It is not used with an error cost.
      teacher_beta: How much the teacher prefers predictable features, which stands in for that reward in a warm
        start that imitates. It takes the sign of `beta`.
      stranger_prior: The share of cases that the teacher expects to be unfamiliar. The higher it is, the more purchases
        go to exposing those, and the fewer to the answer.
    """

    beta: float = FROM_DATA
    teacher_beta: Weight = FROM_DATA
    stranger_prior: Share = FROM_DATA

    def defaults(self, problem: Problem) -> dict[str, object]:
        if problem.reconstructs:  # Every purchase still lowers the error, so there is none to spare.
            return super().defaults(problem) | {"beta": 0.001, "teacher_beta": 1.0, "stranger_prior": 0.0}
        own = {"beta": 0.01, "teacher_beta": 0.0, "stranger_prior": default_stranger_prior(problem, 0.03)}
        return super().defaults(problem) | own

    @property
    def _aim(self) -> Aim:
        return Aim(self.beta, float(np.sign(self.beta)) * self.teacher_beta, self.stranger_prior)


@dataclasses.dataclass(frozen=True)
class Gsmrl(ActorCritic):
    """GSMRL (Li and Oliva, 2021): `Robust` without the detector's reward. Its model has the detector all the same."""
