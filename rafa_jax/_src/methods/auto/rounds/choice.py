"""Chooses how to buy in rounds, on the rows that a selection held out.

The rivals are its fixed panel, its best policy as the episode turns that into rounds, and nested panels along the order
of either. Nested panels weigh the stack's members again, on the sets that they buy.
"""

import dataclasses
import functools
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core.batch import run_episodes
from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.outcome import Outcome
from rafa_jax._src.methods.auto.rollouts import Explorer
from rafa_jax._src.methods.auto.rounds.fit_panels import Induction, nested, panel_sizes
from rafa_jax._src.methods.auto.scoring import Record, joined, restacked
from rafa_jax._src.methods.auto.selection import Finalist, Selection
from rafa_jax._src.model.calibration.alternatives import most_bought
from rafa_jax._src.parts.policies.orders import FixedOrder
from rafa_jax._src.parts.stack.fit import Stacking
from rafa_jax._src.train.driver import Driver
from rafa_jax._src.train.problem import Fold, Problem

_ALL_ROWS = -1
_STANDARD_ERRORS = 0.5, 1.0  # By which another single round must beat the fixed panel, and more rounds the best one.
_SPARE_FEATURES = 3


@dataclasses.dataclass(frozen=True, eq=False)
class Rival:
    """A way of buying in rounds, with each held-out row's loss. `agent` builds it without a fold."""

    policy: str
    stacking: Stacking
    losses: np.ndarray
    agent: Callable[[int], Agent]


