"""The `ablation` experiment. Its arms share one surrogate, and each is trained from scratch with several seeds."""

import dataclasses
import functools
import itertools
import warnings
from pathlib import Path
from typing import Literal

import numpy as np
import scipy.stats
from sklearn.cluster import SpectralClustering
from sklearn.covariance import graphical_lasso

import rafa_jax as rafa
from experiments.ablation import fully_observed, report
from experiments.ablation.fully_observed import FullyObservedConfig
from experiments.afa import run as afa
from experiments.afa.recipes import IMITATING, Recipe, spelt_out
from experiments.common.repeats import t_margin
from experiments.common.runner import Experiment, Findings
from experiments.common.tasks import DataSettings, Task
from rafa_jax import InputError, methods
from rafa_jax._src.evaluation.metrics import Curve, Figures
from rafa_jax.methods import Schedule
from rafa_jax.training import Count, Driver, Problem, Settings

_GRAPH_ROWS = 5000
_SIGNS = {"positive": 1.0, "zero": 0.0, "negative": -1.0}

_RECIPE = IMITATING.but(
    data=DataSettings("mnist", validation=1000, calibration=1000, side=16),
    budgets=(2, 4, 6, 8, 10, 12),
    mixture=methods.MixtureSettings(components=30, steps=30, temper=0.25, prior=3.0),
    surrogate=methods.MixtureOnly(),
    augment=methods.Augment(),
    actor=methods.ActorSettings((96, 96), groups=16, shared_slots=True),
    warm_start=methods.WarmStartSettings(enabled=False),
    ppo=methods.PpoSettings(Schedule(300, 256, 3e-3), gae_lambda=0.5),
    detector=methods.DetectorSettings(
        Schedule(3000, 64, 5e-3, averaging=0.99),
        Schedule(600, 64, 5e-3),
        width=48,
        rollouts=6000,
        ratio_weight=0.0,
        radius=1,
        shared_density=True,
    ),
    beta=0.03,
    stranger_prior=0.0,
)


@dataclasses.dataclass(frozen=True)
class AblationConfig(Settings):
    """The first of `arms` is the paper's own. A grouping's name is PPO over those groups, and `flat` over none.

    `own_slots` has the paper's groups, and a logit of its own for each feature.
    """

    arms: tuple[
        Literal[
            "information",
            "flat",
            "own_slots",
            "random_groups",
            "rows",
            "graph",
            "wolpertinger",
            "positive",
            "zero",
            "negative",
        ],
        ...,
    ]
    figure: str
    seeds: Count = 5
    recipe: Recipe = _RECIPE
    ddpg: methods.DdpgSettings = methods.DdpgSettings()

    def check(self) -> None:
        if not self.arms or self.recipe.robust.warm_start.enabled:
            raise InputError("An ablation needs an arm, and trains from scratch: a warm start would hide the effect.")


Config = AblationConfig | FullyObservedConfig
CONFIGS: dict[str, Config] = {
    "flat": AblationConfig(("information", "flat", "own_slots"), "9"),
    "grouping": AblationConfig(("information", "random_groups", "rows", "graph"), "10"),
    "wolpertinger": AblationConfig(("information", "wolpertinger"), "A.5"),
    "detector_reward": AblationConfig(
        ("positive", "zero", "negative"),
        "A.6",
        recipe=_RECIPE.updated({"data.ood": ("omniglot",), "data.test": 3000}),
    ),
    "fully_observed": FullyObservedConfig(),
}


def graph_ranks(x: np.ndarray, groups: int, seed: int, penalty: float = 0.2) -> np.ndarray:
    """Each column's place in a line that keeps spectral clusters of the graphical lasso's graph together.

    Cutting that line into equal groups splits the large clusters and joins the small ones.
    """
    # Constant columns have no correlation.
    jittered = x + np.random.default_rng(seed).normal(0, 0.1 * x.std(), x.shape)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # A rough graph is enough, converged or not.
        links = np.abs(graphical_lasso(np.corrcoef(jittered.T), penalty, max_iter=10)[1])
        np.fill_diagonal(links, 0)
        clusters = SpectralClustering(groups, affinity="precomputed", random_state=seed).fit_predict(links + 1e-3)
    return np.argsort(np.argsort(clusters, kind="stable"))


def _grouping(arm: str, seed: int, config: AblationConfig, problem: Problem, driver: Driver) -> dict[str, object]:
    """The settings that give an arm its groups."""
    features = problem.prices.features
    if arm in ("flat", "own_slots"):
        return {"actor.shared_slots": False} | ({"actor.groups": 1} if arm == "flat" else {})
    if arm == "rows":
        return {"actor.groups": problem.image_shape[0], "actor.group_scores": [0] * features}
    if arm == "random_groups":
        return {"actor.group_scores": driver.rng(arm, seed).random(features).tolist()}
    if arm == "graph":
        pixels = problem.train.x[:_GRAPH_ROWS].reshape(-1, features, problem.image_shape[2]).mean(-1)
        ranks = driver.cached(
            "graph", lambda: graph_ranks(pixels, config.recipe.robust.actor.groups, driver.seed).tolist()
        )
        return {"actor.group_scores": [-rank for rank in ranks]}
    return {}


