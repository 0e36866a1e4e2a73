"""Chooses how to buy, when to stop and how to predict on a table, by cross-validation."""

import collections
import dataclasses
import functools
from collections.abc import Collection, Sequence

import jax
import numpy as np
import pandas as pd

from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.policy import Policy
from rafa_jax._src.core.surrogate import Surrogate
from rafa_jax._src.core.types import Rows
from rafa_jax._src.methods.auto.candidates import FoldModels
from rafa_jax._src.methods.auto.fit_tree import tree_grower
from rafa_jax._src.methods.auto.gain_network import GainNetwork, Lookahead
from rafa_jax._src.methods.auto.predictions.chain import FollowChain, tuned_chains
from rafa_jax._src.methods.auto.predictors import BOOSTED_ROWS, FEW_CLASSES, Predictors
from rafa_jax._src.methods.auto.rollouts import Rollout, Simulator, bought_at
from rafa_jax._src.methods.auto.scoring import (
    SELF_STOPPING,
    Candidate,
    Record,
    Score,
    Scorer,
    WholeRows,
    joined,
    restacked,
    survivors,
)
from rafa_jax._src.parts.policies.orders import RandomOrder
from rafa_jax._src.parts.policies.planner import Planner
from rafa_jax._src.parts.shares import class_shares
from rafa_jax._src.parts.stack.fit import Stacking
from rafa_jax._src.parts.stack.guided import Guided
from rafa_jax._src.parts.trees.model import BoostedTrees
from rafa_jax._src.train.driver import Driver
from rafa_jax._src.train.problem import Fold, Problem

_FOLDS = 5
_MOST_CUT_SHORT = 0.05
_ENOUGH_HELD_ROWS = 1500
_MOST_HELD_ROWS = 4096
_VERY_RARE = 0.04  # Of an even share of the rows.
_LEAST_RARE_ROWS = 20
_ENOUGH_RARE_ROWS = 150
_MOST_HELD_PROBABILITIES = 2_000_000
_FIRST_ROUND = 768
_LEAST_NETWORK_ROWS = 1000
_LEAST_MIXTURE_CLASS_ROWS = 1000
_LEAST_ROWS_TO_DROP = 300
_MOST_BOOSTED_CLASSES = 40
_LEAST_NETWORK_SHARE = 0.15  # Of the stack's weight, to be worth training again.
_CASCADE_MARGIN = 1.5  # In standard errors. With its few parameters, it is the likelier to be as good as it looks.


@dataclasses.dataclass(frozen=True)
class Finalist:
    """A candidate with its own weights."""

    candidate: Candidate
    stacking: Stacking
    score: Score


