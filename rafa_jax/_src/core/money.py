"""Money as exact integers, so that three purchases at 0.1 fit a budget of 0.3."""

import math
import numbers
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from rafa_jax._src.support.errors import InputError

MOST_UNITS = 2**30
_TOLERANCE = 1e-12


def checked_amount(amount: object, what: str) -> float:
    if isinstance(amount, bool) or not isinstance(amount, numbers.Number):
        raise InputError(f"{what} is {amount!r}; give a number.")
    value = float(amount)  # type: ignore[arg-type]
    if not math.isfinite(value) or value < 0:
        raise InputError(f"{what} is {value:g}; give a finite amount of 0 or more.")
    return decimal(amount)


def decimal(amount: object) -> float:
    """A float32 0.1 means 0.1, not 0.10000000149."""
    return float(str(amount)) if isinstance(amount, np.floating) else float(amount)  # type: ignore[arg-type]


def common_unit(amounts: Sequence[float]) -> float:
    """The greatest common divisor of the amounts, or a billionth of their sum if they have none that large.

    It is found from ratios, so a change of currency changes no count of units.
    """
    largest = max(amounts, default=0.0)
    if largest == 0:
        return 1.0
    finest = math.fsum(amounts) / (MOST_UNITS - 2 * len(amounts))
    parts = 1
    for amount in set(amounts):
        ratio = Fraction(amount / largest).limit_denominator(10**7)
        parts = math.lcm(parts, ratio.denominator)
        if not math.isclose(ratio, amount / largest, rel_tol=_TOLERANCE) or largest / parts < finest:
            return finest
    return largest / parts


def price_units(amount: float, unit: float) -> int:
    """Rounds down, so that a budget that adds up some prices pays for them. No price becomes free."""
    return max(budget_units(amount, unit), int(amount > 0))


def budget_units(amount: float, unit: float) -> int:
    return math.floor(min(amount / unit * (1 + _TOLERANCE), MOST_UNITS))


def one_in_currency(units: int, unit: float) -> float:
    """Units as money, without the float residue of the product."""
    return float(f"{int(units) * unit:.13g}")


def in_currency(units: np.ndarray, unit: float) -> np.ndarray:
    distinct, position = np.unique(units, return_inverse=True)
    return np.array([one_in_currency(count, unit) for count in distinct.tolist()])[position].reshape(np.shape(units))