def _trained(arm: str, seed: int, config: AblationConfig, task: Task, driver: Driver) -> rafa.Model:
    """Stages that keep their names, like the mixture's, are trained once and then read from their checkpoints."""
    base = config.recipe.robust.updated({"baselines": ()})
    if not task.ood and arm not in _SIGNS:
        base = base.updated({"detector.scores": None, "detector.weights": (0, 0, 0)})
    shared = {name: getattr(base, name) for name in ("mixture", "surrogate", "augment", "detector")}
    method: rafa.Method
    if arm == "random":
        shared["surrogate"] = methods.MixtureOnly()
        return methods.Random(**shared).fit(task.problem, driver)
    if arm == "wolpertinger":
        method = methods.Wolpertinger(
            **shared, widths=base.actor.widths, ddpg=config.ddpg, information=base.information, alpha=base.alpha
        )
    else:
        method = base.updated(
            {"beta": _SIGNS.get(arm, 0.0) * base.beta} | _grouping(arm, seed, config, task.problem, driver)
        )
    own = f"{arm}_{seed}"
    names = {f"{stage}_{method.name}": f"{stage}_{own}" for stage in ("ppo", "returns", "density")}
    # The arms of one seed start from the same weights and see the same batches, which pairs them.
    streams = {stage: f"{stage} {seed}" for stage in (*names, "actor")}
    return method.fit(task.problem, driver.scoped(names=names | {"wolpertinger": own}, streams=streams))


def _groups(model: rafa.Model, task: Task, driver: Driver) -> Figures:
    """The features in each group, and the share of validation rows that buy from it at each step."""
    members = np.asarray(model.agent.policy.members)  # type: ignore[attr-defined]
    (result,) = rafa.evaluate(model, task.problem.validation, budgets=[model.budget], driver=driver).results
    shares = [np.isin(result.order, group[group >= 0]).mean(0).tolist() for group in members]
    return {"members": members.tolist(), "share_by_step": shares}


def _mean_curve(runs: list[Curve]) -> Curve:
    """Means, with Student's 95 % intervals over the seeds in place of those over the rows."""
    curve = {key: np.mean([run[key] for run in runs], 0).tolist() for key in runs[0]}
    for measure in ("accuracy", "auroc", "auroc_msma"):
        if measure in curve and len(runs) > 1:
            values = np.array([run[measure] for run in runs])
            half = np.array([t_margin(at_budget) for at_budget in values.T])
            curve[f"{measure}_interval"] = np.clip([values.mean(0) - half, values.mean(0) + half], 0, 1).T.tolist()
            curve[f"{measure}_by_seed"] = values.tolist()
    return curve | {"budget": runs[0]["budget"]}


def _paired(curves: dict[str, Curve], arms: tuple[str, ...]) -> dict[str, Figures]:
    """Each arm less the one with no reward, or else less the first, seed by seed, as a mean over the budgets.

    `margin` is half the 95 % interval. `detectable` is the true difference that this test finds four times in five.
    """
    base = "zero" if "zero" in arms else arms[0]
    found: dict[str, Figures] = {}
    for arm, measure in itertools.product(arms, ("accuracy", "auroc_msma")):
        if arm != base and (key := f"{measure}_by_seed") in curves[arm]:
            gaps = np.subtract(curves[arm][key], curves[base][key]).mean(1)
            critical, power = scipy.stats.t.ppf([0.975, 0.8], len(gaps) - 1)
            margin = t_margin(gaps)
            found.setdefault(f"{arm}-{base}", {})[measure] = {
                "difference": gaps.mean(),
                "margin": margin,
                "detectable": margin * (1 + power / critical),
            }
    return found


def _load(config: Config, data_dir: Path, seed: int) -> dict[str, Task]:
    if isinstance(config, FullyObservedConfig):
        return fully_observed.load(config, data_dir, seed)
    task = afa.load(config.recipe, data_dir, seed)
    _ = task.problem.image_shape  # Refuses a table before any training.
    config.recipe.sized_for(task.problem)
    return {config.recipe.data.name: task}


def _run(config: Config, tasks: dict[str, Task], driver: Driver) -> Findings:
    if isinstance(config, FullyObservedConfig):
        return fully_observed.run(config, tasks, driver)
    (task,) = tasks.values()
    curves: dict[str, Curve] = {}
    groups = {}
    for arm in config.arms:
        with driver.timed(arm):
            models = [_trained(arm, seed, config, task, driver) for seed in range(config.seeds)]
        curves[arm] = _mean_curve([afa.scored(f"{arm}_{i}", model, task, driver) for i, model in enumerate(models)])
        if arm in ("information", "random_groups", "rows", "graph"):
            groups[arm] = _groups(models[0], task, driver)
    curves["random"] = afa.scored("random", _trained("random", 0, config, task, driver), task, driver)
    results = {"policies": curves, "groups": groups, "paired": _paired(curves, config.arms)}
    table = report.table(results)
    page = functools.partial(report.page, config.recipe, task, results, table, config.figure, config.seeds)
    return Findings(results, table, page)


EXPERIMENT = Experiment(
    "ablation",
    "The ablations and Table 1 of the robust-acquisition paper.",
    CONFIGS,
    _load,
    _run,
    spelt_out,
)
