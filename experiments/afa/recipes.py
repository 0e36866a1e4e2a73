"""The recipes of `experiments.afa`."""

import dataclasses
import re

from experiments.common.runner import Assignments
from experiments.common.tasks import DataSettings
from rafa_jax import InputError
from rafa_jax._src.support.errors import notice
from rafa_jax.methods import (
    ActorSettings,
    Augment,
    CompilationSettings,
    Compiled,
    DetectorSettings,
    FlowSettings,
    ImitationSettings,
    MixtureOnly,
    MixtureSettings,
    MlpSettings,
    PpoSettings,
    ResNetSettings,
    Robust,
    Schedule,
    SecondRoundSettings,
    SideInformation,
    TreeSettings,
    VaeSettings,
    WarmStartSettings,
)
from rafa_jax.training import Count, Rate, Settings, Whole

# These settings mean nothing to an actor that starts as its teacher.
_IMITATION = r"warm_start\.(?!enabled).*|second_round\..*|teacher_beta"


@dataclasses.dataclass(frozen=True)
class Recipe(Settings):
    """A data set and a method.

    Attributes:
      budgets: Where the curves are measured. One model serves all, and is trained for the last.
      held_out_classes: So many classes, the last, are kept from a second, cheaper model, to see if it flags them.
      confidences: For images, the accuracy is also measured when cases stop at each of these.
      compiles_quickly: Whether to trade the programs' speed for shorter compilation.
      splits_cpu: Whether two cores act as two devices.
    """

    data: DataSettings
    budgets: tuple[Count, ...]
    method: Robust | Compiled
    false_alarm_rate: Rate = 0.05
    held_out_classes: Whole = 2
    confidences: tuple[Rate, ...] = ()
    compiles_quickly: bool = False
    splits_cpu: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "method", self.method.pinned())  # Its figures must not move with the defaults.

    def check(self) -> None:
        if not self.budgets or list(self.budgets) != sorted(set(self.budgets)):
            raise InputError(f"budgets is {self.budgets}; give one or more, in rising order.")

    @property
    def robust(self) -> Robust:
        """The method, where only the first paper's will do."""
        assert isinstance(self.method, Robust)
        return self.method

    def but(self, **changes: object) -> "Recipe":
        """The same with some of its own fields, or of its method's, replaced."""
        own = {name: changes.pop(name) for name in list(changes) if hasattr(self, name)}
        return dataclasses.replace(self, method=dataclasses.replace(self.method, **changes), **own)  # type: ignore[arg-type]


def spelt_out(config: Settings, assignments: Assignments) -> Assignments:
    """For a `Recipe`, or a config that holds one as `recipe`. `policies` names the method with its baselines, and
    `dtype` and `convolutional` stand for that setting of every network. A second round needs an actor that imitates.
    """
    own = "recipe." * hasattr(config, "recipe")
    method = f"{own}method."
    values = dict(assignments)
    if f"{own}policies" in values:
        names = [name for name in re.findall(r"\w+", values.pop(f"{own}policies")) if name != "robust"]
        if names or f"{method}baselines" in config.fields():
            values[f"{method}baselines"] = ",".join(names)
    if config.fields().get(residual := f"{method}warm_start.residual") and residual not in values:
        if values.get(f"{method}second_round.distillation.steps", "0") != "0":
            values[residual] = "false"
        elif idle := [path for path in values if re.fullmatch(_IMITATION, path.removeprefix(method))]:
            notice(f"--set {idle[0]} has no effect without {residual}=false.")
    short = {name: values.pop(own + name) for name in ("dtype", "convolutional") if own + name in values}
    known = config.updated(values).fields() if short else {}
    for name, value in short.items():
        paths = [path for part in ("actor", "surrogate", "detector") if (path := f"{method}{part}.{name}") in known]
        values = dict.fromkeys(paths or [own + name], value) | values
    return values


def image_detector(scores: Schedule, density: Schedule, width: int, rollouts: int = 4000) -> DetectorSettings:
    """The background's likelihood ratio, with a little of PO-MSMA and of the likelihood."""
    return DetectorSettings(scores, density, width, rollouts, weights=(0.1, 0.1, 0.0))


def _photograph_detector(scores: Schedule, density: Schedule, rollouts: int) -> DetectorSettings:
    """A few pixels of a spoilt photograph look like those of any other, so PO-MSMA counts for more than the ratio."""
    return DetectorSettings(scores, density, 64, rollouts, weights=(1.0, 0.0, 0.0), ratio_weight=0.3)


_MATCHED = ("omniglot_matched", "notmnist_matched")

