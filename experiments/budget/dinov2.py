"""The forward pass of DINOv2 (Oquab et al., 2023) over its published weights, at any multiple of 14 pixels."""

import functools
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np

from rafa_jax import InputError

Weights = Mapping[str, jax.Array]  # By their published names. Matrices have their inputs first.

PATCH = 14
_HEAD_WIDTH = 64
_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
_SPREAD = np.array([0.229, 0.224, 0.225], np.float32)


def download(name: str) -> dict[str, np.ndarray]:
    """The weights of a model on the Hugging Face hub, which keeps them in its cache."""
    try:
        import huggingface_hub
        import safetensors.numpy

        return safetensors.numpy.load_file(huggingface_hub.hf_hub_download(name, "model.safetensors"))
    except ImportError as error:
        raise InputError(f"{name} needs {error.name}; install this package with its 'scenes' extra.") from error
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot download {name} from the model hub: {str(error).splitlines()[0]}") from error


def _dense(weights: Weights, name: str, x: jax.Array) -> jax.Array:
    return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]


def _norm(weights: Weights, name: str, x: jax.Array) -> jax.Array:
    return jax.nn.standardize(x, epsilon=1e-6) * weights[f"{name}.weight"] + weights[f"{name}.bias"]


@jax.jit
def _tokens(weights: Weights, positions: jax.Array, grey: jax.Array) -> jax.Array:
    images, cells = len(grey), grey.shape[1] // PATCH
    pixels = (grey[..., None] / 255 - _MEAN) / _SPREAD
    patches = pixels.reshape(images, cells, PATCH, cells, PATCH, 3).transpose(0, 1, 3, 5, 2, 4)
    tokens = _dense(weights, "patch_embeddings.projection", patches.reshape(images, cells**2, -1))
    return jnp.concatenate([jnp.repeat(weights["cls_token"], images, 0), tokens], 1) + positions


@jax.jit
def _block(weights: Weights, x: jax.Array) -> jax.Array:
    normed = _norm(weights, "norm1", x)
    query, key, value = (
        _dense(weights, f"attention.attention.{name}", normed).reshape(*x.shape[:2], -1, _HEAD_WIDTH).swapaxes(1, 2)
        for name in ("query", "key", "value")
    )
    attended = (jax.nn.softmax(query @ key.mT / _HEAD_WIDTH**0.5) @ value).swapaxes(1, 2).reshape(x.shape)
    x += weights["layer_scale1.lambda1"] * _dense(weights, "attention.output.dense", attended)
    hidden = jax.nn.gelu(_dense(weights, "mlp.fc1", _norm(weights, "norm2", x)), approximate=False)
    return x + weights["layer_scale2.lambda1"] * _dense(weights, "mlp.fc2", hidden)


@jax.jit
def _embedding(weights: Weights, x: jax.Array) -> jax.Array:
    x = _norm(weights, "layernorm", x)
    return jnp.concatenate([x[:, 0], x[:, 1:].mean(1)], 1)


class Dinov2:
    """Embeds `(images, side, side)` grey levels as the class token beside the mean of the patches' tokens."""

    def __init__(self, published: Mapping[str, np.ndarray]) -> None:
        def under(prefix: str) -> Weights:
            found = {name.removeprefix(prefix): each for name, each in published.items() if name.startswith(prefix)}
            return {
                name: jnp.asarray(each.reshape(len(each), -1).T if each.ndim in (2, 4) else each)
                for name, each in found.items()
            }

        layers = sum(name.endswith("norm1.bias") for name in published)
        self._first = under("embeddings.")
        self._blocks = [under(f"encoder.layer.{layer}.") for layer in range(layers)]
        self._last = {name: jnp.asarray(published[name]) for name in ("layernorm.weight", "layernorm.bias")}
        self._positions = functools.cache(self._resized_positions)

    def __call__(self, grey: np.ndarray) -> np.ndarray:
        x = _tokens(self._first, self._positions(grey.shape[1] // PATCH), grey)
        for weights in self._blocks:
            x = _block(weights, x)
        return np.asarray(_embedding(self._last, x))

    def _resized_positions(self, cells: int) -> jax.Array:
        own, grid = jnp.split(self._first["position_embeddings"][0], [1])
        side = round(len(grid) ** 0.5)
        grid = jax.image.resize(grid.reshape(side, side, -1), (cells, cells, grid.shape[1]), "cubic", antialias=False)
        return jnp.concatenate([own, grid.reshape(cells**2, -1)])
