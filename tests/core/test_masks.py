import jax
import jax.numpy as jnp
import numpy as np
import pytest

from rafa_jax._src.core.masks import first_max, prefix_sums, sum_over_cells

ROWS = np.random.default_rng(0).normal(size=(20, 3)).astype("f")


@pytest.mark.parametrize("counts", [[7, 0, 20, 7, 3], list(range(21))])
def test_prefix_sums_and_their_gradient_are_those_of_slices(counts):
    counts = np.array(counts)
    np.testing.assert_allclose(prefix_sums(ROWS, counts), [ROWS[:n].sum(0) for n in counts], atol=1e-5)
    gradient = jax.grad(lambda rows: prefix_sums(rows, counts).sum())(ROWS)
    np.testing.assert_array_equal(gradient[:, 0], [(counts > i).sum() for i in range(20)])


@pytest.mark.parametrize("cells", [1, 2, 13])
def test_the_sum_over_cells_is_the_plain_sum(cells):
    index = np.arange(2 * cells).reshape(2, cells) % 20
    np.testing.assert_allclose(sum_over_cells(lambda i: jnp.asarray(ROWS)[i], index), ROWS[index].sum(1), atol=1e-5)


def test_first_max_is_argmax_even_if_the_maximum_was_rounded_up():
    class RoundedUp(np.ndarray):
        def max(self, *arguments, **options):
            return np.nextafter(np.asarray(self).max(*arguments, **options), np.float32(np.inf))

    scores = np.random.default_rng(0).integers(-3, 3, (200, 9)).astype("f") * 1.7 + 0.1
    assert (first_max(scores) == scores.argmax(-1)).all()
    assert (first_max(scores.view(RoundedUp)) == scores.argmax(-1)).all()
