import jax
import numpy as np

import rafa_jax as rafa
from rafa_jax._src.detector.tails import Tails


def test_the_surprisal_follows_the_broken_line_even_where_knots_tie():
    knots = np.array([[-2, -1, -1, 0, 3, 3]], np.float32)
    heights = np.array([[9, 7, 5, 4, 6, 8]], np.float32)
    values = np.array([-5, -2, -1.5, -1, -0.25, 0, 1.5, 3, 9], np.float32)
    tails = jax.device_put(Tails(knots, heights))
    excess = jax.vmap(lambda x: tails.excess(rafa.Cells.of(x, np.array([0]))))
    expected = np.array([9, 9, 8, 5, 4.25, 4, 5, 8, 8])
    np.testing.assert_allclose(excess(values[:, None]), 3 * (expected - 3), atol=1e-5)
