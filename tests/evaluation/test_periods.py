import numpy as np
import pandas as pd
import pytest

import rafa_jax as rafa
from rafa_jax._src.evaluation.subgroups import _groups

YEAR = pd.Series(pd.date_range("2023-01-01 23:30", "2023-12-31 23:30"))


def sizes(cells):
    return {label: int(rows.sum()) for label, rows in _groups(cells.rename("seen"), (), False).items() if rows.any()}


@pytest.mark.parametrize(
    "cells",
    [
        *(YEAR, YEAR.dt.date, YEAR.dt.tz_localize("America/Lima"), YEAR.dt.to_period("D"), YEAR.astype("category")),
        *map(YEAR.dt.strftime, ("%Y-%m-%dT%H:%M:%SZ", "%d/%m/%Y", "%m/%d/%y %H:%M", "%d.%m.%Y", "%b %d, %Y", "%Y-%m")),
        YEAR.dt.strftime("%Y%m%d").astype(float),
    ],
)
def test_a_year_of_dates_goes_by_month_however_it_is_written(cells):
    assert sizes(cells) == {f"2023-{month:02}": days for month, days in YEAR.dt.month.value_counts().items()}


@pytest.mark.parametrize(
    ("days", "first", "groups"),
    [(3, "2024-01-01", 3), (30, "2024-01-01 to 2024-01-07", 5), (500, "2024 Q1", 6), (2000, "2024", 6)]
    + [(30_000, "2020 to 2029", 9)],
)
def test_the_period_is_the_shortest_that_makes_a_dozen_groups(days, first, groups):
    found = sizes(pd.Series(pd.date_range("2024-01-01", periods=days)))
    assert (next(iter(found)), len(found), sum(found.values())) == (first, groups, days)


def test_strays_and_blanks_stand_apart_and_numbers_are_no_dates():
    found = sizes(pd.Series([*YEAR.dt.strftime("%Y-%m-%d"), "unknown", "", None]))
    assert (found["(others)"], found["(blank)"], len(found)) == (1, 2, 14)
    assert len(sizes(pd.Series(np.arange(2000, 2040) + 0.1))) == len(sizes(pd.Series(np.arange(201001, 201041)))) == 4


def test_dates_that_read_two_ways_are_refused():
    cells = pd.Series(pd.date_range("2020-01-01", periods=24, freq="MS").strftime("%d/%m/%Y"))
    with pytest.raises(rafa.InputError, match="'seen' could have the day or the month first"):
        sizes(cells)
