import numpy as np
import pandas as pd
import pytest

from experiments.tables.panels import Analyst, PriceList
from tests import clinic


def test_the_baselines_panel_skips_noise_and_copies():
    x = np.random.default_rng(0).normal(size=(600, 5))
    x[:, 4] = x[:, 1]
    analyst = Analyst(pd.DataFrame(x), (2 * x[:, 1] + x[:, 3] > 0).astype(int))
    assert analyst.path("linear", 2, False)[-1] == analyst.path("boosting", 2, False)[-1] == (1, 3)


def test_the_baselines_panel_is_billed_as_the_model_is():
    prices = PriceList(pd.Index(clinic.COSTS.feature), clinic.COSTS)
    panel = prices.extended((), 4)
    present = np.ones((2, 6), bool)
    present[1, [2, 4]] = False
    assert panel == (2, 3, 4)
    assert prices.bill(panel, present) == pytest.approx((clinic.bill(["iron", "salt"]) + clinic.bill(["salt"])) / 2)
