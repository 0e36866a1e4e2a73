"""The `air` experiment: the method of `afa`, with no label and the image itself as the answer."""

import dataclasses
import functools

from experiments.afa import recipes as afa_recipes
from experiments.afa import run as afa
from experiments.common.runner import Experiment
from rafa_jax.methods import (
    ActorSettings,
    FlowSettings,
    MixtureSettings,
    PpoSettings,
    Schedule,
    SideInformation,
    WarmStartSettings,
)

DIGITS = afa_recipes.DIGITS.but(
    budgets=(4, 8, 12, 16),
    mixture=MixtureSettings(components=40, restarts=2, steps=20, temper=0.3),
    surrogate=FlowSettings(Schedule(800, 64, 8e-3), width=48, couplings=2, prefixes=2, random_masks=0.3),
    actor=ActorSettings((96, 96), groups=8, side_information=SideInformation(imputations=True)),
    teacher_beta=1.0,
)

MNIST = DIGITS.but(
    data=dataclasses.replace(afa_recipes.MNIST.data, validation=256, calibration=2000),
    budgets=(10, 20, 30, 40, 50),
    mixture=MixtureSettings(components=400, steps=30, batch=4096, temper=0.08, prior=3.0),
    surrogate=FlowSettings(Schedule(2500, 64, 5e-3), prefixes=3, density_stride=8, random_masks=0.3),
    actor=ActorSettings((192, 192), side_information=SideInformation(imputations=True)),
    warm_start=WarmStartSettings(Schedule(1500, 48, 3e-3), states=8, priming=Schedule(500, 48, 2e-3)),
    ppo=PpoSettings(Schedule(20, 128, 1e-4), gae_lambda=0.3),
    detector=afa_recipes.MNIST.method.detector,
    compiles_quickly=False,
)

RECIPES = {
    "digits": DIGITS,
    "mnist": MNIST,
    "fashion_mnist": MNIST.but(
        data=dataclasses.replace(MNIST.data, name="fashion_mnist", ood=afa_recipes.FASHION_MNIST.data.ood)
    ),
}

EXPERIMENT = Experiment(
    "air",
    "Reconstruct from a few bought pixels, and detect unfamiliar images.",
    RECIPES,
    functools.partial(afa.load, labelled=False),
    afa.run,
    afa_recipes.spelt_out,
)

if __name__ == "__main__":
    EXPERIMENT.main()
