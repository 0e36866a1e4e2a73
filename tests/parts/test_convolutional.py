import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

import rafa_jax as rafa
from rafa_jax._src.parts.convolutional import ResNet, planes
from rafa_jax._src.parts.flow.network import ConvFlowNetwork
from rafa_jax._src.parts.mlp.classifier import MaskedClassifier
from tests.helpers import jittered


def test_planes_put_each_cell_beside_its_mask():
    image = np.arange(18, dtype="f").reshape(2, 3, 3)
    found = planes(rafa.Cells.of(jnp.ravel(image), jnp.array([12, 13, 14, -1])), image.shape)
    assert found[1, 1].tolist() == [12, 1, 13, 1, 14, 1] and found.sum() == 42


def test_the_convolutional_flow_has_the_jacobians_determinant_and_its_own_marginals():
    network = ConvFlowNetwork(9, 2, 4, 2, shape=(3, 3, 1), blocks=1)
    flow = rafa.Flow.init(jax.random.key(0), network, jnp.zeros(2))
    params, given = jittered(flow.params, 0.3), rafa.Cells.holding(jnp.array([4]), jnp.array([0.7]))

    @jax.jit
    def check(x):
        bound = network.bind(params)
        bijector = bound.bijector(jnp.array([0, 1, 5, 8]), jnp.ones(4, bool), bound.context(given), 1)
        lone = bound(rafa.Cells.holding(jnp.array([5]), x[:1]), given, 1)
        return bijector.forward_and_log_det(x)[1], jax.jacfwd(bijector.forward)(x), lone, bound.marginals(given, 1)

    log_det, jacobian, lone, (mean, log_std) = check(jnp.array([0.3, -1.2, 0.1, 0.8]))
    assert float(log_det) == pytest.approx(np.linalg.slogdet(jacobian)[1], abs=1e-4)
    assert np.abs(jacobian - np.diag(np.diag(jacobian))).max() > 0.005
    assert float(lone) == pytest.approx(scipy.stats.norm.logpdf(0.3, mean[5], np.exp(log_std[5])), abs=1e-4)


def test_resnet_50_has_the_published_size():
    """23.5 million parameters without the ImageNet head."""
    network = ResNet.fifty((32, 32, 3), 10)
    shapes = jax.eval_shape(lambda: MaskedClassifier.init(jax.random.key(0), network).params)
    assert sum(leaf.size for leaf in jax.tree.leaves(shapes)) == pytest.approx(23.5e6, rel=0.01)
