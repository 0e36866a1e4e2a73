"""Plays a policy to the end of its budget, so that any predictor and stopping rule can be tried on the record.

On a table, compiling takes longer than running. So the host makes the steps, and joins small programs: one for each
kind of surrogate, one for each kind of policy, and one that buys.
"""

import functools
import operator
from collections.abc import Callable, Generator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core import episode
from rafa_jax._src.core.distributions import Ranked
from rafa_jax._src.core.episode import Agent, State
from rafa_jax._src.core.policy import Policy, View
from rafa_jax._src.core.precision import full_precision
from rafa_jax._src.core.prices import Prices
from rafa_jax._src.core.sharding import Devices, batches, row_count, unbatched
from rafa_jax._src.core.surrogate import Surrogate
from rafa_jax._src.core.types import STOP, Array, Belief, Cells, Evidence, Tree
from rafa_jax._src.methods.auto.fit_gain_network import NEVER
from rafa_jax._src.methods.auto.gain_network import GainNetwork
from rafa_jax._src.parts.policies.planner import SHARPNESS, Planner, Plans, room_ahead
from rafa_jax._src.train.problem import Problem

_PANEL_ROWS = 384
_NOTHING, _OPINION, _GAINS = np.arange(3, dtype=np.int32)


class Explorer(NamedTuple):
    """A policy. A `Planner` takes its gains from `source`, with `foresight` if that is a gain network.

    Any other takes its probabilities from there.
    """

    policy: Policy
    source: Surrogate | None = None
    foresight: float = 0.0


class Rollout(NamedTuple):
    """For each row and step: the feature asked for, the bill and the cells seen after it, and the plans before it."""

    actions: np.ndarray
    spent: np.ndarray
    seen: np.ndarray
    plans: Tree


class _Advice(NamedTuple):
    log_probs: Array
    gains: Array
    entropy: Array


class _Advised(Surrogate):
    """Its belief is another surrogate's advice."""

    def entropy(self, belief: _Advice, evidence: Evidence) -> Array:
        return belief.entropy

    def gains(self, belief: _Advice, evidence: Evidence) -> Array:
        return belief.gains


@jax.jit
@full_precision
def _consult(
    member: Surrogate, columns: Array, wanted: Array, carry: Tree, x: Array, actions: Array, foresight: Array
) -> tuple[Tree, _Advice]:
    """Takes in each row's last purchase. Advice that is not `wanted` is 0."""

    def take_in(belief: Belief, seen: Array, row: Array, action: Array) -> tuple[Belief, Evidence]:
        cells = Cells.of(row, jnp.where(action >= 0, columns[action], -1))
        seen |= ((cells.columns[:, None] == jnp.arange(len(row))) & cells.present[:, None]).any(0)
        return member.update(belief, cells), Evidence(jnp.where(seen, row, 0), seen, cells, seen.sum())

    def advise(belief: Belief, evidence: Evidence, foresight: Array) -> tuple[Array, Array]:
        if isinstance(member, GainNetwork):
            return member.gains_ahead(evidence, foresight), member.entropy(belief, evidence)
        return member.gains(belief, evidence), member.entropy(belief, evidence)

    def if_wanted(kind: np.int32, function: Callable[..., Tree], *arguments: Tree) -> Tree:
        nothing = jax.tree.map(jnp.zeros_like, jax.eval_shape(jax.vmap(function), *arguments))
        return jax.lax.cond(wanted == kind, jax.vmap(function), lambda *_: nothing, *arguments)

    beliefs, evidence = jax.vmap(take_in)(carry[0], carry[1], x, actions)
    advises = type(member).gains is not Surrogate.gains
    gains = if_wanted(_GAINS, advise, beliefs, evidence, foresight) if advises else (foresight, foresight)
    return (beliefs, evidence.seen), _Advice(if_wanted(_OPINION, member.log_probs, beliefs, evidence), *gains)


