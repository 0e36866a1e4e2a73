"""The `air` experiment: the method of `afa`, with no label and the image itself as the answer."""

import dataclasses
import functools

from experiments.afa import run as afa
from experiments.afa.recipes import DIGITS, FASHION_MNIST, MNIST, Recipe, spelt_out
from experiments.common.runner import Experiment


def _at_full_size(recipe: Recipe) -> Recipe:
    return recipe.but(data=dataclasses.replace(recipe.data, calibration=2000), budgets=(10, 20, 30, 40, 50))


RECIPES = {
    "digits": DIGITS.but(budgets=(4, 8, 12, 16)),
    "mnist": _at_full_size(MNIST),
    "fashion_mnist": _at_full_size(FASHION_MNIST),
}

EXPERIMENT = Experiment(
    "air",
    "Reconstruct from a few bought pixels, and detect unfamiliar images.",
    RECIPES,
    functools.partial(afa.load, labelled=False),
    afa.run,
    spelt_out,
    sized=afa.sized,
)

if __name__ == "__main__":
    EXPERIMENT.main()
