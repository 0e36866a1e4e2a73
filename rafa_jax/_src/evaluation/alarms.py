"""Whether a set of rows raises more alarms than chance allows."""

import collections
import math

import numpy as np
import scipy.stats

from rafa_jax._src.core.outcome import Outcome
from rafa_jax._src.evaluation.metrics import Figures, design_effect
from rafa_jax._src.evaluation.trial import Trial
from rafa_jax._src.model.model import Model
from rafa_jax._src.model.result import causes_of

_LEVEL = 0.01
_MOST_EXPLAINED = 64
_NAMED_CAUSES = 3


def most_by_chance(rows: int, calibration_rows: int, false_alarm_rate: float) -> int:
    """The count of alarms that ordinary rows pass once in a hundred times.

    The threshold is an order statistic of the calibration rows, and so random too. That makes the count beta-binomial.
    """
    above = math.floor((calibration_rows + 1) * false_alarm_rate + 1e-9)
    above = max(above, 1)  # With too few rows, the threshold lies beyond the highest of them.
    chances = scipy.stats.betabinom.pmf(np.arange(rows + 1), rows, above, calibration_rows + 1 - above)
    return int((np.cumsum(chances) < 1 - _LEVEL).sum())


def review(model: Model, trial: Trial, outcome: Outcome, is_ood: np.ndarray) -> Figures:
    """`warning` is None unless there are too many."""
    count = int(is_ood.sum())
    rate = model._fitted.false_alarm_rate
    x = trial.x
    together = design_effect(is_ood, trial.groups)
    most = round(together * most_by_chance(round(len(x) / together), model._fitted.calibration.groups, rate))
    found = {"count": count, "stated_rate": rate, "most_by_chance": most, "too_many": count > most}
    if count <= most:
        return found | {"warning": None}
    explained = np.zeros(len(x), bool)
    explained[np.random.default_rng(0).permutation(np.flatnonzero(is_ood))[:_MOST_EXPLAINED]] = True
    worst = collections.Counter(
        names[0] for names in causes_of(model._fitted, outcome, explained, x[explained]) if names
    )
    causes = ", ".join(str(name) for name, _ in worst.most_common(_NAMED_CAUSES))
    return found | {
        "warning": f"Warning: these rows raise more alarms than chance allows: {count:,} of {len(x):,} "
        f"({count / len(x):.1%}), where the stated rate of {rate * 100:g}% allows up to {most:,}. They differ from the "
        f"training data; check the units and the source of the commonest causes: {causes}."
    }
