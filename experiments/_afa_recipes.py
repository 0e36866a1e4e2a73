"""The recipes of `experiments.afa`."""

import dataclasses

from experiments._tasks import DataSettings
from rafa_jax import InputError
from rafa_jax.methods import (
    ActorSettings,
    Augment,
    DetectorSettings,
    FlowSettings,
    MixtureOnly,
    MixtureSettings,
    MlpSettings,
    PpoSettings,
    ResNetSettings,
    Robust,
    Schedule,
    SecondRoundSettings,
    SideInformation,
    VaeSettings,
    WarmStartSettings,
)
from rafa_jax.training import Count, Rate, Settings


@dataclasses.dataclass(frozen=True)
class Recipe(Settings):
    """A data set and a method.

    Attributes:
      budgets: Where the curves are measured. One model serves all, and is trained for the last.
      compiles_quickly: See `rafa.training.tune_process`.
      splits_cpu: The same.
      spare_flow: The flow that `--set surrogate=flow` starts from, if the method has another surrogate.
    """

    data: DataSettings
    budgets: tuple[Count, ...]
    method: Robust
    false_alarm_rate: Rate = 0.05
    compiles_quickly: bool = False
    splits_cpu: bool = False
    spare_flow: FlowSettings | None = dataclasses.field(default=None, metadata={"listed": False})

    def check(self) -> None:
        if not self.budgets or list(self.budgets) != sorted(set(self.budgets)):
            raise InputError(f"budgets is {self.budgets}; give one or more, in rising order.")

    def but(self, **changes: object) -> "Recipe":
        """The same with some of its own fields, or of its method's, replaced."""
        own = {name: changes.pop(name) for name in list(changes) if hasattr(self, name)}
        return dataclasses.replace(self, method=dataclasses.replace(self.method, **changes), **own)  # type: ignore[arg-type]


_SMALL_FLOW = FlowSettings(Schedule(400, 64, 5e-3), width=48, couplings=2, prefixes=3)
_MNIST_FLOW = FlowSettings(Schedule(3500, 64, 4e-3))

DIGITS = Recipe(
    DataSettings("digits", ("photo_patches",), validation=150, calibration=200),
    budgets=(2, 4, 6, 8, 10, 12),
    method=Robust(
        mixture=MixtureSettings(components=8, restarts=3, steps=20, batch=128, temper=0.3),
        surrogate=_SMALL_FLOW,
        augment=Augment(),
        actor=ActorSettings((96, 96), groups=8),
        warm_start=WarmStartSettings(Schedule(300, 64, 5e-3), states=4, priming=Schedule(300, 64, 5e-3)),
        ppo=PpoSettings(Schedule(40, 128, 2e-4), gae_lambda=0.3),
        detector=DetectorSettings(Schedule(400, 64, 5e-3), Schedule(150, 32, 5e-3), width=48),
        teacher_beta=0.02,
        baselines=("gsmrl", "greedy", "static", "random"),
    ),
    compiles_quickly=True,
    spare_flow=_SMALL_FLOW,
)

MNIST = DIGITS.but(
    data=DataSettings("mnist", ("omniglot", "fashion_mnist")),
    budgets=(5, 10, 15, 20, 25, 30),
    mixture=MixtureSettings(temper=0.08, prior=3.0),
    surrogate=_MNIST_FLOW,
    augment=Augment(share=0.5),
    actor=ActorSettings(),
    warm_start=WarmStartSettings(Schedule(4000, 64, 3e-3)),
    ppo=PpoSettings(Schedule(70, 256, 1e-4), gae_lambda=0.3),
    detector=DetectorSettings(Schedule(5000, 64, 4e-3), Schedule(1200, 64, 5e-3), 128, 6000, weights=(0.3, 1.0, 0.6)),
    beta=0.015,
    compiles_quickly=False,
    spare_flow=_MNIST_FLOW,
)

_FAST_MLP = MlpSettings(
    Schedule(3000, 128, 7e-3, 0.05), (384, 384, 384), prefixes=6, pca_weight=3.0, knots=12, greys=True, dtype="bfloat16"
)
_FAST_ACTOR = ActorSettings((384, 192), groups=1, side_information=SideInformation(), greys=True, dtype="bfloat16")

MNIST_FAST = MNIST.but(
    data=DataSettings("mnist", ("omniglot", "fashion_mnist"), validation=2000, calibration=1000),
    budgets=(5, 10, 15, 20, 25, 30, 50),
    mixture=MixtureSettings(
        100, restarts=6, steps=50, batch=1024, temper=0.12, prior=2.0, steady_share=0.02, augmented=True
    ),
    surrogate=_FAST_MLP,
    augment=Augment(share=0.65),
    actor=_FAST_ACTOR,
    warm_start=WarmStartSettings(Schedule(1000, 48, 6e-3), states=8, early_bias=1.6, priming=Schedule(0)),
    second_round=SecondRoundSettings(Schedule(5000, 48, 4e-3), Schedule(20_000, 128, 4e-3, 0.05)),
    ppo=PpoSettings(Schedule(0)),
    detector=DetectorSettings(
        Schedule(1500, 64, 4e-3), Schedule(500, 64, 5e-3), 48, 2000, (0.3, 1.0, 1.0), dtype="bfloat16"
    ),
    beta=0.01,
    teacher_beta=0.0,
    baselines=(),
    splits_cpu=True,
    spare_flow=None,
)

