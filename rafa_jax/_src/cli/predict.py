"""`rafa predict`: one line of CSV for each case."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from rafa_jax._src.evaluation.assessment import table_schema
from rafa_jax._src.model.model import Model
from rafa_jax._src.support.errors import InputError
from rafa_jax._src.tables.cells import is_blank, name_key
from rafa_jax._src.tables.files import parse_numbers, read_table
from rafa_jax._src.tables.schema import find_column

_NUMBER = re.compile(r"[+-]?[0-9]*[.,]?[0-9]+([eE][+-]?[0-9]+)?")


def inert(cell: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    risky = isinstance(cell, str) and (cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r")))
    return f"'{cell}" if risky and not _NUMBER.fullmatch(cell) else cell


def predictions_csv(model: Model, path: str, keep: Sequence[str], rules: dict[str, Any]) -> str:
    """Kept columns come out as they were written, leading zeros included."""
    table_schema(model)
    table = read_table(path, as_written=True)
    present = set(map(name_key, table.columns))
    names = [part for item in keep for part in ([item] if name_key(item) in present else item.split(","))]
    kept = table[list(dict.fromkeys(find_column(table, name) for name in names))].reset_index(drop=True)
    parse_numbers(table, list(table))
    result = model.acquire(table, **rules)
    answers = (result.prediction[:, None] == np.array(model.classes, object)).argmax(1)
    features = list(map(str, model.features))
    output = pd.DataFrame(
        {
            "prediction": result.prediction,
            "probability": result.probabilities[np.arange(len(table)), answers].astype(float).round(6),
            "spent": result.spent,
            "bought": ["&".join(features[i] for i in order if i >= 0) for order in result.order.tolist()],
            "stop_reason": result.stop_reason,
            "is_ood": result.is_ood,
        }
    )
    if clashes := [name for name in kept if name in output]:
        raise InputError(f"--keep {clashes[0]} would clash with the output column of that name; rename it in {path}.")
    kept = kept.map(lambda cell: cell.strip() if isinstance(cell, str) else None if is_blank(cell) else cell)
    return pd.concat([kept, output], axis=1).map(inert).rename(columns=inert).to_csv(index=False, lineterminator="\n")
