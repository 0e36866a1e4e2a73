"""Features, prices, shared fees and prerequisites: what is legal, and what it costs now."""

import graphlib
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core import money
from rafa_jax._src.core.masks import looked_up
from rafa_jax._src.core.types import Array, Component, later, static
from rafa_jax._src.support.errors import InputError


class Prices(Component):
    """The purchases on offer. Money is in whole multiples of `unit`; index tables are padded with -1.

    Attributes:
      cost: `(features,)`, each feature's own price.
      fee: `(fees,)`, each paid once a case.
      charges: `(features, fees)` bool, which fee a feature brings with it.
      requires: `(features, most)`, the features that must be known first.
      columns: `(features, widest)`, the columns that each purchase reveals.
      unit: One unit in the user's currency.
      column_count: The width of a row.
      uniform: Whether every purchase costs the same, with no fees or prerequisites.
      depth: The longest chain of prerequisites.
      charges_blanks: Whether a feature that turns out blank is paid for too.
      first_flag: The columns from here on hold no value; each says whether its feature is blank.
      given: The features that every case has at hand. They are free, and are taken first.
      withdrawn: The features that are no longer on offer.
      orderable: The features whose blank in past records means that the test was not ordered.
      mandatory: The features that every case buys first, and pays for. They include their own prerequisites.
    """

    cost: Array
    fee: Array
    charges: Array
    requires: Array
    columns: Array
    unit: float = static()
    column_count: int = static()
    uniform: bool = static()
    depth: int = static()
    charges_blanks: bool = later(False)
    first_flag: int | None = later(None)
    given: tuple[int, ...] | None = later(None)
    withdrawn: tuple[int, ...] | None = later(None)
    orderable: tuple[int, ...] | None = later(None)
    mandatory: tuple[int, ...] | None = later(None)

    @property
    def features(self) -> int:
        """How many there are."""
        return self.cost.shape[0]

    @property
    def total(self) -> int:
        """The price of everything, in units."""
        return int(np.asarray(self.cost).sum() + np.asarray(self.fee).sum())

    @property
    def free(self) -> Array:
        """`(features,)` bool, true with neither a price nor a fee. Such a feature needs no wait."""
        return (self.cost == 0) & ~(self.charges & (self.fee > 0)).any(-1)

    @property
    def first(self) -> tuple[int, ...]:
        """The features that every case takes before any other."""
        return (self.given or ()) + (self.mandatory or ())

    @property
    def owners(self) -> np.ndarray:
        """`(columns,)`, the feature that reveals each."""
        columns = np.asarray(self.columns)
        owners = np.zeros(self.column_count, np.int32)
        owners[columns[columns >= 0]] = np.nonzero(columns >= 0)[0]
        return owners

    def by_feature(self, values: Array) -> Array:
        """From `(columns,)` to `(features, widest)`, padded with 0."""
        return looked_up(values, self.columns)

    def columns_of(self, order: np.ndarray) -> np.ndarray:
        """The columns that each row of feature indices reveals, in order, with the padding of -1 moved to the end."""
        columns = np.where(order[..., None] >= 0, np.asarray(self.columns)[order], -1).reshape(len(order), -1)
        return np.take_along_axis(columns, np.argsort(columns < 0, axis=1, kind="stable"), 1)[:, : self.column_count]

    def mask(self, features: Sequence[int] | None) -> np.ndarray:
        """`(features,)` bool, true at these indices."""
        return np.isin(np.arange(self.features), features or ())

    def obtained(self, x: np.ndarray) -> np.ndarray:
        """`(rows, features)` bool: whether asking for a feature would give a value."""
        columns = np.asarray(self.columns)
        holds_value = (columns >= 0) & (columns < (self.first_flag or self.column_count))
        return (~np.isnan(x[:, columns]) & holds_value).any(-1) & ~self.mask(self.withdrawn)

    def bills(self, x: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """What each row gets from the fixed panel `wanted`, `(rows, features)` bool, and its bill in units."""
        requires = np.asarray(self.requires)
        obtained = self.obtained(x)
        asked = np.broadcast_to((wanted | self.mask(self.first)) & ~self.mask(self.withdrawn), obtained.shape)
        for _ in range(self.depth):
            asked = asked & ((asked & obtained)[:, requires] | (requires < 0)).all(-1)
        paid = asked if self.charges_blanks else asked & obtained
        fees = (paid @ np.asarray(self.charges)) @ np.asarray(self.fee)
        return asked & obtained, paid @ np.asarray(self.cost) + fees

    def least(self, known: Sequence[int] = ()) -> int:
        """The bill in units for the mandatory features, apart from those `known`."""
        owed = self.mask(self.mandatory) & ~self.mask(known)
        return int(owed @ np.asarray(self.cost) + (owed @ np.asarray(self.charges)) @ np.asarray(self.fee))

    def check_budget(self, units: int, known: Sequence[int] = ()) -> None:
        if self.mandatory and units < self.least(known):
            least = money.one_in_currency(self.least(known), self.unit)
            raise InputError(f"The mandatory tests cost {least:.12g}, which is more than the budget; raise it to that.")

    def check_rounds(self, rounds: int | None, known: Sequence[int] = ()) -> None:
        if not self.mandatory or rounds is None:
            return
        waits = np.asarray(self.waits_for(jnp.asarray(self.mask(known))))[list(self.mandatory)].max()
        if waits > rounds:
            raise InputError(f"The mandatory tests take {waits} rounds, as some require others; raise rounds to that.")

    def waits_for(self, known: Array) -> Array:
        """`(features,)`, the rounds that it takes to have each, with its prerequisites."""
        waits = own = (~self.free & ~known).astype(jnp.int32)
        for _ in range(self.depth):
            waits = own + ~known * jnp.where(self.requires >= 0, waits[self.requires], 0).max(-1)
        return waits

    def units(self, budget: object) -> int:
        """An amount of money in whole units, rounded down."""
        return money.budget_units(money.checked_amount(budget, "The budget"), self.unit)

    def most_purchases(self, units: int) -> int:
        """An upper bound on the purchases that a budget pays for; at least 1, so that no buffer is empty."""
        return max(1, int((np.cumsum(np.sort(np.asarray(self.cost, np.int64))) <= units).sum()))


def make_prices(
    costs: Sequence[float],
    *,
    columns: Sequence[Sequence[int]] | None = None,
    fees: Sequence[tuple[float, Sequence[int]]] = (),
    requires: Sequence[Sequence[int]] | None = None,
) -> Prices:
    """Builds `Prices` from amounts in any currency.

    Args:
      costs: Each feature's price.
      columns: Each feature's columns; by default feature `i` is column `i`.
      fees: `(amount, features)` pairs: the amount is paid with the first of those features.
      requires: For each feature, the features that must be known first.

    >>> prices = rafa.make_prices([0.1, 0.3], fees=[(0.2, [0, 1])])
    >>> prices.cost.tolist(), prices.total, prices.units(0.3)
    ([1, 3], 6, 3)
    """
    count = len(costs)
    own = [money.checked_amount(cost, f"The price of feature {i}") for i, cost in enumerate(costs)]
    shared = [money.checked_amount(amount, f"Fee {i}") for i, (amount, _) in enumerate(fees)]
    columns = [[i] for i in range(count)] if columns is None else columns
    requires = [[] for _ in range(count)] if requires is None else requires
    _check_structure(count, columns, requires)
    unit = money.common_unit(own + shared)
    charges = np.zeros((count, len(fees)), bool)
    for i, (_, members) in enumerate(fees):
        charges[list(members), i] = True
    return Prices(
        cost=jnp.array([money.price_units(amount, unit) for amount in own], jnp.int32),
        fee=jnp.array([money.price_units(amount, unit) for amount in shared], jnp.int32),
        charges=jax.device_put(charges),
        requires=_padded(requires),
        columns=_padded(columns),
        unit=unit,
        column_count=sum(map(len, columns)),
        uniform=len(set(own)) == 1 and not fees and not any(map(len, requires)),
        depth=_longest_chain(requires),
    )


def _check_structure(count: int, columns: Sequence[Sequence[int]], requires: Sequence[Sequence[int]]) -> None:
    if count == 0 or len(columns) != count or len(requires) != count:
        raise InputError("Give one price, one list of columns and one list of prerequisites for each feature.")
    flat = sorted(column for feature in columns for column in feature)
    if flat != list(range(len(flat))) or not all(map(len, columns)):
        raise InputError("Every column must belong to exactly one feature, and every feature needs a column.")
    if any(not 0 <= other < count for needed in requires for other in needed):
        raise InputError(f"A prerequisite must be a feature index from 0 to {count - 1}.")


def _longest_chain(requires: Sequence[Sequence[int]]) -> int:
    depths: dict[int, int] = {}
    try:
        for feature in graphlib.TopologicalSorter(dict(enumerate(requires))).static_order():
            depths[feature] = max((depths[other] + 1 for other in requires[feature]), default=0)
    except graphlib.CycleError as error:
        raise InputError(f"Features {error.args[1]} require each other in a cycle; remove one link.") from None
    return max(depths.values())


def _padded(lists: Sequence[Sequence[int]]) -> Array:
    table = np.full((len(lists), max(map(len, lists))), -1, np.int32)
    for row, items in zip(table, lists, strict=True):
        row[: len(items)] = items
    return jax.device_put(table)


def quote(
    prices: Prices, known: Array, unavailable: Array, fees_paid: Array, left: Array
) -> tuple[Array, Array, Array]:
    """The one legality-and-price rule.

    Returns:
      For each feature: its price now, whether it is on offer (unasked, with its prerequisites known), and
      whether it is legal (on offer and affordable).
    """
    price = prices.cost
    offered = ~(known | unavailable)
    if prices.fee.size:
        price += (prices.charges * jnp.where(fees_paid, 0, prices.fee)).sum(-1)
    if prices.requires.size:
        offered &= ((prices.requires < 0) | known[prices.requires]).all(-1)
    legal = affordable = offered & ((price[0] if prices.uniform else price) <= left)
    for first in filter(None, (prices.mandatory, prices.given)):
        owed = affordable & prices.mask(first)
        legal = jnp.where(owed.any(), owed, legal)
    return price, offered, legal


def bundle_prices(prices: Prices, members: Array, price_now: Array, among: Array | slice = slice(None)) -> Array:
    """The price of each row of `members` bought together, with each unpaid fee counted once.

    `members` marks some of all the features, or of those that `among` lists.
    """
    fee_due = (prices.charges & (price_now > prices.cost)[:, None]).any(0) * prices.fee
    triggered = (members[:, :, None] & prices.charges[among]).any(1)
    return (members * prices.cost[among]).sum(-1) + (triggered * fee_due).sum(-1)
