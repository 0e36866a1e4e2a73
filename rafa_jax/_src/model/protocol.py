"""A protocol in the user's own names and units: as a tree to draw, and as a table of rules."""

from typing import NamedTuple

import jax
import numpy as np
import pandas as pd

from rafa_jax._src.core import episode, money
from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.types import Array
from rafa_jax._src.data.rules import Rules
from rafa_jax._src.data.schema import Label
from rafa_jax._src.data.tables import queries
from rafa_jax._src.data.tables.columns import CategoryColumn
from rafa_jax._src.data.tables.queries import Condition
from rafa_jax._src.data.tables.schema import TableSchema
from rafa_jax._src.model.fitted import FittedAgent
from rafa_jax._src.parts.protocol.model import FollowProtocol, Terms
from rafa_jax._src.support.errors import InputError


class Branch(NamedTuple):
    """`takes_blank` says whether a case goes this way if its test cannot be had."""

    words: str
    takes_blank: bool
    box: "Box"


class Box(NamedTuple):
    """A step of a flowchart, or with no `branches` one of its ends.

    Attributes:
      order: The features to order on arriving here.
      tests: All that have been ordered, those included.
      bill: For the `tests`, if each gives a result.
      cases: The training rows that arrive here.
      answer: That of an end.
      column: The one that the branches depend on.
      rule: What leads here, for `DataFrame.query`.
    """

    order: tuple[Label, ...]
    tests: tuple[Label, ...]
    bill: float
    cases: int
    answer: Label
    column: Label | None
    branches: tuple[Branch, ...]
    rule: str

    def boxes(self) -> list["Box"]:
        return [self, *(box for branch in self.branches for box in branch.box.boxes())]

    def ends(self) -> list["Box"]:
        return [box for box in self.boxes() if not box.branches]


def is_protocol(agent: Agent) -> bool:
    return isinstance(agent.policy, FollowProtocol)


@jax.jit
def _terms_and_answers(agent: Agent, units: Array) -> tuple[Terms, Array]:
    """By the very functions that an episode uses."""
    policy = agent.policy
    assert isinstance(policy, FollowProtocol)
    return policy.terms(agent, episode.start(agent, units, 1).observation), episode.answer(agent, policy.log_probs)


def flowchart(fitted: FittedAgent, rules: Rules) -> Box:
    """What a protocol model does under these rules."""
    agent, schema = fitted.agent_for(rules), fitted.schema
    assert isinstance(schema, TableSchema)
    policy = jax.tree.map(np.asarray, agent.policy)
    terms, answers = jax.tree.map(np.asarray, _terms_and_answers(agent, np.int32(fitted.units(rules))))
    prices = agent.prices
    labels = rules.labels(fitted.classes)

    def box(node: int, before: Box, conditions: dict[int, Condition], cases: float) -> Box:
        order, bill = before.order, before.bill
        if terms.goes_on[node]:
            ordered = (fitted.features[i] for i in np.flatnonzero(terms.tests[node] & ~prices.mask(prices.given)))
            order += tuple(name for name in ordered if name not in before.tests)
            bill = money.one_in_currency(terms.bills[node], prices.unit)
        tests = tuple(dict.fromkeys(before.tests + order))
        rule = queries.rule(schema, prices, conditions)
        here = Box(order, tests, bill, round(cases), labels[answers[node]], None, (), rule)
        if not terms.goes_on[node]:
            return here
        children = [int((policy.route[:, node] == turn).argmax()) for turn in (1, -1)]
        if not terms.answerable[node]:
            return box(children[not policy.blank_is_low[node]], here, conditions, cases)
        place = int(policy.column[node])
        column = schema.columns[place]
        so_far = conditions.get(place, Condition())
        if isinstance(column, CategoryColumn):
            sides = so_far.among(column, policy.low_codes[node])
        else:
            sides = so_far.around(policy.cuts[node], bool(policy.blank_is_low[node]))
        branches = tuple(
            Branch(
                side.in_words(column),
                side.blank,
                box(child, here._replace(order=()), conditions | {place: side}, cases * share),
            )
            for child, side, share in zip(children, sides, policy.cases[children] / policy.cases[node], strict=True)
        )
        low, high = (branch.box for branch in branches)
        if not low.branches + high.branches and (low.answer, set(low.order)) == (high.answer, set(high.order)):
            return here._replace(order=order + low.order, tests=low.tests, bill=low.bill, answer=low.answer)
        return here._replace(column=column.name, branches=branches)

    mandatory = tuple(fitted.features[i] for i in prices.mandatory or () if i not in (prices.given or ()))
    opening = Box(mandatory, mandatory, money.one_in_currency(prices.least(), prices.unit), 0, None, None, (), "")
    return box(0, opening, {}, float(policy.cases[0]))


def paths(fitted: FittedAgent, rules: Rules) -> pd.DataFrame:
    """`Model.protocol`."""
    if not is_protocol(fitted.agent):
        beside = 'use model.baselines["protocol"], or ' * ("protocol" in fitted.baselines)
        raise InputError(f'This model is no protocol; {beside}fit a table of classes with method="protocol".')
    assert isinstance(fitted.schema, TableSchema)
    rules.check_mandatory(fitted.agent.prices)
    ends = flowchart(fitted, rules).ends()
    queries.check_names(fitted.schema, [end.rule for end in ends])
    rows = [(end.rule, list(end.tests), end.answer, end.bill, end.cases) for end in ends]
    return pd.DataFrame(rows, columns=["rule", "tests", "answer", "bill", "cases"])
