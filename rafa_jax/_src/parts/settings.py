"""What the settings of every kind of surrogate share."""

import dataclasses
from typing import ClassVar, Literal

from rafa_jax._src.support.errors import InputError
from rafa_jax._src.support.settings import Count, Settings, Share, added

Dtype = Literal["float32", "bfloat16"]


@dataclasses.dataclass(frozen=True)
class MixtureOnly(Settings):
    """The mixture predicts by itself, and no network is trained."""

    kind: ClassVar = "mixture"


@dataclasses.dataclass(frozen=True, kw_only=True)
class NetworkSettings(Settings):
    """Every network that predicts has these.

    Attributes:
      random_masks: The share of its training rows that show random features, not those that a policy bought. Above 0,
        the baselines predict with it too.
      product: Whether the prediction is a product of two experts, the network and the mixture.
      shortlist: With `product`, the network also estimates the gains of this many of the mixture's best columns.
      borrowed_masks: The share that show the features bought for another row, so that it cannot rely on the mask.
      dtype: Of the hidden layers' products. Densities, solves and parameters stay float32.
    """

    random_masks: Share = 0.0
    product: bool = False
    shortlist: Count | None = None
    borrowed_masks: Share = added(0.1)
    dtype: Dtype = "float32"

    def check(self) -> None:
        if self.shortlist and not self.product:
            raise InputError("A shortlist needs the product of experts; set product to true.")

    def _left_to_default(self) -> frozenset[str]:
        return self._open if self.product or "product" in self._open else self._open - {"shortlist"}