@jax.jit
@full_precision
def _rank(agent: Agent, states: State, advice: _Advice | None) -> tuple[Array, Tree]:
    """Each feature's score, which is minus infinity where it cannot or should not be bought, and a planner's plans."""

    def one(state: State, advice: _Advice | None) -> tuple[Array, Tree]:
        log_probs = agent.log_prior if advice is None or isinstance(agent.policy, Planner) else advice.log_probs
        view = View(state.observation, log_probs, agent.prices, agent.error_cost, _Advised(), advice)
        if isinstance(agent.policy, Planner):
            scores, plans = agent.policy.survey(view)
            return jnp.where(state.observation.legal, scores, -jnp.inf), () if agent.error_cost is None else plans
        ranked = agent.policy.choose((), view)
        assert isinstance(ranked, Ranked)
        stops = (ranked.mode() == STOP) & ~(state.observation.legal & agent.prices.mask(agent.prices.first)).any()
        return jnp.where(state.observation.legal & ~stops, ranked.scores, -jnp.inf), ()

    return jax.vmap(one)(states, advice)


@jax.jit
def _buy(agent: Agent, states: State, x: Array, actions: Array) -> tuple[State, Array]:
    values = jnp.take_along_axis(x, agent.prices.columns[actions], 1)
    states = jax.vmap(functools.partial(episode.reveal, agent))(states, actions, values)
    return states, jax.vmap(room_ahead)(states.observation)


@functools.partial(jax.jit, static_argnums=0)
def _least_optimism(ordered: bool, error_cost: Array, plans: Plans, probs: Array) -> Array:
    return jax.vmap(jax.vmap(lambda plans, probs: plans.least_optimism(probs, error_cost, ordered)))(plans, probs)


_start = jax.jit(lambda agent, units: episode.start(agent, units, 1))
_first_belief = jax.jit(lambda member: member.start())


