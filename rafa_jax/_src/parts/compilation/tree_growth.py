"""Compiles a teacher's policy into a tree: rows walk down it, and the teacher is asked once at each node."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core import episode
from rafa_jax._src.core.episode import Agent, State
from rafa_jax._src.core.masks import entropy
from rafa_jax._src.core.policy import Policy
from rafa_jax._src.core.sharding import Devices
from rafa_jax._src.core.surrogate import Surrogate
from rafa_jax._src.core.types import STOP, Array, Batch, StopReason, as_values
from rafa_jax._src.parts.compilation.policy import OFF_TREE, PurchaseTree
from rafa_jax._src.parts.mixture.levels import Levels
from rafa_jax._src.support.settings import Count, Settings, Whole

_GROWTH = 0.25  # Each round asks about this share of the nodes so far: the heaviest first, in batches that pay.
_LEAST_ENTROPY = 0.01


@dataclasses.dataclass(frozen=True)
class TreeSettings(Settings):
    """The tree grows first where many rows go and the teacher is unsure.

    Attributes:
      nodes: At most; each costs one question to the teacher.
      depth: At most.
      rows: How many rows walk down it. Images are warped anew to make up the number.
      least_rows: A branch that fewer rows take is left to the network. Keep it above the number of copies of one
        image among `rows`: an image with a path of its own is learnt by heart by the networks that follow.
      fine_rows: A node with fewer rows branches on the coarse levels.
    """

    nodes: Whole = 20_000
    depth: Count = 24
    rows: Count = 100_000
    least_rows: Count = 3
    fine_rows: Count = 1000


def _advice(shared: tuple[Agent, Array], chunk: Batch) -> tuple[Array, Array]:
    """For paths of features and their values: what the teacher would ask for next, and how unsure it is."""
    teacher, units = shared
    clerk = teacher.replace(surrogate=Surrogate(), policy=Policy())  # The beliefs then take all the cells at once.

    def one(features: Array, values: Array) -> tuple[Array, Array]:
        def reveal(state: State, step: tuple[Array, Array]) -> tuple[State, None]:
            return episode.reveal(clerk, state, *step), None

        state = jax.lax.scan(reveal, episode.start(clerk, units, len(features)), (features, values))[0]
        trail = state.observation.trail
        state = state.replace(
            belief=teacher.surrogate.update(teacher.surrogate.start(), trail),
            memory=teacher.policy.update(teacher.policy.start(), trail),
        )
        state, step = episode.decide(jax.random.key(0), teacher, state)
        chose = (step.action != STOP) | (state.stop_reason == StopReason.NOT_WORTH_IT)
        return jnp.where(chose, step.action, OFF_TREE), entropy(step.log_probs)

    return jax.vmap(one)(*chunk)


class _Growth:
    """Every branch that some row takes is a candidate node. Its `values` are those of its median row."""

    def __init__(
        self, settings: TreeSettings, columns: np.ndarray, levels: Levels, x: np.ndarray, pixels: bool
    ) -> None:
        self._settings = settings
        self._columns = columns
        self._x = x
        self._cuts = levels.cuts[columns[:, 0]]
        self._coarse = np.pad(levels.merge.argmax(-1)[columns[:, 0]], ((0, 0), (0, 1)), constant_values=self.blank)
        # The mean of a pixel's channels says much; that of a table's unlike columns does not.
        self._branches = pixels | ((columns >= 0).sum(1) == 1)
        self._at = np.zeros(len(x), np.int64)
        self.nodes = self._candidates(1)
        self.nodes["rows"] = self.nodes["weight"] = len(x)

    @property
    def blank(self) -> int:
        return self._cuts.shape[1] + 1

    def _candidates(self, count: int) -> np.ndarray:
        numbers = [(name, np.int32) for name in ("parent", "branch", "depth", "rows", "feature")]
        nodes = np.zeros(count, [*numbers, ("weight", np.float32), ("values", np.float32, self._columns.shape[1:])])
        nodes["feature"] = OFF_TREE
        return nodes

    def heaviest(self, count: int) -> np.ndarray:
        waiting = np.flatnonzero(self.nodes["weight"] > 0)
        return waiting[np.argsort(-self.nodes["weight"][waiting], kind="stable")[:count]]

    def paths(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        features = np.full((len(nodes), self._settings.depth), STOP, np.int32)
        values = np.zeros((*features.shape, self._columns.shape[1]), np.float32)
        rows = np.arange(len(nodes))
        while (below := nodes > 0).any():
            rows = rows[below]
            steps = self.nodes[nodes[below]]
            nodes = steps["parent"]
            features[rows, steps["depth"] - 1] = self.nodes["feature"][nodes]
            values[rows, steps["depth"] - 1] = steps["values"]
        return features, values

    def split(self, nodes: np.ndarray, features: np.ndarray, entropies: np.ndarray) -> None:
        self.nodes["feature"][nodes] = features
        self.nodes["weight"][nodes] = 0
        doubt = np.zeros(len(self.nodes), np.float32)
        parts = (features >= 0) & self._branches[features] & (self.nodes["depth"][nodes] + 1 < self._settings.depth)
        doubt[nodes] = parts * np.sqrt(entropies + _LEAST_ENTROPY)
        rows = np.flatnonzero(doubt[self._at] > 0)
        parents = self._at[rows]
        asked = self.nodes["feature"][parents]
        columns = self._columns[asked]
        values = np.asarray(as_values(self._x[rows[:, None], np.where(columns >= 0, columns, columns[:, :1])]))
        means = values.mean(1)
        branches = np.where(np.isnan(means), self.blank, (means[:, None] > self._cuts[asked]).sum(1))
        branches = np.where(self._is_fine(parents), branches, self._coarse[asked, branches])
        keys = parents * (self.blank + 1) + branches
        order = np.lexsort((means, keys))
        _, firsts, which, counts = np.unique(keys[order], return_index=True, return_inverse=True, return_counts=True)
        medians = order[firsts + counts // 2]
        new = self._candidates(len(counts))
        new["parent"] = parents[medians]
        new["branch"] = branches[medians]
        new["depth"] = self.nodes["depth"][new["parent"]] + 1
        new["rows"] = counts
        new["weight"] = counts * doubt[new["parent"]] * (counts >= self._settings.least_rows)
        new["values"] = values[medians]
        self._at[rows[order]] = len(self.nodes) + which
        self.nodes = np.concatenate([self.nodes, new])

    def _is_fine(self, nodes: np.ndarray) -> np.ndarray:
        return self.nodes["rows"][nodes] >= self._settings.fine_rows

    def tree(self) -> dict[str, np.ndarray]:
        kept = np.flatnonzero(self.nodes["feature"] != OFF_TREE)
        nodes = self.nodes[kept]
        children = np.full((len(kept) + 1, self.blank + 1), len(kept))
        children[np.searchsorted(kept, nodes["parent"][1:]), nodes["branch"][1:]] = np.arange(1, len(kept))
        merged = np.take_along_axis(children[:-1], self._coarse[nodes["feature"]], 1)
        children[:-1] = np.where(self._is_fine(kept)[:, None], children[:-1], merged)
        asking = nodes[nodes["feature"] >= 0]
        use = np.bincount(asking["feature"], asking["rows"], len(self._columns))
        return {"features": np.append(nodes["feature"], OFF_TREE), "children": children, "use": use}


def grow(
    devices: Devices, settings: TreeSettings, teacher: Agent, units: int, levels: Levels, x: np.ndarray, pixels: bool
) -> dict[str, list]:
    """The `features` and `children` of a `PurchaseTree`, and the `use` of each feature in rows, as plain lists."""
    growth = _Growth(settings, np.asarray(teacher.prices.columns), levels, x, pixels)
    shared = devices.replicate((teacher.replace(confidence=None, detector=None), np.int32(units)))
    ask = functools.partial(devices.map_rows, _advice, shared, chunk=64)
    asked = 0
    while len(nodes := growth.heaviest(min(max(64, int(_GROWTH * asked)), settings.nodes - asked))):
        growth.split(nodes, *ask(growth.paths(nodes)))
        asked += len(nodes)
    return {name: array.tolist() for name, array in growth.tree().items()}


def purchase_tree(grown: dict[str, list], cuts: np.ndarray) -> PurchaseTree:
    features, children = (jnp.asarray(np.array(grown[name], np.int32)) for name in ("features", "children"))
    return PurchaseTree(features, children, jnp.asarray(cuts))
