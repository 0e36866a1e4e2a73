"""A result as a table, with the fields of `rafa predict`."""

from typing import Any

import numpy as np
import pandas as pd

from rafa_jax._src.model.model import Model
from rafa_jax._src.model.result import Result


def tabulated(model: Model, result: Result, probabilities: bool = False, causes: bool = False) -> pd.DataFrame:
    """What is asked for comes after the usual fields, which so keep their places."""
    chances = result.probabilities.astype(float).round(6)
    fields: dict[str, Any] = {"prediction": result.prediction}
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
    if causes:
        fields["ood_causes"] = ["&".join(map(str, names)) for names in result.ood_causes or [[]] * len(chances)]
    if probabilities:
        fields |= {f"probability_{label}": column for label, column in zip(model.classes, chances.T, strict=True)}
    return pd.DataFrame(fields)
