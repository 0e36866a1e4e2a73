"""The recipes of `experiments.afa`."""

import dataclasses
from typing import Literal

from experiments._tasks import DataConfig
from rafa_jax._src.detector.fit import DetectorConfig
from rafa_jax._src.driver.descent import Schedule
from rafa_jax._src.driver.sources import Augment
from rafa_jax._src.policies.actor import SideInformation
from rafa_jax._src.support.errors import InputError
from rafa_jax._src.surrogates.fit_generative import FlowConfig, VaeConfig
from rafa_jax._src.surrogates.fit_masked import ClassifierConfig
from rafa_jax._src.surrogates.fit_mixture import MixtureConfig
from rafa_jax._src.training.distillation import DistillationConfig
from rafa_jax._src.training.ppo import PpoConfig
from rafa_jax._src.training.rewards import RewardConfig


@dataclasses.dataclass(frozen=True)
class ActorConfig:
    """The learned policy.

    Attributes:
      warm_start: With it off, PPO starts from scratch, and the surrogate learns from random purchases.
      priming: The last part of the warm start, in which each policy has its own teacher.
      wariness: How much the teacher of `robust` prefers predictable features. It takes the sign of `reward.beta`.
      sharpening: Multiplies the distilled logits, whose samples would be too far from their mode to train on.
      plays: With it off, `robust` is greedy on the surrogate, and the actor only makes masks to train that on.
    """

    widths: tuple[int, ...] = (256, 256)
    groups: int = 28
    senses: SideInformation = SideInformation(posterior=True)
    warm_start: bool = True
    priming: Schedule = Schedule(1000, 64, 2e-3)
    wariness: float = 0.02
    sharpening: float = 3.0
    plays: bool = True


@dataclasses.dataclass(frozen=True)
class SecondRoundConfig:
    """The first MLP, pooled with the mixture, teaches a new actor; the MLP then trains on with that actor's masks.

    The actor starts from the MLP's hidden layers. With no steps of `distillation`, there is no second round.
    """

    distillation: Schedule = Schedule(0)
    classifier: Schedule = Schedule(0)


@dataclasses.dataclass(frozen=True)
class AfaConfig:
    """One recipe.

    Attributes:
      budgets: Where the curves are measured. One model serves all, and is trained for the last.
      policies: Those that are trained and scored; `robust` always is.
      dtype: Of the hidden layers' products. Densities, solves and parameters stay float32.
      convolutional: Whether the actor, the flow and the score network are, as in the paper.
      compiles_quickly: Trades the speed of the programs for that of their compilation, which suits a small recipe.
      splits_cpu: Whether two cores act as two devices, which suits a recipe that plays many episodes.
      knots: On images, the MLP's first layer also learns through a grid of this side, which neighbours share.
      shortlist: How many of the mixture's best columns the MLP of a `pooled` surrogate also judges at each step.
      greys: Whether the actor and the MLP are told how grey each pixel is.
      warps_mixture: Whether `augment` applies to the mixture too.
      random_masks: The share of random masks that the surrogate trains on. Above 0, the baselines predict with it too.
    """

    data: DataConfig
    budgets: tuple[int, ...]
    surrogate: Literal["flow", "mlp", "mixture", "pooled", "resnet", "resnet50", "partial_vae"] = "flow"
    policies: tuple[Literal["robust", "gsmrl", "greedy", "static", "random"], ...] = (
        "robust",
        "gsmrl",
        "greedy",
        "static",
        "random",
    )
    dtype: Literal["float32", "bfloat16"] = "float32"
    convolutional: bool = False
    compiles_quickly: bool = False
    splits_cpu: bool = False
    knots: int | None = None
    shortlist: int | None = None
    greys: bool = False
    warps_mixture: bool = False
    random_masks: float = 0.0
    augment: Augment = Augment()
    mixture: MixtureConfig = MixtureConfig()
    flow: FlowConfig = FlowConfig()
    classifier: ClassifierConfig = ClassifierConfig()
    vae: VaeConfig = VaeConfig()
    actor: ActorConfig = ActorConfig()
    distillation: DistillationConfig = DistillationConfig()
    second_round: SecondRoundConfig = SecondRoundConfig()
    ppo: PpoConfig = PpoConfig()
    reward: RewardConfig = RewardConfig(beta=0.01)
    detector: DetectorConfig = DetectorConfig()

    def __post_init__(self) -> None:
        if not self.budgets or list(self.budgets) != sorted(set(self.budgets)):
            raise InputError(f"budgets is {self.budgets}; give one or more, in rising order.")
        if not self.actor.widths or not self.classifier.widths:
            raise InputError("A network needs at least one width.")
        if self.knots and self.surrogate.startswith("resnet"):
            raise InputError("knots applies to the MLP, not to a ResNet; set knots=none.")
        if self.second_round.distillation.steps:
            self._check_second_round()
        if self.random_masks > 1:
            raise InputError(f"random_masks is {self.random_masks}; give a share from 0 to 1.")
        if self.flow.couplings % 2:
            raise InputError("flow.couplings must be even, so that every column is transformed equally often.")
        if len(self.detector.weights) != 3 or not 0 < self.detector.false_alarm_rate < 1:
            raise InputError("The detector takes three weights, and a false_alarm_rate between 0 and 1.")
        if min(self.mixture.levels, self.mixture.coarse_levels) < 2 or self.mixture.prior <= 0:
            raise InputError("The mixture needs at least two levels, two coarse levels, and a prior above 0.")

    def _check_second_round(self) -> None:
        actor = self.actor.widths
        mlp = self.classifier.widths
        way_out = "or set second_round.distillation.steps=0"
        if self.surrogate not in ("mlp", "pooled") or self.convolutional or not self.actor.warm_start:
            raise InputError(f"A second round needs the mlp or pooled surrogate and a warm, dense actor; {way_out}.")
        if len(actor) > len(mlp) or actor[0] != mlp[0] or any(a > m for a, m in zip(actor, mlp, strict=False)):
            raise InputError(
                f"actor.widths {actor} cannot start from classifier.widths {mlp}: give no more, "
                f"the first equal and none larger, {way_out}."
            )


