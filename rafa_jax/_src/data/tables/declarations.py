"""What the user says about a table's columns."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import pandas as pd

from rafa_jax._src.data.schema import Label
from rafa_jax._src.data.tables.cells import name_key
from rafa_jax._src.data.tables.frames import find_columns, split_names
from rafa_jax._src.support.errors import InputError


@dataclasses.dataclass(frozen=True)
class Declarations:
    """The options of `fit` of the same names. Columns are in the table's own spelling, and `blanks` are name keys."""

    categorical: frozenset[Label] = frozenset()
    numeric: frozenset[Label] = frozenset()
    ignore: frozenset[Label] = frozenset()
    blanks: tuple[str, ...] = ()
    decimal: str | None = None
    known: tuple[Label, ...] = ()
    informative_blanks: bool = False

    @classmethod
    def of(cls, table: pd.DataFrame, blanks: Any, decimal: str | None, **kinds: Any) -> "Declarations":
        if decimal not in (None, ".", ","):
            raise InputError(f"decimal is {decimal!r}; give '.' or ','.")
        found: dict[str, Any] = {}
        owners: dict[Label, str] = {}
        for kind, names in kinds.items():
            found[kind] = frozenset(find_columns(table, split_names(table, as_list(names, kind))))
            for name in found[kind]:
                if owners.setdefault(name, kind) != kind:
                    raise InputError(f"The column {name!r} is in both {owners[name]} and {kind}; keep it in one.")
        return cls(**found, blanks=tuple(sorted(set(map(name_key, as_list(blanks, "blanks"))))), decimal=decimal)


NOTHING_DECLARED = Declarations()


def as_list(items: Any, option: str) -> list[Any]:
    if isinstance(items, Mapping):
        raise InputError(f"{option} is a mapping; give a list.")
    return [] if items is None else list(items) if pd.api.types.is_list_like(items) else [items]
