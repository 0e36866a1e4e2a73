"""A protocol as numbered steps, which fit one sheet however deep its flowchart is."""

from typing import TypedDict

from rafa_jax._src.data.rules import Rules
from rafa_jax._src.model.model import Model
from rafa_jax._src.model.protocol import Box, flowchart


class Way(TypedDict):
    """A result `when` it applies, and where it leads: to another `step`, or else to an `answer`.

    An end may first `order` tests. `cases` counts the training rows that take this way.
    """

    when: str
    step: int | None
    order: list[str]
    answer: str
    bill: float
    cases: int


class Step(TypedDict):
    """The tests to `order` together, the `column` to look at, and a way for every result. The first has number 1."""

    order: list[str]
    column: str | None
    ways: list[Way]


def steps(protocol: Model, rules: Rules) -> list[Step]:
    root = flowchart(protocol._fitted, rules)
    questions = [box for box in root.boxes() if box.branches]
    numbers = {id(box): number for number, box in enumerate(questions, 1)}

    def way(when: str, box: Box) -> Way:
        order = [] if box.branches else list(map(str, box.order))
        step = numbers.get(id(box))
        return Way(when=when, step=step, order=order, answer=str(box.answer), bill=box.bill, cases=box.cases)

    def step(box: Box) -> Step:
        ways = [
            way(words + ", or no result" * (takes_blank and words != "no result"), child)
            for words, takes_blank, child in sorted(box.branches, key=lambda branch: branch.words == "anything else")
        ]
        return Step(order=list(map(str, box.order)), column=str(box.column), ways=ways)

    return list(map(step, questions)) or [Step(order=[], column=None, ways=[way("every case", root)])]
