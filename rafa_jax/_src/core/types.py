"""What an episode shows to its components."""

import dataclasses
import enum
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import serialization, struct

Array = jax.Array
Tree = Any  # Any pytree, in plumbing that never looks inside it.
Params = Any  # A network's weights, as Flax nests them.
Belief = Any  # What a surrogate carries from step to step.
Memory = Any  # What a policy carries from step to step.
Notes = Any  # What a policy keeps of each state, for its own training.
Data = Sequence[np.ndarray]  # Arrays on the host with one entry for each row, such as `Rows`.
Batch = Sequence[Array]  # The same rows of several arrays, such as `(x, y)`.
STOP = -1


def static(default: Any = dataclasses.MISSING) -> Any:
    """A field that is part of a pytree's structure, so that changing it compiles again."""
    return struct.field(pytree_node=False, default=default)


def later(default: Any, leaf: bool = False) -> Any:
    """A field that a stored type gained after its first release. It is static, unless it is a `leaf`."""
    return dataclasses.field(default=default, metadata={"pytree_node": leaf, "later": True})


class Rows(NamedTuple):
    """Encoded rows `(rows, columns)`, with NaN for a blank, and their class indices."""

    x: np.ndarray
    y: np.ndarray


class Component(struct.PyTreeNode):
    """A pytree that a model folder can hold. In a user's subclass, a field that holds a Flax module is static."""

    def __init_subclass__(cls, **options: bool) -> None:
        if cls.__module__.startswith("rafa_jax."):
            super().__init_subclass__(**options)
        else:
            _register_by_value(dataclasses.dataclass(**({"frozen": True} | options))(cls))


def _register_by_value(cls: type) -> None:
    """As `flax.struct` does, but it looks at what each field holds."""

    def parted(node: Component) -> tuple[dict[str, Tree], dict[str, object]]:
        data: dict[str, Tree] = {}
        fixed: dict[str, object] = {}
        for field in dataclasses.fields(node):
            value = getattr(node, field.name)
            is_network = any(isinstance(leaf, nn.Module) for leaf in jax.tree.leaves(value))
            if field.init:
                (fixed if is_network or not field.metadata.get("pytree_node", True) else data)[field.name] = value
        return data, fixed

    def flatten(node: Component) -> tuple[list[Tree], Tree]:
        data, fixed = parted(node)
        return [(jax.tree_util.GetAttrKey(name), data[name]) for name in data], (tuple(data), tuple(fixed.items()))

    jax.tree_util.register_pytree_with_keys(
        cls, flatten, lambda form, values: cls(**dict(zip(form[0], values, strict=True)), **dict(form[1]))
    )
    serialization.register_serialization_state(
        cls,
        lambda node: serialization.to_state_dict(parted(node)[0]),
        lambda node, state: node.replace(**serialization.from_state_dict(parted(node)[0], state)),
    )


class StopReason(enum.IntEnum):
    """Why an episode ended; the lowest that applies wins."""

    OPEN = 0
    CONFIDENT = 1
    EXHAUSTED = 2
    BUDGET = 3
    NOT_WORTH_IT = 4
    ROUNDS = 5
    DEADLINE = 6


@dataclasses.dataclass(frozen=True)
class Layout:
    """The kind of each encoded column.

    Attributes:
      columns: How many there are.
      categories: For each column, its number of category codes, or 0 for a number. Empty if all are numbers.
      pixels: Whether values are grey levels in [0, 1], not roughly standardised numbers.
    """

    columns: int
    categories: tuple[int, ...] = ()
    pixels: bool = False

    @property
    def codes(self) -> np.ndarray:
        """`categories`, with an entry for every column."""
        return np.array(self.categories or (0,) * self.columns)


class Cells(struct.PyTreeNode):
    """A padded list of cells, each field `(n,)`. Where `present` is false, the value is 0 and means nothing."""

    columns: Array
    values: Array
    present: Array

    @classmethod
    def empty(cls, size: int) -> "Cells":
        return cls(jnp.zeros(size, jnp.int32), jnp.zeros(size), jnp.zeros(size, bool))

    @classmethod
    def of(cls, x: Array, columns: Array) -> "Cells":
        """The cells of row `x` at `columns`; -1 is padding, and a blank is absent."""
        return cls.holding(columns, x[jnp.maximum(columns, 0)])

    @classmethod
    def holding(cls, columns: Array, values: Array) -> "Cells":
        present = (columns >= 0) & jnp.isfinite(values)
        return cls(jnp.maximum(columns, 0), jnp.where(present, values, 0.0), present)

    def only(self, keep: Array) -> "Cells":
        present = self.present & keep
        return Cells(self.columns, jnp.where(present, self.values, 0.0), present)

    def first(self, count: Array) -> "Cells":
        return self.only(jnp.arange(self.present.shape[-1]) < count)


class Evidence(struct.PyTreeNode):
    """The values seen so far, both by column and as a short list.

    Attributes:
      values: `(columns,)`, 0 where not seen.
      seen: `(columns,)` bool.
      trail: The same cells in the order of their arrival.
      count: How many cells have been seen.
    """

    values: Array
    seen: Array
    trail: Cells
    count: Array

    @classmethod
    def of(cls, cells: Cells, columns: int) -> "Evidence":
        where = jnp.where(cells.present, cells.columns, columns)
        values = jnp.zeros(columns).at[where].set(cells.values, mode="drop")
        seen = jnp.zeros(columns, bool).at[where].set(True, mode="drop")
        return Evidence(values, seen, cells, cells.present.sum())

    def plus(self, cells: Cells) -> Self:
        """With these cells seen too."""
        where = jnp.where(cells.present, cells.columns, len(self.seen))
        size = len(self.trail.present)
        if len(cells.present) == 1:
            here = (jnp.arange(size) == self.count) & cells.present
            trail = jax.tree.map(lambda old, new: jnp.where(here, new, old), self.trail, cells)
        else:
            slots = jnp.where(cells.present, self.count + jnp.cumsum(cells.present) - 1, size)
            trail = jax.tree.map(lambda old, new: old.at[slots].set(new, mode="drop"), self.trail, cells)
        return self.replace(
            values=self.values.at[where].set(cells.values, mode="drop"),
            seen=self.seen.at[where].set(True, mode="drop"),
            trail=trail,
            count=self.count + cells.present.sum(),
        )

    def filled_in(self, mean: Array, spread: Array) -> tuple[Array, Array]:
        """An imputation, made exact where the value was seen."""
        return jnp.where(self.seen, self.values, mean), jnp.where(self.seen, 0.0, spread)


class Observation(Evidence):
    """The evidence and the state of the account. Money is in the integer units of `Prices`.

    Attributes:
      known: `(features,)` bool, bought or given.
      unavailable: `(features,)` bool, asked for and found blank.
      price: `(features,)`, what each would cost now, with any unpaid fee.
      legal: `(features,)` bool, what may be asked for next.
      spent: The bill so far.
      budget: The cap on the bill.
      pending: `(features,)` bool, ordered in the open round and not yet seen. None without rounds.
      waits_left: How many more rounds may be opened. None without rounds.
    """

    known: Array
    unavailable: Array
    price: Array
    legal: Array
    spent: Array
    budget: Array
    pending: Array | None = None
    waits_left: Array | None = None


def as_values(x: Array | np.ndarray) -> Array:
    """Encoded rows as float32. Images stay `uint8` until here, to save memory."""
    return x / jnp.float32(255) if x.dtype == jnp.uint8 else x.astype(jnp.float32)  # type: ignore[return-value]
