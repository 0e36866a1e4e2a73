"""The regressor's set-up, for every method that is given a numeric target."""

import functools
from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core.batch import predict
from rafa_jax._src.core.bins import Bins
from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.regressor import LeastSquares, Regressor, TreeSum
from rafa_jax._src.core.types import Array
from rafa_jax._src.data.tables.schema import TableSchema
from rafa_jax._src.parts.policies.orders import FixedOrder
from rafa_jax._src.parts.regression import estimators as fit_regressor
from rafa_jax._src.parts.regression.estimators import Views
from rafa_jax._src.train.driver import Driver
from rafa_jax._src.train.problem import Fold, Problem

_MOST_CELLS = 3_000_000
_MOST_VIEWS = 60_000
_MOST_PLAYED_ROWS = 6000
_MOST_HELD_ROWS = 3000
_KNOTS = 4
_NEVER = np.iinfo(np.int16).max


def _quantiles(bins: Bins, log_probs: Array) -> Array:
    return jax.vmap(bins.quantiles)(log_probs)


class Regressors:
    """Fitted on what `agent` buys. The `folds` tell when to stop, whom to trust, and what error to expect.

    Attributes:
      own: Fitted on all rows.
      of_folds: Each without its fold's held-out rows.
    """

    def __init__(self, problem: Problem, driver: Driver, agent: Agent, folds: Sequence[Fold]) -> None:
        assert isinstance(problem.schema, TableSchema) and problem.bins is not None
        self._problem = problem
        self._driver = driver
        self._x = problem.table.x
        values = problem.table.truth - problem.bins.origin
        self._centre, self._scale = values.mean(), values.std()
        self._y = (values - self._centre) / self._scale
        self._steps = self._bought_at(agent)
        self._lines = fit_regressor.lines_for(problem.schema.columns, self._x, self._y, (self._steps < _NEVER).mean(0))
        seed = driver.seed % 2**32
        fitted: list[tuple[LeastSquares, fit_regressor.Boosted]] = []
        helds, ranges = [], []
        for fold in folds:
            linear = fit_regressor.fit_least_squares(self._lines, self._x[fold.seen], self._y[fold.seen])
            views, held = self._views(fold.seen, self._steps), self._views(fold.held[:_MOST_HELD_ROWS], self._steps, 6)
            if fitted:
                boosted = fitted[0][1].settings.fitted(driver.devices, linear, views, held)
            else:
                boosted = fit_regressor.tuned_boosting(driver.devices, linear, views, held, len(fold.seen), seed)
            log_probs = predict(driver.devices, fold.agent.surrogate, held.x)
            log_probs[np.isnan(held.x).all(1)] = agent.log_prior
            ranges.append(driver.devices.map_rows(_quantiles, problem.bins, log_probs))
            fitted.append((linear, boosted))
            helds.append(held)
        self._settings = fitted[0][1].settings
        held = Views(*map(np.concatenate, zip(*helds, strict=True)))
        line, left, trees = np.concatenate([boosted.held for _, boosted in fitted]).T
        median, _, _, width = np.concatenate(ranges).T
        estimates = np.column_stack([(median - self._centre) / self._scale, line, trees])
        seen = np.isfinite(held.x).sum(1)
        usual = np.median((self._steps < _NEVER).sum(1))
        counts = np.unique(np.append(np.geomspace(1, max(self._x.shape[1], 2), _KNOTS), max(usual, 1)).round())
        weights = fit_regressor.blend(estimates, held, counts)
        estimate = sum(np.interp(seen, counts, w) * each for w, each in zip(weights.T, estimates.T, strict=True))
        estimate = np.where(seen > 0, estimate, estimates[:, 0])
        clues = np.column_stack([held.x, estimate, left, width / self._scale])
        errors = np.abs(estimate - held.y)
        fold_of = np.repeat(np.arange(len(folds)), [len(each.y) for each in helds])
        groups = len(np.unique(np.concatenate([problem.table.groups[fold.held[:_MOST_HELD_ROWS]] for fold in folds])))

        def spread(without: int) -> TreeSum:
            """A fold that calibrates the interval must not have taught it its width."""
            kept = (fold_of != without) | (len(folds) == 1)
            return fit_regressor.fit_spread(clues[kept], errors[kept], groups, seed)

        numbers = self._centre, self._scale, self._settings.linear_share, counts, weights
        centre, scale, share, knots, shares = (jnp.asarray(np.float32(value)) for value in numbers)
        self._made = functools.partial(
            Regressor, centre, scale, linear_share=share, counts=knots, weights=shares, spread=spread(-1)
        )
        self._linear = fit_regressor.fit_least_squares(self._lines, self._x, self._y)
        self.own = self._on_all_rows(self._steps)
        self.of_folds = [
            self._made(
                linear=linear, trees=tuple(map(_shaped_like, boosted.trees, self.own.trees)), spread=spread(fold)
            )
            for fold, (linear, boosted) in enumerate(fitted)
        ]

    def for_baselines(self, baselines: Mapping[str, Agent]) -> dict[str, Agent]:
        """A fixed panel gets trees of its own, as does buying everything."""
        found = {}
        for name, other in baselines.items():
            steps = self._steps
            if name == "everything":
                steps = np.zeros_like(steps)
            elif isinstance(other.policy, FixedOrder):
                steps = self._panel_steps(other.policy)
            same = np.array_equal(steps < _NEVER, self._steps < _NEVER)
            found[name] = other.replace(regressor=self.own if same else self._on_all_rows(steps))
        return found

    def _on_all_rows(self, steps: np.ndarray) -> Regressor:
        views = self._views(np.arange(len(self._y)), steps)
        return self._made(
            linear=self._linear, trees=self._settings.fitted(self._driver.devices, self._linear, views).trees
        )

    def _bought_at(self, agent: Agent) -> np.ndarray:
        """`(rows, columns)`, the place of each cell among those seen. Later rows borrow the masks of the first."""
        columns = self._problem.purchases(self._driver, agent, self._x[:_MOST_PLAYED_ROWS])
        steps = np.full((len(columns), self._x.shape[1] + 1), _NEVER, np.int16)
        np.put_along_axis(steps, columns, np.arange(columns.shape[1], dtype=np.int16)[None], 1)
        return steps[np.arange(len(self._x)) % len(steps), :-1]

    def _panel_steps(self, policy: FixedOrder) -> np.ndarray:
        prices = self._problem.prices
        order = np.argsort(np.asarray(policy.rank), kind="stable")[: int(policy.length)]
        columns = prices.columns_of(order[None, : prices.most_purchases(self._problem.units)])[0]
        steps = np.full(self._x.shape[1] + 1, _NEVER, np.int16)
        steps[columns] = np.arange(len(columns))
        return np.broadcast_to(steps[:-1], self._x.shape)

    def _views(self, rows: np.ndarray, steps: np.ndarray, copies: int | None = None) -> Views:
        """Each row as its case ends, which counts for half; and cut short, or with other cells, for other rules."""
        rng = self._driver.rng("views")
        most = min(_MOST_VIEWS, max(_MOST_CELLS // self._x.shape[1], 10_000))
        rows = rows[:most]
        others = np.resize(rows, (copies - 1) * len(rows) if copies else min(3 * len(rows), most // 2))
        kind, size = rng.random((2, len(others), 1))
        order = steps[others]
        prefix = order < np.floor(size * (order < _NEVER).sum(1, keepdims=True) + 0.9)
        chance = rng.random(order.shape, np.float32) < 1.2 * rng.random(size.shape) ** 2
        seen = np.concatenate([steps[rows] < _NEVER, (prefix & (kind < 0.85)) | (chance & (kind > 0.5))])
        both = np.append(rows, others)
        weights = np.where(np.arange(len(both)) < len(rows), 1, len(rows) / len(others))
        return Views(np.where(seen, self._x[both], np.float32(np.nan)), self._y[both], weights)


def _shaped_like(trees: TreeSum, other: TreeSum) -> TreeSum:
    """Without the nodes of rounds that were cut off, so that both share a compilation."""
    cut = {
        name: jnp.asarray(np.asarray(getattr(trees, name))[: len(other.value)])
        for name in ("nodes", "threshold", "value")
    }
    return trees.replace(**cut)
