"""Dates, however a table writes them, grouped by period."""

import numpy as np
import pandas as pd

from rafa_jax._src.support.errors import InputError

_FORMATS = (
    *("%Y-%m-%d", "%Y-%m", "%Y%m%d", "%d-%m-%Y", "%m-%d-%Y", "%d-%m-%y", "%m-%d-%y", "%m-%Y"),
    *(form.replace("%b", month) for month in ("%b", "%B") for form in ("%d-%b-%Y", "%d-%b-%y", "%b-%d-%Y", "%b-%Y")),
)
_LEAST_DATES = 0.9  # Of the filled cells.
_YEARS = 1800, 2200
_SPANS = 1, 2, 5, 10, 20, 50


def days(cells: pd.Series, most: int) -> pd.Series | None:
    """The day of each filled cell as written, NaT for a stray; or None if the column does not hold dates.

    Dates that read two ways are left as they are if there are at `most` so many.
    """
    text = cells.astype(str).str.strip().str.replace(r"[T ,]+\d{1,2}:\d\d.*|(?<=^\d{8})\.0$", "", regex=True)
    codes, distinct = pd.factorize(text)
    distinct = pd.Series(distinct)
    # A number is no date, unless it is one of eight digits.
    distinct = distinct.mask(distinct.str.fullmatch(r"\d{1,7}|\d+[.,]\d+")).str.replace(r"[-/., ]+", "-", regex=True)
    readings = [pd.to_datetime(distinct, format=form, errors="coerce") for form in _FORMATS]
    readings = [each.where(each.dt.year.between(*_YEARS)) for each in readings]
    shares = np.array([each.notna().to_numpy()[codes].mean() for each in readings])
    if shares.max() < _LEAST_DATES:
        return None
    best, *others = (each for each, share in zip(readings, shares, strict=True) if share == shares.max())
    if all(best.equals(other) for other in others) or text.str.contains(".", regex=False).all():  # Dots mean day first.
        return best.iloc[codes]
    if len(distinct) <= most:
        return None
    raise InputError(f"The dates in {cells.name!r} could have the day or the month first; write them like 2024-03-31.")


def grouped(dates: pd.Series, most: int) -> tuple[np.ndarray, list[str]]:
    """By the shortest period that makes at `most` so many groups: each date's code, -1 for NaT, and their names."""
    # Days that lie far apart, such as each month's first, stand for longer periods.
    for period in "DWMQ" if (dates.max() - dates.min()).days < 7 * most else "MQ":
        codes, periods = pd.factorize(dates.dt.to_period(period), sort=True)
        if len(periods) <= most:
            return codes, [str(each).replace("/", " to ").replace("Q", " Q") for each in periods]
    span = next(span for span in _SPANS if (dates.dt.year // span).nunique() <= most)
    codes, starts = pd.factorize(dates.dt.year // span * span, sort=True)
    return codes, [f"{start:.0f}" + f" to {start + span - 1:.0f}" * (span > 1) for start in starts]
