"""The settings of the detector."""

import dataclasses

from rafa_jax._src.parts.settings import Dtype
from rafa_jax._src.support.errors import InputError
from rafa_jax._src.support.settings import Count, Settings, Weight, Whole, added
from rafa_jax._src.train.descent import Schedule


@dataclasses.dataclass(frozen=True)
class DetectorSettings(Settings):
    """The detector of unfamiliar cases.

    Attributes:
      scores: Of PO-MSMA's score network. With None, PO-MSMA is left out.
      density: Of the density of that network's norms.
      width: Of the score network.
      radius: On images, it also reads each pixel's neighbours this far away.
      rollouts: The episodes on which the density is fitted.
      squared_norms: Whether it is the density of the norms' squares.
      shared_density: Whether it is fitted once, on random masks, and serves every policy, as in the authors' code.
      weights: Of three of the score's parts: PO-MSMA, the likelihood, and the doubt about the class.
        If all three are 0, the model has no detector.
      convolutional: Whether the score network is, as in the paper.
      dtype: Of its hidden layers' products.
      ratio_weight: Of the likelihood ratio of a background, which is learnt from spoilt copies of the training rows.
        At 0 there is no background, and the likelihood is the surrogate's.
      discriminator: On images, the training of a network that also estimates that ratio, from the policy's purchases.
      distance_weight: Of the distance to the nearest training rows.
    """

    scores: Schedule | None = Schedule(steps=3000, batch=64, learning_rate=3e-3)
    density: Schedule = Schedule(steps=1500, batch=64, learning_rate=5e-3)
    width: Count = 128
    rollouts: Count = 10_000
    weights: tuple[Weight, ...] = (0.3, 1.0, 0.3)
    convolutional: bool = False
    dtype: Dtype = "float32"
    ratio_weight: Weight = 1.0
    distance_weight: Weight = 0.0
    discriminator: Schedule | None = added(None)
    radius: Whole = added(0)
    squared_norms: bool = added(False)
    shared_density: bool = added(False)

    _for_images = ("convolutional", "radius", "discriminator")

    def check(self) -> None:
        if len(self.weights) != 3:
            raise InputError(f"The detector takes three weights, not {self.weights}.")

    @property
    def _all_weights(self) -> tuple[float, ...]:
        return (*self.weights, self.ratio_weight, self.distance_weight)
