"""The price list: features, their prices, shared fees, prerequisites and columns; at `fit`, or anew for a model."""

import collections
import dataclasses
import graphlib
import os
import re
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pandas as pd

from rafa_jax._src.core import money
from rafa_jax._src.core.prices import Prices, make_prices
from rafa_jax._src.data.schema import Label, PriceList
from rafa_jax._src.data.tables.cells import YES_NO, is_blank, is_error, name_key, plain
from rafa_jax._src.data.tables.files import read_list
from rafa_jax._src.data.tables.frames import check_columns, check_formulas, listed
from rafa_jax._src.data.tables.inputs import NOTHING_DECLARED, Declarations, as_pandas
from rafa_jax._src.data.tables.layout import TOTAL
from rafa_jax._src.data.tables.numerals import decimal_mark, read_cells, unreadable
from rafa_jax._src.data.tables.schema import TableSchema
from rafa_jax._src.support.errors import InputError, notice, suggestion

_FIELDS = ("feature", "cost", "fee_name", "fee", "requires", "columns", "mandatory")
_MANDATORY = (
    {word: flag == "1" for word, flag in YES_NO.items()}
    | dict.fromkeys(("x", "✓", "✔", "mandatory", "required", "always"), True)
    | dict.fromkeys(("-", "–", "optional"), False)
)
_CURRENCY = re.compile(r"[A-Z]{0,2}[$£¥€₹₩₽₺₪¢]|(?<![A-Za-z])(?!INF)[A-Z]{3}(?![A-Za-z])|kr\.?|zł")


@dataclasses.dataclass(frozen=True)
class Item:
    """One purchase. `columns` are the table's own names, and `requires` other items' names."""

    name: Label
    cost: float
    columns: tuple[Label, ...]
    requires: tuple[Label, ...] = ()
    fees: tuple[tuple[str, float], ...] = ()
    mandatory: bool = False


def read_price_list(
    costs: PriceList,
    columns: Sequence[Label],
    declared: Declarations = NOTHING_DECLARED,
    fitted: Mapping[Label, Sequence[Label]] | None = None,
) -> list[Item]:
    """The purchases in the order of their first columns, so that the order of the list's rows changes nothing.

    Args:
      costs: A file, a DataFrame, a mapping from column to price, or one price for each column.
      columns: The names of the table's columns, without the target.
      declared: An ignored column needs no price, and is left out even if it has one. Nor does a known one.
      fitted: For a trained model, each feature's columns, which the list then need not repeat.
    """
    table = _as_table(costs, columns, declared.ignore)
    source = table.attrs.get("source", "The price list")
    by_key = {name_key(column): column for column in columns}
    own_columns = {name_key(name): list(members) for name, members in (fitted or {}).items()}
    _check_no_totals(table, by_key.keys() | own_columns.keys(), source)
    prices, fee_amounts = read_amounts(table[["cost", "fee"]], source, declared.decimal).T
    names: dict[str, Label] = {}
    for row, cell in table["feature"].items():
        if is_blank(cell) and name_key(cell) not in by_key:
            raise InputError(f"{source}, row {row} has no feature name; fill it in or remove the row.")
        if name_key(cell) in names:
            raise InputError(f"{source} lists {str(cell).strip()!r} twice; keep one row.")
        names[name_key(cell)] = by_key.get(name_key(cell), cell.strip() if isinstance(cell, str) else plain(cell))
    unlisted = {name_key(name): by_key.get(name_key(name), name) for name in declared.known}
    unlisted = {key: name for key, name in unlisted.items() if key not in names and key in by_key | own_columns}
    prices = np.append(prices, np.zeros(len(unlisted)))
    names |= unlisted
    fees = _fees(table, fee_amounts, source)
    rows = [row for _, row in table.iterrows()] + [dict.fromkeys(_FIELDS)] * len(unlisted)
    items = []
    for name, cost, row in zip(names.values(), prices, rows, strict=True):
        if np.isnan(cost):
            raise InputError(f"{source} has no cost for {name!r}; write 0 if it is free.")
        needed = _split(row["requires"], names)
        for other in needed:
            if name_key(other) not in names:
                raise InputError(
                    f"{source}: {name!r} requires {other!r}, which is not listed. {suggestion(other, names.values())}"
                )
        items.append(
            Item(
                name,
                money.checked_amount(cost, f"{source}: the cost of {name!r}"),
                _matching(_split(row["columns"], by_key) or own_columns.get(name_key(name), [name]), by_key, source),
                tuple(names[name_key(other)] for other in needed),
                tuple((name_key(fee), fees[name_key(fee)]) for fee in _split(row["fee_name"], fees)),
                _is_mandatory(row["mandatory"], name, source),
            )
        )
    _check_items(items, source)
    used = set(columns).difference(declared.ignore)
    priced = {column for item in items for column in item.columns}
    if not fitted and (unpriced := [column for column in columns if column in used and column not in priced]):
        notice(f"Left out, because the price list does not mention them: {listed(unpriced, 100)}.")
    position = {column: i for i, column in enumerate(columns)}
    return sorted(restricted(items, used), key=lambda item: position[item.columns[0]])


