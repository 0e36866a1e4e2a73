"""Algorithm 1's stages, wired together."""

import dataclasses
import functools
from typing import Any

import jax.numpy as jnp
import numpy as np

from experiments import _afa_networks as networks
from experiments._afa_configs import AfaConfig
from experiments._tasks import Task
from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.policy import Policy
from rafa_jax._src.core.surrogate import Surrogate
from rafa_jax._src.core.types import Cells, Tree
from rafa_jax._src.detector import fit as detection
from rafa_jax._src.detector.combined import Bounds
from rafa_jax._src.detector.msma import Msma, ScoreModel
from rafa_jax._src.driver.descent import Schedule
from rafa_jax._src.driver.driver import Driver
from rafa_jax._src.driver.smoothing import SmoothedSchedule
from rafa_jax._src.driver.sources import Augment, Episodes, OneOf, Recorded
from rafa_jax._src.policies import grouping
from rafa_jax._src.policies.actor import Actor
from rafa_jax._src.policies.baselines import FixedOrder, RandomOrder
from rafa_jax._src.policies.fit_order import select_order
from rafa_jax._src.policies.greedy import EntropyPenalised, Greedy
from rafa_jax._src.schemas.base import ImageSchema
from rafa_jax._src.surrogates.fit_generative import fit_flow, fit_vae
from rafa_jax._src.surrogates.fit_masked import fit_classifier
from rafa_jax._src.surrogates.fit_mixture import fit_mixture
from rafa_jax._src.surrogates.fit_weights import pool
from rafa_jax._src.surrogates.guided import Guided
from rafa_jax._src.surrogates.levels import Levels, pixel_levels, table_levels
from rafa_jax._src.surrogates.masked import MaskedClassifier
from rafa_jax._src.surrogates.mixture import Mixture
from rafa_jax._src.surrogates.probed import Probed
from rafa_jax._src.surrogates.product import ProductOfExperts
from rafa_jax._src.training.distillation import distil
from rafa_jax._src.training.ppo import fit_ppo, validation_return
from rafa_jax._src.training.rewards import RewardConfig

_SELECTION_ROWS = 1024
_SCALING_ROWS = 1024
_RANDOM_MASK_SHARE = 0.1
_BORROWED_MASK_SHARE = 0.1