DIGITS = AfaConfig(
    DataConfig("digits", ("photo_patches",), validation=150, calibration=200),
    budgets=(2, 4, 6, 8, 10, 12),
    compiles_quickly=True,
    mixture=MixtureConfig(components=8, restarts=3, steps=20, batch=128, temper=0.3),
    flow=FlowConfig(Schedule(400, 64, 5e-3), width=48, couplings=2, prefixes=3),
    actor=ActorConfig((96, 96), groups=8, priming=Schedule(300, 64, 5e-3)),
    distillation=DistillationConfig(Schedule(300, 64, 5e-3), states=4),
    ppo=PpoConfig(Schedule(40, 128, 2e-4), gae_lambda=0.3),
    detector=DetectorConfig(Schedule(400, 64, 5e-3), Schedule(150, 32, 5e-3), width=48),
)

MNIST = AfaConfig(
    DataConfig("mnist", ("omniglot", "fashion_mnist")),
    budgets=(5, 10, 15, 20, 25, 30),
    augment=Augment(share=0.5),
    mixture=MixtureConfig(temper=0.08, prior=3.0),
    flow=FlowConfig(Schedule(3500, 64, 4e-3)),
    distillation=DistillationConfig(Schedule(4000, 64, 3e-3)),
    ppo=PpoConfig(Schedule(70, 256, 1e-4), gae_lambda=0.3),
    reward=RewardConfig(beta=0.015),
    detector=DetectorConfig(Schedule(5000, 64, 4e-3), Schedule(1200, 64, 5e-3), rollouts=6000, weights=(0.3, 1.0, 0.6)),
)

MNIST_FAST = AfaConfig(
    DataConfig("mnist", ("omniglot", "fashion_mnist"), validation=2000, calibration=1000),
    budgets=(5, 10, 15, 20, 25, 30, 50),
    surrogate="mlp",
    policies=("robust",),
    dtype="bfloat16",
    splits_cpu=True,
    knots=12,
    greys=True,
    warps_mixture=True,
    augment=Augment(share=0.65),
    mixture=MixtureConfig(components=100, restarts=6, steps=50, batch=1024, temper=0.12, prior=2.0, steady_share=0.02),
    classifier=ClassifierConfig(Schedule(3000, 128, 7e-3, 0.05), (384, 384, 384), prefixes=6, sketching=3.0),
    actor=ActorConfig((384, 192), groups=1, senses=SideInformation(), priming=Schedule(0), wariness=0.0),
    distillation=DistillationConfig(Schedule(1000, 48, 6e-3), states=8, early_bias=1.6),
    second_round=SecondRoundConfig(Schedule(5000, 48, 4e-3), Schedule(20_000, 128, 4e-3, 0.05)),
    ppo=PpoConfig(Schedule(0)),
    detector=DetectorConfig(Schedule(1500, 64, 4e-3), Schedule(500, 64, 5e-3), 48, 2000, weights=(0.3, 1.0, 1.0)),
)

MNIST_TUNED = dataclasses.replace(
    MNIST_FAST, surrogate="pooled", shortlist=10, actor=dataclasses.replace(MNIST_FAST.actor, plays=False)
)