def restricted(items: Sequence[Item], columns: Collection[Label]) -> list[Item]:
    """The purchases with only these columns, less those that are left with none."""
    cut = [dataclasses.replace(item, columns=tuple(c for c in item.columns if c in columns)) for item in items]
    gone = {item.name for item in cut if not item.columns}
    for item in cut:
        if item.mandatory and not item.columns:
            raise InputError(f"{item.name!r} is mandatory, and is left out of the table; drop one of the two rules.")
        if item.columns and (needed := gone.intersection(item.requires)):
            raise InputError(f"{item.name!r} requires {needed.pop()!r}, which is ignored; drop one of the two rules.")
    return [item for item in cut if item.columns]


def find_features(features: Sequence[Label], names: Collection[Label], option: str = "known") -> tuple[int, ...]:
    """The rising indices of the features that an `option` names."""
    index = {name_key(feature): i for i, feature in enumerate(features)}
    for name in names:
        if name_key(name) not in index:
            raise InputError(f"{option} names {name!r}, which is no feature. {suggestion(name, features)}")
    return tuple(sorted({index[name_key(name)] for name in names}))


def prices_of(items: Sequence[Item], positions: Sequence[Sequence[int]], given: tuple[int, ...] = ()) -> Prices:
    """`positions` are those of each item's columns in an encoded row. The items at `given` are free."""
    items = [Item(item.name, 0.0, item.columns) if i in given else item for i, item in enumerate(items)]
    index = {item.name: i for i, item in enumerate(items)}
    fees = sorted({fee for item in items for fee in item.fees})
    mandatory: set[int] = set()
    needed = {i for i, item in enumerate(items) if item.mandatory}
    while needed := needed - mandatory - set(given):
        mandatory |= needed
        needed = {index[name] for i in needed for name in items[i].requires}
    return make_prices(
        [item.cost for item in items],
        columns=positions,
        fees=[(fee[1], [i for i, item in enumerate(items) if fee in item.fees]) for fee in fees],
        requires=[sorted({index[name] for name in item.requires}) for item in items],
    ).replace(given=given or None, mandatory=tuple(sorted(mandatory)) or None)


def _is_mandatory(cell: object, name: Label, source: str) -> bool:
    if is_blank(cell) and not is_error(cell):
        return False
    if name_key(cell) not in _MANDATORY:
        raise InputError(f"{source} has {cell!r} under mandatory for {name!r}; write yes or no, or leave it empty.")
    return _MANDATORY[name_key(cell)]


def _as_table(costs: PriceList, columns: Sequence[Label], ignored: Collection[Label]) -> pd.DataFrame:
    used = [column for column in columns if column not in ignored]
    if isinstance(costs, str | os.PathLike):
        check_columns(table := read_list(costs))
    elif isinstance(table := as_pandas(costs), pd.DataFrame):
        check_columns(table)
    elif isinstance(costs, Mapping | pd.Series):
        table = pd.DataFrame(list(costs.items()), columns=["feature", "cost"], dtype=object)
    elif (shape := np.shape(table)) in ((len(columns),), (len(used),)):
        table = pd.DataFrame({"feature": used if shape == (len(used),) else columns, "cost": costs})
    else:
        raise InputError(f"costs must be a price list, a mapping, or {len(columns)} prices: one for each column.")
    source = table.attrs.get("source", "The price list")
    check_formulas(table, [name for name in table if name_key(name).replace(" ", "_") in _FIELDS])
    table = table.rename(columns=lambda name: name_key(name).replace(" ", "_"))
    for name in ("feature", "cost"):
        if name not in table:
            raise InputError(f"{source} has no {name!r} column; its header must have 'feature' and 'cost'.")
    for name in table.columns.difference(_FIELDS):
        notice(f"{source}: ignoring the column {name!r}; the known ones are {', '.join(_FIELDS)}.")
    if table.empty:
        raise InputError(f"{source} has no rows; list at least one feature.")
    return table.reindex(columns=_FIELDS).astype({"feature": object})


