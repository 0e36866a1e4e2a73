"""From the text of a command's options to their values, and to the model that they name."""

import argparse
import math
import os
import pkgutil
import sys

from rafa_jax._src.apps.shared import GivenRules
from rafa_jax._src.data.schema import Table
from rafa_jax._src.data.tables.files import read_table
from rafa_jax._src.data.tables.numerals import read_cells, read_number, unreadable
from rafa_jax._src.data.tables.schema import TableSchema
from rafa_jax._src.model.functions.feature import Features
from rafa_jax._src.model.model import Model, load
from rafa_jax._src.support.errors import InputError, notice


def number(text: str) -> float:
    value = read_number(text)
    if read_cells([text]).two_way.any():
        if math.isinf(value):
            raise argparse.ArgumentTypeError(unreadable(text))
        notice(f"Took {text} for {value:g}; write thousands with no separator.")
    if not math.isfinite(value):
        raise argparse.ArgumentTypeError(f"{text!r} is not a finite number")
    return value


def number_or_file(text: str) -> float | str:
    return number(text) if math.isfinite(read_cells([text]).values.item()) else text


def blanks(text: str) -> list[str]:
    """`ND,pending` is two blanks, and `-99,9` is one."""
    return [text] if math.isfinite(read_number(text)) else [text, *text.split(",")]


def floors(items: list[str]) -> dict[str, float]:
    """From `CLASS=RECALL`. A class's own name may hold an equals sign."""
    found = {}
    for item in items:
        label, sign, recall = item.rpartition("=")
        if not sign or not math.isfinite(read_number(recall)) or label in found:
            raise InputError(f"--sensitivity has {item!r}; write CLASS=RECALL once for each class, like ill=0.95.")
        found[label] = read_number(recall)
    return found


def functions(text: str) -> Features:
    """From `MODULE:NAME`. The module may lie in the current folder."""
    sys.path.append(os.getcwd())
    try:
        return pkgutil.resolve_name(text)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"--features has {text!r} ({error}); write MODULE:NAME of a mapping to functions.") from error


def rows_and_functions(path: str, options: argparse.Namespace) -> tuple[Table, Features | None]:
    """With `--features`, the rows of the file are the items."""
    return (path, None) if options.features is None else (read_table(path), functions(options.features))


def given_rules(options: argparse.Namespace) -> GivenRules:
    names = ("budget", "error_cost", "confidence", "tolerance", "rounds")
    return {name: value for name in names if (value := getattr(options, name)) is not None}


def opened(options: argparse.Namespace, predicts: bool = True) -> tuple[Model, TableSchema]:
    """The model of a table, at the prices of `--costs`. A command that `predicts` needs classes too."""
    model = load(options.model)
    if options.costs is not None:
        model = model.with_costs(options.costs)
    if not isinstance(model._schema, TableSchema):
        raise InputError("This model takes images, not a table; use it from Python with rafa_jax.load.")
    if predicts and model.agent.reconstructs:
        raise InputError("This model reconstructs rows and has no classes; use it from Python with rafa_jax.load.")
    return model, model._schema
