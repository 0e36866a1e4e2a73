"""What an evaluation says of records in which some tests were not ordered."""

from collections.abc import Sequence

import numpy as np

from rafa_jax._src.data.tables import unordered
from rafa_jax._src.data.tables.frames import listed
from rafa_jax._src.data.tables.schema import TableSchema
from rafa_jax._src.evaluation.metrics import Curve, Figures
from rafa_jax._src.model.model import Model

_MEASURES = ("total_cost", "spent", "accuracy", "mae", "mse", "coverage", "false_alarms")
_NAMED_FEATURES = 8
_RANGES = (
    dict.fromkeys(("accuracy", "coverage", "ood_rate", "referred", "errors_among_the_rest"), (0, 1))
    | dict.fromkeys(("mean_bill", "mean_total_cost", "spent", "total_cost", "mae"), (0, np.inf))
    | dict.fromkeys(("saving", "bill_saving", "accuracy_difference", "mae_difference"), (-np.inf, np.inf))
)


def review(model: Model, recorded: np.ndarray, order: np.ndarray, in_use: Curve, as_recorded: Curve) -> Figures:
    """`recorded` are the encoded rows with their blanks, and `order` is what the model buys for them in use."""
    schema = model._schema
    missing = unordered.not_ordered(model.agent.prices, recorded)
    assert missing is not None and isinstance(schema, TableSchema)
    bought = np.zeros((len(order), missing.shape[1] + 1), bool)
    np.put_along_axis(bought, order, True, 1)
    drawn = bought[:, :-1] & missing
    names = [str(schema.features[i]) for i in np.flatnonzero(missing.any(0))]
    sentences = [
        f"Some rows never had {listed(names, _NAMED_FEATURES)}. In use such a test can be had and is billed, so its "
        f"result is drawn from rows that are alike. The model orders one for {drawn.any(1).mean():.0%} of the rows. "
        "The figures are those of use, except in the line “as recorded”, where such a test gives nothing and is free."
    ]
    gaps = []
    for gap in unordered.untested(schema, model.agent.prices, recorded, missing):
        if ordered := int(bought[gap.rows][:, gap.features].any(1).sum()):
            gaps.append(
                f"The records cannot tell how the model does where {unordered.in_words(schema, gap)}; it orders that "
                f"for {ordered:,} of them."
            )
    views = {"in_use": in_use, "as_recorded": as_recorded}
    return {
        "features": names,
        "share_of_rows_drawn_for": float(drawn.any(1).mean()),
        "cannot_tell": gaps,
        "sentences": sentences + gaps,
        "views": {name: {key: curve[key][-1] for key in _MEASURES if key in curve} for name, curve in views.items()},
    }


def widened(found: Figures, redrawn: Sequence[Figures]) -> Figures:
    """`found`, with the spread over other draws of the missing results added to its intervals, by Rubin's rule."""
    wider = {}
    for name, bounds in _RANGES.items():
        if redrawn and all(each.get(name) is not None for each in (found, *redrawn)):
            between = 2 * 1.96**2 * np.var([each[name] for each in (found, *redrawn)], ddof=1)
            halves = np.sqrt((np.array(found[f"{name}_interval"]) - found[name]) ** 2 + between)
            wider[f"{name}_interval"] = tuple(np.clip(found[name] + halves * [-1, 1], *bounds).tolist())
    return found | wider
