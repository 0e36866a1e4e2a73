"""What buying a feature could do to a case: its possible results are taken from stand-in rows, and tried."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core import episode
from rafa_jax._src.core.episode import Agent, State
from rafa_jax._src.core.precision import full_precision
from rafa_jax._src.core.types import Array, Cells, Tree, as_values
from rafa_jax._src.data.schema import Label
from rafa_jax._src.data.tables.columns import CategoryColumn, Column
from rafa_jax._src.model.case.steps import Status

_RESULTS = 256
_LEAST_CHANCE = 1e-3
_NOTABLE_MOVE = 0.5  # Of a numeric answer, as a share of its expected error.


class Candidate(NamedTuple):
    """A feature that could be bought next: its price now, and the bits of information about the class to expect."""

    feature: Label
    price: float
    gain: float | None


class Change(NamedTuple):
    """Results that would change the answer, in words like `6.1 or more`; the answer then; and their chance."""

    result: str
    prediction: Label
    chance: float


class Outlook(NamedTuple):
    """A possible purchase. `worth` is the error cost that it is expected to save by itself; None with no error cost."""

    feature: Label
    price: float
    worth: float | None
    changes: tuple[Change, ...]


class Trial(NamedTuple):
    """Each result tried: its encoded `values`, its `joint` probability with each class, and the `answer` after it."""

    values: Tree
    joint: Tree
    answer: Tree


@jax.jit
@full_precision
def _tried(agent: Agent, state: State, feature: Array, results: Array) -> Trial:
    surrogate = agent.surrogate
    prices = agent.prices

    def one(values: Array) -> tuple[Array, Array, Array]:
        after = episode.reveal(agent, state, feature, values)
        alone = surrogate.absorb(Cells.holding(prices.columns[feature], values), prices.column_count)
        log_probs = episode.look(agent, after).log_probs
        answer = episode.answer(agent, log_probs)
        if agent.bins is not None:
            answer = agent.bins.interval(episode.quantiles(agent, log_probs, after.observation))[0]
        return (
            surrogate.log_likelihood(after.belief, after.observation) - surrogate.log_likelihood(*alone),
            log_probs,
            answer,
        )

    values = as_values(results)
    log_weights, log_probs, answers = jax.vmap(one)(values)
    # The results are drawn from p(x_j). The weights make that p(x_j | x_o), and each class keeps its present chance.
    joint = jax.nn.softmax(log_weights[:, None] + log_probs, 0) * jnp.exp(episode.look(agent, state).log_probs)
    return Trial(values, joint, answers)


def try_results(agent: Agent, state: State, feature: int, rows: np.ndarray) -> Trial:
    """Evenly spaced results, in rising order of the feature's first column."""
    results = rows[:, np.asarray(agent.prices.columns)[feature]]
    ranks = ((np.arange(_RESULTS) + 0.5) * len(rows) / _RESULTS).astype(int)
    results = results[np.argsort(results[:, 0], kind="stable")[ranks]]
    return Trial(*map(np.asarray, _tried(agent, state, np.int32(feature), results)))


def worth(agent: Agent, trial: Trial) -> float | None:
    """The expected value of the information, in money."""
    if agent.error_cost is None:
        return None
    risks = trial.joint.astype(float) @ np.asarray(agent.error_cost, float)
    return max(float(risks.sum(0).min() - risks.min(1).sum()), 0.0) * agent.prices.unit


def changes(
    agent: Agent, trial: Trial, now: Status, column: Column | None, classes: Sequence[Label]
) -> tuple[Change, ...]:
    """The likeliest first. `now` is the case's status, and `column` the feature's only one, if it has just one."""
    chances = trial.joint.sum(1)
    if agent.bins is None:
        effects = np.where(trial.answer == now.prediction, 0, trial.answer + 1)
    else:
        moves = trial.answer - now.estimate[0]
        usual_error = (np.exp(now.log_probs) @ agent.bins.distances).min()
        effects = np.sign(moves) * (np.abs(moves) > _NOTABLE_MOVE * usual_error)
    found = []
    for effect in np.unique(effects[effects != 0]):
        chosen = effects == effect
        if (chance := float(chances[chosen].sum())) >= _LEAST_CHANCE:
            if agent.bins is None:
                prediction = classes[int(effect) - 1]
            else:
                prediction = float(np.average(trial.answer[chosen], weights=chances[chosen])) + agent.bins.origin
            found.append(Change(_in_words(column, trial.values[:, 0], chosen), prediction, chance))
    return tuple(sorted(found, key=lambda change: -change.chance))


def _in_words(column: Column | None, encoded: np.ndarray, chosen: np.ndarray) -> str:
    if column is None:
        return "some results"
    filled = ~np.isnan(encoded)
    distinct, first = np.unique(encoded[filled], return_index=True)
    picked = chosen[filled][first]
    if isinstance(column, CategoryColumn):
        parts = [(*column.categories, "another category")[int(code)] for code in distinct[picked]]
    else:
        parts = []
        texts = [column.rounded(value) for value in column.decode(distinct.astype(float))]
        for is_picked, run in itertools.groupby(range(len(texts)), picked.__getitem__):
            if is_picked:
                places = list(run)
                parts.append(_span(texts, places[0], places[-1]))
    return ", ".join(dict.fromkeys(parts + ["a blank"] * bool(chosen[~filled].any())))


def _span(texts: list[str], first: int, last: int) -> str:
    if len(texts) == 2 and first == last:
        return texts[first]
    if first == 0:
        return "any value" if last == len(texts) - 1 else f"{texts[last]} or less"
    if last == len(texts) - 1:
        return f"{texts[first]} or more"
    return " to ".join(dict.fromkeys([texts[first], texts[last]]))
