"""What the commands and the server must say alike: a result as a table, and which typed values look like slips."""

import re
from typing import Any

import numpy as np
import pandas as pd

from rafa_jax._src.data.tables.cells import name_key
from rafa_jax._src.data.tables.columns import Column, NumberColumn, doubt
from rafa_jax._src.data.tables.nested import VectorColumn
from rafa_jax._src.model.model import Model
from rafa_jax._src.model.result import Result

GivenRules = dict[str, Any]  # Stopping rules that override the fitted ones, as keywords of `Model.start`.

# A table's column of T and F explains itself, but a lone F may as well mean female. Nor is "<1" a 1.
_UNCLEAR = re.compile(r"[ftny]|[<>≤≥].*")


def tabulated(
    model: Model, result: Result, rules: GivenRules, probabilities: bool = False, causes: bool = False
) -> pd.DataFrame:
    """What is asked for comes after the usual fields, which so keep their places."""
    chances = result.probabilities.astype(float).round(6)
    fields: dict[str, object] = {"prediction": result.prediction}
    if result.interval is None:
        is_answer = result.prediction[:, None] == np.array(model.classes, object)
        # An answer that is no class has no probability.
        fields["probability"] = np.where(is_answer.any(1), (chances * is_answer).sum(1).astype(object), None)
    else:
        fields |= {"low": result.interval[:, 0], "high": result.interval[:, 1]}
    features = list(map(str, model.features))
    fields |= {
        "spent": result.spent,
        "bought": ["&".join(features[i] for i in order if i >= 0) for order in result.order.tolist()],
        "stop_reason": result.stop_reason,
        "is_ood": result.is_ood,
    }
    if rules.get("rounds", model._rules.rounds) is not None:
        fields["round"] = ["&".join(str(r) for r in rounds if r >= 0) for rounds in result.round.tolist()]
    if causes:
        fields["ood_causes"] = ["&".join(map(str, names)) for names in result.ood_causes or [[]] * len(chances)]
    if probabilities:
        fields |= {f"probability_{label}": column for label, column in zip(model.classes, chances.T, strict=True)}
    return pd.DataFrame(fields)


def suspicion(column: Column | VectorColumn, cell: object, encoded: float) -> str | None:
    """Why a cell that can be read deserves a second look."""
    if np.isnan(encoded) or isinstance(column, VectorColumn):
        return None
    if isinstance(column, NumberColumn) and len(column.knots) == 2:
        if _UNCLEAR.fullmatch(name_key(cell)) or not np.isclose(encoded, column.scores, rtol=0, atol=1e-6).any():
            low, high = column.knots
            return f"is neither {low:g} nor {high:g}, the only values in training"
        return None
    return doubt(column, encoded)
