import jax
import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core.packing import Packed

TREE = {
    "floats": np.array([[np.nan, -0.0], [1e-45, -np.inf]], np.float32),
    "whole": (np.int32(2**31 - 1), np.array([2**32 - 1], np.uint32), np.array([255, 0], np.uint8)),
    "others": [np.array([True, False]), np.array([1.5], jnp.bfloat16), np.zeros((3, 0), np.float32), None],
}


def test_every_leaf_keeps_its_bits_on_the_host_and_in_a_program():
    packed = jax.jit(Packed.of)(TREE)
    for found in (packed.unpacked(), jax.jit(Packed.unpacked)(packed)):
        assert jax.tree.structure(found) == jax.tree.structure(TREE)
        for leaf, own in zip(*map(jax.tree.leaves, (found, TREE)), strict=True):
            assert (leaf.dtype, leaf.shape, np.asarray(leaf).tobytes()) == (own.dtype, own.shape, own.tobytes())
