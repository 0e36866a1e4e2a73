"""A case built again from its history: to resume it, or with one value amended."""

import dataclasses
from typing import TYPE_CHECKING

import numpy as np

from rafa_jax._src.core.batch import Way
from rafa_jax._src.model.case.history import SavedCase, damaged
from rafa_jax._src.model.case.refusals import check_limits
from rafa_jax._src.model.case.rounds import Order

if TYPE_CHECKING:
    from rafa_jax._src.model.case.case import Case


def replayed(opened: "Case", saved: SavedCase) -> "Case":
    """`opened` holds the known values. What was ordered and paid for is a fact, whatever the policy would say now."""
    orders = _orders(opened, saved)
    facts = opened._rules.rounds is not None or bool(saved.amended)
    case = dataclasses.replace(opened, _amended=tuple(e.feature for e in opened.history if e.feature in saved.amended))
    for entry in saved.history[saved.known :]:
        skipped = entry.kind == "unavailable"
        if not facts:
            case = case.skip(entry.feature) if skipped else case.observe(entry.feature, entry.value)
            continue
        index = case._unasked(entry.feature)
        order = next((order for order in orders if index in order), ())
        if case._held and order != case._orders[-1]:
            raise damaged("one of its rounds ends before all its results are in")
        amended = entry.feature in saved.amended
        case = case._after(
            index, entry.value, Way.SKIPPED if skipped else Way.ASKED, order, amended and entry.price > 0
        )
        case = dataclasses.replace(case, _amended=case._amended + (entry.feature,) * amended)
    if facts:
        check_limits(case)
    return case.named(saved.name)


def _orders(opened: "Case", saved: SavedCase) -> list[Order]:
    """Less what has turned out to be known."""
    fitted = opened._fitted
    known = {fitted.index(entry.feature) for entry in opened.history}
    orders = [tuple(i for i in map(fitted.index, order) if i not in known) for order in saved.orders]
    if len(set().union(*orders)) < sum(map(len, orders)) or len(orders) > (opened._rules.rounds or 0):
        raise damaged("its 'orders' have a test twice, or too many rounds")
    return [order for order in orders if not np.asarray(fitted.agent.prices.free)[list(order)].all()]
