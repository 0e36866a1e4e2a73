"""The network that predicts, trained on the features that some policies buy."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.surrogate import Surrogate
from rafa_jax._src.parts.convolutional import ResNet
from rafa_jax._src.parts.flow.fit import FlowSettings, fit_flow
from rafa_jax._src.parts.flow.model import Flow
from rafa_jax._src.parts.flow.reconstructor import Reconstructor
from rafa_jax._src.parts.mixture.fit import MixtureSettings
from rafa_jax._src.parts.mixture.model import Mixture
from rafa_jax._src.parts.mixture.teacher import levels_for
from rafa_jax._src.parts.mlp.classifier import MaskedClassifier
from rafa_jax._src.parts.mlp.fit import MlpSettings, ResNetSettings, fit_classifier
from rafa_jax._src.parts.mlp.network import SetNetwork
from rafa_jax._src.parts.mlp.smoothing import smoothed
from rafa_jax._src.parts.patches.fit import PatchSettings, fit_on_policy
from rafa_jax._src.parts.settings import MixtureOnly, NetworkSettings
from rafa_jax._src.parts.stack.fit import fit_product
from rafa_jax._src.parts.stack.guided import Guided
from rafa_jax._src.parts.stack.product import Probed, ProductOfExperts
from rafa_jax._src.parts.vae.fit import VaeSettings, fit_vae
from rafa_jax._src.parts.vae.model import PartialVae, PartialVaeNetwork
from rafa_jax._src.train.descent import Schedule
from rafa_jax._src.train.driver import Driver
from rafa_jax._src.train.problem import Problem
from rafa_jax._src.train.sources import Augment, OneOf

SurrogateSettings = FlowSettings | MlpSettings | ResNetSettings | PatchSettings | VaeSettings | MixtureOnly

_STACKING_ROWS = 2048


def default_flow(problem: Problem) -> FlowSettings:
    width = round(problem.scaled(48, 128))
    couplings = 2 * round(problem.scaled(1, 2))
    if problem.reconstructs:
        schedule = Schedule(round(problem.scaled(800, 2500)), 64, problem.scaled(8e-3, 5e-3))
        return FlowSettings(schedule, width, couplings, prefixes=2, random_masks=0.3)
    schedule = Schedule(round(problem.scaled(400, 3500)), 64, problem.scaled(5e-3, 4e-3))
    return FlowSettings(schedule, width, couplings, prefixes=3, product=True)


def default_mlp(problem: Problem) -> MlpSettings:
    """A product of experts with a side task. It probes, except on large images, where it has shared steps."""
    side = min(problem.image_shape[:2]) if problem.layout.pixels else 0
    return MlpSettings(
        Schedule(round(problem.scaled(800, 4000)), 64, 5e-3, 0.05),
        (round(problem.scaled(128, 384)),) * 2,
        prefixes=6,
        noise=problem.scaled(0.1, 0.01) * (1 if side else 3),
        pca_weight=1.0,
        knots=side * 3 // 7 if problem.has_large_images else None,
        greys=problem.has_large_images,
        product=True,
        shortlist=None if problem.has_large_images else 10,
    )


def long_mlp(problem: Problem, steps: int) -> MlpSettings:
    """For purchases that cost next to nothing to make: a deeper network, with up to so many `steps` on many images."""
    usual = default_mlp(problem)
    schedule = Schedule(round(problem.scaled(800, steps)), 128, 6e-3, 0.05)
    return dataclasses.replace(usual, schedule=schedule, widths=usual.widths[:1] * 3, pca_weight=3.0)


class Draft(NamedTuple):
    """A classifier that has had a first training. It goes on for `schedule`, as the stage `name`."""

    classifier: MaskedClassifier
    name: str
    schedule: Schedule | None


@dataclasses.dataclass(frozen=True)
class SurrogateStage:
    """Trains on the purchases of some explorers in equal shares. Their surrogate is the one that `mixture` made."""

    problem: Problem
    driver: Driver
    settings: SurrogateSettings
    mixture: MixtureSettings
    augment: Augment

    def fit(
        self, explorers: Sequence[Agent], own_gains: bool = False, draft: Draft | None = None, user: Agent | None = None
    ) -> Surrogate:
        """The network joined to the mixture, which supplies gains and imputations unless a flow is to give its own.

        Their product is weighed for the purchases of its `user`, by default the first explorer.
        """
        settings = self.settings
        guide = explorers[0].surrogate
        if isinstance(settings, MixtureOnly):
            return guide
        with self.driver.timed("surrogate"):
            if isinstance(settings, PatchSettings):
                assert isinstance(guide, Guided)
                explorer = self.problem.in_rounds(explorers[0].replace(surrogate=guide.predictor))
                return guide.replace(
                    predictor=fit_on_policy(self.problem, self.driver, settings, explorer, self.augment)
                )
            network: Surrogate
            if isinstance(settings, FlowSettings):
                network = self._flow(settings, explorers)
            elif isinstance(settings, VaeSettings):
                network, own_gains = self._vae(settings, explorers), True
            else:
                network, own_gains = self.classifier(explorers, draft), False
            if isinstance(guide, Reconstructor):
                return guide.replace(flow=network)
            if not settings.product:
                return Guided(network, guide, likelihood_only=own_gains)
            return self.product(network, user or explorers[0], settings.shortlist)

    def product(self, network: Surrogate, explorer: Agent, shortlist: int | None = None) -> ProductOfExperts:
        assert isinstance(explorer.surrogate, Mixture)
        x, y = (rows[:_STACKING_ROWS] for rows in self.problem.validation)
        trails = self.problem.trails(self.driver, self.problem.in_rounds(explorer), x)
        product = fit_product(self.driver.devices, explorer.surrogate, network, trails, y)
        return Probed.of(product, levels_for(self.problem, self.mixture), shortlist) if shortlist else product

    def classifier(self, explorers: Sequence[Agent], draft: Draft | None = None) -> MaskedClassifier:
        settings = self.settings
        assert isinstance(settings, MlpSettings | ResNetSettings)
        classifier, name, schedule = draft or Draft(self._untrained(settings), "classifier", settings.schedule)
        if not schedule:
            return classifier
        knots = settings.knots if isinstance(settings, MlpSettings) else None
        settings = dataclasses.replace(settings, schedule=smoothed(schedule, self.problem, knots))
        return fit_classifier(self.driver, name, settings, classifier, self._masks(explorers), self.problem.train)

    def _untrained(self, settings: MlpSettings | ResNetSettings) -> MaskedClassifier:
        key = self.driver.key("surrogate")
        sizes = (settings.widths, len(self.problem.classes), settings.dtype)
        if isinstance(settings, MlpSettings):
            return MaskedClassifier.init(key, SetNetwork(self.problem.layout, *sizes, settings.greys))
        shape = self.problem.image_shape
        network = ResNet.fifty(shape, *sizes[1:]) if settings.fifty else ResNet(shape, *sizes, (1,) * len(sizes[0]))
        return MaskedClassifier.init(key, network)

    def _flow(self, settings: FlowSettings, explorers: Sequence[Agent]) -> Flow:
        problem = self.problem
        flow = Flow.create(
            self.driver.key("surrogate"),
            problem.layout.columns,
            explorers[0].log_prior,
            width=settings.width,
            couplings=settings.couplings,
            pixels=problem.layout.pixels,
            image=problem.image_shape if settings.convolutional else None,
            dtype=settings.dtype,
        )
        return fit_flow(self.driver, "flow", settings, flow, self._masks(explorers), self.problem.train)

    def _vae(self, settings: VaeSettings, explorers: Sequence[Agent]) -> PartialVae:
        network = PartialVaeNetwork(self.problem.layout, len(self.problem.classes), settings.width, settings.latent)
        vae = PartialVae.init(self.driver.key("surrogate"), network, settings.draws)
        return fit_vae(self.driver, "vae", settings, vae, self._masks(explorers), self.problem.train)

    def _masks(self, explorers: Sequence[Agent]) -> OneOf:
        assert isinstance(self.settings, NetworkSettings)
        episodes = self.problem.episodes(self.problem.in_rounds(explorers[0]), self.augment).replace(
            sample=True, borrowed_share=self.settings.borrowed_masks, random_share=self.settings.random_masks
        )
        return OneOf(episodes, tuple(explorer.policy for explorer in explorers))
