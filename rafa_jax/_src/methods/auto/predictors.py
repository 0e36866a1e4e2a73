"""The predictors for a table, sized from its shape."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from rafa_jax._src.core.types import Rows
from rafa_jax._src.data import splitting
from rafa_jax._src.methods.auto.fit_forest import fit_forest
from rafa_jax._src.methods.auto.fit_gain_network import NEVER, fit_gain_network, leading_columns, untrained_network
from rafa_jax._src.methods.auto.fit_linear import fit_linear
from rafa_jax._src.methods.auto.gain_network import GainNetwork
from rafa_jax._src.methods.auto.linear import LinearGaussian
from rafa_jax._src.methods.auto.predictions.fit_pool import Votes, fit_pool, ordinary_voters
from rafa_jax._src.methods.auto.predictions.pool import Pool
from rafa_jax._src.methods.auto.predictions.readings import Readings
from rafa_jax._src.methods.auto.predictions.recognition import recognised
from rafa_jax._src.parts.mixture.fit import MixtureSettings, fit_mixture
from rafa_jax._src.parts.mixture.levels import Levels, table_levels
from rafa_jax._src.parts.mixture.model import Mixture
from rafa_jax._src.parts.mlp.ramps import Ramps, ramps_for
from rafa_jax._src.parts.shares import class_shares
from rafa_jax._src.parts.trees.boosting import fit_boosting, fit_ordered_boosting
from rafa_jax._src.parts.trees.model import BoostedTrees
from rafa_jax._src.train.descent import Schedule
from rafa_jax._src.train.driver import Driver
from rafa_jax._src.train.problem import Problem

_MIXTURE_ENTRIES = 8_000_000
_COMPONENTS = 2000
BOOSTED_ROWS = 30_000
_BOOSTING_ROWS = 60_000
_BOOSTING_CELLS = 2_000_000
_BOOSTING_TREES = 300
_NETWORK_INPUTS = 400
_MOST_EFFORT = 2.25
FEW_CLASSES = 4


@dataclasses.dataclass(frozen=True, eq=False)
class Predictors:
    """Sizes and levels come from `problem`, which trains on all rows, so that the fits of all folds have one shape."""

    problem: Problem
    driver: Driver

    @property
    def classes(self) -> int:
        return len(self.problem.classes)

    @property
    def _rows(self) -> int:
        return self.problem.nominal_rows

    @property
    def _effort(self) -> float:
        """A network needs more room and more time to tell many classes apart than a few."""
        return 1.0 if self.problem.ordered else float(np.clip(self.classes / FEW_CLASSES, 1, _MOST_EFFORT))

    @functools.cached_property
    def _levels(self) -> tuple[Levels, int]:
        """The levels of a mixture, and how many components of each class fit in memory."""
        count = int(self.problem.scaled(5, 12, (75, 432)))
        blur = 0.25 if self._rows < 2000 else 0.05
        levels = table_levels(*self.problem.train, self.problem.layout.categories, count, coarse=5, blur=blur)
        return levels, max(1, _MIXTURE_ENTRIES // (self.classes * levels.centres.size))

    @functools.cached_property
    def _ramps(self) -> Ramps:
        pieces = min(
            self.problem.scaled(1, 48, (64, 147_000)), max(_NETWORK_INPUTS / self.problem.layout.columns - 2, 1)
        )
        return ramps_for(self.problem.layout, self.problem.train.x[:20_000], int(pieces))

    @functools.cached_property
    def readings(self) -> Readings | None:
        """Of the features that are predictions, if there are any."""
        return recognised(self.problem)

    @functools.cached_property
    def _ordinary_voters(self) -> np.ndarray:
        assert self.readings
        return ordinary_voters(self.problem, self.readings, self.linear(*self.problem.train))

    def pool(self, rows: Rows) -> tuple[Pool, Votes]:
        assert self.readings
        rng = self.driver.rng("pool")
        return fit_pool(rng, self.problem, self.readings, self._ordinary_voters, self.linear(*rows), rows)

    def linear(self, x: np.ndarray, y: np.ndarray) -> LinearGaussian:
        return fit_linear(self.problem.layout, x, y, self.classes, self.problem.ordered)

    def forest(self, x: np.ndarray, y: np.ndarray, groups: np.ndarray | None = None) -> Mixture:
        levels, room = self._levels
        room = min(room, max(1, _COMPONENTS // self.classes))
        components = int(np.clip(1.3 * np.sqrt(self._rows / self.classes), 1, np.clip(2 * np.sqrt(room), 1, room)))
        settings = MixtureSettings(components, restarts=min(room // components, 32), prior=1.0)
        return fit_forest(settings, levels, x, y, self.classes, self.driver.seed % 2**32, groups)

    def mixture(self, scope: str, x: np.ndarray, y: np.ndarray, groups: np.ndarray | None = None) -> Mixture:
        levels, room = self._levels
        components = int(np.clip(np.sqrt(self._rows / self.classes) / 2, 1, min(48, room)))
        settings = MixtureSettings(
            components=components,
            restarts=int(np.clip(min(room, _COMPONENTS // self.classes) // components, 1, 4)),
            steps=30,
            batch=int(np.clip(np.bincount(y).max(), 32, np.clip(room, 32, 1024))),
            temper=float(np.clip(20 / self.problem.layout.columns, 0.15, 1.0)),
            prior=3.0,
        )
        return fit_mixture(x, y, settings, self.driver.scoped(scope), levels, self.classes, groups)

    def network(self, scope: str, x: np.ndarray, y: np.ndarray) -> GainNetwork:
        """Trained on random masks."""
        width = 32 * round(self.problem.scaled(2, 4, (1000, 21_000)))
        width = 32 * round(width * np.sqrt(self._effort) / 32)
        shares = class_shares(y, self.classes)
        network = untrained_network(
            self.driver.rng("network"),
            self._ramps,
            width,
            shares,
            self.problem.ordered,
            leading_columns(self.problem.prices),
        )
        return self.trained(scope, "network", network, x, y)

    def trained(
        self,
        scope: str,
        name: str,
        network: GainNetwork,
        x: np.ndarray,
        y: np.ndarray,
        bought_at: np.ndarray | None = None,
    ) -> GainNetwork:
        """After one more round, on the masks of a policy if `bought_at` holds the step at which it buys each cell."""
        # With many rows the noise fades, and only weight decay keeps useless columns out of the gains of rare states.
        batch, weight_decay = (128, 0.05) if self._rows < 25_000 else (256, 0.2)
        states = self._effort * self.problem.scaled(30_000, 800_000, (1875, 50_000))
        schedule = Schedule(int(states) // batch, batch, 4e-3, weight_decay)
        numbers = self.problem.layout.codes == 0
        noise = min(1000 / self._rows, 0.6) ** 1.3 * numbers
        return fit_gain_network(
            self.driver.scoped(scope),
            name,
            schedule,
            network,
            noise,
            leading_columns(self.problem.prices),
            x,
            y,
            bought_at,
        )

    def boosting(
        self, x: np.ndarray, y: np.ndarray, orders: Sequence[tuple[np.ndarray, np.ndarray]] = ()
    ) -> BoostedTrees:
        """With no `orders` it sees whole rows. Each holds the step at which each cell is bought, and some steps at
        which cases end. Each row then appears several times: as a case ends, cut short, at random, or whole."""
        copies = int(np.clip(min(_BOOSTING_ROWS, 5 * self._rows + 3000) // self._rows, 2, 6)) if orders else 1
        kept, shares = self.sampled(y, max(_BOOSTING_CELLS // x.shape[1], 20_000) // copies)
        rng = self.driver.rng("boosting")
        x = x[kept]
        y = y[kept]
        views = [x] if not orders else []
        for copy in range(copies if orders else 0):
            bought_at, ends = orders[copy % len(orders)]
            bought_at = bought_at[kept]
            kind, size = rng.random((2, len(y), 1))
            longest = np.where(bought_at < NEVER, bought_at, 0).max(1, keepdims=True) + 1
            length = np.where(kind < 0.4, rng.choice(np.maximum(ends, 1), kind.shape), np.ceil(size**1.5 * longest))
            seen = np.where(kind < 0.85, bought_at < length, rng.random(x.shape, np.float32) < 2 * size)
            views.append(np.where(seen, x, np.float32(np.nan)))
        outputs = 1 if self.problem.ordered or self.classes == 2 else self.classes
        rounds = int(min(self.problem.scaled(10, 150, (100, 22_500)), max(_BOOSTING_TREES / outputs, 10)))
        fit = fit_ordered_boosting if self.problem.ordered else fit_boosting
        trees = fit(np.concatenate(views), np.tile(y, copies), self.classes, rounds, copies, self.driver.seed % 2**32)
        return trees.reweighted(1 / shares)

    def sampled(self, y: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
        """At most so many rows, with all of a rare class; and the share of each class that they hold."""
        shares = np.full(self.classes, min(most / len(y), 1))
        if not self.problem.ordered:
            shares[: y.max() + 1] = splitting.shares_to_keep(y, most)
        return splitting.first_rows(y, shares), shares