class Simulator:
    """Every call has the same shapes, so each program compiles once."""

    def __init__(self, problem: Problem, steps: int) -> None:
        self.steps = min(problem.steps, steps + len(problem.prices.first))
        self._problem = problem
        self._agent = problem.agent(Surrogate(), Policy())
        self._chunk = 384 if len(problem.train.y) >= 1000 else 128

    def rollout(self, explorer: Explorer, x: np.ndarray) -> Rollout:
        def play(rows: np.ndarray) -> Rollout:
            steps = self._steps(explorer, rows)
            record: list[Rollout] = []
            scores, plans, _ = next(steps)
            for _ in range(self.steps):
                actions = np.where(scores.max(1) > -np.inf, scores.argmax(1), STOP).astype(np.int32)
                before = plans
                scores, plans, seen = steps.send(actions)
                record.append(Rollout(actions, seen.spent, seen.count, before))
            return jax.tree.map(lambda *parts: np.stack(parts, 1), *record)

        return self._by_chunk(play, x)

    def panel_order(self, explorer: Explorer, x: np.ndarray) -> list[int]:
        """Forward selection by the mean gain for the price. Past the longest rollout, the rest follow by their last."""
        x = x[:_PANEL_ROWS]
        obtained = self._problem.prices.obtained(x)
        chunks = [self._steps(explorer, x[rows]) for rows in batches(len(x), self._chunk)]
        scores = [next(steps)[0] for steps in chunks]
        order: list[int] = []
        merit = np.zeros(obtained.shape[1])
        for _ in range(self.steps):
            joined = unbatched(scores, len(x))
            legal = (joined > -np.inf).any(0)
            legal[order] = False
            if not legal.any():
                break
            merit[legal] = (np.exp(np.minimum(joined / SHARPNESS, 30)) * obtained).mean(0)[legal]
            order.append(int(np.where(legal, merit, -1).argmax()))
            actions = [np.where(each[:, order[-1]] > -np.inf, order[-1], STOP).astype(np.int32) for each in scores]
            scores = [steps.send(each)[0] for steps, each in zip(chunks, actions, strict=True)]
        return list(dict.fromkeys([*order, *np.argsort(-merit, kind="stable").tolist()]))

    def opinions(self, member: Surrogate, x: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """`log p(y | x_o)` after each step."""

        def along(rows: np.ndarray, actions: np.ndarray) -> np.ndarray:
            carry = self._fresh(member)
            opinions: list[Array] = []
            for step in actions.T:
                if not opinions or (step >= 0).any():
                    carry, advice = self._consult(member, _OPINION, carry, rows, step)
                opinions.append(advice.log_probs)
            return np.stack(opinions, 1)

        return self._by_chunk(along, x, actions)

    def final_opinions(self, member: Surrogate, x: np.ndarray) -> np.ndarray:
        """`log p(y | x)` with everything seen."""

        def whole(rows: np.ndarray) -> Array:
            carry = self._fresh(member)[0], np.isfinite(rows)
            for feature in range(self._problem.prices.features if jax.tree.leaves(carry[0]) else 0):
                carry, _ = self._consult(member, _NOTHING, carry, rows, np.full(len(rows), feature, np.int32))
            return self._consult(member, _OPINION, carry, rows, np.full(len(rows), STOP, np.int32))[1].log_probs

        return self._by_chunk(whole, x)

    def least_optimism(self, plans: Plans, probs: np.ndarray, error_cost: np.ndarray) -> np.ndarray:
        """For each state, the optimism with which a planner would buy on."""
        return self._by_chunk(functools.partial(_least_optimism, self._problem.ordered, error_cost), plans, probs)

    def _by_chunk(self, work: Callable[..., Tree], *data: Tree) -> Tree:
        def on(rows: np.ndarray) -> Tree:
            return jax.block_until_ready(work(*jax.tree.map(operator.itemgetter(rows), data)))

        tasks = [functools.partial(on, rows) for rows in batches(row_count(data), self._chunk)]
        return unbatched(Devices.local().side_by_side(tasks), row_count(data))

    def _steps(self, explorer: Explorer, x: np.ndarray) -> Generator[tuple[np.ndarray, Tree, Tree], np.ndarray, None]:
        """A generator of scores, plans and observations, which is sent each step's actions."""
        agent = self._agent.replace(policy=explorer.policy)
        states = self._repeated(_start(self._agent, np.int32(self._problem.units)))
        carry = explorer.source and self._fresh(explorer.source)
        actions = np.full(len(x), STOP, np.int32)
        advice = None
        while True:
            states, room = _buy(self._agent, states, x, actions)
            if explorer.source:
                foresight = np.float32(explorer.foresight) * np.asarray(room)
                wanted = _GAINS if isinstance(explorer.policy, Planner) else _OPINION
                carry, advice = self._consult(explorer.source, wanted, carry, x, actions, foresight)
            scores, plans = _rank(agent, states, advice)
            while ((actions := (yield np.asarray(scores), plans, states.observation)) < 0).all():
                pass

    def _consult(
        self,
        member: Surrogate,
        wanted: np.int32,
        carry: Tree,
        x: np.ndarray,
        actions: np.ndarray,
        foresight: np.ndarray | float = 0,
    ) -> tuple[Tree, _Advice]:
        foresight = np.full(len(x), foresight, np.float32)
        return _consult(member, self._problem.prices.columns, wanted, carry, x, actions, foresight)

    def _fresh(self, member: Surrogate) -> Tree:
        return self._repeated((_first_belief(member), np.zeros(self._problem.prices.column_count, bool)))

    def _repeated(self, tree: Tree) -> Tree:
        return jax.tree.map(lambda leaf: np.repeat(np.asarray(leaf)[None], self._chunk, 0), tree)


def bought_at(prices: Prices, actions: np.ndarray) -> np.ndarray:
    """`(rows, columns)`, the step at which each cell is asked for, or `NEVER`."""
    steps = np.full((len(actions), prices.column_count + 1), NEVER, np.uint8)
    for step, features in enumerate(actions.T):
        columns = np.where(features[:, None] >= 0, np.asarray(prices.columns)[features], -1)
        np.put_along_axis(steps, columns, min(step, NEVER - 2), 1)
    return steps[:, :-1]
