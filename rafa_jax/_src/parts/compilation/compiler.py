"""From any teacher to a compiled policy."""

import dataclasses

import jax.numpy as jnp
import numpy as np

from rafa_jax._src.core.episode import Agent
from rafa_jax._src.core.types import Cells, Params
from rafa_jax._src.parts.compilation import tree_growth
from rafa_jax._src.parts.compilation.imitation import ImitationSettings, imitation_loss
from rafa_jax._src.parts.compilation.policy import CompiledPolicy
from rafa_jax._src.parts.compilation.tree_growth import TreeSettings
from rafa_jax._src.parts.mixture.levels import Levels
from rafa_jax._src.parts.mixture.teacher import levels_for
from rafa_jax._src.parts.mlp.fit import MlpSettings
from rafa_jax._src.parts.mlp.network import SetNetwork, initial_params
from rafa_jax._src.parts.mlp.smoothing import smoothed
from rafa_jax._src.parts.predictor import SurrogateStage
from rafa_jax._src.support.errors import InputError
from rafa_jax._src.support.settings import Count, Settings, Whole, added
from rafa_jax._src.train.descent import Schedule, descend
from rafa_jax._src.train.driver import Driver, cached_partial
from rafa_jax._src.train.problem import Problem
from rafa_jax._src.train.recording import warped_rows
from rafa_jax._src.train.sources import Augment

_MANY_FEATURES = 256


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
      degree: Between passes, each value seen shifts the ranking by a polynomial of this degree.
    """

    tree: TreeSettings = TreeSettings()
    schedule: Schedule = Schedule(1000, 96, 5e-3)
    imitation: ImitationSettings = ImitationSettings()
    widths: tuple[Count, ...] = (128, 128)
    candidates: Count | None = None
    lead: Whole = 0
    stride: Count = 1
    degree: Whole = added(0)

    def check(self) -> None:
        if not self.widths or self.schedule.batch < self.imitation.one_in:
            raise InputError("The network needs at least one width, and a batch of at least imitation.one_in rows.")


def has_many_pixels(problem: Problem) -> bool:
    return problem.layout.pixels and problem.prices.features > _MANY_FEATURES


def default_compilation(problem: Problem) -> CompilationSettings:
    if not has_many_pixels(problem):
        return CompilationSettings(
            TreeSettings(2000, least_rows=30, fine_rows=1),
            Schedule(round(problem.scaled(800, 2000)), 64, 5e-3),
            ImitationSettings(one_in=1, states=4, early_bias=1.0),
        )
    nodes = round(problem.scaled(2000, 100_000))
    return CompilationSettings(
        TreeSettings(nodes, depth=13, rows=8 * nodes, least_rows=20, fine_rows=nodes // 50),
        Schedule(round(problem.scaled(800, 7000)), 96, 4e-3),
        ImitationSettings(states=8, early_bias=1.7),
        widths=(256, 192),
        candidates=round(0.45 * problem.prices.features),
        lead=round(problem.scaled(6, 7)),
        stride=2,
        degree=1,
    )


def default_draft(problem: Problem) -> CompilationSettings:
    """A smaller compilation, whose purchases train a first predictor."""
    full = default_compilation(problem)
    if not has_many_pixels(problem):
        return full.updated({"tree.nodes": full.tree.nodes // 5, "schedule.steps": 400})
    tree = TreeSettings(
        full.tree.nodes // 10, depth=13, rows=full.tree.nodes, least_rows=20, fine_rows=full.tree.nodes // 100
    )
    return dataclasses.replace(full, tree=tree, schedule=Schedule(500, 96, 6e-3), widths=(128, 128), lead=6, degree=0)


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

    @classmethod
    def beside(cls, stage: SurrogateStage) -> "Compiler":
        mlp = stage.settings if isinstance(stage.settings, MlpSettings) else MlpSettings()
        return cls(stage.problem, stage.augment, levels_for(stage.problem, stage.mixture), mlp.knots, mlp.greys)

    def compile(
        self, driver: Driver, name: str, settings: CompilationSettings, teacher: Agent, encoder: Params | None = None
    ) -> CompiledPolicy:
        """The network's first layer starts from that of `encoder`, the weights of a masked MLP."""
        problem = self.problem
        layout = problem.layout
        columns = np.asarray(problem.prices.columns)

        def grown() -> dict[str, list]:
            tree = dataclasses.replace(settings.tree, depth=min(settings.tree.depth, problem.steps))
            x = warped_rows(problem, driver, self.augment, tree.rows)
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
                "overlap": np.zeros((layout.columns, (settings.degree + 1) * len(candidates)), np.float32),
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