def _check_no_totals(table: pd.DataFrame, known: Collection[str], source: str) -> None:
    for row, name, columns in table[["feature", "columns"]].itertuples():
        key = name_key(name)
        if TOTAL.fullmatch(key) and key not in known and "*" not in key and not _split(columns, {}):
            raise InputError(
                f"{source}, row {row}: {name!r} matches no feature column, and looks like a row of totals; "
                f"remove it if it is one. {suggestion(name, known) if ' ' in key else ''}".strip()
            )


def _split(cell: object, whole: Mapping[str, Label]) -> list[Label]:
    """A list joined with `&`, unless the whole cell is a known name."""
    if isinstance(cell, list | tuple):
        return list(cell)
    if is_blank(cell) and not (isinstance(cell, str) and whole.get(name_key(cell)) == cell.strip()):  # Sodium is `Na`.
        return []
    return [cell] if name_key(cell) in whole else [part.strip() for part in str(cell).split("&") if part.strip()]


def _fees(table: pd.DataFrame, amounts: np.ndarray, source: str) -> dict[str, float]:
    fees: dict[str, float] = {}
    for row, feature, name, amount in zip(table.index, table["feature"], table["fee_name"], amounts, strict=True):
        if is_blank(name):
            if not np.isnan(amount) and amount != 0:
                raise InputError(
                    f"{source}, row {row}: {feature!r} has a fee but no fee_name; name the fee, or add it to the cost."
                )
        elif not np.isnan(amount):
            checked = money.checked_amount(amount, f"{source}: the fee {name!r}")
            if fees.setdefault(name_key(name), checked) != checked:
                raise InputError(
                    f"{source} gives the fee {name!r} two amounts, {fees[name_key(name)]:g} and {amount:g}; keep one."
                )
    for cell in table["fee_name"]:
        for name in _split(cell, fees):
            if name_key(name) not in fees:
                raise InputError(f"{source} gives no amount for the fee {name!r}; fill in its fee column.")
    return fees


def _matching(patterns: list[Label], by_key: Mapping[str, Label], source: str) -> tuple[Label, ...]:
    found = set()
    for pattern in patterns:
        key = name_key(pattern)
        expression = ".*".join(map(re.escape, re.split(r"\*+", key)))
        matches = {key} if key in by_key else {other for other in by_key if re.fullmatch(expression, other)}
        if not matches:
            raise InputError(
                f"{source} prices {pattern!r}, which matches no feature column. {suggestion(pattern, by_key.values())}"
            )
        found |= matches
    return (
        (by_key[found.pop()],) if len(found) == 1 else tuple(column for key, column in by_key.items() if key in found)
    )


def _check_items(items: list[Item], source: str) -> None:
    owners: dict[Label, Label] = {}
    for item in items:
        for column in item.columns:
            if owners.setdefault(column, item.name) != item.name:
                raise InputError(
                    f"{source}: both {owners[column]!r} and {item.name!r} reveal the column {column!r}; keep one."
                )
    try:
        graphlib.TopologicalSorter({item.name: item.requires for item in items}).prepare()
    except graphlib.CycleError as error:
        cycle = " requires ".join(map(repr, reversed(error.args[1])))
        raise InputError(f"{source} has a cycle of prerequisites: {cycle}; remove one link.") from None


