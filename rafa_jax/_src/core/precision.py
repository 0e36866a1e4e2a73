"""Float32 products that stay float32: by default a TPU rounds their factors to bfloat16, and a GPU to TF32."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import jax

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")


def full_precision(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """Covers every product that `function` traces, and their gradients. Each entry to the JAX code wears it."""

    @functools.wraps(function)
    def wrapped(*arguments: Arguments.args, **options: Arguments.kwargs) -> Returned:
        with jax.default_matmul_precision("highest"):
            return function(*arguments, **options)

    return wrapped
