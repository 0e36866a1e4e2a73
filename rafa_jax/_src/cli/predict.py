"""`rafa predict`: one line of CSV for each case."""

import argparse
import re
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from rafa_jax._src.cli.models import opened, table_schema
from rafa_jax._src.cli.options import given_rules
from rafa_jax._src.model.model import Model
from rafa_jax._src.model.tabulate import tabulated
from rafa_jax._src.support.errors import InputError, notice
from rafa_jax._src.tables.files import read_table
from rafa_jax._src.tables.frames import check_formulas, find_columns, split_names

_NUMBER = re.compile(r"[+-]?[0-9]*[.,]?[0-9]+([eE][+-]?[0-9]+)?")


def inert(cell: Any) -> Any:
    """Text loses its outer spaces, and gets a leading apostrophe if a spreadsheet would run it as a formula."""
    if not isinstance(cell, str):
        return cell
    text = cell.strip()
    return f"'{text}" if text.startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(text) else text


def predictions_csv(
    model: Model,
    path: str,
    keep: Sequence[str],
    rules: dict[str, Any],
    probabilities: bool = False,
    causes: bool = False,
) -> str:
    """Kept columns come out as they were written, leading zeros included."""
    table_schema(model)
    table = read_table(path)
    names = list(dict.fromkeys(find_columns(table, split_names(table, keep))))
    check_formulas(table, names)
    kept = table[names].astype(object).reset_index(drop=True)
    result = model.acquire(table, **rules)
    output = tabulated(model, result, probabilities, causes)
    if clashes := [name for name in kept if name in output]:
        raise InputError(f"--keep {clashes[0]} would clash with the output column of that name; rename it in {path}.")
    if not causes and result.is_ood is not None and result.is_ood.any():
        notice(f"Unlike the training data: {result.is_ood.sum():,} of {len(table):,} rows. --causes says which values.")
    output = pd.concat([kept, output], axis=1).astype(object).rename(columns=inert)
    # `DataFrame.map` would turn whole numbers beside a blank into floats.
    output[:] = np.frompyfunc(inert, 1, 1)(output.to_numpy())
    return output.to_csv(index=False, lineterminator="\n")


def run(options: argparse.Namespace) -> None:
    rules = given_rules(options) | {"known": options.known}
    sys.stdout.write(
        predictions_csv(opened(options), options.table, options.keep, rules, options.probabilities, options.causes)
    )
