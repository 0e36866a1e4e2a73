"""The recipes of `experiments.afa`."""

import dataclasses
import re
from typing import Any

from experiments.common.runner import Assignments
from experiments.common.tasks import DataSettings
from rafa_jax import InputError
from rafa_jax._src.support.errors import notice
from rafa_jax.methods import (
    ActorSettings,
    Augment,
    Compiled,
    DetectorSettings,
    FlowSettings,
    MixtureOnly,
    MixtureSettings,
    MlpSettings,
    PpoSettings,
    Robust,
    Schedule,
    SecondRoundSettings,
    SideInformation,
    VaeSettings,
    WarmStartSettings,
)
from rafa_jax.training import Count, Problem, Rate, Settings, Whole

# These settings mean nothing to an actor that starts as its teacher.
_IMITATION = r"warm_start\.(?!enabled).*|second_round\..*|teacher_beta"


@dataclasses.dataclass(frozen=True)
class Recipe(Settings):
    """A data set and a method. What the method leaves open is sized from the data, as by `rafa.fit`.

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

    def check(self) -> None:
        if not self.budgets or list(self.budgets) != sorted(set(self.budgets)):
            raise InputError(f"budgets is {self.budgets}; give one or more, in rising order.")

    @property
    def robust(self) -> Robust:
        """The method, where only the first paper's will do."""
        assert isinstance(self.method, Robust)
        return self.method

    def sized_for(self, problem: Problem) -> "Recipe":
        """With no setting left open, so that a work folder records them all, and setting one changes no other."""
        return dataclasses.replace(self, method=self.method.sized_for(problem).pinned())

    def but(self, **changes: Any) -> "Recipe":
        """The same with some of its own fields, or of its method's, replaced. A group is taken whole, as written."""
        own = {name: changes.pop(name) for name in list(changes) if hasattr(self, name)}
        return dataclasses.replace(self, method=dataclasses.replace(self.method, **changes).pinned(), **own)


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


_MATCHED = ("omniglot_matched", "notmnist_matched")
_COMPARED = Robust(baselines=("gsmrl", "greedy", "static", "random"))

DIGITS = Recipe(
    DataSettings("digits", ("photo_patches",), validation=150, calibration=200),
    (2, 4, 6, 8, 10, 12),
    _COMPARED,
    compiles_quickly=True,
)
MNIST = Recipe(
    DataSettings("mnist", ("omniglot", "fashion_mnist", *_MATCHED), validation=1000, strangers=2000),
    (5, 10, 15, 20, 25),
    _COMPARED,
)
MNIST_FAST = Recipe(
    dataclasses.replace(MNIST.data, validation=2000, calibration=1000),
    (5, 10, 15, 20, 25, 30, 50),
    Compiled(),
    confidences=(0.8, 0.9, 0.95, 0.97, 0.98, 0.99, 0.995),
    splits_cpu=True,
)
FASHION_MNIST = MNIST.but(
    data=dataclasses.replace(MNIST.data, name="fashion_mnist", ood=("mnist", "omniglot", *_MATCHED))
)
SVHN = Recipe(
    DataSettings("svhn", ("cifar10",), validation=1000, strangers=2000, patch=4),
    (2, 4, 6, 8),
    Robust(baselines=("greedy", "static", "random")),
)
CIFAR10 = SVHN.but(data=dataclasses.replace(SVHN.data, name="cifar10", ood=("mnist",)))

# The recipes below depart from the defaults on purpose. Each has an actor that plays with no teacher at its side.
IMITATING = MNIST.but(
    mixture=MixtureSettings(100, steps=40, batch=1024, temper=0.12, prior=2.0, steady_share=0.02, augmented=True),
    surrogate=FlowSettings(Schedule(1000, 64, 5e-3), product=True),
    augment=Augment(share=0.5),
    actor=ActorSettings((64, 64)),
    warm_start=WarmStartSettings(Schedule(4000, 64, 3e-3)),
    ppo=PpoSettings(Schedule(70, 256, 1e-4), gae_lambda=0.3),
    detector=image_detector(Schedule(1500, 64, 4e-3), Schedule(500, 64, 5e-3), 64, 2000),
    information=1.0,
    stranger_prior=0.003,
)
_FAST_MLP = MlpSettings(
    Schedule(3000, 128, 7e-3, 0.05), (384, 384, 384), prefixes=6, pca_weight=3.0, knots=12, greys=True, dtype="bfloat16"
)
_FAST_ACTOR = ActorSettings((384, 192), groups=1, side_information=SideInformation(), greys=True, dtype="bfloat16")

_MNIST_ACTOR = IMITATING.but(
    data=MNIST_FAST.data,
    budgets=MNIST_FAST.budgets,
    mixture=MixtureSettings(
        100, restarts=6, steps=50, batch=1024, temper=0.12, prior=2.0, steady_share=0.02, augmented=True
    ),
    surrogate=_FAST_MLP,
    augment=Augment(share=0.65),
    actor=_FAST_ACTOR,
    warm_start=WarmStartSettings(Schedule(1000, 48, 6e-3), states=8, early_bias=1.6, priming=None),
    second_round=SecondRoundSettings(Schedule(5000, 48, 4e-3), Schedule(20_000, 128, 4e-3, 0.05)),
    ppo=PpoSettings(Schedule(0)),
    detector=IMITATING.method.detector.updated({"width": 48, "dtype": "bfloat16"}),
    beta=0.01,
    baselines=(),
    splits_cpu=True,
)

MNIST_TUNED = _MNIST_ACTOR.but(
    surrogate=dataclasses.replace(_FAST_MLP, product=True, shortlist=10),
    actor=dataclasses.replace(_FAST_ACTOR, plays=False),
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

DIGITS_EDDI = DIGITS.but(
    surrogate=VaeSettings(random_masks=0.5),
    warm_start=WarmStartSettings(Schedule(300, 64, 5e-3), states=4, priming=Schedule(300, 64, 5e-3)),
)

CUBE = DIGITS.but(
    data=DataSettings("cube", validation=1000, calibration=1000),
    budgets=(2, 4, 6, 8),
    mixture=MixtureSettings(components=1, steps=10, batch=1024, temper=1.0, levels=12, coarse_levels=6),
    surrogate=MixtureOnly(),
    actor=ActorSettings((96, 96), groups=1),
    warm_start=WarmStartSettings(Schedule(1000, 64, 5e-3), states=4, priming=Schedule(500, 64, 5e-3)),
    ppo=PpoSettings(Schedule(100, 512, 3e-4), gae_lambda=0.5),
    detector=DetectorSettings(
        Schedule(400, 64, 5e-3),
        Schedule(150, 32, 5e-3),
        48,
        4000,
        (0.1, 0.1, 0.8),
        ratio_weight=0.3,
        distance_weight=1.0,
    ),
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
    "digits_eddi": DIGITS_EDDI,
    "cube": CUBE,
    "cube_nm": CUBE_NM,
}