def repriced(schema: TableSchema, old: Prices, costs: PriceList) -> tuple[TableSchema, Prices]:
    """Every feature keeps its index and its columns. One that `costs` leaves out is withdrawn."""
    fitted = {name: schema.inputs_of(i) for i, name in enumerate(schema.features)}
    if isinstance(costs, list | tuple | np.ndarray) and np.shape(costs) == (len(fitted),):
        costs = dict(zip(fitted, costs, strict=True))
    given = old.given or ()
    declared = Declarations(known=tuple(schema.features[i] for i in given), decimal=schema.decimal)
    offered = _matched(read_price_list(costs, schema.inputs, declared, fitted), fitted)
    withdrawn = tuple(i for i, name in enumerate(fitted) if name not in offered)
    if len(withdrawn) == len(fitted):
        raise InputError("The new price list has none of the model's features; list those that are on offer.")
    if withdrawn:
        names = listed([repr(schema.features[i]) for i in withdrawn], 100)
        notice(f"Withdrawn, because the new price list does not mention them: {names}.")
    items = [offered.get(name) or Item(name, 0.0, ()) for name in fitted]
    positions = [row[row >= 0].tolist() for row in np.asarray(old.columns)]
    prices = prices_of(items, positions, given).replace(first_flag=old.first_flag, withdrawn=withdrawn or None)
    optional = tuple(position for i in withdrawn for position in schema.purchases[i][1])
    return dataclasses.replace(schema, optional=optional or None), prices


def _matched(items: list[Item], fitted: Mapping[Label, list[Label]]) -> dict[Label, Item]:
    """The items that are features of the model, under the model's own spelling."""
    own = {name_key(name): name for name in fitted}
    owners = {column: name for name, columns in fitted.items() for column in columns}
    matched = {}
    for item in items:
        name = own.get(name_key(item.name))
        columns = [column for column in item.columns if column in owners]
        if name is None and not columns:
            if item.mandatory:
                raise InputError(f"{item.name!r} is mandatory, and the model was not trained with it; fit again.")
            notice(f"The model was not trained with {item.name!r}, so it cannot buy it; fit again to use it.")
            continue
        if name is None or set(columns) != set(fitted[name]):
            owner = owners[columns[0]] if name is None else name
            raise InputError(
                f"The model buys {fitted[owner]} as the one feature {owner!r}, and the new price list has "
                f"{item.name!r} with {list(item.columns)}; list it as in training, or fit again."
            )
        if lacking := [other for other in item.requires if name_key(other) not in own]:
            raise InputError(f"{name!r} requires {lacking[0]!r}, which the model was not trained with; fit again.")
        requires = tuple(own[name_key(other)] for other in item.requires)
        matched[name] = dataclasses.replace(item, name=name, requires=requires)
    return matched


def read_amounts(table: pd.DataFrame, source: str, decimal: str | None = None) -> np.ndarray:
    """A table of sums in one currency, with or without its sign; NaN for a blank.

    All the cells together settle the decimal mark, and `decimal` does if they cannot.
    """
    check_formulas(table, list(table))
    cells = [cell for _, column in table.items() for cell in column.array]
    written = {cell for cell in cells if isinstance(cell, str) and re.search(r"\d", cell)}
    signs = {sign for cell in written for sign in _CURRENCY.findall(cell)}
    if len(signs) > 1:
        raise InputError(f"{source} mixes the currencies {sorted(signs)}; convert the amounts to one.")
    bare = [_CURRENCY.sub("", cell).strip() if isinstance(cell, str) and cell in written else cell for cell in cells]
    reading = read_cells(money.decimal(cell) if isinstance(cell, np.floating) else cell for cell in bare)
    delimiter = table.attrs.get("delimiter")
    # Money seldom has three decimals, so custom alone settles it only for bare numbers between commas.
    is_plain = delimiter in (",", None) and not signs
    by_custom = decimal_mark(reading, collections.Counter(), delimiter) if is_plain else None
    amounts = reading.read(reading.marks if len(reading.marks) == 1 else decimal or by_custom)
    amounts = np.where(reading.bounded, np.inf, amounts)

    def place(position: int) -> str:
        column, row = divmod(position, len(table))
        return f"{source}, row {table.index[row]}, column {table.columns[column]!r}"

    if np.isinf(amounts).any():
        bad = int(np.isinf(amounts).argmax())
        cause = f"{cells[bad]!r}, which is not a finite amount; write it like 12.50"
        raise InputError(f"{place(bad)} holds {unreadable(bare[bad]) if reading.two_way[bad] else cause}.")
    if len(reading.marks) != 1 and reading.two_way.any():
        first = int(reading.two_way.argmax())
        notice(f"{place(first)}: {cells[first]!r} reads two ways, and was taken for {amounts[first]:g}.")
    return amounts.reshape(table.shape[::-1]).T
