"""Fits the parts of a `Regressor`: least squares, boosted trees on partly hidden rows, and how to weigh them."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.ensemble import HistGradientBoostingRegressor

from rafa_jax._src.core.regressor import LeastSquares, TreeSum
from rafa_jax._src.core.sharding import Devices
from rafa_jax._src.core.types import Array
from rafa_jax._src.data.tables.columns import CategoryColumn, Column
from rafa_jax._src.parts.trees.boosting import checked_trees, varied_columns

_MOST_INPUTS = 256
_KNOTS = 132
_FAR = 50.0  # As far as an encoded value goes beyond its column's range.
_TRIAL_ROUNDS = 40
_LOSSES = ("squared_error", "absolute_error")
_WEIGHT_STEPS = 10


class Views(NamedTuple):
    """Rows with NaN for what is hidden, their standardised targets, and how much each counts."""

    x: np.ndarray
    y: np.ndarray
    weights: np.ndarray


class Line(NamedTuple):
    """One input of least squares, as a broken line over a column's encoded values."""

    column: int
    encoded: np.ndarray
    decoded: np.ndarray

    def of(self, x: np.ndarray) -> np.ndarray:
        return np.interp(x[:, self.column], self.encoded, self.decoded)


def lines_for(columns: Sequence[Column], x: np.ndarray, y: np.ndarray, bought: np.ndarray) -> list[Line]:
    """A number in its own units, and an indicator of each category. The columns `bought` most come first."""
    lines = []
    for j, column in enumerate(columns):
        if isinstance(column, CategoryColumn):
            codes = np.arange(len(column.categories) + 1.0)
            lines += [Line(j, codes, 1.0 * (codes == code)) for code in codes[:-1]]
        else:
            encoded = np.concatenate([column.scores[:1] - _FAR, column.scores, column.scores[-1:] + _FAR])
            lines.append(Line(j, encoded, column.decode(encoded)))
    scored = []
    for line in lines:
        values = line.of(x)
        seen = np.isfinite(values)
        if seen.sum() > 1 and (spread := values[seen].std()) > 1e-12 * abs(centre := values[seen].mean()):
            strength = abs((values[seen] - centre) @ y[seen]) / spread / len(y)
            scored.append((bought[line.column] + strength, line._replace(decoded=(line.decoded - centre) / spread)))
    best = sorted(scored, key=lambda pair: -pair[0])[:_MOST_INPUTS]
    return [line for _, line in best] or [Line(0, np.arange(2.0), np.zeros(2))]


def fit_least_squares(lines: Sequence[Line], x: np.ndarray, y: np.ndarray) -> LeastSquares:
    """Each covariance comes from the rows that have both of its inputs. The ridge grows with the noise."""
    table = np.column_stack([*(line.of(x) for line in lines), y])
    seen = np.isfinite(table)
    table = np.nan_to_num(table)
    moments = (table.T @ table) / np.maximum(seen.T.astype(float) @ seen, 1)
    spectrum, directions = np.linalg.eigh(moments)
    moments = (directions * np.maximum(spectrum, 0)) @ directions.T
    covariance, cross = moments[:-1, :-1], moments[:-1, -1]
    unit = np.eye(len(lines))
    noise = np.clip(moments[-1, -1] - cross @ np.linalg.solve(covariance + 1e-5 * unit, cross), 1e-4, 1)
    ridge = 1e-5 + min(len(lines), 32) * noise / max(1 - noise, 0.1) / len(y) / 2

    def padded(lists: Sequence[np.ndarray]) -> np.ndarray:
        return np.array([np.pad(each, (0, _KNOTS - len(each)), "edge") for each in lists])

    parts = padded([a.encoded for a in lines]), padded([a.decoded for a in lines]), covariance + ridge * unit, cross
    columns = np.array([line.column for line in lines], np.int32)
    return LeastSquares(jnp.asarray(columns), *(jnp.asarray(part.astype(np.float32)) for part in parts))


def _solved(linear: LeastSquares, x: Array) -> tuple[Array, Array]:
    return jax.vmap(linear)(x)