FASHION_MNIST = dataclasses.replace(
    MNIST,
    data=DataConfig("fashion_mnist", ("mnist",)),
    surrogate="pooled",
    augment=Augment(),
    mixture=MixtureConfig(components=100, restarts=2, temper=0.1, prior=3.0),
    classifier=ClassifierConfig(Schedule(8000, 64, 3e-3, 0.05), (256, 256), prefixes=10),
    distillation=DistillationConfig(Schedule(2500, 64, 3e-3)),
    actor=ActorConfig(priming=Schedule(500, 64, 2e-3), wariness=0.003),
    ppo=PpoConfig(Schedule(30, 256, 1e-4), gae_lambda=0.3),
    detector=DetectorConfig(
        Schedule(1500, 64, 4e-3), Schedule(500, 64, 5e-3), 64, rollouts=2500, weights=(0.5, 1.0, 0.0)
    ),
)

MNIST_PAPER = dataclasses.replace(
    MNIST,
    convolutional=True,
    dtype="bfloat16",
    flow=FlowConfig(Schedule(30_000, 128, 1e-3), width=64, couplings=8, prefixes=2),
    actor=ActorConfig((256, 256), senses=SideInformation(posterior=True, imputations=True), warm_start=False),
    ppo=PpoConfig(Schedule(10_000, 256, 1e-3), entropy_bonus=0.01, epochs=2, minibatches=4),
    reward=RewardConfig(beta=0.01),
    detector=DetectorConfig(Schedule(50_000, 64, 1e-3), Schedule(5000, 256, 3e-3), width=64, rollouts=20_000),
)

SVHN = AfaConfig(
    DataConfig("svhn", ("cifar10",)),
    budgets=(10, 20, 30, 40, 50),
    surrogate="resnet",
    random_masks=0.3,
    mixture=MixtureConfig(components=40, steps=40, batch=128, temper=0.01, prior=10.0, levels=6),
    classifier=ClassifierConfig(Schedule(8000, 64, 3e-3, 0.05), (32, 64), prefixes=2),
    actor=ActorConfig((128, 128), groups=32, priming=Schedule(200, 32, 2e-3)),
    distillation=DistillationConfig(Schedule(1500, 32, 3e-3), states=4),
    ppo=PpoConfig(Schedule(40, 128, 1e-4), gae_lambda=0.3),
    detector=DetectorConfig(Schedule(1500, 32, 4e-3), Schedule(400, 64, 5e-3), width=64, rollouts=2000),
)

CIFAR10 = dataclasses.replace(
    SVHN,
    data=DataConfig("cifar10", ("svhn",), validation=300, calibration=200, held_out_classes=2),
    budgets=(4, 8, 12, 16),
    augment=Augment(share=0.8, shift=1.2),
    mixture=MixtureConfig(components=12, restarts=2, steps=20, batch=256, temper=0.004, prior=20.0, levels=6),
    classifier=ClassifierConfig(Schedule(2000, 64, 3e-3, 0.05), (32, 64), prefixes=2, noise=0.05),
    distillation=DistillationConfig(Schedule(500, 32, 3e-3), states=4),
    detector=DetectorConfig(Schedule(600, 32, 4e-3), Schedule(200, 64, 5e-3), width=64, rollouts=1500),
)

CUBE = dataclasses.replace(
    DIGITS,
    data=DataConfig("cube", validation=1000, calibration=1000),
    budgets=(2, 4, 6, 8),
    surrogate="mixture",
    mixture=MixtureConfig(components=1, steps=10, batch=1024, temper=1.0, levels=12, coarse_levels=6),
    actor=ActorConfig((96, 96), groups=1, priming=Schedule(500, 64, 5e-3), wariness=0.0),
    distillation=DistillationConfig(Schedule(1000, 64, 5e-3), states=4),
    ppo=PpoConfig(Schedule(100, 512, 3e-4), gae_lambda=0.5),
    reward=RewardConfig(beta=0.002),
)

CUBE_NM = dataclasses.replace(
    CUBE,
    data=DataConfig("cube_nm", validation=1000, calibration=1000),
    budgets=(3, 4),
    mixture=MixtureConfig(components=60, steps=15, batch=512, temper=1.0, prior=0.1),
    actor=dataclasses.replace(CUBE.actor, sharpening=1.0),
    distillation=dataclasses.replace(CUBE.distillation, exploration=0.4),
    ppo=PpoConfig(Schedule(200, 512, 2e-3), entropy_bonus=0.02),
)

CONFIGS = {
    "digits": DIGITS,
    "mnist": MNIST,
    "mnist_tuned": MNIST_TUNED,
    "mnist_fast": MNIST_FAST,
    "fashion_mnist": FASHION_MNIST,
    "mnist_paper": MNIST_PAPER,
    "svhn": SVHN,
    "cifar10": CIFAR10,
    "digits_eddi": dataclasses.replace(DIGITS, surrogate="partial_vae", random_masks=0.5),
    "cube": CUBE,
    "cube_nm": CUBE_NM,
}