MNIST_TUNED = MNIST_FAST.but(
    surrogate=dataclasses.replace(_FAST_MLP, product=True, shortlist=10),
    actor=dataclasses.replace(_FAST_ACTOR, plays=False),
)

FASHION_MNIST = MNIST.but(
    data=DataSettings("fashion_mnist", ("mnist",)),
    mixture=MixtureSettings(components=100, restarts=2, temper=0.1, prior=3.0),
    surrogate=MlpSettings(Schedule(8000, 64, 3e-3, 0.05), (256, 256), prefixes=10, product=True),
    augment=Augment(),
    warm_start=WarmStartSettings(Schedule(2500, 64, 3e-3), priming=Schedule(500, 64, 2e-3)),
    ppo=PpoSettings(Schedule(30, 256, 1e-4), gae_lambda=0.3),
    detector=DetectorSettings(Schedule(1500, 64, 4e-3), Schedule(500, 64, 5e-3), 64, 2500, weights=(0.5, 1.0, 0.0)),
    teacher_beta=0.003,
)

MNIST_PAPER = MNIST.but(
    surrogate=FlowSettings(Schedule(30_000, 128, 1e-3), 64, 8, prefixes=2, convolutional=True, dtype="bfloat16"),
    actor=ActorSettings(side_information=SideInformation(True, imputations=True), convolutional=True, dtype="bfloat16"),
    warm_start=dataclasses.replace(MNIST.method.warm_start, enabled=False),
    ppo=PpoSettings(Schedule(10_000, 256, 1e-3), entropy_bonus=0.01, epochs=2, minibatches=4),
    detector=DetectorSettings(
        Schedule(50_000, 64, 1e-3), Schedule(5000, 256, 3e-3), 64, 20_000, convolutional=True, dtype="bfloat16"
    ),
    beta=0.01,
)

SVHN = MNIST.but(
    data=DataSettings("svhn", ("cifar10",)),
    budgets=(10, 20, 30, 40, 50),
    mixture=MixtureSettings(components=40, steps=40, batch=128, temper=0.01, prior=10.0, levels=6),
    surrogate=ResNetSettings(Schedule(8000, 64, 3e-3, 0.05), (32, 64), prefixes=2, random_masks=0.3),
    augment=Augment(),
    actor=ActorSettings((128, 128), groups=32),
    warm_start=WarmStartSettings(Schedule(1500, 32, 3e-3), states=4, priming=Schedule(200, 32, 2e-3)),
    ppo=PpoSettings(Schedule(40, 128, 1e-4), gae_lambda=0.3),
    detector=DetectorSettings(Schedule(1500, 32, 4e-3), Schedule(400, 64, 5e-3), width=64, rollouts=2000),
    beta=0.01,
    spare_flow=None,
)

CIFAR10 = SVHN.but(
    data=DataSettings("cifar10", ("svhn",), validation=300, calibration=200, held_out_classes=2),
    budgets=(4, 8, 12, 16),
    mixture=MixtureSettings(components=12, restarts=2, steps=20, batch=256, temper=0.004, prior=20.0, levels=6),
    surrogate=ResNetSettings(Schedule(2000, 64, 3e-3, 0.05), (32, 64), prefixes=2, noise=0.05, random_masks=0.3),
    augment=Augment(share=0.8, shift=1.2),
    warm_start=dataclasses.replace(SVHN.method.warm_start, schedule=Schedule(500, 32, 3e-3)),
    detector=DetectorSettings(Schedule(600, 32, 4e-3), Schedule(200, 64, 5e-3), width=64, rollouts=1500),
)

CUBE = DIGITS.but(
    data=DataSettings("cube", validation=1000, calibration=1000),
    budgets=(2, 4, 6, 8),
    mixture=MixtureSettings(components=1, steps=10, batch=1024, temper=1.0, levels=12, coarse_levels=6),
    surrogate=MixtureOnly(),
    actor=ActorSettings((96, 96), groups=1),
    warm_start=WarmStartSettings(Schedule(1000, 64, 5e-3), states=4, priming=Schedule(500, 64, 5e-3)),
    ppo=PpoSettings(Schedule(100, 512, 3e-4), gae_lambda=0.5),
    beta=0.002,
    teacher_beta=0.0,
)

CUBE_NM = CUBE.but(
    data=DataSettings("cube_nm", validation=1000, calibration=1000),
    budgets=(3, 4),
    mixture=MixtureSettings(components=60, steps=15, batch=512, temper=1.0, prior=0.1),
    warm_start=dataclasses.replace(CUBE.method.warm_start, exploration=0.4, sharpening=1.0),
    ppo=PpoSettings(Schedule(200, 512, 2e-3), entropy_bonus=0.02),
)

RECIPES = {
    "digits": DIGITS,
    "mnist": MNIST,
    "mnist_tuned": MNIST_TUNED,
    "mnist_fast": MNIST_FAST,
    "fashion_mnist": FASHION_MNIST,
    "mnist_paper": MNIST_PAPER,
    "svhn": SVHN,
    "cifar10": CIFAR10,
    "digits_eddi": DIGITS.but(surrogate=VaeSettings(random_masks=0.5)),
    "cube": CUBE,
    "cube_nm": CUBE_NM,
}
