"""What keeps a figure for detection honest: strangers with the usual ink, and scores that need no model."""

from collections.abc import Mapping

import numpy as np

import rafa_jax as rafa
from rafa_jax._src.evaluation.metrics import auroc
from rafa_jax.training import Driver, Problem, Rows

_INK_ROWS = 5000
_REFERENCE_ROWS = 10_000


def with_ink_of(images: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """Maps the non-zero grey levels of a whole set, by rank, onto those of `usual`, so that only shape differs."""
    ink = usual[:_INK_ROWS][usual[:_INK_ROWS] > 0]
    inked = images > 0
    # Equal levels are ranked at random, since one level may have to become many.
    ranks = np.argsort(np.argsort(images[inked] + np.random.default_rng(0).random(inked.sum())))
    matched = np.zeros_like(images)
    matched[inked] = np.sort(ink)[ranks * len(ink) // len(ranks)]
    return matched


def simple_statistics(values: np.ndarray) -> np.ndarray:
    """For each row of values bought: their mean, spread and maximum, and the share that is black, grey or white."""
    white = np.nanmax(values)
    shares = (values <= 0, (values > 0.03 * white) & (values < 0.9 * white), values >= 0.9 * white)
    ink = shares[2].sum(1) / np.maximum((values > 0).sum(1), 1)
    moments = (measure(values, axis=1) for measure in (np.nanmean, np.nanstd, np.nanmax))
    return np.stack([*moments, *(share.mean(1) for share in shares), ink], 1)


def nearest_distances(reference: np.ndarray, x: np.ndarray, bought: np.ndarray) -> np.ndarray:
    """The distance to the nearest row of `reference`, on the columns that each row of the mask `bought` marks."""
    by_column = np.ascontiguousarray(reference.T, np.float32)
    squares = [((by_column[seen] - row[seen, None]) ** 2).sum(0).min() for row, seen in zip(x, bought, strict=True)]
    return np.sqrt(squares / np.maximum(bought.sum(1), 1))


def trivial_aurocs(
    model: rafa.Model, problem: Problem, usual: Rows, strangers: Mapping[str, Rows], driver: Driver
) -> dict[str, list[float]]:
    """Two baselines on the model's own purchases, at each budget, as `auroc_statistics/<set>`, `auroc_nearest/<set>`.

    The statistic and its sign are the best for each set in hindsight, which flatters that baseline.
    """

    def scores(rows: Rows) -> list[np.ndarray]:
        found = []
        for result in rafa.evaluate(model, rows, budgets=problem.budgets, driver=driver).results:
            columns = problem.prices.columns_of(result.order)
            bought = np.zeros((len(columns), rows.x.shape[1] + 1), bool)
            np.put_along_axis(bought, columns, True, 1)
            values = np.where(columns >= 0, np.take_along_axis(rows.x, columns, 1), np.nan)
            distances = nearest_distances(problem.train.x[:_REFERENCE_ROWS], rows.x, bought[:, :-1])
            found.append(np.nan_to_num(np.column_stack([distances, simple_statistics(values)])))
        return found

    own = scores(usual)
    curve = {}
    for name, rows in strangers.items():
        pairs = zip(own, scores(rows), strict=True)
        areas = np.array([[auroc(a, b)[0] for a, b in zip(x.T, y.T, strict=True)] for x, y in pairs])
        curve[f"auroc_nearest/{name}"] = areas[:, 0].tolist()
        curve[f"auroc_statistics/{name}"] = np.maximum(areas, 1 - areas)[:, 1:].max(1).tolist()
    return curve
