"""The interface of every surrogate."""

import inspect
from typing import Any

import jax.numpy as jnp

from rafa_jax._src.core.masks import entropy
from rafa_jax._src.core.types import Array, Belief, Cells, Component, Evidence


class Surrogate(Component):
    """Turns evidence into a belief about the class. A subclass needs only `log_probs`.

    `start` and `update` let it carry a belief from step to step, so that a purchase costs less than starting over.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        # `doubt` is the released name of `entropy`, and a subclass may override either.
        for name, alias in (("entropy", "doubt"), ("doubt", "entropy")):
            if inspect.isfunction(vars(cls).get(name)) and alias not in vars(cls):
                setattr(cls, alias, vars(cls)[name])
        super().__init_subclass__(**options)

    def start(self) -> Belief:
        """The belief before anything is seen."""
        return ()

    def update(self, belief: Belief, cells: Cells) -> Belief:
        """The belief after any number of new cells. Absent cells must leave it as it is."""
        return belief

    def log_probs(self, belief: Belief, evidence: Evidence) -> Array:
        """`log p(y | x_o)`, `(classes,)`."""
        raise NotImplementedError

    def log_likelihood(self, belief: Belief, evidence: Evidence) -> Array:
        """`log p(x_o)`. A surrogate with no density finds all evidence equally likely."""
        return jnp.zeros(())

    def gains(self, belief: Belief, evidence: Evidence) -> Array:
        """Eq. 4, `I(y; x_j | x_o)` in nats, `(columns,)`."""
        raise NotImplementedError(
            f"{type(self).__name__} gives no expected gains; give it a `gains` method, or use another policy."
        )

    def entropy(self, belief: Belief, evidence: Evidence) -> Array:
        """`H(y | x_o)` according to the model that `gains` come from, which bounds them."""
        return entropy(self.log_probs(belief, evidence))

    doubt = entropy

    def impute(self, belief: Belief, evidence: Evidence) -> tuple[Array, Array]:
        """The mean and standard deviation of `p(x_j | x_o)`, each `(columns,)`."""
        raise NotImplementedError(f"{type(self).__name__} cannot impute; give it an `impute` method.")

    def absorb(self, cells: Cells, columns: int) -> tuple[Belief, Evidence]:
        """The arguments of the methods above, for cells that arrive all at once."""
        return self.update(self.start(), cells), Evidence.of(cells, columns)