DIGITS = Recipe(
    DataSettings("digits", ("photo_patches",), validation=150, calibration=200),
    budgets=(2, 4, 6, 8, 10, 12),
    method=Robust(
        mixture=MixtureSettings(components=8, restarts=3, steps=20, batch=128, temper=0.3),
        surrogate=FlowSettings(Schedule(400, 64, 5e-3), width=48, couplings=2, prefixes=3),
        augment=Augment(),
        actor=ActorSettings((96, 96), groups=8),
        warm_start=WarmStartSettings(Schedule(300, 64, 5e-3), states=4, priming=Schedule(300, 64, 5e-3)),
        ppo=PpoSettings(Schedule(40, 128, 2e-4), gae_lambda=0.3),
        detector=image_detector(Schedule(400, 64, 5e-3), Schedule(150, 32, 5e-3), 48),
        baselines=("gsmrl", "greedy", "static", "random"),
    ),
    compiles_quickly=True,
)

MNIST = DIGITS.but(
    data=DataSettings("mnist", ("omniglot", "fashion_mnist", *_MATCHED), validation=1000, strangers=2000),
    budgets=(5, 10, 15, 20, 25, 30),
    mixture=MixtureSettings(100, steps=40, batch=1024, temper=0.12, prior=2.0, steady_share=0.02, augmented=True),
    surrogate=FlowSettings(Schedule(1000, 64, 5e-3), product=True),
    augment=Augment(share=0.5),
    actor=ActorSettings((64, 64)),
    warm_start=WarmStartSettings(Schedule(4000, 64, 3e-3), residual=True),
    ppo=PpoSettings(Schedule(100, 128, 1e-3), gae_lambda=0.7, rollouts=8),
    information=0.0,
    detector=image_detector(Schedule(1500, 64, 4e-3), Schedule(500, 64, 5e-3), 64, 2000),
    beta=0.015,
    stranger_prior=0.05,
    compiles_quickly=False,
)
# The recipes below have an actor that plays with no teacher at its side.
IMITATING = MNIST.but(
    warm_start=WarmStartSettings(Schedule(4000, 64, 3e-3)),
    ppo=PpoSettings(Schedule(70, 256, 1e-4), gae_lambda=0.3),
    information=1.0,
    stranger_prior=0.003,
)

_FAST_MLP = MlpSettings(
    Schedule(3000, 128, 7e-3, 0.05), (384, 384, 384), prefixes=6, pca_weight=3.0, knots=12, greys=True, dtype="bfloat16"
)
_FAST_ACTOR = ActorSettings((384, 192), groups=1, side_information=SideInformation(), greys=True, dtype="bfloat16")

_MNIST_ACTOR = IMITATING.but(
    data=dataclasses.replace(MNIST.data, validation=2000, calibration=1000),
    budgets=(5, 10, 15, 20, 25, 30, 50),
    mixture=MixtureSettings(
        100, restarts=6, steps=50, batch=1024, temper=0.12, prior=2.0, steady_share=0.02, augmented=True
    ),
    surrogate=_FAST_MLP,
    augment=Augment(share=0.65),
    actor=_FAST_ACTOR,
    warm_start=WarmStartSettings(Schedule(1000, 48, 6e-3), states=8, early_bias=1.6, priming=None),
    second_round=SecondRoundSettings(Schedule(5000, 48, 4e-3), Schedule(20_000, 128, 4e-3, 0.05)),
    ppo=PpoSettings(Schedule(0)),
    detector=MNIST.method.detector.updated({"width": 48, "dtype": "bfloat16"}),
    beta=0.01,
    baselines=(),
    splits_cpu=True,
)

MNIST_FAST = Recipe(
    _MNIST_ACTOR.data,
    budgets=_MNIST_ACTOR.budgets,
    method=Compiled(
        mixture=dataclasses.replace(_MNIST_ACTOR.method.mixture, restarts=3, steps=40),
        surrogate=dataclasses.replace(_FAST_MLP, schedule=Schedule(15_000, 128, 4e-3, 0.05), dtype="float32"),
        augment=Augment(share=0.65),
        draft=CompilationSettings(TreeSettings(rows=57_000), Schedule(400, 96, 6e-3), candidates=400, lead=6, stride=4),
        draft_classifier=Schedule(6000, 128, 7e-3, 0.05),
        compilation=CompilationSettings(
            TreeSettings(100_000, depth=13, rows=800_000, least_rows=20, fine_rows=2000),
            Schedule(4000, 96, 4e-3),
            ImitationSettings(states=8, early_bias=1.7),
            widths=(256, 192),
            candidates=352,
            lead=9,
            stride=2,
        ),
        stranger_prior=0.02,
        detector=DetectorSettings(scores=None, weights=(0.0, 0.1, 0.0)),
    ),
    confidences=(0.8, 0.9, 0.95, 0.97, 0.98, 0.99, 0.995),
    splits_cpu=True,
)

MNIST_TUNED = _MNIST_ACTOR.but(
    surrogate=dataclasses.replace(_FAST_MLP, product=True, shortlist=10),
    actor=dataclasses.replace(_FAST_ACTOR, plays=False),
)

