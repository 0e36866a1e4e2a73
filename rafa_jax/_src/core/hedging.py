"""Hedging Your Bets: answer with a node of a label tree, as specific as a guaranteed accuracy allows."""

import graphlib
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from flax import struct

from rafa_jax._src.core.precision import full_precision
from rafa_jax._src.core.types import Array, static
from rafa_jax._src.support.errors import InputError

_BISECTIONS = 25


class LabelTree(struct.PyTreeNode):
    """A tree over the classes.

    Attributes:
      covers: `(nodes, classes)` bool, the leaves under each node.
      specificity: `(nodes,)`, `log2(classes / leaves under the node)`.
      nodes: Their names: the classes in order, then the inner nodes from the most specific.
    """

    covers: Array
    specificity: Array
    nodes: tuple[Hashable, ...] = static()


def label_tree(parents: Mapping[Any, Hashable], classes: Sequence[Hashable]) -> LabelTree:
    """From each node's parent. The root has None, or no entry; the leaves must be exactly `classes`."""
    links = {node: parent for node, parent in parents.items() if parent is not None and parent == parent}
    try:
        everything = list(graphlib.TopologicalSorter({node: [parent] for node, parent in links.items()}).static_order())
    except graphlib.CycleError as error:
        raise InputError(f"The label tree has a cycle through {error.args[1]}; remove one link.") from None
    inner = set(links.values())
    for label in classes:
        if label not in links or label in inner:
            raise InputError(f"The class {label!r} is missing from the label tree's leaves; add it under a parent.")
    if strays := [node for node in everything if node not in inner and node not in set(classes)]:
        raise InputError(f"The label tree's leaf {strays[0]!r} is not a class; remove it.")
    if len(roots := [node for node in everything if node not in links]) != 1:
        raise InputError(f"The label tree has the roots {roots}; join them under one.")
    under = {node: np.array([node == label for label in classes]) for node in everything}
    for node in reversed(everything[1:]):
        under[links[node]] |= under[node]
    nodes = (
        *classes,
        *sorted((node for node in everything[::-1] if node in inner), key=lambda node: under[node].sum()),
    )
    covers = np.stack([under[node] for node in nodes])
    return LabelTree(jnp.asarray(covers), jnp.asarray(np.log2(len(classes) / covers.sum(1)), jnp.float32), nodes)


@full_precision
def hedge(tree: LabelTree, probabilities: Array, lam: Array | float) -> Array:
    """The index of the node that maximises `(specificity + λ) P(node)`, for probabilities `(..., classes)`.

    >>> tree = rafa.label_tree({"cat": "pet", "dog": "pet"}, ["cat", "dog"])
    >>> [tree.nodes[rafa.hedge(tree, np.array([0.6, 0.4]), lam)] for lam in (1.0, 2.0)]
    ['cat', 'pet']
    """
    mass = jnp.matmul(probabilities, tree.covers.T.astype(jnp.float32), precision="highest")
    return ((tree.specificity + jnp.asarray(lam)[..., None]) * mass).argmax(-1)


def fit_hedge(tree: LabelTree, probabilities: np.ndarray, labels: np.ndarray, guarantee: float) -> float:
    """The least λ, by bisection, whose accuracy on these held-out rows exceeds `guarantee` with 95 % confidence."""
    if not 0 < guarantee < 1:
        raise InputError(f"guarantee is {guarantee}; give an accuracy between 0 and 1.")
    if np.shape(probabilities) != (len(labels), tree.covers.shape[1]):
        raise InputError(
            f"Expected probabilities of shape {(len(labels), tree.covers.shape[1])}, not {np.shape(probabilities)}."
        )
    low = 0.0
    high = guarantee * float(tree.specificity.max()) / (1 - guarantee)
    covers = np.asarray(tree.covers)
    choose = jax.jit(hedge)
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        right = covers[np.asarray(choose(tree, probabilities, middle)), labels].sum()
        bound = scipy.stats.beta.ppf(0.05, right, len(labels) - right + 1) if right else 0.0
        low, high = (low, middle) if bound > guarantee else (middle, high)
    return high
