"""Should we switch? The model against the best fixed panel and against buying everything, row by row."""

from collections.abc import Sequence

import numpy as np

from rafa_jax._src.data.tables.frames import listed
from rafa_jax._src.evaluation import curves
from rafa_jax._src.evaluation.baselines import Rivals
from rafa_jax._src.evaluation.metrics import Figures, mean
from rafa_jax._src.evaluation.not_ordered import widened
from rafa_jax._src.evaluation.trial import Scores
from rafa_jax._src.model.model import Model

_NAMED_FEATURES = 12


def amount(value: float) -> str:
    """Money or a target's units: to the cent, or to three digits if it is less than 1."""
    return f"{value:,.2f}" if abs(value) >= 1 else f"{value + 0.0:.3g}"


def saving(own: Scores, other: Scores) -> Figures:
    """What the model saves on a row: in total cost, or in the bill if errors have no cost."""
    if own.total_cost is None or other.total_cost is None:
        return mean("saving", other.spent - own.spent, own.groups)
    return mean("saving", other.total_cost - own.total_cost, own.groups)


def _against(own: Scores, rivals: Rivals, model: Model) -> dict[str, Figures]:
    gain = f"{own.quality_name}_difference"
    return {
        name: curves.quality(other)
        | ({} if other.is_numeric else curves.by_class(other, model.classes))
        | saving(own, other)
        | mean("bill_saving", other.spent - own.spent, own.groups)
        | mean(gain, own.quality.astype(float) - other.quality, own.groups)
        | {"rows": len(own.spent)}
        for name, other in rivals.scores.items()
    }


def compare(own: Scores, rivals: Rivals, model: Model, redrawn: Sequence[tuple[Scores, Rivals]] = ()) -> Figures:
    """`redrawn` holds the same for other draws of the results that the records lack."""
    others = [_against(*pair, model) for pair in redrawn]
    against = {
        name: widened(found, [each[name] for each in others]) for name, found in _against(own, rivals, model).items()
    }
    subjects = {"everything": "buying everything"}
    if "fixed_panel" in against:
        order = rivals.scores["fixed_panel"].order
        names = model.features
        panel = [names[i] for i in dict.fromkeys(order.T[order.T >= 0].tolist())]
        against["fixed_panel"] |= {"features": panel, "borrowed": rivals.borrowed, "shortened": rivals.shortened}
        subjects["fixed_panel"] = f"the best fixed panel ({listed(panel, _NAMED_FEATURES) or 'no test at all'})"
    return {"verdict": [_sentence(subjects[name], found) for name, found in against.items()], "against": against}


def _sentence(subject: str, found: Figures) -> str:
    value = found["saving"]
    low, high = found["saving_interval"]
    counted = "in tests and errors together" if "total_cost" in found else "in tests"
    if low == high == 0:
        money = f"costs the same {counted}"
    elif value >= 0:
        money = f"saves {amount(value)} a case {counted} (95% interval {amount(low)} to {amount(high)})"
    else:
        money = f"costs {amount(-value)} more a case {counted} (95% interval {amount(-high)} to {amount(-low)})"
    doubt = ", which could be chance" if low < 0 < high else ""
    return f"Against {subject}, the model {money}{doubt}. {_quality(found)}"


def _quality(found: Figures) -> str:
    is_numeric = "mae" in found
    key = "mae_difference" if is_numeric else "accuracy_difference"
    name = "mean absolute error" if is_numeric else "accuracy"
    if not found[key]:
        return f"Its {name} is the same."
    sizes = np.sign(found[key]) * np.array([found[key], *found[f"{key}_interval"]])
    size, low, high = (amount(v) if is_numeric else f"{100 * v:.2f}" for v in (sizes[0], *sorted(sizes[1:])))
    direction = "higher" if found[key] > 0 else "lower"
    return f"Its {name} is {size}{'' if is_numeric else ' points'} {direction} ({low} to {high})."
