"""The network that predicts, trained on the features that some policies buy."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.surrogate import Surrogate
from rafa_jax._src.driver.descent import Schedule
from rafa_jax._src.driver.driver import Driver
from rafa_jax._src.driver.smoothing import SmoothedSchedule
from rafa_jax._src.driver.sources import Augment, OneOf
from rafa_jax._src.networks.convolutional import ResNet
from rafa_jax._src.networks.heads import SetNetwork
from rafa_jax._src.networks.partial_vae import PartialVaeNetwork
from rafa_jax._src.stages.problem import Problem
from rafa_jax._src.stages.teacher import levels_for
from rafa_jax._src.surrogates.fit_generative import FlowSettings, VaeSettings, fit_flow, fit_vae
from rafa_jax._src.surrogates.fit_masked import MlpSettings, ResNetSettings, fit_classifier
from rafa_jax._src.surrogates.fit_mixture import MixtureSettings
from rafa_jax._src.surrogates.fit_weights import fit_product
from rafa_jax._src.surrogates.flow import Flow
from rafa_jax._src.surrogates.guided import Guided
from rafa_jax._src.surrogates.masked import MaskedClassifier, MaskedMlp
from rafa_jax._src.surrogates.mixture import Mixture
from rafa_jax._src.surrogates.partial_vae import PartialVae
from rafa_jax._src.surrogates.probed import Probed
from rafa_jax._src.surrogates.product import ProductOfExperts
from rafa_jax._src.surrogates.reconstructor import Reconstructor
from rafa_jax._src.surrogates.settings import MixtureOnly, NetworkSettings

SurrogateSettings = FlowSettings | MlpSettings | ResNetSettings | VaeSettings | MixtureOnly
_BORROWED_MASK_SHARE = 0.1


def default_flow(problem: Problem) -> FlowSettings:
    width = round(problem.scaled(48, 128))
    couplings = 2 * round(problem.scaled(1, 2))
    if problem.reconstructs:
        schedule = Schedule(round(problem.scaled(800, 2500)), 64, problem.scaled(8e-3, 5e-3))
        return FlowSettings(schedule, width, couplings, prefixes=2, random_masks=0.3)
    schedule = Schedule(round(problem.scaled(400, 3500)), 64, problem.scaled(5e-3, 4e-3))
    return FlowSettings(schedule, width, couplings, prefixes=3, product=True)


def default_mlp(problem: Problem) -> MlpSettings:
    """A product of experts that probes, with a side task, and on large images shared steps."""
    side = min(problem.image_shape[:2]) if problem.layout.pixels else 0
    return MlpSettings(
        Schedule(round(problem.scaled(800, 4000)), 64, 5e-3, 0.05),
        (round(problem.scaled(128, 384)),) * 2,
        prefixes=6,
        noise=problem.scaled(0.1, 0.01) * (1 if side else 3),
        pca_weight=1.0,
        knots=side * 3 // 7 if side >= 16 else None,
        product=True,
        shortlist=10,
    )


@dataclasses.dataclass(frozen=True)
class SurrogateStage:
    """`mixture` describes the mixture that the network is joined to."""

    problem: Problem
    driver: Driver
    settings: SurrogateSettings
    mixture: MixtureSettings
    augment: Augment

    def fit(self, explorers: Sequence[Agent], own_gains: bool = False) -> Surrogate:
        """One surrogate for all `explorers`, trained on the purchases of each in equal shares.

        Their surrogate is the mixture. It supplies gains and imputations too, unless a flow is asked for its own.
        """
        problem = self.problem
        settings = self.settings
        key = self.driver.key("surrogate")
        if isinstance(settings, MixtureOnly):
            return explorers[0].surrogate
        if isinstance(settings, FlowSettings):
            shape = problem.image_shape if settings.convolutional else None
            options: dict[str, Any] = {
                "width": settings.width,
                "couplings": settings.couplings,
                "dtype": settings.dtype,
            }
            flow = Flow.create(
                key,
                problem.layout.columns,
                explorers[0].log_prior,
                pixels=problem.layout.pixels,
                image=shape,
                **options,
            )
            flow = fit_flow(self.driver, "flow", settings, flow, self._masks(explorers), problem.train)
            if isinstance(explorers[0].surrogate, Reconstructor):
                return explorers[0].surrogate.replace(flow=flow)
            return self._joined(flow, explorers[0], own_gains)
        if isinstance(settings, VaeSettings):
            network = PartialVaeNetwork(problem.layout, len(problem.classes), settings.width, settings.latent)
            vae = PartialVae.init(key, network, settings.draws)
            vae = fit_vae(self.driver, "vae", settings, vae, self._masks(explorers), problem.train)
            return self._joined(vae, explorers[0], own_gains=True)
        sizes = (settings.widths, len(problem.classes), settings.dtype)
        classifier: MaskedClassifier
        if isinstance(settings, MlpSettings):
            classifier = MaskedMlp.init(key, SetNetwork(problem.layout, *sizes, settings.greys))
        elif settings.fifty:
            classifier = MaskedClassifier.init(key, ResNet.fifty(problem.image_shape, *sizes[1:]))
        else:
            classifier = MaskedClassifier.init(key, ResNet(problem.image_shape, *sizes, (1,) * len(settings.widths)))
        return self.fit_classifier("classifier", settings.schedule, classifier, explorers)

    def fit_classifier(
        self, name: str, schedule: Schedule, classifier: MaskedClassifier, explorers: Sequence[Agent]
    ) -> Surrogate:
        assert isinstance(self.settings, MlpSettings | ResNetSettings)
        if isinstance(self.settings, MlpSettings) and self.settings.knots:
            schedule = SmoothedSchedule(**schedule.fields(), shape=self.problem.image_shape, knots=self.settings.knots)
        settings = dataclasses.replace(self.settings, schedule=schedule)
        classifier = fit_classifier(self.driver, name, settings, classifier, self._masks(explorers), self.problem.train)
        return self._joined(classifier, explorers[0], own_gains=False)

    def product(self, network: Surrogate, explorer: Agent) -> ProductOfExperts:
        assert isinstance(explorer.surrogate, Mixture)
        x, y = self.problem.validation
        return fit_product(
            self.driver.devices, explorer.surrogate, network, self.problem.trails(self.driver, explorer, x), y
        )

    def _joined(self, network: Surrogate, explorer: Agent, own_gains: bool) -> Surrogate:
        assert isinstance(self.settings, NetworkSettings)
        if not self.settings.product:
            return Guided(network, explorer.surrogate, likelihood_only=own_gains)
        product = self.product(network, explorer)
        if not self.settings.shortlist:
            return product
        return Probed.of(product, levels_for(self.problem, self.mixture), self.settings.shortlist)

    def _masks(self, explorers: Sequence[Agent]) -> OneOf:
        assert isinstance(self.settings, NetworkSettings)
        episodes = self.problem.episodes(explorers[0], self.augment).replace(
            sample=True, borrowed_share=_BORROWED_MASK_SHARE, random_share=self.settings.random_masks
        )
        return OneOf(episodes, tuple(explorer.policy for explorer in explorers))
