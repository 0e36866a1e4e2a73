"""The predictors for a table, sized from its shape and trained on the masks that a policy produces."""

import dataclasses

import numpy as np

from rafa_jax._src.core.types import Layout
from rafa_jax._src.driver.descent import Schedule
from rafa_jax._src.driver.driver import Driver
from rafa_jax._src.driver.sources import Recorded
from rafa_jax._src.networks.heads import SetNetwork
from rafa_jax._src.surrogates.fit_boosting import fit_boosting
from rafa_jax._src.surrogates.fit_forest import fit_forest
from rafa_jax._src.surrogates.fit_masked import MlpSettings, fit_classifier
from rafa_jax._src.surrogates.fit_mixture import MixtureSettings, fit_mixture
from rafa_jax._src.surrogates.levels import Levels, table_levels
from rafa_jax._src.surrogates.masked import MaskedClassifier, MaskedMlp
from rafa_jax._src.surrogates.mixture import Mixture
from rafa_jax._src.surrogates.trees import BoostedTrees

_MIXTURE_ENTRIES = 8_000_000
_FOREST_COMPONENTS = 3000
_BOOSTING_ROWS = 20_000
_BOOSTING_TREES = 800
_RANDOM_MASK_COLUMNS = 64


def hidden_except(x: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """`x` with NaN outside each row's `columns`, which are padded with -1."""
    keep = np.zeros((len(x), x.shape[1] + 1), bool)
    np.put_along_axis(keep, columns, True, 1)
    return np.where(keep[:, :-1], x, np.float32(np.nan))


@dataclasses.dataclass(frozen=True)
class Predictors:
    """Below, `columns` holds for each row the columns that the policy bought, in order, padded with -1."""

    driver: Driver
    layout: Layout
    classes: int

    def _levels(self, x: np.ndarray, y: np.ndarray) -> tuple[Levels, int]:
        """The levels of a mixture, and how many components of each class fit in memory."""
        count = int(np.clip(np.sqrt(len(y) / 3), 5, 12))
        levels = table_levels(x, y, self.layout.categories, count, coarse=5, blur=0.25 if len(y) < 2000 else 0.05)
        return levels, max(1, _MIXTURE_ENTRIES // (self.classes * levels.centres.size))

    def forest(self, x: np.ndarray, y: np.ndarray) -> Mixture:
        levels, room = self._levels(x, y)
        room = min(room, max(1, _FOREST_COMPONENTS // self.classes))
        components = int(np.clip(1.3 * np.sqrt(len(y) / self.classes), 1, np.clip(2 * np.sqrt(room), 1, room)))
        settings = MixtureSettings(components, restarts=min(room // components, 32), prior=1.0)
        return fit_forest(settings, levels, x, y, self.classes, self.driver.seed % 2**32)

    def mixture(self, x: np.ndarray, y: np.ndarray) -> Mixture:
        each_class = len(y) / self.classes
        levels, room = self._levels(x, y)
        components = int(np.clip(np.sqrt(each_class) / 2, 1, min(24, room)))
        settings = MixtureSettings(
            components=components,
            restarts=int(np.clip(min(room, 600 // self.classes) // components, 1, 4)),
            steps=30,
            batch=int(np.clip(np.bincount(y).max(), 32, np.clip(room, 32, 2048))),
            temper=float(np.clip(20 / self.layout.columns, 0.15, 1.0)),
            prior=3.0,
        )
        return fit_mixture(self.driver, settings, levels, x, y, self.classes)

    def mlp(self, x: np.ndarray, y: np.ndarray, columns: np.ndarray) -> MaskedClassifier:
        width = min(self.layout.columns, max(columns.shape[1], _RANDOM_MASK_COLUMNS))
        columns = np.pad(columns, ((0, 0), (0, width - columns.shape[1])), constant_values=-1)
        schedule = Schedule(int(np.clip(len(y), 400, 2500)), 64, 4e-3, weight_decay=0.05)
        settings = MlpSettings(schedule, (128, 64), prefixes=4, noise=0.3 if len(y) < 2000 else 0.1)
        model = MaskedMlp.init(self.driver.key("mlp"), SetNetwork(self.layout, settings.widths, self.classes))
        return fit_classifier(self.driver, "mlp", settings, model, Recorded(0.15, 0.15), (x, y, columns))

    def boosting(self, x: np.ndarray, y: np.ndarray, columns: np.ndarray) -> BoostedTrees:
        """Each row appears whole as the policy left it, and again cut short or under other masks."""
        rng = self.driver.rng("boosting")
        copies = int(np.clip(min(_BOOSTING_ROWS, 2 * 10**7 // x.shape[1]) // len(y), 2, 8))
        length = (columns >= 0).sum(1, keepdims=True)
        position = np.arange(columns.shape[1])
        views = [hidden_except(x, columns)]
        for _ in range(copies - 1):
            kind = rng.random((len(y), 1))
            cut = np.where(position < np.ceil(rng.random((len(y), 1)) * length), columns, -1)
            view = hidden_except(x, np.where(kind < 0.2, columns, np.where(kind < 0.7, cut, rng.permutation(columns))))
            views.append(np.where((kind > 0.85) & (rng.random(x.shape, np.float32) < rng.random((len(y), 1))), x, view))
        return self.plain_boosting(np.concatenate(views), np.tile(y, copies), copies)

    def plain_boosting(self, x: np.ndarray, y: np.ndarray, copies: int = 1) -> BoostedTrees:
        rounds = int(np.clip(_BOOSTING_TREES // self.classes, 20, 150))
        return fit_boosting(x, y, self.classes, rounds, copies, self.driver.seed % 2**32)
