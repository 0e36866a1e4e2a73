"""A live case in sentences, for the terminal."""

import contextlib
import math
import sys

import numpy as np

from rafa_jax._src.data.schema import Label
from rafa_jax._src.model.case.case import Case

_SHOWN_CLASSES = 5


def say(text: str, end: str = "\n") -> None:
    with contextlib.suppress(OSError):  # The terminal may be gone, and the case must still be saved.
        print(text, end=end, file=sys.stderr, flush=True)


def shown(answer: Label, case: Case) -> str:
    """A number gets the digits that its interval can tell apart."""
    if case.interval is None:
        return str(answer)
    width = case.interval[1] - case.interval[0]
    if not 0 < width < math.inf:
        return f"{answer:.7g}"
    return f"{round(answer, 2 - math.floor(math.log10(width))):.15g}"


def standing(case: Case) -> str:
    if case.interval is not None and (bins := case._agent.bins) is not None:
        estimate, low, high = (shown(value, case) for value in (case.prediction, *case.interval))
        return f"Estimate: {estimate} ({bins.coverage * 100:g}% interval {low} to {high}). Bill: {case.spent:g}."
    likeliest = np.argsort(-case.probabilities, kind="stable")[:_SHOWN_CLASSES]
    odds = ", ".join(f"{case._fitted.classes[k]} {case.probabilities[k]:.1%}" for k in likeliest)
    other = "" if case.prediction in case._fitted.classes else f" Cheapest answer: {case.prediction}."
    return f"Probabilities: {odds}.{other} Bill: {case.spent:g}."


def proposal(case: Case) -> str:
    """What to order now. A mandatory test has no alternative."""
    mandatory = {case._fitted.features[i] for i in case._agent.prices.mandatory or ()}

    def offer(feature: Label, price: float, gain: float | None) -> str:
        notes = [f"price {price:g}", *["mandatory"] * (feature in mandatory)]
        return f"{feature} ({', '.join(notes if gain is None else [*notes, f'{gain:.2f} bits'])})"

    if case.round is None:
        first, *others = (offer(*each) for each in case.candidates())
        return f"Next: {first}." + (f" Alternatives: {', '.join(others)}." if others else "")
    tests = ", ".join(offer(*each) for each in case.candidates(len(case.next_features)))
    title = f"Round {case.round + 1} of at most {case._rules.rounds}"
    if case._held:
        return f"{title}. Still pending: {tests}. The answer moves once all are in."
    return f"{title}. Order together, for {case._order_price:g}: {tests}."


def warning(case: Case) -> str:
    causes = ", ".join(map(str, case.ood_causes))
    return f"Warning: this case is unlike the training data, so the prediction may not hold. Check: {causes}."


def reasons(case: Case) -> list[str]:
    """How each value so far moved the answer, and what each candidate could do to it."""
    lines = []
    classes = case._fitted.classes
    followed = case.prediction if case.prediction in classes else classes[int(case.probabilities.argmax())]
    for effect in case.explain():
        if case.interval is None:
            moved = f"the chance of {followed} from {effect.before:.1%} to {effect.after:.1%}"
        else:
            moved = f"the estimate from {shown(effect.before, case)} to {shown(effect.after, case)}"
        if case._is_held(effect.feature):
            lines.append(f"  {effect.feature} waits for the rest of its round.")
        elif effect.kind != "unavailable":
            lines.append(f"  {effect.feature} = {'blank' if effect.value is None else effect.value} moved {moved}.")
    for candidate in case.candidates() if case.next_feature is not None else ():
        outlook = case.outlook(candidate.feature)
        worth = "" if outlook.worth is None else f", and by itself is expected to save {outlook.worth:,.2f} in errors"
        lines.append(f"  {outlook.feature} costs {outlook.price:g}{worth}.")
        lines += [
            f"    With {change.result} ({change.chance:.1%} likely), the answer is {shown(change.prediction, case)}."
            for change in outlook.changes[:_SHOWN_CLASSES]
        ] or ["    No likely result of it alone would change the answer."]
    return lines
