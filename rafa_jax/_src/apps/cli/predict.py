"""`rafa predict`: one line of CSV for each case."""

import argparse
import re
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from rafa_jax._src.apps.answers import tabulated
from rafa_jax._src.apps.cli.models import opened, table_schema
from rafa_jax._src.apps.cli.options import given_rules
from rafa_jax._src.data.tables.files import read_parts
from rafa_jax._src.data.tables.frames import check_formulas, find_columns, split_names
from rafa_jax._src.model.model import Model
from rafa_jax._src.support.errors import InputError, notice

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
) -> Iterator[str]:
    """Some thousands of lines at a time. Kept columns come out as they were written, leading zeros included."""
    table_schema(model)
    rows = alarms = 0
    try:
        for table in read_parts(path):
            names = list(dict.fromkeys(find_columns(table, split_names(table, keep))))
            check_formulas(table, names)
            result = model.acquire(table, **rules)
            output = tabulated(model, result, probabilities, causes)
            if clashes := [name for name in names if name in output]:
                raise InputError(
                    f"--keep {clashes[0]} would clash with the output column of that name; rename it in {path}."
                )
            kept = table[names].astype(object).reset_index(drop=True)
            output = pd.concat([kept, output], axis=1).astype(object).rename(columns=inert)
            # `DataFrame.map` would turn whole numbers beside a blank into floats.
            output[:] = np.frompyfunc(inert, 1, 1)(output.to_numpy())
            yield output.to_csv(index=False, header=not rows, lineterminator="\n")
            rows += len(table)
            alarms += 0 if result.is_ood is None else int(result.is_ood.sum())
    except InputError as error:
        if rows:
            raise InputError(f"{error} The output holds only the first {rows:,} answers.") from error
        raise
    if alarms and not causes:
        notice(f"Unlike the training data: {alarms:,} of {rows:,} rows. --causes says which values.")


def run(options: argparse.Namespace) -> None:
    model = opened(options)
    rules = given_rules(options) | {"known": options.known}
    for lines in predictions_csv(model, options.table, options.keep, rules, options.probabilities, options.causes):
        sys.stdout.write(lines)
        sys.stdout.flush()
