import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import rafa_jax as rafa
from rafa_jax import methods
from rafa_jax._src.data.schema import ImageSchema
from rafa_jax._src.parts.patches.model import PatchClassifier, PatchNetwork
from tests.helpers import jittered

RNG = np.random.default_rng(0)


def test_a_patch_holds_its_square_of_the_image_and_they_count_row_by_row():
    image = RNG.integers(256, size=(4, 6, 3), dtype=np.uint8)
    schema = ImageSchema(image.shape, patch=2)
    row, columns = schema.encode(image[None])[0], np.asarray(schema.prices().columns)
    squares = [image[top : top + 2, left : left + 2] for top in (0, 2) for left in (0, 2, 4)]
    assert schema.features == tuple(range(6))
    np.testing.assert_array_equal(row[columns], np.reshape(squares, (6, 12)))
    np.testing.assert_allclose(schema.encode_feature(4, squares[4]), row[columns[4]] / 255, rtol=1e-6)
    assert schema.prices([[1, 2, 3], [4, 5, 6]]).cost.tolist() == [1, 2, 3, 4, 5, 6]
    with pytest.raises(rafa.InputError, match="Patch 4 takes 12"):
        schema.encode_feature(4, image[0, 0])


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ((40, 4, 6), {"patch": 3}, r"any of \[1, 2\]"),
        ((40, 4, 6), {"patch": 2.0}, "patch is 2.0"),
        ((40, 24), {"patch": 2}, "needs images"),
        ((40, 4, 6), {"patch": 2, "method": "protocol"}, "for a table"),
        ((40, 4, 6), {"patch": 2, "costs": np.ones((4, 6))}, "one price for each patch"),
    ],
)
def test_what_cannot_be_cut_into_patches_is_refused(shape, options, message):
    with pytest.raises(rafa.InputError, match=message):
        rafa.fit(RNG.integers(256, size=shape), np.arange(40) % 2, **options)


def test_the_belief_is_the_same_one_patch_at_a_time_at_once_or_from_a_row_with_gaps():
    model = PatchClassifier.init(jax.random.key(0), PatchNetwork((4, 6, 1), 2, 4, (8,), 3))
    model = model.replace(params=jittered(model.params, 0.5))
    columns, x = model.network.columns, jnp.asarray(RNG.random(24), jnp.float32)

    @jax.jit
    def beliefs():
        stepwise = model.update(model.update(model.start(), rafa.Cells.of(x, columns[5])), rafa.Cells.of(x, columns[1]))
        at_once = model.update(model.start(), rafa.Cells.of(x, np.append(columns[[5, 1]], [-1] * 4)))
        gaps = jnp.where(np.isin(np.arange(24), columns[[1, 5]]), x, jnp.nan)
        others = model.update(model.start(), rafa.Cells.of(x, columns[[5, 2]].ravel()))
        whole = model.update(model.start(), rafa.Cells.of(gaps, np.arange(24)))
        return [(model.log_probs(each), model.feature_gains(each, None)) for each in (stepwise, at_once, whole, others)]

    first, *same, other = map(np.concatenate, beliefs())
    np.testing.assert_allclose(same, [first] * 2, atol=1e-5)
    assert np.abs(other - first)[:3].max() > 1e-2 and np.flatnonzero(first[3:] == 0).tolist() == [1, 5]


@pytest.mark.slow
def test_it_learns_to_follow_a_pointer_which_no_fixed_pair_of_patches_can():
    """The first patch's colour says which of two others holds the class. It also hints at the class."""
    rows = 2400
    y, pointer = RNG.integers(2, size=(2, rows))
    images = RNG.integers(100, 156, size=(rows, 4, 4, 3))
    images[:, :2, :2, 0] = 255 * pointer[:, None, None]
    images[:, :2, :2, 1] = 255 * (y ^ (RNG.random(rows) < 0.1))[:, None, None]
    for side in (0, 1):
        shown = np.where(pointer == side, y, RNG.integers(2, size=rows))
        images[:, 2:, 2 * side : 2 * side + 2, 2] = 255 * shown[:, None, None]
    model = rafa.fit(images[:2000].astype(np.uint8), y[:2000], budget=2, patch=2)
    test = images[2000:].astype(np.uint8)
    result = pickle.loads(pickle.dumps(model)).acquire(test)
    assert (result.order == np.c_[0 * pointer, 2 + pointer][2000:]).mean() > 0.98
    assert (result.prediction == y[2000:]).mean() > 0.98 and result.is_ood.mean() < 0.12
    case = model.start()
    while (patch := case.next_feature) is not None:
        top, left = 2 * np.array(divmod(patch, 2))
        case = case.observe(patch, test[0, top : top + 2, left : left + 2])
    np.testing.assert_allclose(case.probabilities, result.probabilities[0], atol=1e-4)
    assert model.schema[0]["kind"] == "patch"


@pytest.mark.slow
def test_patches_of_one_grey_each_are_reconstructed_from_those_that_differ():
    greys = RNG.integers(256, size=(600, 2))
    images = np.kron(greys[:, [[0, 0], [1, 1]]], np.ones((2, 2), int)).astype(np.uint8)
    model = rafa.fit(images[:500], None, budget=2, patch=2, method=methods.Greedy(surrogate=methods.MixtureOnly()))
    result = model.acquire(images[500:])
    assert (np.sort(result.order // 2) == [0, 1]).mean() > 0.95
    assert np.mean((result.reconstruction - images[500:] / 255) ** 2) < 0.01