class Selection:
    """Races the candidates in rounds of held-out rows, dropping the losers. Boosting then learns the finalists' masks.

    Attributes:
      chosen: The finalist that the model follows.
      panel: The best fixed panel.
      losses: The least held-out loss of each policy, on the rounds that it took part in.
    """

    def __init__(self, problem: Problem, driver: Driver, policy: str, surrogate: str, steps: int) -> None:
        self._problem = problem
        self._driver = driver
        self._policy = policy
        self._simulator = Simulator(problem, steps)
        self._base = problem.agent(Surrogate(), Policy()).replace(confidence=None, tolerance=None)
        whole = problem.whole
        self._table = table = whole.train
        classes = len(problem.classes)
        self._predictors = Predictors(whole, driver)
        error_cost = None if self._base.error_cost is None else np.asarray(self._base.error_cost)
        self._scorer = Scorer(problem, self._simulator, error_cost)
        grow_tree = tree_grower(problem.prices, problem.units, error_cost, *problem.train, classes, problem.groups)
        self._models_of = functools.partial(FoldModels, problem, self._predictors, self._simulator, grow_tree)
        self._full = self._models_of("all_rows", table, problem.table.groups)
        self._fitted: dict[int, FoldModels] = {}
        self._fold = self._folds()
        self._rounds = self._planned_rounds(1 if surrogate == "mixture" else _FOLDS)
        self._records: dict[Candidate, list[Record]] = collections.defaultdict(list)
        self._wholes: list[WholeRows] = []
        self.losses: dict[str, float] = {}

        scores, self._unboosted = self._race(*self._entrants(surrogate))
        boosts = surrogate == "auto" and (problem.ordered or classes <= _MOST_BOOSTED_CLASSES)
        members = ("boosting",) if surrogate == "boosting" else self._unboosted.names + ("boosting",) * boosts
        finalists = self._final(scores, members)
        self.panel = next(each for each in finalists if each.candidate.policy == "static")
        allowed = [each for each in finalists if policy in ("auto", each.candidate.policy)]
        self.chosen = min(allowed, key=lambda each: (each.score.loss, each is self.panel))
        for each in allowed:
            if each.candidate.policy == "cascade" and not self._clearly_trails(each, self.chosen):
                self.chosen = each

    @property
    def held_rows(self) -> int:
        return sum(map(len, self._rounds))

    @property
    def is_cut_short(self) -> bool:
        """Whether many cases were still buying when the rollouts ended, so that longer ones might choose otherwise."""
        steps = self._simulator.steps
        if steps == self._problem.steps:
            return False
        return any((each.score.ends >= steps).mean() > _MOST_CUT_SHORT for each in (self.chosen, self.panel))

    def agent(self, finalist: Finalist, models: FoldModels | None = None) -> Agent:
        """The finalist, fitted on all rows. With the `models` of a fold, it keeps only its panel and its weights."""
        models = models or self._full
        candidate = finalist.candidate
        policy, source, foresight = (self._full if candidate.policy in ("static", "anchored") else models).explorer(
            candidate
        )
        if candidate.policy == "static":
            policy = policy.replace(length=jax.device_put(np.int32(finalist.score.setting)))
        elif isinstance(policy, Planner):
            policy = policy.replace(optimism=jax.device_put(np.float32(finalist.score.setting)))
            if foresight and isinstance(source, GainNetwork):
                policy = Lookahead(**vars(policy), network=source)
        return self._problem.agent(self._stacked(models, finalist.stacking, candidate.source), policy)

    def folds(self) -> list[Fold]:
        """The chosen finalist, without each of the folds that were held out."""
        return [
            Fold(
                self.agent(self.chosen, models), np.flatnonzero(self._fold != fold), np.flatnonzero(self._fold == fold)
            )
            for fold, models in self._fitted.items()
        ]

    def baselines(self) -> dict[str, Agent]:
        """What `rafa evaluate` compares the model with. All decide by the error cost, and none stops by it."""
        panel = self.agent(self.panel)
        source = self.panel.candidate.source
        order = panel.policy.replace(exhaustive=True)
        parts: dict[str, tuple[Surrogate, Policy]] = {"fixed_panel": (panel.surrogate, order)}
        if not self._problem.ordered:
            parts["decision_tree"] = self._full.tree.tree, self._full.tree
        if readings := self._predictors.readings:
            problem = self._problem
            chains = tuned_chains(problem.prices, problem.units, self._scorer.error_cost, readings, self._table)
            parts |= {name: (chain, FollowChain(chain)) for name, chain in chains.items()}
        parts["random"] = self._stacked(self._full, self._unboosted, source), RandomOrder(exhaustive=True)
        everything = order.replace(length=jax.device_put(np.int32(self._problem.prices.features)))
        parts["everything"] = self._stacked(self._full, self.panel.stacking, source, whole_rows=True), everything
        return {name: self._base.replace(surrogate=one, policy=other) for name, (one, other) in parts.items()}

    def teaching(self, rows: np.ndarray) -> np.ndarray:
        """The chosen stack's probabilities for these whole rows of the table, out of fold for those held out."""
        stacking = self.chosen.stacking
        x = self._table.x
        probs = np.zeros((len(x), len(self._problem.classes)))
        held = np.concatenate(self._rounds)
        whole = joined(self._wholes)
        probs[held] = stacking.probs(whole.opinions, whole.seen)
        if len(rest := np.setdiff1d(rows, held)):
            members = {name: self._full.member(name) for name in stacking.names}
            opinions = {name: self._simulator.final_opinions(member, x[rest]) for name, member in members.items()}
            probs[rest] = stacking.probs(opinions, np.isfinite(x[rest]).sum(1))
        return probs[rows]

    def _folds(self) -> np.ndarray:
        """Each row's fold. The validation rows are the first."""
        problem = self._problem
        y = problem.train.y
        groups = pd.factorize(problem.table.groups[: len(y)])[0]
        rarest = pd.Series(np.bincount(y).argsort().argsort()[y]).groupby(groups).min().to_numpy()
        turns = np.argsort(np.argsort(rarest, kind="stable"))[groups]
        return np.append(turns % (_FOLDS - 1) + 1, np.zeros(len(problem.validation.y), int))

    def _planned_rounds(self, folds: int) -> list[np.ndarray]:
        """The held-out rows of each round, all from one fold."""
        fitting = _MOST_HELD_PROBABILITIES // (self._simulator.steps * len(self._problem.classes))
        counts = np.bincount(self._table.y)
        rarest = counts[counts >= _LEAST_RARE_ROWS].min(initial=counts.sum()) / counts.sum()
        # What decides about a very rare class is how many of its rows are held out.
        needed = int(_ENOUGH_RARE_ROWS / rarest) if rarest * len(counts) < _VERY_RARE else 0
        room = int(np.clip(fitting, _FIRST_ROUND, max(_MOST_HELD_ROWS, needed)))
        rounds: list[np.ndarray] = []
        for fold in np.unique(self._fold)[:folds]:
            have = sum(map(len, rounds))
            learnable = not rounds or len(np.unique(self._table.y[self._fold != fold])) > 1
            if have < min(room, max(_ENOUGH_HELD_ROWS, needed)) and learnable:
                held = self._driver.rng("heats").permutation(np.flatnonzero(self._fold == fold))[: room - have]
                rounds += np.split(held, [_FIRST_ROUND] if not rounds and len(held) > 1.5 * _FIRST_ROUND else [])
        return rounds

    def _entrants(self, surrogate: str) -> tuple[list[Candidate], tuple[str, ...]]:
        """The candidates to try, and the members of the stack that need no masks to train on."""
        ordered = self._problem.ordered
        policy = self._policy
        networked = len(self._table.y) >= _LEAST_NETWORK_ROWS or policy == "lookahead" or surrogate == "mlp"
        classes = len(self._problem.classes)
        # Many classes use up a forest's leaves, which leaves few to describe each of them.
        mixed = not ordered and FEW_CLASSES < classes <= len(self._table.y) / _LEAST_MIXTURE_CLASS_ROWS
        sources = ["linear", *["forest"] * (not ordered), *["mixture"] * mixed, *["mlp"] * networked]
        grows = policy == "tree" or (policy == "auto" and self._base.error_cost is not None and not ordered)
        prices = self._problem.prices
        # A panel of everything is no anchor.
        anchors = self._base.error_cost is not None or prices.most_purchases(self._problem.units) < prices.features
        names = ["static", *["anchored"] * (anchors or policy == "anchored"), "greedy"]
        candidates = [Candidate(name, source) for source in sources for name in names]
        candidates += [Candidate("lookahead", "mlp")] * networked + [
            Candidate("tree", "linear" if ordered else "forest")
        ] * grows
        pools = surrogate == "auto" and self._predictors.readings is not None
        candidates += [Candidate("cascade", "linear")] * pools
        candidates = [
            candidate
            for candidate in candidates
            if policy in ("auto", candidate.policy) or candidate.policy == "static"
        ]
        members = (*sources, *["tree"] * grows, *["pool"] * pools)
        return candidates, members if surrogate in ("auto", "boosting") else (surrogate,)

    def _race(self, candidates: list[Candidate], members: tuple[str, ...]) -> tuple[dict[Candidate, Score], Stacking]:
        """Returns the best panel, the best planner, the tree and the cascade, unless they were dropped."""
        fitted = self._fitted
        for number, held in enumerate(self._rounds, 1):
            self._driver.announce(f"round {number} of {len(self._rounds)}: {len(candidates)} ways of buying")
            fold = int(self._fold[held[0]])
            if fold not in fitted:
                seen = self._fold != fold
                rows = Rows(*(part[seen] for part in self._table))
                fitted[fold] = self._models_of(f"fold_{fold}", rows, self._problem.table.groups[seen])
            self._play(fitted[fold], candidates, members, held)
            if number < len(self._rounds) and sum(len(whole.y) for whole in self._wholes) < _LEAST_ROWS_TO_DROP:
                continue
            ends = [self._score(candidate, self._equal(members)).ends for candidate in candidates]
            stacking = self._restacked(members, candidates, ends)
            scores = {candidate: self._score(candidate, stacking) for candidate in candidates}
            self._note(scores)
            candidates = survivors(scores, self._policy)
            if stacking.shares.get("mlp", 1) < _LEAST_NETWORK_SHARE and all(
                candidate.source != "mlp" for candidate in candidates
            ):
                members = tuple(name for name in members if name != "mlp")
        if isinstance(network := fitted[fold].members.get("mlp"), GainNetwork):
            self._full.warm_start = network
            if len(fitted) == 1:  # One fold means many rows, and a long training.
                self._full.members["mlp"] = network
        kinds = {
            candidate.policy if candidate.policy in ("static", *SELF_STOPPING) else "planner": candidate
            for candidate in candidates[::-1]
        }
        if stacking.names != members:
            stacking = self._restacked(members, candidates, [scores[candidate].ends for candidate in candidates])
        return {candidate: scores[candidate] for candidate in candidates if candidate in kinds.values()}, stacking

    def _play(
        self, models: FoldModels, candidates: Sequence[Candidate], members: Collection[str], held: np.ndarray
    ) -> None:
        x = self._table.x[held]
        simulator = self._simulator
        rollouts: dict[Candidate, Rollout] = {}
        final: dict[str, np.ndarray] = {}

        def try_out(source: str) -> None:
            own = [candidate for candidate in candidates if candidate.source == source]
            rollouts.update({each: simulator.rollout(models.explorer(each), x) for each in own})
            if source in members:
                final[source] = simulator.final_opinions(models.member(source), x)

        sources = dict.fromkeys([*(candidate.source for candidate in candidates), *members])
        slowest_first = sorted(sources, key=lambda source: source != "mlp")
        self._driver.side_by_side([functools.partial(try_out, source) for source in slowest_first])
        opinions: dict[bytes, dict[str, np.ndarray]] = {}  # Candidates often buy alike, and differ in where they stop.
        for candidate in candidates:
            rollout = rollouts[candidate]
            ranks = rollout.actions
            if candidate.policy == "static":
                ranks = np.where(ranks >= 0, np.asarray(models.panel(candidate.source).rank)[ranks], simulator.steps)
            if (key := rollout.actions.tobytes()) not in opinions:
                opinions[key] = {name: simulator.opinions(models.member(name), x, rollout.actions) for name in members}
            self._records[candidate].append(Record(rollout, ranks, dict(opinions[key])))
        self._wholes.append(
            WholeRows(self._table.y[held], np.isfinite(x).sum(1), {name: final[name] for name in members})
        )

    def _final(self, scores: dict[Candidate, Score], members: tuple[str, ...]) -> list[Finalist]:
        self._driver.announce("fitting on all rows")
        if "boosting" in members:
            self._add_boosting(scores)
        finalists = []
        for candidate, score in scores.items():
            stacking = self._restacked(members, [candidate], [score.ends])
            if stacking.useful != members:
                stacking = self._restacked(stacking.useful, [candidate], [score.ends])
            finalist = Finalist(candidate, stacking, self._score(candidate, stacking))
            if candidate.policy == "cascade":  # Its tables were measured with the pool alone.
                alone = Finalist(candidate, pool := self._equal(("pool",)), self._score(candidate, pool))
                finalist = finalist if self._clearly_trails(alone, finalist) else alone
            finalists.append(finalist)
        self._note({each.candidate: each.score for each in finalists})
        return finalists

    def _add_boosting(self, scores: dict[Candidate, Score]) -> None:
        """Adds its opinions to the records of these candidates, and models it to all rows."""
        rows, shares = self._predictors.sampled(self._table.y, BOOSTED_ROWS)
        x, y = (part[rows] for part in self._table)
        fold = self._fold[rows]
        simulator = self._simulator
        bought = [bought_at(self._problem.prices, simulator.rollout(self._full.explorer(r), x).actions) for r in scores]

        def boosted(without: int) -> BoostedTrees:
            kept = fold != without
            masks = [(steps[kept], score.ends) for steps, score in zip(bought, scores.values(), strict=True)]
            return self._predictors.boosting(x[kept], y[kept], masks).reweighted(1 / shares)

        whole = -1 if (fold == 0).mean() > 0.1 else 0
        folds = list({whole, *self._fitted})
        trees = self._driver.devices.side_by_side([functools.partial(boosted, without) for without in folds])
        fitted = dict(zip(folds, trees, strict=True))
        for number, held in enumerate(self._rounds):
            boosting = fitted[int(self._fold[held[0]])]
            self._wholes[number].opinions["boosting"] = simulator.final_opinions(boosting, self._table.x[held])
            for record in (self._records[candidate][number] for candidate in scores):
                record.opinions["boosting"] = simulator.opinions(boosting, self._table.x[held], record.rollout.actions)
        self._full.members["boosting"] = own = fitted[whole]
        for number, models in self._fitted.items():
            models.members["boosting"] = fitted[number].shaped_like(own)

    def _equal(self, members: tuple[str, ...]) -> Stacking:
        shares = class_shares(self._table.y, len(self._problem.classes))
        return Stacking.equal(members, shares, self._problem.layout.columns, self._problem.ordered)

    def _restacked(
        self, members: tuple[str, ...], candidates: Sequence[Candidate], ends: Sequence[np.ndarray]
    ) -> Stacking:
        records = [joined(self._records[candidate]) for candidate in candidates]
        return restacked(self._driver.rng("stacking"), self._equal(members), records, ends, joined(self._wholes))

    def _score(self, candidate: Candidate, stacking: Stacking, judges: Sequence[Stacking] = ()) -> Score:
        return self._scorer.score(candidate, joined(self._records[candidate]), joined(self._wholes), stacking, judges)

    def _clearly_trails(self, cascade: Finalist, other: Finalist) -> bool:
        """Both judge both, since each is flattered by its own probabilities."""
        judges = cascade.stacking, other.stacking
        ours, theirs = (self._score(each.candidate, each.stacking, judges) for each in (cascade, other))
        return ours.trails(theirs, _CASCADE_MARGIN)

    def _note(self, scores: dict[Candidate, Score]) -> None:
        unit = 1 if self._base.error_cost is None else self._problem.prices.unit
        for candidate, score in sorted(scores.items(), key=lambda item: -item[1].loss):
            self.losses[candidate.policy] = round(score.loss * unit, 4)

    def _stacked(self, models: FoldModels, stacking: Stacking, source: str, whole_rows: bool = False) -> Surrogate:
        members = {name: models.member(name) for name in stacking.names}
        if whole_rows and "boosting" in members:
            rows, shares = self._predictors.sampled(self._table.y, BOOSTED_ROWS)
            members["boosting"] = self._predictors.boosting(self._table.x[rows], self._table.y[rows]).reweighted(
                1 / shares
            )
        return Guided(
            stacking.of(members), Guided(models.member(source), models.member("linear"), likelihood_only=True)
        )
