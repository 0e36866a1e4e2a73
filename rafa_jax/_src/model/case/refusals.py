"""What a live case may not buy, and why, in words."""

from typing import TYPE_CHECKING

import numpy as np

from rafa_jax._src.support.errors import InputError

if TYPE_CHECKING:
    from rafa_jax._src.model.case.case import Case


def why_illegal(case: "Case", index: int) -> str:
    names, prices, observation = case._fitted.features, case._agent.prices, case._state.observation
    if index in (prices.withdrawn or ()):
        return f"{names[index]!r} has been withdrawn from the price list; choose another feature."
    if pending := [names[i] for i in prices.given or () if observation.legal[i]]:
        return f"The model takes {' and '.join(map(repr, pending))} to be known; give or skip that first."
    if owed := [names[i] for i in prices.mandatory or () if case._account.legal[i] and i not in case._awaited]:
        return f"Mandatory tests come first; give or skip {' and '.join(map(repr, owed))}."
    needed = np.asarray(prices.requires[index]).tolist()
    if missing := [names[i] for i in needed if i >= 0 and not observation.known[i]]:
        return f"{names[index]!r} requires {' and '.join(map(repr, missing))} to be known first."
    if len(case._orders) == case._rules.rounds and not case._held:
        return f"{names[index]!r} would take another round, and the case has had all {len(case._orders)}."
    price = case._money(case._account.price[index])
    left = case._rules.budget - case._money(case._account.committed)
    beside = " beside the tests of this round" * bool(case._awaited)
    return f"{names[index]!r} costs {price:g}, and only {left:g} of the budget is left{beside}."


def check_limits(case: "Case") -> None:
    """For a history that was replayed without the checks of each step."""
    names, prices = case._fitted.features, case._agent.prices
    had = {entry.feature for entry in case.history if entry.value is not None} | set(case._amended)
    asked = [entry.feature for entry in case.history[case._opening :] if entry.kind != "unavailable"]
    for index in [*map(case._fitted.index, asked), *(case._awaited if case._held else ())]:
        if index in (prices.withdrawn or ()):
            raise InputError(why_illegal(case, index))
        if missing := [names[i] for i in np.asarray(prices.requires)[index] if i >= 0 and names[i] not in had]:
            raise InputError(f"{names[index]!r} requires {' and '.join(map(repr, missing))} to be known first.")
    bill = case._account.committed if case._held else int(case._status.spent)
    if bill > prices.units(case._rules.budget):
        raise InputError(
            f"That would take the bill to {case._money(bill):g}, and the budget is {case._rules.budget:g}; "
            "start the case again with a larger one."
        )
