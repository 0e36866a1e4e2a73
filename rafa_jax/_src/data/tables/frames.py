"""Helpers for a table in memory. One that came from a file has its `source` and `delimiter` in `attrs`."""

import collections
import dataclasses
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from rafa_jax._src.data.schema import Label
from rafa_jax._src.data.tables.cells import name_key, plain
from rafa_jax._src.support.errors import InputError, notice, suggestion

MOST_COLUMNS = 20_000
MOST_CELLS = 500_000_000
MOST_BYTES = 2 * 2**30
_LONG = 2000

Counts = list[tuple[Label, int]]  # Distinct values, and how often each occurs.
Parts = Callable[[bool], Iterator[pd.DataFrame]]  # Reads a file from its first row: whole, or else in parts.


@dataclasses.dataclass(eq=False)
class Stream:
    """What the parts of one file share, as `stream` in their `attrs`.

    Attributes:
      parts: Reads them again.
      said: The topics that have had their notice.
      marks: The decimal marks of all the parts, once they were needed.
    """

    parts: Callable[[], Iterator[pd.DataFrame]]
    said: set[Hashable] = dataclasses.field(default_factory=set)
    marks: list[tuple[str, str]] | None = None

    def __deepcopy__(self, memo: object) -> "Stream":
        return self  # pandas copies `attrs` at every step.


def notice_once(attrs: Mapping[str, Stream], topic: Hashable, message: str, kept: str | None = None) -> None:
    """Once for a table with these `attrs`, however many parts it comes in. `kept` is as in `notice`."""
    said = attrs["stream"].said if "stream" in attrs else set()
    if topic not in said:
        said.add(topic)
        notice(message, kept)


def source_of(table: pd.DataFrame | pd.Series) -> str:
    return table.attrs.get("source", "The table")


def place(cells: pd.Series, row: int) -> str:
    """Where a cell is, in the user's terms."""
    start = f"{cells.attrs['source']}, row" if "source" in cells.attrs else "Row"
    return f"{start} {cells.index[row]}, column {plain(cells.name)!r}"


def listed(items: Sequence[object], most: int = 20) -> str:
    return ", ".join(map(str, items[:most])) + (f" and {len(items) - most:,} more" if len(items) > most else "")


def check_shape(source: object, rows: int, columns: int) -> None:
    if columns > MOST_COLUMNS:
        raise InputError(f"{source} has {columns:,} columns, above the limit of {MOST_COLUMNS:,}; keep fewer.")
    if rows * columns > MOST_CELLS:
        raise InputError(f"{source} has more than the limit of {MOST_CELLS:,} cells; use a sample of its rows.")


def check_bytes(source: object, size: int) -> None:
    if size > MOST_BYTES:
        raise InputError(
            f"{source} is above the limit of {MOST_BYTES / 2**30:g} GiB when its cells are written out; "
            "use a sample of its rows, or fewer columns."
        )


def check_columns(table: pd.DataFrame) -> None:
    keys = list(map(name_key, table.columns.tolist()))
    for key, count in collections.Counter(keys).items():
        if count > 1:
            name = table.columns[keys.index(key)]
            raise InputError(f"{source_of(table)} has duplicate columns named {name!r}; rename or remove one.")


def find_columns(table: pd.DataFrame, names: Sequence[Label], role: str = "column") -> list[Label]:
    """The table's own spelling of each name."""
    own = {name_key(name): name for name in table.columns.tolist()}
    found = []
    for name in names:
        if (key := name_key(name)) not in own:
            raise InputError(f"{source_of(table)} has no {role} {name!r}. {suggestion(name, own.values())}")
        found.append(own[key])
    return found


def split_names(table: pd.DataFrame, names: Sequence[Label]) -> list[Label]:
    """Takes `a,b` for two names, unless the table has such a column."""
    present = set(map(name_key, table.columns)) if len(names) else set()
    return [part for name in names for part in ([name] if name_key(name) in present else str(name).split(","))]


def check_formulas(table: pd.DataFrame, names: Sequence[Label]) -> None:
    """Columns that are going to be used must hold their values."""
    rows = table.attrs.get("formula_rows", {})
    for name in names:
        if name in rows:
            raise InputError(
                f"{source_of(table)}, row {rows[name]}, column {name!r} holds a formula with no saved value; "
                "open the workbook in a spreadsheet program and save it again."
            )


def is_numeric(cells: pd.Series) -> bool:
    return cells.dtype.kind in "iuf"


def is_text(cells: pd.Series) -> bool:
    return isinstance(cells.dtype, pd.StringDtype) or cells.dtype.kind == "U"


def factorized(cells: pd.Series) -> tuple[np.ndarray, list[Label]]:
    """Each cell's position among the distinct values, or -1 if it is empty, and those values."""
    try:
        codes, distinct = pd.factorize(cells)
    except (TypeError, NotImplementedError) as error:
        raise InputError(
            f"Column {cells.name!r} holds lists or mappings; give a value or a vector in each cell."
        ) from error
    return codes, distinct.tolist()


def without_repeats(cells: pd.Series) -> tuple[pd.Series, np.ndarray | slice]:
    """A long column's distinct texts, and what indexes them to give the column again. Other columns stay whole."""
    if len(cells) < _LONG or not is_text(cells):
        return cells, slice(None)
    codes, distinct = pd.factorize(cells.array, use_na_sentinel=False)
    return pd.Series(distinct), codes.astype(np.min_scalar_type(len(distinct)))


def counted(cells: pd.Series) -> Counts:
    """Each distinct value with its count, the commonest first."""
    codes, distinct = factorized(cells)
    counts = np.bincount(codes[codes >= 0], minlength=len(distinct)).tolist()
    return sorted(zip(distinct, counts, strict=True), key=lambda pair: -pair[1])
