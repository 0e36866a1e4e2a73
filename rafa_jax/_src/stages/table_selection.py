"""Chooses how to buy, when to stop and how to predict on a table, by cross-validation."""

import collections
import dataclasses
import functools
from collections.abc import Collection, Sequence

import jax.numpy as jnp
import numpy as np
import pandas as pd

from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.policy import Policy
from rafa_jax._src.core.surrogate import Surrogate
from rafa_jax._src.core.types import Rows
from rafa_jax._src.driver.driver import Driver
from rafa_jax._src.policies.baselines import RandomOrder
from rafa_jax._src.policies.fit_tree import tree_grower
from rafa_jax._src.policies.planner import Lookahead, Planner
from rafa_jax._src.stages.problem import Fold, Problem
from rafa_jax._src.stages.table_fits import Fits
from rafa_jax._src.stages.table_predictors import BOOSTED_ROWS, FEW_CLASSES, Predictors
from rafa_jax._src.stages.table_trials import Judge, Record, Route, Verdict, Whole, joined, restacked, survivors
from rafa_jax._src.stages.table_walks import Walker, bought_at
from rafa_jax._src.surrogates.fit_gain_network import leading_columns
from rafa_jax._src.surrogates.fit_linear import class_shares
from rafa_jax._src.surrogates.fit_stack import Stacking
from rafa_jax._src.surrogates.gain_network import GainNetwork
from rafa_jax._src.surrogates.guided import Guided
from rafa_jax._src.surrogates.trees import BoostedTrees

_FOLDS = 5
_MOST_CUT_SHORT = 0.05
_ENOUGH_HELD_ROWS = 1500
_MOST_HELD_ROWS = 4096
_VERY_RARE = 0.04  # Of an even share of the rows.
_LEAST_RARE_ROWS = 20
_ENOUGH_RARE_ROWS = 150
_MOST_HELD_PROBABILITIES = 2_000_000
_FIRST_HEAT = 768
_LEAST_NETWORK_ROWS = 1000
_LEAST_MIXTURE_CLASS_ROWS = 1000
_LEAST_ROWS_TO_DROP = 300
_MOST_BOOSTED_CLASSES = 40
_LEAST_NETWORK_SHARE = 0.15  # Of the stack's weight, to be worth training again.


@dataclasses.dataclass(frozen=True)
class Finalist:
    """A route with its own weights."""

    route: Route
    stacking: Stacking
    verdict: Verdict


