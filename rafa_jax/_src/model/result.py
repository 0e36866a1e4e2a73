"""What a batch of episodes found, in the user's labels and currency."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from rafa_jax._src.core import money, rounds
from rafa_jax._src.core.outcome import Outcome
from rafa_jax._src.core.precision import methods_in_own_config
from rafa_jax._src.core.types import StopReason
from rafa_jax._src.data.rules import Rules
from rafa_jax._src.data.schema import Label
from rafa_jax._src.data.tables.schema import TableSchema
from rafa_jax._src.model.calibration import alarm
from rafa_jax._src.model.calibration.anchors import Known
from rafa_jax._src.model.fitted import FittedAgent

STOP_REASONS = {
    "confident": "the answer is sure enough",
    "exhausted": "nothing is left to ask",
    "budget": "the budget pays for nothing more",
    "not_worth_it": "no further test is worth its price",
    "rounds": "no round of tests is left",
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
      stop_reason: `confident`, `exhausted`, `budget`, `not_worth_it`, `rounds` or `deadline`.
      ood_score: Higher is more unusual; None without detection.
      is_ood: None without detection.
      reconstruction: The rows with what was not bought imputed: images from 0 to 1, or a table in its own units.
        None for a classifier.
      round: `(rows, steps)`, the round of each purchase in `order`, from 0; -1 after the stop. A free feature has the
        round of the purchase before it, or 0. Without `rounds`, each priced test is a round.
      interval: `(rows, 2)`, which holds a numeric target at the fitted `coverage`. None for a classifier.
    """

    order: np.ndarray
    prediction: np.ndarray
    probabilities: np.ndarray
    spent: np.ndarray
    stop_reason: np.ndarray
    ood_score: np.ndarray | None
    is_ood: np.ndarray | None
    reconstruction: Any = None  # An array, or a DataFrame.
    interval: np.ndarray | None = None
    round: np.ndarray = dataclasses.field(kw_only=True)

    @functools.cached_property
    def ood_causes(self) -> list[list[Label]] | None:
        """For each row, the features whose values raised its alarm, worst first; None without detection."""
        find = vars(self).get("_find_causes")
        return find() if find else None

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_find_causes"} | {
            "ood_causes": self.ood_causes
        }


def result_of(
    fitted: FittedAgent,
    outcome: Outcome,
    rules: Rules,
    shape: tuple[int, ...],
    x: np.ndarray,
    known: Known = (),
    is_ood: np.ndarray | None = None,
) -> Result:
    """`shape` is that of the rows as they were given, which reconstructed images take; `x` the encoded rows.

    By default `is_ood` is that of finished cases.
    """
    schema, prices, bins = fitted.schema, fitted.agent.prices, fitted.agent.bins
    if is_ood is None and outcome.ood_score is not None:
        is_ood = outcome.is_ood(fitted.alarm.of_finished([rules], fitted.devices, known)[0])
    estimate = None if bins is None else bins.in_units(outcome.estimate)
    if (rows := outcome.reconstruction) is not None:
        rows = schema.decode(rows) if isinstance(schema, TableSchema) else rows.reshape(shape)
    labels = _label_array(rules.labels(fitted.classes))
    steps = prices.most_purchases(fitted.units(rules))
    result = Result(
        order=outcome.order[:, :steps],
        round=rounds.of_purchases(prices, outcome.order, outcome.round)[:, :steps],
        prediction=labels[outcome.prediction] if estimate is None else estimate[:, 0],
        probabilities=np.exp(outcome.log_probs),
        spent=np.minimum(money.in_currency(outcome.spent, prices.unit), rules.budget),
        stop_reason=np.array([reason.name.lower() for reason in StopReason])[outcome.stop_reason],
        ood_score=outcome.ood_score,
        is_ood=is_ood,
        reconstruction=rows,
        interval=None if estimate is None else estimate[:, 1:],
    )
    if is_ood is not None:  # Finding the causes is costly, so it waits until they are wanted.
        vars(result)["_find_causes"] = functools.partial(causes_of, fitted, outcome, is_ood.copy(), x[is_ood])
    return result


def causes_of(fitted: FittedAgent, outcome: Outcome, is_ood: np.ndarray, flagged: np.ndarray) -> list[list[Label]]:
    """For each row of `outcome`. `flagged` are the encoded rows for which `is_ood` holds."""
    found = iter(alarm.causes(fitted.devices, fitted.agent, flagged, outcome.seen_columns(fitted.agent.prices)[is_ood]))
    return [[fitted.features[i] for i in next(found)] if alarmed else [] for alarmed in is_ood.tolist()]


def _label_array(classes: Sequence[Label]) -> np.ndarray:
    return np.array(classes, dtype=None if len({type(label) for label in classes}) == 1 else object)
