"""What an evaluation rests on: the rows, the prices, the rules, and what `fit` said."""

import datetime
import os

import numpy as np

from rafa_jax._src.core import money
from rafa_jax._src.data.sketch import share_in_training
from rafa_jax._src.evaluation.metrics import Figures
from rafa_jax._src.evaluation.trial import Trial
from rafa_jax._src.model.calibration.promises import RecallFloor
from rafa_jax._src.model.model import Model

_NEARLY_ALL = 0.85
_TERMS = ("price", "mandatory", "known", "withdrawn")


def of(model: Model, trial: Trial) -> Figures:
    """`share_in_training` is None for a model that is too old to tell."""
    fitted = model._fitted
    rules = trial.rules[-1]
    source = getattr(trial.given, "attrs", {}).get("source", "")
    file = os.path.basename(source)
    share = fitted.sketch and share_in_training(fitted.sketch, (trial.recorded or trial).x)
    floors = fitted.promise.floors if isinstance(fitted.promise, RecallFloor) else ()
    has_classes = model.agent.bins is None and not model.agent.reconstructs
    return {
        "date": datetime.date.today().isoformat(),
        "target": None if trial.target is None else str(trial.target),
        "classes": list(map(str, model.classes)) if has_classes else None,
        "answers": list(map(str, rules.labels(model.classes))) if has_classes else None,
        "file": file or None,
        "rows": len(trial.x),
        "notices": [notice.replace(source, file) for notice in trial.notices],
        "share_in_training": share,
        "warning": _warning(share) if share else None,
        "rules": {name: value for name, value in vars(rules).items() if name != "answers"},
        "recall_floors": {str(model.classes[k]): floor for k, floor in enumerate(floors) if floor},
        **_price_list(model),
        "training": {key: model.info.get(key) for key in ("method", "policy", "file", "notices")}
        | {"rows": fitted.sketch and fitted.sketch["rows"]},
    }


def _warning(share: float) -> str:
    which = "these rows, or nearly all of them," if share < 1 else "these rows"
    which = which if share > _NEARLY_ALL else f"about {max(round(share * 20) * 5, 1)}% of these rows"
    return (
        f"Warning: {which} trained the model, so the figures flatter it and its rivals. "
        "Evaluate it on rows that it has not seen."
    )


def _price_list(model: Model) -> Figures:
    prices = model.agent.prices
    names = list(map(str, model.features))
    fees = zip(money.in_currency(np.asarray(prices.fee), prices.unit), np.asarray(prices.charges).T, strict=True)
    return {
        "prices": {
            name: {term: feature[term] for term in _TERMS} | {"requires": list(map(str, feature["requires"]))}  # type: ignore[literal-required]
            for name, feature in zip(names, model.schema.values(), strict=True)
        },
        "fees": [{"fee": float(fee), "features": [names[i] for i in np.flatnonzero(pays)]} for fee, pays in fees],
        "charge_blanks": prices.charges_blanks,
    }