class Selection:
    """Races the routes in heats of held-out rows, dropping the losers. Boosting then learns the finalists' masks.

    Attributes:
      chosen: The finalist that the model follows.
      panel: The best fixed panel.
      losses: The least held-out loss of each policy, on the heats that it took part in.
    """

    def __init__(self, problem: Problem, driver: Driver, policy: str, surrogate: str, steps: int) -> None:
        self._problem = problem
        self._driver = driver
        self._policy = policy
        self._walker = Walker(problem, steps)
        self._base = problem.agent(Surrogate(), Policy()).replace(confidence=None, tolerance=None)
        self._table = table = Rows(*map(np.concatenate, zip(problem.train, problem.validation, strict=True)))
        classes = len(problem.classes)
        leads = leading_columns(problem.prices)
        self._predictors = Predictors(driver, problem.layout, classes, table, problem.ordered, leads)
        error_cost = None if self._base.error_cost is None else np.asarray(self._base.error_cost)
        self._judge = Judge(problem, self._walker, error_cost)
        grow_tree = tree_grower(problem.prices, problem.units, error_cost, *problem.train, classes, problem.groups)
        self._fits = functools.partial(Fits, problem, self._predictors, self._walker, grow_tree)
        self._refits = self._fits("all_rows", table, problem.table.groups)
        self._fitted: dict[int, Fits] = {}
        self._fold = self._folds()
        self._heats = self._planned_heats(1 if surrogate == "mixture" else _FOLDS)
        self._records: dict[Route, list[Record]] = collections.defaultdict(list)
        self._wholes: list[Whole] = []
        self.losses: dict[str, float] = {}

        verdicts, self._unboosted = self._race(*self._entrants(surrogate))
        boosts = surrogate == "auto" and (problem.ordered or classes <= _MOST_BOOSTED_CLASSES)
        members = ("boosting",) if surrogate == "boosting" else self._unboosted.names + ("boosting",) * boosts
        finalists = self._final(verdicts, members)
        self.panel = next(each for each in finalists if each.route.policy == "static")
        allowed = [each for each in finalists if policy in ("auto", each.route.policy)]
        self.chosen = min(allowed, key=lambda each: (each.verdict.loss, each is self.panel))

    @property
    def held_rows(self) -> int:
        return sum(map(len, self._heats))

    @property
    def is_cut_short(self) -> bool:
        """Whether many cases were still buying when the walks ended, so that longer ones might choose otherwise."""
        steps = self._walker.steps
        if steps == self._problem.steps:
            return False
        return any((each.verdict.ends >= steps).mean() > _MOST_CUT_SHORT for each in (self.chosen, self.panel))

    def agent(self, finalist: Finalist, fits: Fits | None = None) -> Agent:
        """The finalist, fitted on all rows. With the `fits` of a fold, it keeps only its panel and its weights."""
        fits = fits or self._refits
        route = finalist.route
        policy, source, foresight = (self._refits if route.policy in ("static", "anchored") else fits).explorer(route)
        if route.policy == "static":
            policy = policy.replace(length=jnp.asarray(np.int32(finalist.verdict.setting)))
        elif isinstance(policy, Planner):
            policy = policy.replace(optimism=jnp.asarray(np.float32(finalist.verdict.setting)))
            if foresight and isinstance(source, GainNetwork):
                policy = Lookahead(**vars(policy), network=source)
        return self._problem.agent(self._stacked(fits, finalist.stacking, route.source), policy)

    def folds(self) -> list[Fold]:
        """The chosen finalist, without each of the folds that were held out."""
        return [
            Fold(self.agent(self.chosen, fits), np.flatnonzero(self._fold != fold), np.flatnonzero(self._fold == fold))
            for fold, fits in self._fitted.items()
        ]

    def baselines(self) -> dict[str, Agent]:
        """What `rafa evaluate` compares the model with. All decide by the error cost, and none stops by it."""
        panel = self.agent(self.panel)
        source = self.panel.route.source
        order = panel.policy.replace(exhaustive=True)
        parts: dict[str, tuple[Surrogate, Policy]] = {"fixed_panel": (panel.surrogate, order)}
        if not self._problem.ordered:
            parts["decision_tree"] = self._refits.tree.tree, self._refits.tree
        parts["random"] = self._stacked(self._refits, self._unboosted, source), RandomOrder(exhaustive=True)
        everything = order.replace(length=jnp.asarray(np.int32(self._problem.prices.features)))
        parts["everything"] = self._stacked(self._refits, self.panel.stacking, source, whole_rows=True), everything
        return {name: self._base.replace(surrogate=one, policy=other) for name, (one, other) in parts.items()}

    def _folds(self) -> np.ndarray:
        """Each row's fold. The validation rows are the first."""
        problem = self._problem
        y = problem.train.y
        groups = pd.factorize(problem.table.groups[: len(y)])[0]
        rarest = pd.Series(np.bincount(y).argsort().argsort()[y]).groupby(groups).min().to_numpy()
        turns = np.argsort(np.argsort(rarest, kind="stable"))[groups]
        return np.append(turns % (_FOLDS - 1) + 1, np.zeros(len(problem.validation.y), int))

    def _planned_heats(self, folds: int) -> list[np.ndarray]:
        """The held-out rows of each heat, all from one fold."""
        fitting = _MOST_HELD_PROBABILITIES // (self._walker.steps * len(self._problem.classes))
        counts = np.bincount(self._table.y)
        rarest = counts[counts >= _LEAST_RARE_ROWS].min(initial=counts.sum()) / counts.sum()
        # What decides about a very rare class is how many of its rows are held out.
        needed = int(_ENOUGH_RARE_ROWS / rarest) if rarest * len(counts) < _VERY_RARE else 0
        room = int(np.clip(fitting, _FIRST_HEAT, max(_MOST_HELD_ROWS, needed)))
        heats: list[np.ndarray] = []
        for fold in np.unique(self._fold)[:folds]:
            have = sum(map(len, heats))
            learnable = not heats or len(np.unique(self._table.y[self._fold != fold])) > 1
            if have < min(room, max(_ENOUGH_HELD_ROWS, needed)) and learnable:
                held = self._driver.rng("heats").permutation(np.flatnonzero(self._fold == fold))[: room - have]
                heats += np.split(held, [_FIRST_HEAT] if not heats and len(held) > 1.5 * _FIRST_HEAT else [])
        return heats

    def _entrants(self, surrogate: str) -> tuple[list[Route], tuple[str, ...]]:
        """The routes to try, and the members of the stack that need no masks to train on."""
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
        routes = [Route(name, source) for source in sources for name in names]
        routes += [Route("lookahead", "mlp")] * networked + [Route("tree", "linear" if ordered else "forest")] * grows
        routes = [route for route in routes if policy in ("auto", route.policy) or route.policy == "static"]
        return routes, (*sources, *["tree"] * grows) if surrogate in ("auto", "boosting") else (surrogate,)

    def _race(self, routes: list[Route], members: tuple[str, ...]) -> tuple[dict[Route, Verdict], Stacking]:
        """Returns the best panel, the best planner and the tree, unless the last two were dropped."""
        fitted = self._fitted
        for number, held in enumerate(self._heats, 1):
            self._driver.announce(f"heat {number} of {len(self._heats)}: {len(routes)} ways of buying")
            fold = int(self._fold[held[0]])
            if fold not in fitted:
                seen = self._fold != fold
                rows = Rows(*(part[seen] for part in self._table))
                fitted[fold] = self._fits(f"fold_{fold}", rows, self._problem.table.groups[seen])
            self._play(fitted[fold], routes, members, held)
            if number < len(self._heats) and sum(len(whole.y) for whole in self._wholes) < _LEAST_ROWS_TO_DROP:
                continue
            ends = [self._verdict(route, self._equal(members)).ends for route in routes]
            stacking = self._restacked(members, routes, ends)
            verdicts = {route: self._verdict(route, stacking) for route in routes}
            self._note(verdicts)
            routes = survivors(verdicts, self._policy)
            if stacking.shares.get("mlp", 1) < _LEAST_NETWORK_SHARE and all(route.source != "mlp" for route in routes):
                members = tuple(name for name in members if name != "mlp")
        if isinstance(network := fitted[fold].members.get("mlp"), GainNetwork):
            self._refits.warm_start = network
            if len(fitted) == 1:  # One fold means many rows, and a long training.
                self._refits.members["mlp"] = network
        kinds = {route.policy if route.policy in ("static", "tree") else "planner": route for route in routes[::-1]}
        if stacking.names != members:
            stacking = self._restacked(members, routes, [verdicts[route].ends for route in routes])
        return {route: verdicts[route] for route in routes if route in kinds.values()}, stacking

    def _play(self, fits: Fits, routes: Sequence[Route], members: Collection[str], held: np.ndarray) -> None:
        x = self._table.x[held]
        walker = self._walker
        opinions: dict[bytes, dict[str, np.ndarray]] = {}  # Routes often buy alike, and differ in where they stop.
        for route in routes:
            walk = walker.walk(fits.explorer(route), x)
            ranks = walk.actions
            if route.policy == "static":
                ranks = np.where(ranks >= 0, np.asarray(fits.panel(route.source).rank)[ranks], walker.steps)
            if (key := walk.actions.tobytes()) not in opinions:
                opinions[key] = {name: walker.opinions(fits.member(name), x, walk.actions) for name in members}
            self._records[route].append(Record(walk, ranks, dict(opinions[key])))
        final = {name: walker.final_opinions(fits.member(name), x) for name in members}
        self._wholes.append(Whole(self._table.y[held], np.isfinite(x).sum(1), final))

    def _final(self, verdicts: dict[Route, Verdict], members: tuple[str, ...]) -> list[Finalist]:
        self._driver.announce("fitting on all rows")
        if "boosting" in members:
            self._add_boosting(verdicts)
        finalists = []
        for route, verdict in verdicts.items():
            stacking = self._restacked(members, [route], [verdict.ends])
            if stacking.useful != members:
                stacking = self._restacked(stacking.useful, [route], [verdict.ends])
            finalists.append(Finalist(route, stacking, self._verdict(route, stacking)))
        self._note({each.route: each.verdict for each in finalists})
        return finalists

    def _add_boosting(self, verdicts: dict[Route, Verdict]) -> None:
        """Adds its opinions to the records of these routes, and fits it to all rows."""
        rows, shares = self._predictors.sampled(self._table.y, BOOSTED_ROWS)
        x, y = (part[rows] for part in self._table)
        fold = self._fold[rows]
        walker = self._walker
        bought = [bought_at(self._problem.prices, walker.walk(self._refits.explorer(r), x).actions) for r in verdicts]

        @functools.cache
        def fitted(without: int) -> BoostedTrees:
            kept = fold != without
            masks = [(steps[kept], verdict.ends) for steps, verdict in zip(bought, verdicts.values(), strict=True)]
            return self._predictors.boosting(x[kept], y[kept], masks).reweighted(1 / shares)

        for number, held in enumerate(self._heats):
            boosting = fitted(int(self._fold[held[0]]))
            self._wholes[number].opinions["boosting"] = walker.final_opinions(boosting, self._table.x[held])
            for record in (self._records[route][number] for route in verdicts):
                record.opinions["boosting"] = walker.opinions(boosting, self._table.x[held], record.walk.actions)
        self._refits.members["boosting"] = own = fitted(-1 if (fold == 0).mean() > 0.1 else 0)
        for number, fits in self._fitted.items():
            fits.members["boosting"] = fitted(number).shaped_like(own)

    def _equal(self, members: tuple[str, ...]) -> Stacking:
        shares = class_shares(self._table.y, len(self._problem.classes))
        return Stacking.equal(members, shares, self._problem.layout.columns, self._problem.ordered)

    def _restacked(self, members: tuple[str, ...], routes: Sequence[Route], ends: Sequence[np.ndarray]) -> Stacking:
        records = [joined(self._records[route]) for route in routes]
        return restacked(self._driver.rng("stacking"), self._equal(members), records, ends, joined(self._wholes))

    def _verdict(self, route: Route, stacking: Stacking) -> Verdict:
        return self._judge.verdict(route, joined(self._records[route]), joined(self._wholes), stacking)

    def _note(self, verdicts: dict[Route, Verdict]) -> None:
        unit = 1 if self._base.error_cost is None else self._problem.prices.unit
        for route, verdict in sorted(verdicts.items(), key=lambda item: -item[1].loss):
            self.losses[route.policy] = round(verdict.loss * unit, 4)

    def _stacked(self, fits: Fits, stacking: Stacking, source: str, whole_rows: bool = False) -> Surrogate:
        members = {name: fits.member(name) for name in stacking.names}
        if whole_rows and "boosting" in members:
            rows, shares = self._predictors.sampled(self._table.y, BOOSTED_ROWS)
            members["boosting"] = self._predictors.boosting(self._table.x[rows], self._table.y[rows]).reweighted(
                1 / shares
            )
        return Guided(stacking.of(members), Guided(fits.member(source), fits.member("linear"), likelihood_only=True))
