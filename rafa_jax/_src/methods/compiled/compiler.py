"""From any teacher to a compiled policy."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.types import Array, Batch, Cells, Params
from rafa_jax._src.methods.compiled import tree_growth
from rafa_jax._src.methods.compiled.imitation import ImitationSettings, imitation_loss
from rafa_jax._src.methods.compiled.policy import CompiledPolicy
from rafa_jax._src.methods.compiled.tree_growth import TreeSettings
from rafa_jax._src.parts.mixture.levels import Levels
from rafa_jax._src.parts.mlp.network import SetNetwork, initial_params
from rafa_jax._src.parts.mlp.smoothing import smoothed
from rafa_jax._src.support.errors import InputError
from rafa_jax._src.support.settings import Count, Settings, Whole
from rafa_jax._src.train.descent import Schedule, descend
from rafa_jax._src.train.driver import Driver, cached_partial
from rafa_jax._src.train.problem import Problem
from rafa_jax._src.train.sources import Augment, Warp


@dataclasses.dataclass(frozen=True)
class CompilationSettings(Settings):
    """A tree, and a network for the cases that leave it.

    Attributes:
      tree: How it grows.
      schedule: Of the network's training.
      imitation: Which states the network learns from.
      widths: Of its hidden layers.
      candidates: It ranks this many features, those that the tree uses most; by default all.
      lead: The purchases before its first pass, which should be those that nearly every case makes on the tree.
      stride: The purchases that it names in a pass.
    """

    tree: TreeSettings = TreeSettings()
    schedule: Schedule = Schedule(1000, 96, 5e-3)
    imitation: ImitationSettings = ImitationSettings()
    widths: tuple[Count, ...] = (128, 128)
    candidates: Count | None = None
    lead: Whole = 0
    stride: Count = 1

    def check(self) -> None:
        if not self.widths or self.schedule.batch < self.imitation.one_in:
            raise InputError("The network needs at least one width, and a batch of at least imitation.one_in rows.")


def _warped(warp: Warp, seed: Array, chunk: Batch) -> Array:
    return jax.vmap(lambda row, number: warp(jax.random.fold_in(jax.random.key(seed), number), row))(*chunk)


def _walkers(problem: Problem, driver: Driver, warp: Warp, count: int) -> np.ndarray:
    x = problem.train.x[:count]
    if not warp.share:
        return x
    seeds = driver.rng("walkers").integers(2**31, size=-(-count // len(x)), dtype=np.uint32)
    numbered = x, np.arange(len(x))
    return np.concatenate([driver.devices.map_rows(cached_partial(_warped, warp), seed, numbered) for seed in seeds])


def _cut_to(own: Params, other: Params) -> Params:
    """`own` with the first hidden units of the encoder of a wider network, which has learnt what the cells mean."""
    width = own["params"]["trunk"]["bias"].shape[0]
    table = other["params"]["encoder"]["table"]
    inputs = table.reshape(len(table), -1, other["params"]["trunk"]["bias"].shape[0])
    cut = inputs[..., :width].reshape(len(table), -1)
    if cut.shape != own["params"]["encoder"]["table"].shape:
        return own
    return {"params": own["params"] | {"encoder": {"table": cut}}}


@dataclasses.dataclass(frozen=True)
class Compiler:
    """`levels` are those on which the tree branches. `knots` and `greys` are as for the MLP that predicts."""

    problem: Problem
    augment: Augment
    levels: Levels
    knots: int | None = None
    greys: bool = False

    def compile(
        self, driver: Driver, name: str, settings: CompilationSettings, teacher: Agent, encoder: Params | None = None
    ) -> CompiledPolicy:
        """The network's first layer starts from that of `encoder`, the weights of a masked MLP."""
        problem = self.problem
        layout = problem.layout
        columns = np.asarray(problem.prices.columns)

        def grown() -> dict[str, list]:
            tree = dataclasses.replace(settings.tree, depth=min(settings.tree.depth, problem.steps))
            x = _walkers(problem, driver, problem.warp(self.augment), tree.rows)
            return tree_growth.grow(driver.devices, tree, teacher, problem.units, self.levels, x, layout.pixels)

        found = driver.cached(f"{name}_tree", grown)
        spread = np.nan_to_num(problem.sample).std(0)[columns[:, 0]]
        count = None if settings.candidates is None else max(settings.candidates, 2 * problem.steps)
        candidates = np.sort(np.lexsort((-spread, -np.array(found["use"])))[:count])
        network = SetNetwork(layout, settings.widths, len(candidates) + 1 + len(problem.classes), greys=self.greys)
        weights = initial_params(network, driver.key(name), Cells.empty(1), jnp.zeros(1))
        cells = columns.shape[1] if layout.pixels else 1
        policy = CompiledPolicy(
            tree_growth.purchase_tree(found, self.levels.cuts[columns[:, 0]]),
            {
                "network": _cut_to(weights, encoder) if encoder else weights,
                "overlap": np.zeros((layout.columns, len(candidates)), np.float32),
            },
            jnp.asarray(candidates),
            network,
            lead=settings.lead * cells,
            stride=settings.stride * cells,
            stops=problem.error_cost is not None,
        )
        schedule = smoothed(settings.schedule, problem, self.knots)
        episodes = problem.episodes(teacher.replace(policy=policy, detector=None), self.augment)
        shared = episodes.replace(agent=episodes.agent.replace(policy=None)), teacher.replace(detector=None)
        loss = cached_partial(imitation_loss, settings.imitation)
        return descend(driver, f"{name}_network", schedule, loss, policy, shared, problem.train)
