import numpy as np

from experiments._tables import best_panel


def test_the_baselines_panel_skips_noise_and_copies():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(600, 5))
    x[:, 4] = x[:, 1]
    assert best_panel(x, 2 * x[:, 1] + x[:, 3] > 0, 2) == [1, 3]