FASHION_MNIST = MNIST.but(
    data=dataclasses.replace(MNIST.data, name="fashion_mnist", ood=("mnist", "omniglot", *_MATCHED)),
    mixture=MixtureSettings(components=100, steps=40, temper=0.1, prior=3.0),
    surrogate=MixtureOnly(),
    augment=Augment(),
    ppo=dataclasses.replace(MNIST.robust.ppo, schedule=Schedule(60, 128, 1e-3)),
    stranger_prior=0.003,
)

MNIST_PAPER = IMITATING.but(
    surrogate=FlowSettings(
        Schedule(30_000, 128, 1e-3), width=64, couplings=8, prefixes=2, convolutional=True, dtype="bfloat16"
    ),
    actor=ActorSettings(side_information=SideInformation(True, imputations=True), convolutional=True, dtype="bfloat16"),
    warm_start=dataclasses.replace(IMITATING.robust.warm_start, enabled=False),
    ppo=PpoSettings(Schedule(10_000, 256, 1e-3), entropy_bonus=0.01, epochs=2, minibatches=4),
    detector=image_detector(Schedule(50_000, 64, 1e-3), Schedule(5000, 256, 3e-3), 64, 20_000).updated(
        {"convolutional": True, "dtype": "bfloat16"}
    ),
    beta=0.01,
)

SVHN = IMITATING.but(
    data=DataSettings("svhn", ("cifar10", *_MATCHED), strangers=2000),
    budgets=(10, 20, 30, 40, 50),
    mixture=MixtureSettings(components=40, steps=40, batch=128, temper=0.01, prior=10.0, levels=6),
    surrogate=ResNetSettings(Schedule(8000, 64, 3e-3, 0.05), (32, 64), prefixes=2, random_masks=0.3),
    augment=Augment(),
    actor=ActorSettings((128, 128), groups=32),
    warm_start=WarmStartSettings(Schedule(1500, 32, 3e-3), states=4, priming=Schedule(200, 32, 2e-3)),
    ppo=PpoSettings(Schedule(40, 128, 1e-4), gae_lambda=0.3),
    detector=_photograph_detector(Schedule(1500, 32, 4e-3), Schedule(400, 64, 5e-3), 2000),
    beta=0.01,
)

CIFAR10 = SVHN.but(
    data=DataSettings(
        "cifar10", ("svhn", "mnist", *_MATCHED), strangers=1000, validation=300, calibration=200, held_out_classes=2
    ),
    budgets=(4, 8, 12, 16, 25),
    mixture=MixtureSettings(components=12, restarts=2, steps=20, batch=256, temper=0.004, prior=20.0, levels=6),
    surrogate=ResNetSettings(Schedule(2000, 64, 3e-3, 0.05), (32, 64), prefixes=2, noise=0.05, random_masks=0.3),
    augment=Augment(share=0.8, shift=1.2),
    warm_start=dataclasses.replace(SVHN.robust.warm_start, schedule=Schedule(500, 32, 3e-3)),
    detector=_photograph_detector(Schedule(600, 32, 4e-3), Schedule(200, 64, 5e-3), 1500),
)

CUBE = DIGITS.but(
    data=DataSettings("cube", validation=1000, calibration=1000),
    budgets=(2, 4, 6, 8),
    mixture=MixtureSettings(components=1, steps=10, batch=1024, temper=1.0, levels=12, coarse_levels=6),
    surrogate=MixtureOnly(),
    actor=ActorSettings((96, 96), groups=1),
    warm_start=WarmStartSettings(Schedule(1000, 64, 5e-3), states=4, priming=Schedule(500, 64, 5e-3)),
    ppo=PpoSettings(Schedule(100, 512, 3e-4), gae_lambda=0.5),
    detector=DIGITS.method.detector.updated({"weights": (0.1, 0.1, 0.8), "ratio_weight": 0.3, "distance_weight": 1.0}),
    beta=0.002,
    held_out_classes=0,
)

CUBE_NM = CUBE.but(
    data=DataSettings("cube_nm", validation=1000, calibration=1000),
    budgets=(3, 4),
    mixture=MixtureSettings(components=60, steps=15, temper=1.0, prior=0.1),
    warm_start=dataclasses.replace(CUBE.robust.warm_start, exploration=0.4, sharpening=1.0),
    ppo=PpoSettings(Schedule(200, 512, 2e-3), entropy_bonus=0.02),
)

RECIPES = {
    "digits": DIGITS,
    "mnist": MNIST,
    "mnist_tuned": MNIST_TUNED,
    "mnist_fast": MNIST_FAST,
    "mnist_actor": _MNIST_ACTOR,
    "fashion_mnist": FASHION_MNIST,
    "mnist_paper": MNIST_PAPER,
    "svhn": SVHN,
    "cifar10": CIFAR10,
    "digits_eddi": DIGITS.but(surrogate=VaeSettings(random_masks=0.5)),
    "cube": CUBE,
    "cube_nm": CUBE_NM,
}