@dataclasses.dataclass(frozen=True)
class Boosting:
    """Trees for the squared error, which learn fast, and then for the absolute error, which is what counts.

    Attributes:
      linear_share: 1 if they start from least squares, or else 0.
      rounds: Of each of the two losses.
    """

    leaves: int
    linear_share: float
    rounds: tuple[int, int]
    seed: int

    def fitted(
        self, devices: Devices, linear: LeastSquares, views: Views, held: Views | None = None, stops_early: bool = False
    ) -> "Boosted":
        """With `stops_early`, each loss keeps the rounds that do best on `held`."""
        both = [views, *([held] if held else [])]
        solved = [devices.map_rows(_solved, linear, each.x) for each in both]
        inputs = [np.column_stack([each.x, line]) for each, (line, _) in zip(both, solved, strict=True)]
        estimates = [self.linear_share * line.astype(float) for line, _ in solved]
        x, columns = varied_columns(inputs[0])
        # Views that hide much have large errors, which would otherwise take up all the trees.
        precision = 1 / np.maximum(solved[0][1], np.quantile(solved[0][1], 0.1))
        trees, rounds = [], list(self.rounds)
        for stage, loss in enumerate(_LOSSES):
            model = self._trees(loss, rounds[stage])
            weights = views.weights * precision ** (2 - stage)
            model.fit(x, views.y - estimates[0], sample_weight=weights / weights.mean())
            if held:
                stages = np.array(list(model.staged_predict(inputs[1][:, columns])), np.float32)
                errors = np.abs(held.y - estimates[1] - stages) @ (held.weights / solved[1][1] ** 0.5)
                rounds[stage] = int(errors.argmin()) + 1 if stops_early else rounds[stage]
                estimates[1] += stages[rounds[stage] - 1]
            if stage == 0:
                estimates[0] += next(itertools.islice(model.staged_predict(x), rounds[0] - 1, None))
            whole = tree_sum(model, x, columns)
            trees.append(whole.replace(roots=jnp.asarray(np.asarray(whole.roots)[: rounds[stage]])))
        found = np.column_stack([*solved[-1], estimates[-1]]) if held else np.zeros((0, 3))
        return Boosted(dataclasses.replace(self, rounds=(rounds[0], rounds[1])), tuple(trees), found)

    def _trees(self, loss: str, rounds: int) -> HistGradientBoostingRegressor:
        return HistGradientBoostingRegressor(
            loss,
            learning_rate=0.12,
            max_iter=rounds,
            max_depth=10,
            max_leaf_nodes=self.leaves,
            min_samples_leaf=20,
            l2_regularization=1.0,
            max_features=0.6,
            early_stopping=False,
            random_state=self.seed,
        )


class Boosted(NamedTuple):
    """`held` has three columns for each held-out view: least squares, the deviation that it leaves, and the trees."""

    settings: Boosting
    trees: tuple[TreeSum, ...]
    held: np.ndarray


def tuned_boosting(devices: Devices, linear: LeastSquares, views: Views, held: Views, rows: int, seed: int) -> Boosted:
    """A short trial says whether to start from least squares, and a long one when to stop."""
    leaves = int(np.clip(np.sqrt(rows) / 3, 6, 48))

    def error(share: float) -> float:
        trial = Boosting(leaves, share, (_TRIAL_ROUNDS, 1), seed).fitted(devices, linear, views, held, stops_early=True)
        return float(np.abs(trial.held[:, 2] - held.y) @ (held.weights / trial.held[:, 1] ** 0.5))

    share = min((1.0, 0.0), key=error)
    return Boosting(leaves, share, (300, 60), seed).fitted(devices, linear, views, held, stops_early=True)


def tree_sum(model: HistGradientBoostingRegressor, x: np.ndarray, columns: np.ndarray) -> TreeSum:
    trees = checked_trees(model, x, columns, np.ones((1, 1)), np.zeros(1))
    baseline = jnp.asarray(np.asarray(trees.baseline)[0])
    return TreeSum(trees.nodes, trees.threshold, trees.value, trees.roots, baseline, trees.depth)


def blend(estimates: np.ndarray, held: Views, counts: np.ndarray) -> np.ndarray:
    """For each of `counts`, the weights of the three `estimates` with the least absolute error near that many cells."""
    grid = np.array(
        [(a, b, _WEIGHT_STEPS - a - b) for a in range(_WEIGHT_STEPS + 1) for b in range(_WEIGHT_STEPS + 1 - a)]
    )
    grid = grid / _WEIGHT_STEPS
    errors = np.abs(estimates @ grid.T - held.y[:, None])
    seen = np.isfinite(held.x).sum(1)
    nearness = np.stack([np.interp(seen, counts, knot) + 1e-3 for knot in np.eye(len(counts))]) * (seen > 0)
    return grid[((nearness * held.weights) @ errors).argmin(1)]


def fit_spread(x: np.ndarray, errors: np.ndarray, groups: int, seed: int) -> TreeSum:
    """The log of the absolute error, from held-out views `x` of so many `groups` of rows."""
    x, columns = varied_columns(x)
    model = HistGradientBoostingRegressor(
        learning_rate=0.15,
        max_iter=40,
        max_leaf_nodes=int(np.clip(groups // 100, 4, 24)),
        max_depth=6,
        min_samples_leaf=max(20, min(20 * len(x) // groups, len(x) // 8)),
        early_stopping=False,
        random_state=seed,
    )
    return tree_sum(model.fit(x, np.log(errors + 0.3 * np.quantile(errors, 0.3) + 1e-6)), x, columns)
