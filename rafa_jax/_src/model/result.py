"""What a batch of episodes found, in the user's labels and currency."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from rafa_jax._src.core.precision import methods_in_own_config
from rafa_jax._src.data.schema import Label

STOP_REASONS = {
    "confident": "the answer is sure enough",
    "exhausted": "nothing is left to ask",
    "budget": "the budget pays for nothing more",
    "not_worth_it": "no further test is worth its price",
}


@methods_in_own_config
@dataclasses.dataclass(frozen=True, eq=False)
class Result:
    """What `Model.acquire` found; every field has one entry for each row.

    Attributes:
      order: `(rows, steps)` feature indices as bought; -1 after the stop.
      prediction: In the user's own labels, or a number; None for each row of a reconstruction model.
      probabilities: `(rows, classes)`. The classes of a numeric target are ranges of it.
      spent: In the price list's currency.
      stop_reason: `confident`, `exhausted`, `budget` or `not_worth_it`.
      ood_score: Higher is more unusual; None without detection.
      is_ood: None without detection.
      reconstruction: The rows with what was not bought imputed: images from 0 to 1, or a table in its own units.
        None for a classifier.
      interval: `(rows, 2)`, which holds a numeric target at the fitted `coverage`. None for a classifier.
    """

    order: np.ndarray
    prediction: np.ndarray
    probabilities: np.ndarray
    spent: np.ndarray
    stop_reason: np.ndarray
    ood_score: np.ndarray | None
    is_ood: np.ndarray | None
    reconstruction: Any = None
    interval: np.ndarray | None = None

    @functools.cached_property
    def ood_causes(self) -> list[list[Label]] | None:
        """For each row, the features whose values raised its alarm, worst first; None without detection."""
        find = vars(self).get("_find_causes")
        return find() if find else None

    def _blaming(self, find: Callable[[], list[list[Label]]]) -> "Result":
        """Finding the causes is costly, so it waits until they are wanted."""
        vars(self)["_find_causes"] = find
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_find_causes"} | {
            "ood_causes": self.ood_causes
        }