@dataclasses.dataclass(frozen=True)
class Pipeline:
    """Each method is one stage, and `train` runs them in order."""

    config: AfaConfig
    task: Task
    driver: Driver

    def train(self) -> tuple[dict[str, Agent], dict[str, Any]]:
        """The agent of each policy, and the validation figures before and after PPO."""
        config = self.config
        timed = self.driver.timed
        with timed("mixture"):
            teacher = self.teacher()
        with timed("grouping"):
            members = self.groups(teacher)
        with timed("distillation"):
            actors = self.actors(teacher, members)
        explorers = [teacher.replace(policy=a if config.actor.warm_start else RandomOrder()) for a in actors.values()]
        with timed("surrogate"):
            surrogate = self.surrogate(explorers)
        if config.second_round.distillation.steps:
            with timed("second_round"):
                actor, surrogate = self.second_round(explorers[0], surrogate)
            actors = dict.fromkeys(actors, actor)
            explorers = [teacher.replace(policy=actor)]
        with timed("detector"):
            scores = self.score_model(explorers)
        student = teacher.replace(surrogate=surrogate)
        agents = {
            name: student.replace(policy=actor.with_side_information(config.actor.senses))
            if config.actor.plays
            else student
            for name, actor in actors.items()
        }
        progress = {}
        if config.actor.plays and config.ppo.schedule.steps:
            with timed("detector"):
                # Fitted on sampled masks: a density that knew only the usual ones would punish all exploration.
                msma = self.msma("explorer", explorers[0], scores, sample=True)
                rewarding = detection.unscaled_detector(config.detector.weights, msma)
            with timed("ppo"):
                for name, beta in self._betas.items():
                    agents[name], progress[name] = self.improved(name, agents[name].replace(detector=rewarding), beta)
        with timed("baselines"):
            # The mixture is exact on any mask; the surrogate may know only the actors'.
            greedy = student if config.random_masks else teacher
            agents |= {
                name: self.baseline(name, greedy) for name in ("greedy", "static", "random") if name in config.policies
            }
        with timed("detector"):
            return {name: self.with_detector(name, agent, scores) for name, agent in agents.items()}, progress

    @property
    def _augment(self) -> Augment:
        schema = self.task.schema
        return (
            dataclasses.replace(self.config.augment, shape=schema.shape)
            if isinstance(schema, ImageSchema)
            else Augment()
        )

    def episodes(self, agent: Agent) -> Episodes:
        """A policy that ignores its budget always plays the longest; its shorter episodes are prefixes of that."""
        longest = self.task.prices.units(self.config.budgets[-1])
        budgets = [longest] if agent.policy.anytime else [self.task.prices.units(b) for b in self.config.budgets]
        return Episodes(agent, jnp.asarray(budgets), agent.horizon, self._augment)

    @functools.cached_property
    def _levels(self) -> Levels:
        task = self.task
        settings = self.config.mixture
        if task.layout.pixels:
            return pixel_levels(task.layout.columns, settings.levels, settings.coarse_levels)
        return table_levels(*task.train, task.layout.categories, settings.levels, settings.coarse_levels, blur=0.0)

    def teacher(self) -> Agent:
        """The mixture with its exact greedy policy."""
        task = self.task
        settings = self.config.mixture
        levels = self._levels
        augment = self._augment if self.config.warps_mixture else Augment()
        mixture = fit_mixture(self.driver, settings, levels, *task.train, len(task.classes), augment)
        horizon = task.prices.most_purchases(task.prices.units(self.config.budgets[-1]))
        return Agent(task.prices, mixture, Greedy(), jnp.asarray(task.log_prior), horizon)

    def groups(self, teacher: Agent) -> np.ndarray:
        if self.config.actor.groups == 1:
            return grouping.group_by_score(np.zeros(self.task.prices.features), 1)
        x, y = (rows[:_SELECTION_ROWS] for rows in self.task.validation)
        information = self.driver.cached(
            "information", lambda: grouping.mutual_information(self.driver.devices, teacher, x, y).tolist()
        )
        return grouping.group_by_score(np.array(information), self.config.actor.groups)

    @property
    def _betas(self) -> dict[str, float]:
        """The weight of the detector's reward for each learned policy."""
        return {"robust": self.config.reward.beta} | ({"gsmrl": 0.0} if "gsmrl" in self.config.policies else {})

    def teaching(self, wariness: float) -> Policy:
        return EntropyPenalised(jnp.float32(wariness))

    def actors(self, teacher: Agent, members: np.ndarray) -> dict[str, Actor]:
        """Each learned policy before PPO. They share a first distillation, and each has a second for its reward."""
        config = self.config
        task = self.task
        driver = self.driver
        actor = networks.actor(driver.key("actor"), config, task, members)
        if not config.actor.warm_start:
            return dict.fromkeys(self._betas, actor)

        def distilled(name: str, actor: Actor, schedule: Schedule, wariness: float) -> Actor:
            settings = dataclasses.replace(config.distillation, schedule=schedule)
            wary = self.teaching(wariness)
            episodes = self.episodes(teacher.replace(policy=actor))
            return distil(driver, name, settings, actor, episodes, teacher.replace(policy=wary), task.train)

        shared = distilled("distillation", actor, config.distillation.schedule, 0.0)
        settings = config.actor
        return {
            name: distilled(f"priming_{name}", shared, settings.priming, np.sign(beta) * settings.wariness).sharpened(
                settings.sharpening
            )
            for name, beta in self._betas.items()
        }

    def surrogate(self, explorers: list[Agent]) -> Surrogate:
        """One predictor for all learned policies, trained on the masks of each in equal shares."""
        config = self.config
        task = self.task
        driver = self.driver
        mixture = explorers[0].surrogate
        key = driver.key("surrogate")
        source = self._masks(explorers)
        if config.surrogate == "mixture":
            return mixture
        if config.surrogate == "flow":
            flow = fit_flow(driver, "flow", config.flow, networks.flow(key, config, task), source, task.train)
            return Guided(flow, mixture, likelihood_only=config.actor.senses.imputations or config.actor.senses.gains)
        if config.surrogate == "partial_vae":
            vae = fit_vae(driver, "vae", config.vae, networks.partial_vae(key, config, task), source, task.train)
            return Guided(vae, mixture, likelihood_only=True)
        return self._classifier(
            "classifier", config.classifier.schedule, networks.classifier(key, config, task), explorers
        )

    def second_round(self, explorer: Agent, first: Tree) -> tuple[Actor, Surrogate]:
        """`first` is the surrogate that was trained on `explorer`'s masks."""
        config = self.config
        task = self.task
        driver = self.driver
        old = explorer.policy
        network = first.predictor if isinstance(first, Guided) else first.network
        assert isinstance(old, Actor) and isinstance(network, MaskedClassifier)
        actor = networks.actor(driver.key("second actor"), config, task, np.asarray(old.members))
        settings = dataclasses.replace(config.distillation, schedule=config.second_round.distillation)
        teacher = explorer.replace(surrogate=self._pooled(network, explorer), policy=Greedy())
        actor = actor.with_layers_of(network.params)
        actor = distil(driver, "second_distillation", settings, actor, self.episodes(explorer), teacher, task.train)
        actor = actor.sharpened(config.actor.sharpening)
        explorers = [explorer.replace(policy=actor)]
        return actor, self._classifier("second_classifier", config.second_round.classifier, network, explorers)

    def _masks(self, explorers: list[Agent]) -> OneOf:
        episodes = self.episodes(explorers[0]).replace(
            sample=True, borrowed_share=_BORROWED_MASK_SHARE, random_share=self.config.random_masks
        )
        return OneOf(episodes, tuple(explorer.policy for explorer in explorers))

    def _classifier(
        self, name: str, schedule: Schedule, network: MaskedClassifier, explorers: list[Agent]
    ) -> Surrogate:
        """`network`, trained and joined to the mixture."""
        config = self.config
        if config.knots:
            schedule = SmoothedSchedule(**dataclasses.asdict(schedule), shape=self.task.shape, knots=config.knots)
        settings = dataclasses.replace(config.classifier, schedule=schedule)
        network = fit_classifier(self.driver, name, settings, network, self._masks(explorers), self.task.train)
        if config.surrogate != "pooled":
            return Guided(network, explorers[0].surrogate)
        pooled = self._pooled(network, explorers[0])
        return Probed.of(pooled, self._levels, config.shortlist) if config.shortlist else pooled

    def _pooled(self, network: MaskedClassifier, explorer: Agent) -> ProductOfExperts:
        assert isinstance(explorer.surrogate, Mixture)
        x, y = self.task.validation
        return pool(self.driver.devices, explorer.surrogate, network, self._trails(explorer, x), y)

    def _trails(self, agent: Agent, x: np.ndarray, sample: bool = False) -> Cells:
        return detection.record_trails(
            self.driver.devices, self.episodes(agent.replace(detector=None)).replace(sample=sample), x
        )

    def score_model(self, explorers: list[Agent]) -> ScoreModel:
        """No row keeps its own mask: that would give away its values, and the scores would not be the marginal's."""
        config = self.config
        x = self.task.train[0][: 8 * self.config.detector.rollouts]
        shares = zip(explorers, np.array_split(x, len(explorers)), strict=True)
        trails = [self._trails(explorer, rows, sample=True) for explorer, rows in shares]
        columns = np.concatenate([np.where(share.present, share.columns, -1) for share in trails])
        model = networks.score_model(self.driver.key("scores"), config, self.task)
        source = Recorded(1.0, _RANDOM_MASK_SHARE)
        return detection.fit_scores(self.driver, "scores", config.detector.scores, model, source, (x, columns))

    def msma(self, name: str, agent: Agent, scores: ScoreModel, sample: bool = False) -> Msma:
        settings = self.config.detector
        trails = self._trails(agent, self.task.train[0][: settings.rollouts], sample)
        return detection.fit_msma(self.driver, f"density_{name}", settings.density, scores, trails)

    def with_detector(self, name: str, agent: Agent, scores: ScoreModel) -> Agent:
        """Every policy gets a density of the norms, and scales, from its own rollouts."""
        settings = self.config.detector
        columns = self.task.layout.columns
        msma = self.msma(name, agent, scores)
        detector = detection.unscaled_detector(settings.weights, msma)
        if isinstance(self.task.schema, ImageSchema) and self.task.schema.white < 255:
            detector = detector.replace(bounds=Bounds(jnp.zeros(columns), jnp.ones(columns), jnp.full(columns, 20.0)))
        held_out = self._trails(agent, self.task.validation[0][:_SCALING_ROWS])
        return agent.replace(detector=detection.scale_detector(self.driver.devices, agent, detector, held_out))

    def reward(self, policy: Policy, beta: float) -> RewardConfig:
        reward = dataclasses.replace(self.config.reward, beta=beta)
        prices = self.task.prices
        if reward.answer_steps or not policy.anytime:
            return reward
        return reward.replace(answer_steps=tuple(prices.most_purchases(prices.units(b)) for b in self.config.budgets))

    def improved(self, name: str, student: Agent, beta: float) -> tuple[Agent, dict[str, Any]]:
        driver = self.driver
        task = self.task
        reward = self.reward(student.policy, beta)
        actor = fit_ppo(
            driver, f"ppo_{name}", self.config.ppo, reward, self.episodes(student), task.train, task.validation
        )
        agents = {"before": student, "after": student.replace(policy=actor)}

        def measure() -> dict[str, Any]:
            return {
                when: validation_return(driver.devices, reward, self.episodes(a), task.validation)
                for when, a in agents.items()
            }

        return agents["after"], driver.cached(f"returns_{name}", measure)

    def baseline(self, name: str, teacher: Agent) -> Agent:
        if name == "static":
            x = self.task.validation[0][:_SELECTION_ROWS]
            order = self.driver.cached(
                "static_order", lambda: select_order(self.driver.devices, teacher, x, teacher.horizon)
            )
            return teacher.replace(policy=FixedOrder.of(order, teacher.prices.features))
        return teacher.replace(policy=RandomOrder()) if name == "random" else teacher