class RoundChoice:
    """The weights of rows and the error cost are those of use, even if training saw a rare class more often.

    Attributes:
      chosen: The rival that the model follows.
      losses: The held-out loss of each.
    """

    def __init__(self, problem: Problem, driver: Driver, selection: Selection) -> None:
        assert problem.rounds is not None
        self._problem, self._driver, self._selection, self._rounds = problem, driver, selection, problem.rounds
        self._models = selection._fitted | {_ALL_ROWS: selection._full}  # By the fold that each has not seen.
        self._heats = [(int(selection._fold[held[0]]), selection._table.x[held]) for held in selection._rounds]
        self._whole = whole = joined(selection._wholes)
        self._weights = problem.weights_of(whole.y)
        self._waits = np.asarray(problem.prices.waits_for(jnp.zeros(problem.prices.features, bool)))
        error_cost = problem.rules.applied_to(selection._base).error_cost
        self._error_cost = None if error_cost is None else np.asarray(error_cost, float)
        believed = self._in_use(selection.chosen.stacking.probs(whole.opinions, whole.seen))
        self._truth = selection._scorer.truth(whole.y, believed)

        driver.announce(f"planning {self._rounds} rounds")
        finalists = {each.candidate: each for each in (selection.panel, selection.chosen)}.values()
        self._names = tuple(dict.fromkeys(name for each in finalists for name in each.stacking.names))
        self._walks: dict[tuple[int, ...], Record] = {}
        has_free = bool((self._waits == 0).any())
        self.losses: dict[str, float] = {}
        self.chosen = self._noted(self._panel())
        for rounds in sorted({1, self._rounds}):  # A further wait has to earn its place.
            rivals = self._nested(rounds)
            # In a single round, a policy can adapt only to what is free.
            if selection.chosen is not selection.panel and rounds == self._rounds and (rounds > 1 or has_free):
                rivals.append(self._wrapped(selection.chosen))
            best = min(map(self._noted, rivals), key=self._loss, default=self.chosen)
            self.chosen = best if self._beats(best, self.chosen, _STANDARD_ERRORS[rounds > 1]) else self.chosen

    def agent(self) -> Agent:
        return self.chosen.agent(_ALL_ROWS)

    def folds(self) -> list[Fold]:
        fold = self._selection._fold
        numbers = self._selection._fitted
        return [Fold(self.chosen.agent(k), np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in numbers]

    def _loss(self, rival: Rival) -> float:
        return float(np.average(rival.losses, weights=self._weights))

    def _noted(self, rival: Rival) -> Rival:
        loss = round(self._loss(rival) * (1 if self._error_cost is None else self._problem.prices.unit), 4)
        self.losses[rival.policy] = min(loss, self.losses.get(rival.policy, loss))
        return rival

    def _beats(self, rival: Rival, other: Rival, standard_errors: float) -> bool:
        saved = self._weights * (other.losses - rival.losses)
        return bool(saved.mean() > standard_errors * saved.std() / np.sqrt(len(saved)))

    def _in_use(self, probs: np.ndarray) -> np.ndarray:
        probs = probs * self._problem.weights_of(np.arange(probs.shape[-1]))
        return probs / probs.sum(-1, keepdims=True)

    def _losses(self, probs: np.ndarray, bills: np.ndarray) -> np.ndarray:
        if self._error_cost is None:
            return self._selection._scorer.errors(probs, self._truth)
        return bills + (self._truth * self._error_cost.T[(probs @ self._error_cost).argmin(-1)]).sum(-1)

    def _after(self, record: Record, stacking: Stacking, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The probabilities and the bills after `ends` `(..., rows)` steps."""
        at = np.arange(ends.shape[-1]), np.maximum(ends - 1, 0)
        opinions = {name: record.opinions[name][at] for name in stacking.names}
        probs = stacking.probs(opinions, record.rollout.seen[at] * (ends > 0))
        return self._in_use(probs), record.rollout.spent[at] * (ends > 0)

    def _builder(self, finalist: Finalist) -> Callable[[int], Agent]:
        return lambda fold: self._selection.agent(finalist, self._models[fold])

    def _panel(self) -> Rival:
        panel = self._selection.panel
        record = joined(self._selection._records[panel.candidate])
        if self._waits[self._bought(panel)].max(initial=0, where=self._bought(panel) >= 0) > self._rounds:
            return self._wrapped(panel)
        losses = self._losses(*self._after(record, panel.stacking, panel.score.ends))
        return Rival("static", panel.stacking, losses, self._builder(panel))

    def _wrapped(self, finalist: Finalist) -> Rival:
        problem, build = self._problem, self._builder(finalist)

        def played(fold: int, x: np.ndarray) -> Outcome:
            agent = problem.in_use(problem.in_rounds(build(fold)))
            return run_episodes(self._driver.devices, agent, x, [problem.units], detect=False)[0]

        outcomes = [played(*heat) for heat in self._heats]
        probs = np.exp(np.concatenate([outcome.log_probs for outcome in outcomes]))
        losses = self._losses(probs, np.concatenate([outcome.spent for outcome in outcomes]))
        return Rival(finalist.candidate.policy, finalist.stacking, losses, build)

    def _bought(self, finalist: Finalist) -> np.ndarray:
        actions = joined(self._selection._records[finalist.candidate]).rollout.actions
        return np.where(np.arange(actions.shape[1]) < finalist.score.ends[:, None], actions, -1)

    def _nested(self, rounds: int) -> list[Rival]:
        """Along the panel's order, and along that in which the best policy most often buys."""
        selection, prices = self._selection, self._problem.prices
        if self._error_cost is None or self._waits[list(prices.first)].max(initial=0) > 1:
            return []
        orders = [np.argsort(selection._full.panel(selection.panel.candidate.source).rank).tolist()]
        orders += [most_bought(prices, self._bought(selection.chosen))] * (selection.chosen is not selection.panel)
        usual = max(np.quantile(each.score.ends, 0.99) for each in (selection.panel, selection.chosen))
        steps = min(int(usual) + _SPARE_FEATURES, selection._simulator.steps)
        rivals = []
        for order in dict.fromkeys(nested(prices, order, self._problem.units, steps) for order in orders):
            if order not in self._walks:
                self._walks[order] = self._walk(order)
            rivals.append(self._along(order, rounds, self._walks[order]))
        return rivals

    def _walk(self, order: tuple[int, ...]) -> Record:
        simulator = self._selection._simulator
        policy = FixedOrder.of(list(order), self._problem.prices.features)

        def walked(fold: int, x: np.ndarray) -> Record:
            rollout = simulator.rollout(Explorer(policy), x)
            ranks = np.where(rollout.actions >= 0, np.asarray(policy.rank)[rollout.actions], simulator.steps)
            member = self._models[fold].member
            opinions = {name: simulator.opinions(member(name), x, rollout.actions) for name in self._names}
            return Record(rollout, ranks, opinions)

        return joined([walked(*heat) for heat in self._heats])

    def _along(self, order: tuple[int, ...], rounds: int, record: Record) -> Rival:
        assert self._error_cost is not None
        selection, prices = self._selection, self._problem.prices
        sizes = panel_sizes(prices, order)
        steps = (record.ranks < np.array(sizes)[:, None, None]).sum(-1)
        errors = self._truth @ self._error_cost
        ends = self._driver.rng("panels").choice(sizes, len(errors))
        for _ in range(2):  # The stack's weights are fitted where cases end, which depends on those weights.
            last = (record.ranks < ends[:, None]).sum(1)
            start = selection._equal(self._names)
            stacking = restacked(self._driver.rng("stacking"), start, [record], [last], self._whole)
            probs, bills = self._after(record, stacking, steps)
            induction = Induction(prices, order, sizes, probs, bills, errors, self._weights, self._error_cost)
            losses, ends = induction.held_out(rounds)
        panels = functools.cache(lambda: induction.policy(self._rounds, waits_again=rounds == self._rounds))

        def build(fold: int) -> Agent:
            surrogate = selection._stacked(self._models[fold], stacking, selection.chosen.candidate.source)
            return self._problem.agent(surrogate, panels())

        return Rival("panels", stacking, losses, build)
