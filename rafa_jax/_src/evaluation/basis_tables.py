"""What an evaluation rests on, in words and tables."""

import numpy as np
import pandas as pd

from rafa_jax._src.data.tables.frames import listed
from rafa_jax._src.evaluation.metrics import Figures
from rafa_jax._src.evaluation.page import Table

_MOST_CLASSES = 20
_MOST_LISTED = 200
_TERMS = {"mandatory": "mandatory", "known": "at hand for every case", "withdrawn": "withdrawn"}


def heading(basis: Figures) -> str:
    target = f", with the target {basis['target']}" if basis["target"] else ""
    return f"{_rows_of(basis)}{target}. Evaluated on {basis['date']}."


def _rows_of(source: Figures) -> str:
    return f"{source['rows']:,} rows" + (f" of {source['file']}" if source["file"] else "")


def _exact(value: float) -> str:
    """An amount that the user gave, with all its digits."""
    return f"{value:,.12g}"


def facts(basis: Figures) -> Table:
    """Pairs of a name and words, with no header."""
    rules, training = basis["rules"], basis["training"]
    kind = f"with the classes {listed(basis['classes'])}" if basis["classes"] else "a number" * bool(basis["target"])
    seen = {None: "this model cannot tell whether they trained it", 0: "no sign that they trained the model"}
    picked = (f"the {training[key]} {key}" for key in ("method", "policy") if training[key])
    rows = {
        "Target": ", ".join(filter(None, (basis["target"], kind))),
        "Rows": f"{_rows_of(basis)}; {seen.get(basis['share_in_training'], 'some or all of them trained the model')}",
        "Training": "; ".join([*([_rows_of(training)] if training["rows"] else []), *picked]),
        "Budget": f"{_exact(rules['budget'])} a case",
        "Error cost": _error_cost(basis),
        "Rounds": f"at most {rules['rounds']}" if rules["rounds"] else "no limit, with one test at a time",
        "Confidence": rules["confidence"] and f"a case stops once a class has a probability of {rules['confidence']:g}",
        "Tolerance": rules["tolerance"] and f"a case stops once half its interval is {_exact(rules['tolerance'])}",
        "Recall floors": ", ".join(f"{floor:g} for {label}" for label, floor in basis["recall_floors"].items()),
        "Date": basis["date"],
    }
    return [[name, words] for name, words in rows.items() if words]


def _error_cost(basis: Figures) -> str:
    costs = basis["rules"]["error_cost"]
    if costs is None:
        return "none, so the savings are in the bill alone"
    if not basis["classes"]:
        return f"{_exact(costs)} for each unit of absolute error"
    wrong = np.array(costs)[np.eye(len(costs), len(costs[0])) == 0]
    if error_cost_table(basis):
        return f"by true class and answer, from {_exact(wrong.min())} to {_exact(wrong.max())}"
    return f"{_exact(wrong[0])} for any wrong answer"


def error_cost_table(basis: Figures) -> Table:
    """Empty if one number says it all. With many classes, a row for each cost other than the commonest."""
    costs, classes, answers = np.array(basis["rules"]["error_cost"]), basis["classes"], basis["answers"]
    if costs.ndim < 2 or np.array_equal(costs, costs.max() * (1 - np.eye(len(costs)))):
        return []
    if len(classes) <= _MOST_CLASSES:
        rows = [[f"truly {label}", *map(_exact, row)] for label, row in zip(classes, costs, strict=True)]
        return [["cost", *(f"answered {label}" for label in answers)], *rows]
    usual = pd.Series(costs.ravel()).mode()[0]
    others = np.argwhere(costs != usual * (1 - np.eye(*costs.shape)))
    rows = [[classes[a], answers[b], _exact(costs[a, b])] for a, b in others[:_MOST_LISTED]]
    rest = _exact(usual) if len(others) <= _MOST_LISTED else "not shown"
    return [["truly", "answered", "cost"], *rows, ["any other", "wrongly", rest]]


def price_table(basis: Figures) -> Table:
    """Features on the same terms share a row."""
    fees: dict[str, list[str]] = {}
    for fee in basis["fees"]:
        for name in fee["features"]:
            fees.setdefault(name, []).append(f"a shared fee of {_exact(fee['fee'])}")
    alike: dict[tuple[str, str], list[str]] = {}
    for name, terms in basis["prices"].items():
        notes = [words for term, words in _TERMS.items() if terms[term]] + fees.get(name, [])
        notes += [f"needs {' and '.join(terms['requires'])}"] * bool(terms["requires"])
        alike.setdefault(("" if terms["withdrawn"] else _exact(terms["price"]), "; ".join(notes)), []).append(name)
    rows = [[listed(names, _MOST_LISTED), *terms] for terms, names in alike.items()]
    return [["feature", "price", "terms" * any(notes for _, notes in alike)], *rows]


def fee_sentences(basis: Figures) -> list[str]:
    return [
        f"A case pays a fee of {_exact(fee['fee'])} once, with the first of {listed(fee['features'], _MOST_LISTED)}."
        for fee in basis["fees"]
    ] + ["A test that turns out blank is paid for too."] * basis["charge_blanks"]
