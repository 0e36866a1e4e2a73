"""Should we switch? The model against each of its rivals, row by row."""

from collections.abc import Sequence

import numpy as np

from rafa_jax._src.data.tables.frames import listed
from rafa_jax._src.evaluation import curves
from rafa_jax._src.evaluation.baselines import RIVALS, Rivals
from rafa_jax._src.evaluation.metrics import Figures
from rafa_jax._src.evaluation.not_ordered import widened
from rafa_jax._src.evaluation.trial import Scores
from rafa_jax._src.model.model import Model

_NAMED_FEATURES = 12
_WITH_FEATURES = ("fixed_panel", "best_single", "threshold_chain")


def amount(value: float) -> str:
    """Money or a target's units: to the cent, or to three digits if it is less than 1."""
    return f"{value:,.2f}" if abs(value) >= 1 else f"{value + 0.0:.3g}"


def saving(own: Scores, other: Scores) -> Figures:
    """What the model saves on a row: in total cost, or in the bill if errors have no cost."""
    return other.less(own, "spent" if own.total_cost is None else "total_cost", "saving")


def _against(own: Scores, rivals: Rivals, model: Model) -> dict[str, Figures]:
    return {
        name: curves.quality(other)
        | ({} if other.is_numeric else curves.by_class(other, model.classes))
        | saving(own, other)
        | other.less(own, "spent", "bill_saving")
        | own.less(other, own.quality_name, f"{own.quality_name}_difference")
        | {"rows": len(own.spent)}
        for name, other in rivals.scores.items()
    }


def compare(own: Scores, rivals: Rivals, model: Model, redrawn: Sequence[tuple[Scores, Rivals]] = ()) -> Figures:
    """`redrawn` holds the same for other draws of the results that the records lack."""
    others = [_against(*pair, model) for pair in redrawn]
    against = {
        name: widened(found, [each[name] for each in others]) for name, found in _against(own, rivals, model).items()
    }
    for name, found in against.items():
        found["does_as_well"] = _does_as_well(found)
        if name in _WITH_FEATURES:
            order = rivals.scores[name].order
            features = model.features
            found["features"] = [features[i] for i in dict.fromkeys(order.T[order.T >= 0].tolist())]
    if "fixed_panel" in against:
        against["fixed_panel"] |= {"borrowed": rivals.borrowed, "shortened": rivals.shortened}
    strongest = _strongest(rivals)
    verdict = [
        " ".join([_money(name, against[name]), _quality(against[name]), *_advice(name, against[name], strongest)])
        for name in sorted(against, key=lambda name: name != strongest)
    ]
    return {"verdict": verdict, "strongest": strongest, "against": against}


def _strongest(rivals: Rivals) -> str | None:
    """The one of least total cost. If errors have no cost, the most accurate of those that keep to the budget."""
    ranks = {
        name: (scores.error, scores.mean("spent")) if scores.total_cost is None else (scores.mean("total_cost"), 0.0)
        for name, scores in rivals.scores.items()
        if scores.total_cost is not None or name != "everything"
    }
    return min(ranks, key=ranks.__getitem__, default=None)


def _does_as_well(found: Figures) -> bool:
    """Whether the model has no lead beyond chance: in total cost, or else in either the bill or the answers."""
    if "total_cost" in found:
        return found["saving_interval"][0] <= 0
    lead = -found["mae_difference_interval"][1] if "mae" in found else found["accuracy_difference_interval"][0]
    return max(lead, found["saving_interval"][0]) <= 0


def _money(name: str, found: Figures) -> str:
    subject = RIVALS[name]
    if "features" in found:
        subject += f" ({listed(found['features'], _NAMED_FEATURES) or 'no test at all'})"
    value = found["saving"]
    low, high = found["saving_interval"]
    counted = "in tests and errors together" if "total_cost" in found else "in tests"
    if value == 0:
        return f"Against {subject}, the model costs the same {counted}."
    if value > 0:
        money = f"saves {amount(value)} a case {counted} (95% interval {amount(low)} to {amount(high)})"
    else:
        money = f"costs {amount(-value)} more a case {counted} (95% interval {amount(-high)} to {amount(-low)})"
    doubt = ", which could be chance" if low < 0 < high else ""
    return f"Against {subject}, the model {money}{doubt}."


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


def _advice(name: str, found: Figures, strongest: str | None) -> list[str]:
    said = ["This is the strongest rival."] * (name == strongest)
    if not found["does_as_well"] or name in ("everything", "auto"):
        return said
    is_better = "total_cost" in found and found["saving_interval"][1] < 0
    how = "better than the model" if is_better else "as well as the model, as far as these rows can tell"
    advice = ['We recommend the protocol, which can be followed on paper; method="protocol" fits it.']
    return [*said, f"So {RIVALS[name]} does {how}.", *advice * (name == "protocol")]
